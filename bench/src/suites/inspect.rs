//! The time and memory that `inspect` takes over a large heap, beside simply reading that heap.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Instant;

use memtide_tests::{Events, Language, Process, checked_events, memtide_path, proc, require, root};

use crate::options::Options;
use crate::sample::{Sample, interleave};
use crate::table::Table;
use crate::targets::Targets;
use crate::usage::{self, MB};

const CASES: [&str; 5] = ["c", "c-one-list", "python", "ruby", "perl"];

struct Figures {
    megabytes: f64,
    read_seconds: f64,
    seconds: f64,
    peak_megabytes: f64,
}

pub fn run(options: &Options, targets: &mut Targets) {
    let mut table = Table::new(&[
        "case",
        "read 1 GB, s",
        "1 MB, s",
        "100 MB, s",
        "1 GB, s",
        "1 GB less 1 MB, in reads",
        "peak, MB",
    ]);
    for case in CASES.into_iter().filter(|case| options.wants_case(case)) {
        // With next to no heap, the time is that of loading and removing the probes.
        let [empty, small, large] =
            [1, 100, 1000].map(|megabytes| measure(case, megabytes, options.runs.unwrap_or(5)));
        let ratio = (large.seconds - empty.seconds) / large.read_seconds;
        let [read, empty_s, small_s, large_s] =
            [large.read_seconds, empty.seconds, small.seconds, large.seconds]
                .map(|it| format!("{it:.2}"));
        table.row(&[
            &case,
            &read,
            &empty_s,
            &small_s,
            &large_s,
            &format!("{ratio:.1}"),
            &format!("{:.0}", large.peak_megabytes),
        ]);
        targets.at_most(&format!("{case}, times as long as reading the heap"), ratio, 5.0);
        targets.at_most(
            &format!("{case}, times as long for ten times the heap"),
            large.seconds / small.seconds,
            12.0,
        );
        for Figures { megabytes, peak_megabytes, .. } in [small, large] {
            targets.at_most(
                &format!("{case}, {megabytes:.0} MB, memtide's peak in MB"),
                peak_megabytes,
                megabytes / 10.0 + 100.0,
            );
        }
    }
    table.print();
}

fn measure(case: &str, megabytes: u32, runs: usize) -> Figures {
    let target = Process::ready(&mut command(case, megabytes));
    let (pid, megabytes) = (target.pid(), usage::resident_bytes(target.pid()) / MB);
    let runs =
        interleave(
            runs,
            &[false, true],
            |&inspects| if inspects { inspect(pid) } else { (read(pid), 0.0) },
        );
    let [read_seconds, seconds] =
        [0, 1].map(|way| Sample::from_iter(runs[way].iter().map(|run| run.0)).median());
    Figures {
        megabytes,
        read_seconds,
        seconds,
        peak_megabytes: Sample::from_iter(runs[1].iter().map(|run| run.1)).max(),
    }
}

pub fn command(case: &str, megabytes: u32) -> Command {
    let folder = root().join("bench/workloads");
    let mut command = match Language::ALL.into_iter().find(|language| language.name() == case) {
        Some(language) => language
            .debian()
            .command(&folder.join("heap").with_extension(language.extension()), &folder),
        None => crate::workload("heap.c").command(),
    };
    command.arg(megabytes.to_string()).args(case.strip_prefix("c-"));
    command
}

/// Seconds to read its private writable memory through `/proc`, a megabyte at a time.
fn read(pid: u32) -> f64 {
    let (began, memory, mut buffer) =
        (Instant::now(), File::open(format!("/proc/{pid}/mem")).unwrap(), vec![0; 1 << 20]);
    for line in proc::read(pid, "maps").lines().filter(|line| line.contains(" rw-p ")) {
        let (start, end) = line.split(' ').next().and_then(|range| range.split_once('-')).unwrap();
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        for at in (start..end).step_by(buffer.len()) {
            memory.read_exact_at(&mut buffer[..(end - at).min(1 << 20) as usize], at).unwrap();
        }
    }
    began.elapsed().as_secs_f64()
}

/// Seconds from its start to its exit, with both censuses and the loading of probes, and its peak in MB.
fn inspect(pid: u32) -> (f64, f64) {
    let mut command = Command::new(require::program("time"));
    command.args(["--format=%e %M"]).arg(memtide_path()).args([
        "inspect",
        "--duration=20ms",
        &format!("--pid={pid}"),
    ]);
    let outcome = Process::spawn(&mut command).finish();
    let events = checked_events(&outcome.stdout);
    let unreachable = events.of("holder").total("unreachable_bytes");
    let counted = events.of("census").total("bytes") as f64;
    assert!(
        (counted == 0.0 && unreachable > 0)
            || counted > 0.7 * usage::resident_bytes(pid) - 20.0 * MB,
        "it counted {counted} bytes"
    );
    let figures: Vec<f64> =
        outcome.stderr.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
    (figures[0], figures[1] * 1024.0 / MB)
}
