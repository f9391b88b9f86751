//! `--syscalls auto` on a host that makes too many syscalls to count them all.

use std::process::Command;

use memtide_tests::*;

use crate::support::*;

const MARKS_PER_SECOND: f64 = 1024.0;

fn storm(way: &str) -> Process {
    Process::ready(workload("storm.c").args([way, "storm"]))
}

fn sliced(target: &Process) -> Memtide {
    let mut memtide = watch(target, &format!("{JUDGE} --syscalls auto"));
    memtide.wait_for("estimates", |event| event.is("syscalls") && event["estimated"] == true);
    memtide
}

/// How many of the kernel's hooks it holds.
fn links(memtide: &Memtide) -> usize {
    let targets = proc::descriptors(memtide.process.pid()).flatten();
    let targets = targets.filter_map(|entry| std::fs::read_link(entry.path()).ok());
    targets.filter(|target| target.to_string_lossy().contains("bpf_link")).count()
}

#[test]
fn counts_are_estimated_and_marked_and_the_hook_is_mostly_off() {
    let target = storm("nothing");
    let mut memtide = sliced(&target);
    let (mut events, mut counts) = (Vec::new(), Vec::new());
    for _ in 0..40 {
        events.extend(memtide.observe(0.1).of("syscalls"));
        counts.push(links(&memtide));
    }
    let is_marked = |it: &Value| it["estimated"] == true && it.float("syscall_coverage") < 0.2;
    assert!(events.iter().all(is_marked), "{events:?}");
    assert!(
        events.iter().all(|event| event.list("calls").iter().all(|it| it["total_ns"].is_null()))
    );
    // A busy host runs the workload in fits and starts, so only the benchmark holds this to 10%.
    let ratio = events.count("getuid") as f64 / events.count(MARK) as f64;
    assert_within(25.0, "calls to a marker", ratio, 200.0 * online_cpus());
    let rate = events.count(MARK) as f64 / (40.0 * 0.5);
    assert!((MARKS_PER_SECOND / 4.0..MARKS_PER_SECOND * 4.0).contains(&rate), "{rate}");

    counts.sort();
    let exact = watch(&target, "--syscalls counts");
    assert_eq!(counts[counts.len() / 2], links(&exact) - 1, "{counts:?}");
}

#[test]
fn a_program_that_the_hook_slows_is_not_counted_low() {
    let dd = Process::spawn(Command::new("dd").args(["if=/dev/zero", "of=/dev/null", "bs=1"]));
    let mut memtide = watch(&dd, "--interval 3s --syscalls auto");
    memtide.wait_for("estimates", |event| event.is("syscalls") && event["estimated"] == true);
    let reads = || {
        let io = proc::read(dd.pid(), "io");
        io.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse::<f64>().ok()).unwrap()
    };
    memtide.wait_for("the report's end", |event| event.is("health"));
    let (before, events) = (reads(), memtide.observe(8.0));
    assert_within(15.0, "the count of reads", events.count("read") as f64, reads() - before);
}

fn online_cpus() -> f64 {
    output_of(Command::new("getconf").arg("_NPROCESSORS_ONLN")).trim().parse().unwrap()
}

#[test]
fn a_heap_leak_is_named_without_the_hook() {
    let mut target = storm("heap");
    let mut memtide = sliced(&target);
    target.send("leak");
    // A busy host runs the storm in fits and starts, and its growth may be told before its line.
    let leak = memtide.wait_for("a heap leak", |event| event.opens("heap"));
    assert!(leak.is_at("add_entry"), "{leak}");
}

#[test]
fn a_mapping_leak_is_named_once_the_hook_is_kept_for_it() {
    let mut target = storm("mapping");
    let mut memtide = sliced(&target);
    target.send("leak");
    let leak = memtide.wait_for("a mapping leak", |event| event.opens("mapping"));
    assert!(leak.functions().contains(&"map_buffer"), "{leak}");
}
