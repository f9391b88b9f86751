//! Each kind of leak, how it clears, and the healthy programs that most resemble one.

use memtide_tests::*;

use crate::support::*;

fn leaker(way: &str) -> Process {
    Process::ready(workload("leak.c").arg(way))
}

#[track_caller]
fn assert_cleared(memtide: &mut Memtide, opened: &Value, reason: &str) {
    let next = memtide.wait_for("the leak to clear", |event| event.is("leak"));
    assert!(next["state"] == "cleared" && next["leak_id"] == opened["leak_id"], "{next}");
    assert_eq!(next["reason"], reason, "{next}");
}

#[test]
fn a_heap_leak_opens_once_clears_when_it_stops_and_opens_anew() {
    let mut target = leaker("heap");
    let mut memtide = judge(&target);
    let leak = first_leak(&mut memtide, "heap");
    assert!(leak["location"] == leak_location() && leak.float("confidence") > 0.5, "{leak}");
    assert!(leak.text("message").contains("add_entry"), "{leak}");
    let sites = memtide.observe(WINDOW / 2.0);
    assert!(sites.iter().any(|site| site.is("site") && site["site"] == leak["site"]));

    target.order("stop");
    assert_cleared(&mut memtide, &leak, "stopped");
    target.order("resume");
    let again = first_leak(&mut memtide, "heap");
    assert!(again["site"] == leak["site"] && again["leak_id"] != leak["leak_id"], "{again}");
    assert_eq!(memtide.stop().opened().len(), 2);
}

#[test]
fn a_heap_leak_clears_as_released_when_its_blocks_are_freed() {
    let mut target = leaker("heap");
    let mut memtide = judge(&target);
    let leak = first_leak(&mut memtide, "heap");
    target.order("release");
    assert_cleared(&mut memtide, &leak, "released");
}

#[test]
fn a_leak_clears_as_exited_when_its_process_ends() {
    let target = leaker("heap");
    let mut memtide = judge(&target);
    let leak = first_leak(&mut memtide, "heap");
    target.signal(Signal::KILL);
    assert_cleared(&mut memtide, &leak, "exited");
    memtide.finish();
}

#[test]
fn two_leaks_in_one_process_are_each_named_with_their_own_rate() {
    let target = leaker("two");
    let mut memtide = judge(&target);
    memtide.wait_until("two leaks", |events| events.opened().len() >= 2);
    memtide.observe(WINDOW / 2.0);
    let leaks = memtide.stop().opened();
    assert_eq!(leaks.len(), 2);
    for (function, rate) in [("add_entry", MIB), ("add_index", 2.0 * MIB)] {
        let leak = leaks.iter().find(|leak| leak.is_at(function)).expect(function);
        assert_within(20.0, function, leak.float("growth_bytes_per_sec"), rate);
    }
}

#[test]
fn a_mapping_leak_is_named_and_clears_when_unmapped() {
    let mut target = leaker("mapping");
    let mut memtide = judge(&target);
    let leak = first_leak(&mut memtide, "mapping");
    assert!(leak.is_at("map_anonymous") && leak.functions().contains(&"map_buffer"), "{leak}");
    assert_within(20.0, "the rate", leak.float("growth_bytes_per_sec"), MIB);
    target.order("release");
    assert_cleared(&mut memtide, &leak, "released");
}

#[test]
fn a_descriptor_leak_has_its_rate_and_clears_when_it_stops() {
    let mut target = leaker("descriptor");
    let mut memtide = watch(&target, JUDGE);
    let leak = first_leak(&mut memtide, "descriptor");
    assert_within(20.0, "the rate", leak.float("growth_fds_per_sec"), 64.0);
    assert!(leak["stack"].is_null() && leak["growth_bytes_per_sec"].is_null(), "{leak}");
    target.order("stop");
    assert_cleared(&mut memtide, &leak, "stopped");
}

#[test]
fn resident_growth_with_flat_live_bytes_is_fragmentation() {
    let mut target = leaker("fragmentation");
    let mut memtide = judge(&target);
    let leak = first_leak(&mut memtide, "fragmentation");
    assert_within(25.0, "the rate", leak.float("growth_bytes_per_sec"), MIB);
    assert!(leak["site"].is_null() && leak["stack"].is_null(), "{leak}");
    target.order("stop");
    assert_cleared(&mut memtide, &leak, "stopped");
}

#[test]
fn growth_that_only_faults_explain_is_unattributed_and_they_are_its_suspects() {
    let mut target = Process::ready(workload("growth.c").arg("steady"));
    let mut memtide = watch(&target, JUDGE);
    let leak = first_leak(&mut memtide, "unattributed");
    assert!(["site", "location", "stack"].iter().all(|field| leak[field].is_null()), "{leak}");
    assert_within(20.0, "the rate", leak.float("growth_bytes_per_sec"), 4.0 * MIB);
    let suspect = &leak["suspects"][0];
    assert_eq!(suspect["source"], "fault", "{leak}");
    let site = memtide.wait_for("the suspect's stack", |site| site["site"] == suspect["site"]);
    assert!(site.functions().contains(&"take_from_pool"), "{site}");
    target.send("stop");
    assert_cleared(&mut memtide, &leak, "stopped");
}

#[test]
fn without_heap_probes_a_heap_leak_is_unattributed_and_the_churner_is_not_convicted() {
    let target = leaker("heap");
    let mut memtide = watch(&target, &format!("{JUDGE} --heap off"));
    assert!(first_leak(&mut memtide, "unattributed")["location"].is_null());
    assert_eq!(proc::breakpoints(target.pid()), 0);
}

#[test]
fn a_full_cache_with_turnover_is_no_leak_to_a_late_watcher() {
    let target = Process::ready(&mut workload("cache.c"));
    let mut memtide = judge(&target);
    memtide.observe(2.5 * WINDOW);
    let live = memtide.latest("memory", target.pid()).float("heap_live_bytes");
    assert!(live > 6.0 * MIB, "the new entries were not seen to pile up");
    assert_eq!(memtide.stop().opened(), [] as [Value; 0]);
}

#[test]
fn a_native_leak_names_the_global_that_holds_it() {
    let target = Process::ready(&mut workload("leak.c"));
    let leak = first_leak(&mut watch(&target, JUDGE), "heap");
    assert!(leak["holder"] == "leaked" && leak["holder_kind"] == "global", "{leak}");
}

#[test]
fn a_native_leak_says_that_nothing_holds_it() {
    let target = Process::ready(workload("storm.c").arg("heap"));
    assert_eq!(first_leak(&mut watch(&target, JUDGE), "heap")["holder_kind"], "nothing");
}

#[test]
fn growth_that_the_probed_allocator_cannot_explain_says_so() {
    let target = Process::ready(workload("storm.c").arg("pool"));
    let leak = first_leak(&mut judge(&target), "unattributed");
    assert!(leak.text("message").contains("allocator hands out far less"), "{leak}");
}
