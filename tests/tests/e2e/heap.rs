//! Heap counts and live bytes, against the workload's own.

use memtide_tests::*;

use crate::support::*;

fn allocator_user() -> Process {
    Process::ready(&mut workload("heap.c"))
}

fn assert_exact_with(flags: &str) {
    let mut target = allocator_user();
    let mut memtide = watch(&target, &format!("{EXACT} {flags}"));
    assert_heap_counts_match(&mut target, &mut memtide, "work");
    let memory = memtide.latest("memory", target.pid());
    assert!(memory["estimated"] == false && memory["heap_coverage"] == 1.0, "{memory}");
    assert!(memory.int("heap_footprint_bytes") > memory.int("heap_live_bytes"), "{memory}");
    let events = memtide.stop();
    assert_eq!(events.total("map_overflows"), 0);
    assert!(events.calls().keys().all(|name| !name.contains("probe") && !name.contains("33")));
}

#[test]
fn counts_are_exact_with_perf_uprobes() {
    assert_exact_with("--experiment-uprobes perf");
}

#[test]
fn counts_are_exact_with_multi_uprobes() {
    assert_exact_with("--experiment-uprobes multi");
}

#[test]
fn counts_are_exact_with_uprobe_sessions() {
    assert_exact_with("--experiment-uprobes session");
}

#[test]
fn counts_are_exact_with_probes_at_first_bytes() {
    assert_exact_with("--experiment-first-byte");
}

#[test]
fn at_the_default_sampling_100_mb_of_small_blocks_are_estimated_and_then_released() {
    let mut target = allocator_user();
    let mut memtide = watch(&target, "--interval 200ms --heap on");
    let truth = target.ask("retain 500000 of 200");
    let memory = memtide.latest("memory", target.pid());
    assert_within(15.0, "live bytes", memory.float("heap_live_bytes"), 1e8);
    assert!(memory["estimated"] == true && memory["tracked_since"].is_string(), "{memory}");
    let site = memtide.wait_for("the site of the retained blocks", |event| {
        event["source"] == "malloc" && event.is_at("retain_blocks")
    });
    assert_within(15.0, "its live bytes", site.float("live_bytes"), 1e8);
    assert_within(15.0, "its live blocks", site.float("live_count"), 5e5);
    assert_eq!(memtide.events().total("malloc_count"), truth["malloc_count"]);

    target.ask("release");
    assert_eq!(memtide.latest("memory", target.pid())["heap_live_bytes"], 0);
}

#[test]
fn failed_realloc_keeps_the_old_block_live() {
    let mut target = allocator_user();
    let mut memtide = watch(&target, EXACT);
    for order in ["retain 1 of 1000", "fail-to-grow", "release"] {
        let truth = target.ask(order)["heap_live_bytes"];
        assert_eq!(memtide.latest("memory", target.pid())["heap_live_bytes"], truth, "{order}");
    }
}

#[test]
fn freeing_blocks_from_before_the_probes_takes_nothing_from_live_bytes() {
    let mut target = allocator_user();
    target.ask("retain 100 of 1000");
    let mut memtide = watch(&target, EXACT);
    target.ask("release");
    target.ask("retain 3 of 1000");
    assert_eq!(memtide.latest("memory", target.pid())["heap_live_bytes"], 3000);
    assert_eq!(memtide.stop().total("free_count"), 100);
}

#[test]
fn processes_that_share_a_library_are_counted_apart_and_a_bystander_has_no_probe() {
    // The second is the best that this kernel has, so that it runs in every guest.
    for kind in ["--experiment-uprobes perf", ""] {
        let (mut one, mut other, bystander) = (allocator_user(), allocator_user(), puppet());
        let flags = format!("{EXACT} {kind} --pid {}", other.pid());
        let mut memtide = watch(&one, &flags);
        assert_heap_counts_match(&mut one, &mut memtide, "retain 300 of 100");
        assert_heap_counts_match(&mut other, &mut memtide, "retain 50 of 2000");
        assert!(proc::breakpoints(one.pid()) > 0);
        assert_eq!(proc::breakpoints(bystander.pid()), 0);
    }
}

/// A uprobe is bound to one task's memory, so each of these changes would silence it.
fn assert_still_probed_after(change: impl Fn(&mut Process) -> u32) {
    for kind in ["perf", "multi"] {
        let mut target = puppet();
        let mut memtide = watch(&target, &format!("{EXACT} --experiment-uprobes {kind}"));
        let pid = change(&mut target);
        memtide.next_report();
        memtide.wait_until("its allocations are seen again", |events| {
            target.order("allocate 1");
            events.about(pid).total("malloc_count") > 20
        });
        let before = memtide.latest("memory", pid).int("heap_live_bytes");
        target.order("allocate 100");
        assert_eq!(
            memtide.latest("memory", pid).int("heap_live_bytes") - before,
            100_000,
            "{kind}"
        );
    }
}

fn give(order: &str, answer: &str) -> impl Fn(&mut Process) -> u32 {
    move |target| {
        target.send(order);
        target.expect(answer);
        target.pid()
    }
}

#[test]
fn a_forked_child_is_probed() {
    assert_still_probed_after(|target| target.ask("fork")["pid"] as u32);
}

#[test]
fn probes_follow_exec() {
    assert_still_probed_after(give("exec", "ready"));
}

#[test]
fn probes_follow_exec_from_a_thread() {
    assert_still_probed_after(give("exec-from-a-thread", "ready"));
}

#[test]
fn probes_outlive_the_main_thread() {
    assert_still_probed_after(give("end-the-main-thread", "done"));
}

#[test]
fn exec_forgets_the_old_programs_blocks() {
    let mut target = puppet();
    let mut memtide = watch(&target, EXACT);
    target.order("allocate 100");
    assert_eq!(memtide.latest("memory", target.pid())["heap_live_bytes"], 100_000);
    give("exec", "ready")(&mut target);
    assert!(memtide.latest("memory", target.pid())["heap_live_bytes"].as_i64() <= Some(0));
}

#[test]
fn run_probes_a_command_from_its_first_allocation() {
    let mut memtide = Memtide::run("--sample-bytes 1", &workload("puppet.c"));
    memtide.process.send("allocate 100");
    let events = memtide.finish();
    assert_eq!([events.total("malloc_count"), events.total("malloc_bytes")], [100, 100_000]);
}
