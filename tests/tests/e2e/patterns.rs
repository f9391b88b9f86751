//! Leaks that hide in other use of the heap, and healthy patterns that look like leaks.

use memtide_tests::*;

use crate::support::*;

const FLAGS: &str = "--interval 1s --window 10s";
const LIMIT_SECONDS: f64 = 240.0;

fn start(pattern: &str) -> Process {
    Process::ready(workload("patterns.c").args(pattern.split(' ')))
}

fn located(events: &[Value]) -> Vec<Value> {
    events.opened().into_iter().filter(|leak| !leak["location"].is_null()).collect()
}

#[track_caller]
fn assert_names_only(events: &[Value], function: &str) -> Value {
    let leaks = located(events);
    assert!(!leaks.is_empty(), "{function} was not named");
    assert!(leaks.iter().all(|leak| leak.is_at(function)), "not all are {function}: {leaks:?}");
    leaks[0].clone()
}

/// The reasons with which its leaks cleared. It has none open at the end.
#[track_caller]
fn endings(events: &[Value]) -> Vec<String> {
    let leaks = events.of("leak");
    let last = |opened: &Value| leaks.iter().rfind(|it| it["leak_id"] == opened["leak_id"]);
    let ending = |opened: &Value| {
        assert_eq!(last(opened).unwrap()["state"], "cleared", "still open: {opened}");
        last(opened).unwrap().text("reason").to_owned()
    };
    events.opened().iter().map(ending).collect()
}

/// One test, since each pattern takes minutes and hardly any CPU.
#[test]
#[ignore = "part of --full"]
fn slow_patterns_are_told_apart_within_four_minutes() {
    let names = ["cache-beside-leak", "steps", "sawtooth", "levelling-cache", "long-cycle"];
    let targets = names.map(start);
    let pids = targets.each_ref().map(|target| target.pid().to_string()).join(",");
    let mut memtide = Memtide::watch(&format!("--pid {pids} {FLAGS}"));
    let early = memtide.observe(LIMIT_SECONDS / 2.0);
    let late = memtide.observe(LIMIT_SECONDS / 2.0);
    let all = [&early[..], &late].concat();
    let [beside_cache, steps, sawtooth, cache, cycle] =
        targets.each_ref().map(|target| all.about(target.pid()));

    assert_names_only(&beside_cache, "lose_entry");
    assert!(beside_cache.of("leak").iter().all(|leak| leak["reason"] != "stopped"));
    for (events, function, rate) in [(steps, "lose_batch", 0.4), (sawtooth, "lose_entry", 0.25)] {
        let leak = events.opened().into_iter().find(|leak| leak.is_at(function)).expect(function);
        assert_within(35.0, function, leak.float("growth_bytes_per_sec"), rate * MIB);
        assert!(!events.of("leak").iter().any(|it| it.is_at(function) && it["state"] != "open"));
        assert!(located(&events).iter().all(|it| it.is_at(function)), "{:?}", events.opened());
    }

    // Until it has levelled off or come round, neither can be told from a leak.
    assert!(endings(&cache).iter().all(|reason| ["bounded", "superseded"].contains(&&**reason)));
    assert!(endings(&cycle).len() <= 2, "{:?}", cycle.of("leak"));
    for target in &targets[3..] {
        assert_eq!(late.about(target.pid()).opened(), [] as [Value; 0]);
    }
}

#[test]
fn a_line_that_loses_a_small_share_of_a_storm_is_named() {
    let target = start("storm");
    let mut memtide = watch(&target, FLAGS);
    for _ in 0..(LIMIT_SECONDS / 5.0) as u32 {
        if !located(&memtide.observe(5.0)).is_empty() {
            break;
        }
    }
    assert_names_only(&memtide.stop(), "lose_some");
}

#[test]
fn pages_that_were_freed_lazily_are_no_growth() {
    let target = start("lazy");
    let mut memtide = watch(&target, JUDGE);
    memtide.observe(4.0 * WINDOW);
    assert!(memtide.latest("memory", target.pid()).float("rss_bytes") > 32.0 * MIB);
    assert_eq!(memtide.stop().opened(), [] as [Value; 0]);
}

#[test]
fn a_missing_call_to_a_library_is_one_leak_at_the_applications_line() {
    let (source, folder) = (Workload::new("documents.c"), scratch());
    let library = folder.path().join("lib/libdocuments.so");
    let flags = "-DLIBRARY -shared -fPIC -s -Wl,-soname,libdocuments.so";
    let built = source.clone().flags(flags).build();
    install(&built, &library);
    let mut command = source.clone().flags(built.to_str().unwrap()).command();
    let target = Process::ready(command.env("LD_LIBRARY_PATH", library.parent().unwrap()));

    let mut memtide = judge(&target);
    memtide.observe(2.0 * WINDOW);
    memtide.wait_until("a leak", |events| !events.opened().is_empty());
    let leaks = memtide.stop().opened();
    let line = format!("load_settings (documents.c:{})", source.line_of("never closed"));
    assert!(leaks.len() == 1 && leaks[0]["location"] == *line, "{leaks:?}");
    assert!(leaks[0].text("allocated_at").contains("libdocuments.so+0x"), "{leaks:?}");
    assert_within(20.0, "the rate", leaks[0].float("growth_bytes_per_sec"), MIB);
}

#[test]
fn workers_that_share_a_leak_share_its_finding_and_are_counted() {
    let target = start("workers 3 600");
    let mut memtide = watch(&target, JUDGE);
    memtide.wait_until("a leak in each worker", |events| located(events).len() == 3);
    let leaks = located(&memtide.stop());
    assert_eq!(leaks.pids().len(), 3);
    assert!(leaks.iter().all(|leak| leak["finding_id"] == leaks[0].text("finding_id")));
    assert_eq!(leaks.iter().map(|leak| leak.int("processes")).collect::<Vec<_>>(), [1, 2, 3]);
}

#[test]
fn evidence_adds_up_across_workers_that_end_before_a_window_does() {
    let target = start("workers 2 6");
    let mut memtide = watch(&target, FLAGS);
    memtide.wait_until("leaks in three workers", |events| located(events).pids().len() >= 3);
    let events = memtide.stop();
    let first = assert_names_only(&events, "lose_entry");
    assert!(first.list("evidence").contains(&"seen_in_earlier_workers".into()), "{first}");
    assert!(located(&events).iter().all(|leak| leak["finding_id"] == first.text("finding_id")));
}
