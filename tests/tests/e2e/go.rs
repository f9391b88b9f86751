//! Go programs: their live heap, the lines and holders of their leaks, and their frames.

use std::fs;
use std::process::Command;

use memtide_tests::go::{self, NEWEST, OLDEST, STRIP};
use memtide_tests::*;

use crate::managed::match_own_figures;
use crate::support::*;

/// Each quarter of it has a collection, for as long as a test runs.
const JUDGE: &str = "--interval 1s --window 10s";

fn shop(release: &str) -> Workload {
    go::workload("shop", release)
}

fn start(workload: &Workload, mode: &str) -> Process {
    Process::ready(workload.command().arg(mode))
}

#[track_caller]
fn assert_at(location: &Value, function: &str, workload: &Workload, mark: &str) {
    assert_eq!(*location, format!("{function} {}", marked_line(workload.source(), mark)));
}

fn only_leak(target: &Process, kind: &str) -> Value {
    let mut memtide = watch(target, JUDGE).patient();
    let leak = first_leak(&mut memtide, kind);
    memtide.observe(10.0);
    let events = memtide.stop();
    assert!(events.opened().iter().all(|it| it["finding_id"] == leak["finding_id"]));
    assert!(events.of("notice").iter().all(|it| it["code"] == "unexplained_growth"));
    leak
}

fn name_the_order(workload: &Workload, mode: &str) -> Value {
    let leak = only_leak(&start(workload, mode), "heap");
    assert_at(&leak["location"], "main.newOrder", workload, "made here");
    let stack = leak.list("stack");
    let inlined = stack.iter().position(|it| it["function"] == "main.newOrder").unwrap();
    let (inner, caller) = (&stack[inlined], &stack[inlined + 1]);
    assert!(inner["inlined"] == true && leak["truncated"] == false, "{leak}");
    assert_eq!(caller["line"], workload.line_of("// kept here"));
    assert_within(40.0, "the rate", leak.float("growth_bytes_per_sec"), 800.0 * 256.0);
    leak
}

fn name_the_go_statement(workload: &Workload) {
    let leak = only_leak(&start(workload, "goroutines"), "goroutine");
    assert_at(&leak["location"], "main.notify", workload, "started here");
    assert_at(&leak["waits_at"], "main.confirm", workload, "waits here");
    assert_within(20.0, "the rate", leak.float("growth_goroutines_per_sec"), 100.0);
}

#[test]
fn a_leak_beside_churn_and_a_full_cache_has_its_inlined_line_and_its_variable() {
    let leak = name_the_order(&shop(OLDEST), "cached");
    assert_eq!((leak.text("holder"), leak.text("holder_kind")), ("main.orders", "global"));
}

#[test]
fn a_stripped_program_that_is_loaded_anywhere_has_the_same_line() {
    let leak = name_the_order(&shop(OLDEST).flags(STRIP).flags("-buildmode=pie"), "map");
    assert!(leak.text("holder").starts_with("shop+0x"), "{leak}");
}

#[test]
fn leaked_goroutines_have_their_go_statement_and_the_line_that_they_wait_at() {
    name_the_go_statement(&shop(OLDEST).flags(STRIP));
}

#[test]
fn a_bounded_map_and_goroutines_that_end_get_no_verdict_under_probes() {
    let targets = ["bounded", "workers"].map(|mode| start(&shop(OLDEST), mode));
    let [bounded, workers] = [0, 1].map(|index| targets[index].pid());
    let mut memtide = Memtide::watch(&format!("--pid {bounded},{workers} {JUDGE} --heap on"));
    memtide.observe(30.0);
    let events = memtide.stop();
    assert_eq!(events.opened(), [] as [Value; 0]);
    let has = |pid, source, function| {
        events.about(pid).iter().any(|it| it["source"] == source && it.is_at(function))
    };
    assert!(has(bounded, "managed", "main.newOrder") && has(workers, "goroutine", "main.notify"));
}

fn match_the_runtimes_own_figures(workload: &Workload) {
    let (collections, paused) = match_own_figures(&mut workload.command(), 1.0);
    assert_eq!(Some(collections.total("total_ns")), paused);
    assert_eq!(collections[0]["runtime"], "go");
}

#[test]
fn the_live_heap_and_the_collections_are_the_runtimes_own() {
    match_the_runtimes_own_figures(&go::workload("errands", OLDEST).flags(STRIP));
}

