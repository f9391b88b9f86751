//! What does not fit is counted, and never becomes a leak.

use memtide_tests::*;

use crate::support::*;

#[test]
fn every_process_that_did_not_fit_is_counted_in_health() {
    let mut parent = puppet();
    let mut memtide = watch(&parent, &format!("{COUNT} --max-processes 4"));
    parent.order("crowd 50");
    memtide.next_report();
    let events = memtide.stop();
    let missed = 50 - events.count(MARK);
    assert!(missed > 0, "fifty processes fitted in a map of four");
    assert!(events.total("map_overflows") >= missed, "{missed} went missing");
    assert!(events.iter().any(|event| event["code"] == "map_full"));
}

#[test]
fn room_in_a_small_map_is_used_again() {
    let mut parent = puppet();
    let mut memtide = watch(&parent, &format!("{COUNT} --max-processes 16"));
    for _ in 0..6 {
        parent.order("crowd 8");
        memtide.next_report();
    }
    let events = memtide.stop();
    assert_eq!([events.count(MARK), events.total("map_overflows")], [48, 0]);
}

#[test]
fn every_block_that_did_not_fit_is_counted_in_health() {
    let mut target = Process::ready(&mut workload("heap.c"));
    let mut memtide = watch(&target, &format!("{EXACT} --max-blocks 64"));
    target.ask("retain 1000 of 100");
    let tracked = memtide.latest("memory", target.pid()).int("heap_live_bytes") / 100;
    assert!(tracked < 1000, "a thousand blocks fitted in a map of 64");
    target.ask("release");
    assert_eq!(memtide.latest("memory", target.pid())["heap_live_bytes"], 0);

    let events = memtide.stop();
    assert_eq!(events.total("map_overflows"), 1000 - tracked);
    assert!(events.iter().any(|event| event["code"] == "map_full"));
}

#[test]
fn a_full_map_makes_no_false_leak() {
    let target = Process::ready(&mut workload("cache.c"));
    let mut memtide = watch(&target, &format!("{JUDGE} --heap on --max-blocks 512"));
    memtide.wait_until("the map is full", |events| events.total("map_overflows") > 0);
    memtide.observe(1.5 * WINDOW);
    assert_eq!(memtide.stop().opened(), [] as [Value; 0]);
}

#[test]
fn a_full_map_does_not_turn_a_leak_into_fragmentation() {
    let target = Process::ready(&mut workload("leak.c"));
    let mut memtide = watch(&target, &format!("{JUDGE} --heap on --max-blocks 16"));
    let leak = memtide.wait_for("a leak", |event| event.is("leak"));
    assert!(leak.opens("unattributed") || leak.is_at("add_entry"), "{leak}");
}

#[test]
fn samples_lost_while_memtide_is_stopped_are_reported_and_leave_no_block_behind() {
    let mut target = Process::ready(&mut workload("heap.c"));
    let mut memtide = watch(&target, &format!("{JUDGE} --heap on --sample-bytes 1"));
    memtide.process.signal(Signal::STOP);
    target.ask("retain 200000 of 100");
    target.ask("release");
    memtide.process.signal(Signal::CONT);
    memtide.wait_for("a notice", |event| event["code"] == "samples_lost");
    assert_eq!(memtide.latest("memory", target.pid())["heap_live_bytes"], 0);
    memtide.observe(WINDOW);

    let events = memtide.stop();
    assert!(events.total("lost_samples") > 0 && events.opened().is_empty());
    assert_eq!(events.total("malloc_count"), 200_000);
}
