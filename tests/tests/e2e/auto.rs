//! `--heap auto`: probes only while a process grows. Its code in memory shows whether it has any.

use memtide_tests::*;

use crate::support::*;

#[test]
fn a_process_that_does_not_grow_is_never_probed() {
    let target = Process::ready(&mut workload("cache.c"));
    let mut memtide = watch(&target, JUDGE);
    let events = memtide.observe(2.0 * WINDOW);
    assert!(events.iter().any(|event| event["verdict"] == "stable"));
    assert_eq!([events.total("probed_processes"), events.total("malloc_count")], [0, 0]);
    // The kernel maps this page at the first hit of a uprobe, and never removes it.
    assert!(!proc::read(target.pid(), "maps").contains("[uprobes"));
    assert_eq!(proc::breakpoints(target.pid()), 0);
}

#[track_caller]
fn assert_detaches(memtide: &mut Memtide, target: &Process) {
    assert!(proc::read(target.pid(), "maps").contains("[uprobes"));
    memtide.wait_for("the leak to clear", |event| event["state"] == "cleared");
    memtide.wait_for("a report with no probes", |event| event["probed_processes"] == 0);
    wait_until("its code is as it was", || proc::breakpoints(target.pid()) == 0);
    assert_eq!(memtide.observe(3.0).total("probed_processes"), 0);
}

#[test]
fn a_quiet_leak_is_named_and_probes_leave_and_come_back_with_it() {
    let mut target = Process::ready(&mut workload("leak.c"));
    let mut memtide = watch(&target, JUDGE);
    let leak = memtide.wait_for("a heap leak", |event| event.opens("heap"));
    assert_eq!(leak["location"], leak_location());
    assert_within(20.0, "the rate", leak.float("growth_bytes_per_sec"), MIB);
    let costs = memtide.events().of("health");
    assert!(costs.iter().any(|health| health.float("probe_cost_percent") > 0.0));

    target.order("stop");
    assert_detaches(&mut memtide, &target);
    target.order("resume");
    let again = memtide.wait_for("the leak again", |event| event.opens("heap"));
    assert!(
        again["location"] == leak["location"] && again["leak_id"] != leak["leak_id"],
        "{again}"
    );
}

#[test]
fn a_busy_leak_is_named_from_bursts_and_the_queue_beside_it_is_not() {
    let mut target = Process::ready(&mut workload("busy.c"));
    let mut memtide = watch(&target, "--interval 1s --window 15s");
    let leak = memtide.wait_for("a heap leak", |event| event.opens("heap"));
    assert!(leak.is_at("add_entry") && leak.float("confidence") < 1.0, "{leak}");
    let memory = memtide.events().of("memory");
    let coverage: Vec<f64> = memory.iter().filter_map(|it| it["heap_coverage"].as_f64()).collect();
    assert!(coverage.iter().sum::<f64>() < 0.3 * coverage.len() as f64, "{coverage:?}");

    target.order("stop");
    assert_detaches(&mut memtide, &target);
    assert!(!memtide.stop().opened().iter().any(|leak| leak.is_at("enqueue")));
}