fn name_calls_and_time(workload: &Workload) {
    let mut target = Process::ready(&mut workload.command());
    let mut memtide = watch(&target, "--interval 200ms --heap off --trace errors --profile cpu");
    memtide.next_report();
    target.ask("load");
    let call = memtide.wait_for("the failed call", |event| event["path"] == "/no/such/settings");
    assert_at(&call["location"], "main.load", workload, "opens here");
    assert!(call.functions().contains(&"os.OpenFile") && call["truncated"] == false, "{call}");
    target.ask("spin");
    // It has no frame of its own, so a walk of frame pointers would miss its caller.
    let sample = memtide.wait_for("a sample", |event| {
        event.is("profile") && event.functions().first() == Some(&"main.mix")
    });
    assert_eq!(sample.functions()[..3], ["main.mix", "main.spin", "main.main"]);
}

#[test]
fn calls_and_profiles_have_go_frames_in_a_stripped_program() {
    name_calls_and_time(&go::workload("errands", OLDEST).flags(STRIP));
}

#[test]
fn a_leak_of_c_blocks_has_the_go_line_that_asked_for_them() {
    let workload = go::workload("native", OLDEST);
    let target = Process::ready(&mut workload.command());
    let leak = first_leak(&mut watch(&target, crate::support::JUDGE), "heap");
    assert_at(&leak["location"], "main.measure", &workload, "leaks here");
}

fn refuse(command: &mut Command, release: &str) {
    let target = Process::ready(command.arg("map"));
    let mut memtide = judge(&target);
    let notice = memtide.wait_for("a notice", |event| event["code"] == "unknown_runtime");
    assert!(notice.text("message").contains(release), "{notice}");
    memtide.observe(3.0 * WINDOW);
    assert_eq!(proc::breakpoints(target.pid()), 0);
    let events = memtide.stop();
    assert!(events.of("leak").iter().all(|leak| leak["location"].is_null()));
    assert!(events.of("memory").iter().all(|it| it["managed_live_bytes"].is_null()));
    let doctor = Outcome::of(&mut memtide_command(&format!("doctor --pid {}", target.pid())));
    assert!(doctor.stdout.contains("its Go heap cannot be read"), "{doctor:?}");
}

#[test]
fn an_unknown_release_gets_a_notice_and_no_probe_or_line() {
    let (folder, mut bytes) = (scratch(), fs::read(shop(OLDEST).build()).unwrap());
    let find =
        |bytes: &[u8], text: &[u8]| bytes.windows(text.len()).position(|it| it == text).unwrap();
    let build_info = find(&bytes, b"\xff Go buildinf:");
    let version = build_info + find(&bytes[build_info..], b"go1.19");
    bytes[version..][..6].copy_from_slice(b"go1.99");
    let [edited, program] = ["edited", "shop"].map(|name| folder.path().join(name));
    fs::write(&edited, bytes).unwrap();
    install(edited, &program);
    refuse(&mut Command::new(program), "1.99");
}

#[test]
fn doctor_says_that_a_stripped_program_can_be_read() {
    let target = start(&shop(OLDEST).flags(STRIP), "bounded");
    let doctor = Outcome::of(&mut memtide_command(&format!("doctor --pid {}", target.pid())));
    let about_it = doctor.stdout.split_once("process").unwrap().1;
    assert!(
        about_it.contains("its Go heap can be read") && !about_it.contains("warn"),
        "{doctor:?}"
    );
}

#[test]
#[ignore = "needs other versions"]
fn a_release_before_the_oldest_is_refused() {
    refuse(&mut shop("1.18").command(), "1.18");
}

fn read_releases(releases: &[&str]) {
    for release in releases {
        let [shop, errands] = ["shop", "errands"].map(|it| go::workload(it, release).flags(STRIP));
        match_the_runtimes_own_figures(&errands);
        name_calls_and_time(&errands);
        name_the_order(&shop, "map");
        name_the_go_statement(&shop);
    }
}

#[test]
#[ignore = "needs other versions"]
fn the_newest_releases_are_read() {
    read_releases(&NEWEST);
}

#[test]
#[ignore = "needs other versions"]
fn releases_with_a_bitmap_for_each_arena_are_read() {
    read_releases(&["1.20", "1.21"]);
}

#[test]
#[ignore = "needs other versions"]
fn releases_with_headers_on_their_objects_are_read() {
    read_releases(&["1.22", "1.23", "1.24"]);
}
