//! The packaged configuration over hours of short processes, leaks in busy ones, and reloads.

use std::thread;
use std::time::{Duration, Instant};

use memtide_tests::{
    Events, PidNamespace, Process, Signal, Value, memtide_command, scratch, workload,
};

use crate::options::Options;
use crate::packaged;
use crate::sample::Sample;
use crate::table::Table;
use crate::targets::Targets;
use crate::usage::{self, MB};

const DURATION: Duration = Duration::from_hours(2);
const PROCESSES: usize = 1000;
const SHORT_PROCESSES_PER_SECOND: usize = 5;
/// The run is reported in this many parts. The configuration is reloaded in each.
const PARTS: u32 = 12;
/// A busy program leaks for this many parts, and is then replaced.
const PARTS_PER_LEAK: u32 = 4;
/// Growth from the second third to the last that is still level.
const SLACK_MB: f64 = 2.0;

struct Part {
    resident_mb: f64,
    maps_mb: f64,
    descriptors: f64,
    cpu_percent: f64,
}

pub fn run(options: &Options, targets: &mut Targets) {
    let (namespace, folder) = (PidNamespace::create(), scratch());
    let (mut crowd, mut busy) = (crate::workload("crowd.c").command(), workload("busy.c"));
    let mut crowd = namespace.within(|| Process::ready(&mut crowd));
    crowd.ask(&format!("stay {PROCESSES} {}", PROCESSES / 10));
    packaged::write_config(folder.path());
    let window = options.window.map(|window| window.flags()).unwrap_or_default();
    let mut command = memtide_command(&format!("watch --config memtide.toml{window}"));
    let mut memtide = namespace.within(|| Process::spawn(command.current_dir(&folder)));

    let (pid, mut leaker, mut parts) = (memtide.pid(), None, Vec::new());
    memtide.line();
    let mut table = Table::new(&["part", "resident, MB", "maps, MB", "descriptors", "CPU, %"]);
    for index in 0..PARTS {
        if index % PARTS_PER_LEAK == 0 {
            leaker.replace(namespace.within(|| Process::ready(&mut busy)));
        }
        memtide.signal(Signal::HUP);
        let (began, cpu_before) = (Instant::now(), usage::process_cpu_seconds(pid));
        while began.elapsed() < options.duration.unwrap_or(DURATION) / PARTS {
            crowd.ask(&format!("pass {SHORT_PROCESSES_PER_SECOND}"));
            thread::sleep(Duration::from_secs(1));
        }
        let part = Part {
            resident_mb: usage::resident_bytes(pid) / MB,
            maps_mb: usage::map_bytes(pid) / MB,
            descriptors: usage::descriptors(pid) as f64,
            cpu_percent: 100.0 * (usage::process_cpu_seconds(pid) - cpu_before)
                / began.elapsed().as_secs_f64(),
        };
        let [resident, maps, cpu] =
            [part.resident_mb, part.maps_mb, part.cpu_percent].map(|it| format!("{it:.2}"));
        table.row(&[&(index + 1), &resident, &maps, &part.descriptors, &cpu]);
        parts.push(part);
    }
    table.print();
    memtide.signal(Signal::TERM);
    let output = memtide.finish().stdout;
    let is_telling =
        |line: &&str| line.contains(r#""type":"health""#) || line.contains(r#""type":"leak""#);
    let events: Vec<_> =
        output.lines().filter(is_telling).map(|line| line.parse().unwrap()).collect();
    let probed =
        events.iter().filter(|it: &&Value| it["probed_processes"].as_u64() > Some(0)).count();
    println!("{probed} reports had heap probes, and {} leaks opened", events.opened().len());

    // The first third fills the windows.
    let (earlier, later) = parts[PARTS_PER_LEAK as usize..].split_at(PARTS_PER_LEAK as usize);
    let most = |parts: &[Part], of: fn(&Part) -> f64| Sample::from_iter(parts.iter().map(of)).max();
    let rise = |of| most(later, of) - most(earlier, of);
    targets.at_most("MB more resident in the last third", rise(|it| it.resident_mb), SLACK_MB);
    targets.at_most("MB more of maps", rise(|it| it.maps_mb), SLACK_MB);
    // A burst has a few open.
    targets.at_most("more descriptors", rise(|it| it.descriptors), 4.0);
    targets.at_most("MB resident", most(&parts, |it| it.resident_mb), 30.0);
    let mean = parts.iter().map(|part| part.cpu_percent).sum::<f64>() / parts.len() as f64;
    targets.at_most("% of a CPU", mean, 0.3);
}
