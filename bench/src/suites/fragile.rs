//! Programs with odd control flow, while heap probes come and go in the middle of their calls.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use memtide_tests::{Events, Memtide, Process, Signal, Workload, go, proc, scratch, workload};

use crate::options::Options;
use crate::table::Table;
use crate::targets::Targets;

const DURATION: Duration = Duration::from_hours(1);
const SPACING: Duration = Duration::from_secs(1);
const TRICKS: [&str; 5] = ["swapcontext", "longjmp", "signal-stack", "seccomp", "no-main-thread"];

fn programs() -> Vec<(&'static str, Command)> {
    let trick = |name| {
        let mut command = workload("control_flow.c");
        command.arg(name);
        (name, command)
    };
    let fibers = |flags| Workload::new("fibers.c").flags(flags).command();
    let others = [
        ("fibers-in-malloc", fibers("-fno-builtin")),
        ("fibers-in-a-lock", fibers("-DIN_LOCKS -Wl,--no-as-needed -ljemalloc")),
        ("oldest-go", go::workload("stacks", go::OLDEST).command()),
        ("newest-go", go::workload("stacks", go::NEWEST[2]).command()),
    ];
    TRICKS.map(trick).into_iter().chain(others).collect()
}

pub fn run(options: &Options, targets: &mut Targets) {
    let wanted = programs().into_iter().filter(|(name, _)| options.wants_case(name));
    let mut running: Vec<_> =
        wanted.map(|(name, mut it)| (name, Process::ready(&mut it))).collect();
    let pids: Vec<u32> = running.iter().map(|(_, process)| process.pid()).collect();
    let folder = scratch();
    let config = folder.path().join("memtide.toml");
    let write = |heap| fs::write(&config, format!("pid = {pids:?}\nheap = '{heap}'\n")).unwrap();
    write("off");
    let mut memtide =
        Memtide::watch(&format!("--config {} --interval 1m", config.display())).unchecked();

    let (began, mut changes) = (Instant::now(), 0);
    let mut attachments = vec![0; running.len()];
    while began.elapsed() < options.duration.unwrap_or(DURATION) {
        write(["on", "off"][changes % 2]);
        // They are at work when the change reaches them.
        memtide.process.signal(Signal::HUP);
        for (_, process) in running.iter_mut().filter(|(_, it)| it.status().is_none()) {
            process.send("again");
        }
        thread::sleep(SPACING);
        for ((_, process), count) in
            running.iter().zip(&mut attachments).filter(|_| changes % 2 == 0)
        {
            *count +=
                usize::from(process.status().is_none() && proc::breakpoints(process.pid()) > 0);
        }
        changes += 1;
    }
    let events = memtide.stop();
    let mut table = Table::new(&["case", "attachments", "frees seen", "outcome"]);
    for ((name, process), attachments) in running.iter().zip(attachments) {
        let outcome = process.status().map_or("alive".to_owned(), |status| status.to_string());
        table.row(&[
            name,
            &attachments,
            &events.about(process.pid()).total("free_count"),
            &outcome,
        ]);
    }
    table.print();
    let dead = running.iter().filter(|(_, process)| process.status().is_some()).count();
    targets.at_most("programs that died", dead as f64, 0.0);
}
