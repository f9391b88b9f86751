//! What several topics need, beyond the harness.

pub mod container;
pub mod elf;
pub mod fields;

use std::path::Path;
use std::process::Command;

use memtide_tests::*;

pub const MIB: f64 = 1024.0 * 1024.0;

/// For tests of counts, which need no verdict.
pub const COUNT: &str = "--interval 200ms --heap off";
/// For tests of every block.
pub const EXACT: &str = "--interval 200ms --heap on --sample-bytes 1";
/// For tests of verdicts.
pub const JUDGE: &str = "--interval 500ms --window 4s";
/// The window of `JUDGE`, in seconds.
pub const WINDOW: f64 = 4.0;

/// The syscall that puppet.c makes only when told to.
pub const MARK: &str = "getppid";

pub fn puppet() -> Process {
    Process::ready(&mut workload("puppet.c"))
}

#[track_caller]
pub fn watch(target: &Process, flags: &str) -> Memtide {
    Memtide::watch(&format!("--pid {} {flags}", target.pid()))
}

/// Watches with heap probes, for verdicts.
#[track_caller]
pub fn judge(target: &Process) -> Memtide {
    watch(target, &format!("{JUDGE} --heap on"))
}

/// The first leak that opens, which must be of this kind.
#[track_caller]
pub fn first_leak(memtide: &mut Memtide, kind: &str) -> Value {
    let leak = memtide.wait_for("a leak", |event| event.is("leak"));
    assert!(leak.opens(kind), "expected a {kind} leak to open: {leak}");
    leak
}

/// Waits for a heap leak of 1 MiB a second at this function, and ends with no other opened.
#[track_caller]
pub fn assert_only_leak_is_at(mut memtide: Memtide, function: &str) -> Value {
    let leak = first_leak(&mut memtide, "heap");
    assert!(leak.is_at(function), "expected {function}: {leak}");
    assert_within(20.0, "the leak's rate", leak.float("growth_bytes_per_sec"), MIB);
    assert_eq!(memtide.stop().opened(), std::slice::from_ref(&leak));
    leak
}

/// Waits for the site of leak.c's leak, whatever it is called: the only one to pass 256 KiB.
#[track_caller]
pub fn leaking_site(memtide: &mut Memtide) -> Value {
    memtide.wait_for("a site that holds 256 KiB", is_leaking_site)
}

pub fn is_leaking_site(event: &Value) -> bool {
    let is_stack = event.is("site") && event["source"] == "malloc" && !event["site"].is_null();
    is_stack && event.int("live_bytes") > 256 * 1024
}

/// The location of the leak in leak.c, with file and line.
pub fn leak_location() -> String {
    format!("add_entry (leak.c:{})", Workload::new("leak.c").line_of("/* the leak */"))
}

/// Gives a workload an order, and holds memtide's heap figures to those in its answer.
#[track_caller]
pub fn assert_heap_counts_match(target: &mut Process, memtide: &mut Memtide, order: &str) {
    let truth = target.ask(order);
    let memory = memtide.latest("memory", target.pid());
    let events = memtide.events().of("memory").about(target.pid());
    let figures = ["malloc_count", "malloc_bytes", "free_count", "heap_live_bytes"];
    let reported = figures.map(|name| match name {
        "heap_live_bytes" => (name, memory.int(name)),
        _ => (name, events.total(name)),
    });
    assert_eq!(reported, figures.map(|name| (name, truth[name])));
}

/// Copies a file, making folders on the way. Another process does it, because a program that we
/// had open for writing while another test forked could not be run.
pub fn install(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    output_of(Command::new("install").arg("-D").arg(from.as_ref()).arg(to.as_ref()));
}

pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]);
    shell
}
