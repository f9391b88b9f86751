//! JVMs: their live heap, the lines, classes and holders of their leaks, and their frames.

use std::process::Command;

use memtide_tests::java::{self, COLLECTORS, DEBIANS, Java, RELEASES};
use memtide_tests::*;

use crate::managed::match_own_figures;
use crate::support::*;

const JUDGE: &str = "--interval 1s --window 10s";
const HEAP_MEGABYTES: u32 = 96;

fn debians(collector: &str) -> Java {
    Java::new(DEBIANS, collector, HEAP_MEGABYTES)
}

fn start(java: &Java, mode: &str) -> Process {
    Process::ready(java.command("Shop").arg(mode))
}

fn line(class: &str, method: &str, mark: &str) -> String {
    format!("{class}.{method} {}", marked_line(&java::source(class), mark))
}

fn only_leak(pid: u32) -> Value {
    let mut memtide = Memtide::watch(&format!("--pid {pid} {JUDGE}")).patient();
    // On a loaded host, its growth may be told before it has a line.
    let leak = memtide.wait_for("a heap leak", |event| event.opens("heap"));
    memtide.observe(10.0);
    let events = memtide.stop();
    let is_other =
        |it: &&Value| it["location"].is_string() && it["finding_id"] != leak["finding_id"];
    assert_eq!(events.opened().iter().find(is_other), None);
    assert!(events.of("notice").iter().all(|it| it["code"] == "unexplained_growth"));
    leak
}

fn assert_is_the_orders(leak: &Value) {
    assert_eq!(leak["location"], line("Shop", "place", "made here"));
    assert_eq!(leak["kept_at"], line("Shop", "place", "kept here"));
    assert_eq!(leak["type_name"], "Shop$Order");
    assert!(leak.text("holder").starts_with("Shop.ORDERS (java.util.HashMap, "), "{leak}");
    assert_within(25.0, "the rate", leak.float("growth_bytes_per_sec"), 200e3);
}

#[test]
fn a_map_in_a_touched_heap_has_its_line_class_and_field_though_another_line_churns_that_class() {
    let target = start(&debians("G1"), "map");
    let leak = only_leak(target.pid());
    assert_is_the_orders(&leak);
    assert_eq!(leak.int("limit_bytes"), i64::from(HEAP_MEGABYTES) << 20);
    assert!(leak.float("seconds_to_limit") < 600.0 && leak["urgency"] == "high", "{leak}");
}

#[test]
#[ignore = "part of --full"]
fn plain_arrays_have_the_line_that_adds_them_to_their_list() {
    let target = start(&debians("Parallel"), "arrays");
    let leak = only_leak(target.pid());
    assert_eq!(leak["location"], line("Shop", "render", "listed here"));
    assert_eq!(leak["type_name"], "byte[]");
}

#[test]
#[ignore = "part of --full"]
fn a_queue_with_no_count_has_the_only_line_that_makes_its_class() {
    let target = start(&debians("Serial").flags("-XX:-UsePerfData"), "queue");
    let leak = only_leak(target.pid());
    assert_eq!(leak["location"], line("Shop", "confirm", "queued here"));
    assert_eq!(leak["holder"], "Shop.RECEIPTS");
}

#[test]
fn deflaters_that_are_never_ended_have_their_java_line() {
    let target = start(&debians("G1"), "deflaters");
    let leak = only_leak(target.pid());
    assert_eq!(leak["location"], line("Shop", "compress", "deflates here"));
    assert!(leak.functions().contains(&"java.util.zip.Deflater.init"), "{leak}");
}

#[test]
fn a_bounded_map_whose_garbage_is_promoted_gets_no_verdict() {
    let target = start(&debians("Serial").flags("-Xmn8m -XX:MaxTenuringThreshold=0"), "bounded");
    let mut memtide = watch(&target, "--interval 1s --window 6s");
    memtide.wait_for("its old generation to grow", |event| event["verdict"] == "growing");
    memtide.observe(36.0);
    assert_eq!(memtide.stop().opened(), [] as [Value; 0]);
}

fn match_the_jvms_own_figures(java: &Java) {
    let (collections, _) = match_own_figures(&mut java.command("Errands"), 10.0);
    assert!(collections[0]["runtime"] == "java" && collections.total("total_ns") > 0);
}

#[test]
fn the_live_heap_and_the_collections_are_the_jvms_own() {
    match_the_jvms_own_figures(&debians("G1"));
}

fn match_the_histogram(java: &Java) {
    let mut target = Process::ready(&mut java.command("Errands"));
    target.ask("keep");
    let histogram =
        output_of(java.tool("jcmd").arg(target.pid().to_string()).arg("GC.class_histogram"));
    let inspect = format!("inspect --pid {} --duration 200ms --format json", target.pid());
    let census = checked_events(&output_of(&mut memtide_command(&inspect))).of("census");
    let rows = histogram.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows = rows.filter(|row| row.len() > 3 && row[0].ends_with(':'));
    // Those only fill the gaps that a collection has left.
    let rows: Vec<_> = rows.filter(|row| !row[3].contains("Filler")).take(10).collect();
    assert_eq!(rows.len(), 10, "{histogram}");
    for row in rows {
        let name = match (row[3], row[3].strip_prefix("[L")) {
            (_, Some(element)) => element.replace(';', "[]"),
            ("[B", _) => "byte[]".into(),
            ("[C", _) => "char[]".into(),
            ("[I", _) => "int[]".into(),
            ("[J", _) => "long[]".into(),
            (name, _) => name.into(),
        };
        let own = census.iter().find(|it| it["type_name"] == name).expect(&name);
        assert_within(
            10.0,
            &format!("the count of {name}"),
            own.float("count"),
            row[1].parse().unwrap(),
        );
        assert_within(
            10.0,
            &format!("the size of {name}"),
            own.float("bytes"),
            row[2].parse().unwrap(),
        );
    }
}

#[test]
fn the_census_agrees_with_jcmds_histogram() {
    match_the_histogram(&debians("G1"));
}

fn name_calls_and_time(java: &Java) {
    let mut target = Process::ready(&mut java.command("Errands"));
    let mut memtide = watch(&target, "--interval 200ms --heap off --trace errors --profile cpu");
    memtide.next_report();
    target.ask("load");
    let call = memtide.wait_for("the failed call", |event| event["path"] == "/no/such/settings");
    assert_eq!(call["location"], line("Errands", "load", "opens here"));
    assert!(
        call.functions().contains(&"java.io.File.exists") && call["truncated"] == false,
        "{call}"
    );
    target.ask("spin");
    let sample =
        memtide.wait_for("a sample", |event| event.is("profile") && event.is_at("Errands.mix"));
    assert_eq!(sample.functions()[..3], ["Errands.mix", "Errands.spin", "Errands.main"]);
    assert_eq!(sample.list("stack")[0]["runtime"], "java");
}

#[test]
fn calls_and_profiles_have_java_frames() {
    name_calls_and_time(&debians("G1"));
}

#[test]
fn another_collector_gets_its_live_size_and_a_notice() {
    let mut target = Process::ready(&mut debians("Z").command("Errands"));
    let mut memtide = watch(&target, "--interval 200ms");
    let notice = memtide.wait_for("a notice", |event| event["code"] == "unknown_runtime");
    assert!(notice.text("message").contains("G1, Parallel and Serial"), "{notice}");
    target.ask("keep");
    memtide.wait_for("a live size", |event| event["managed_live_bytes"].as_u64() > Some(7 << 20));
}

#[test]
#[ignore = "slow"]
fn a_leak_is_named_though_young_collections_come_too_often_for_a_whole_census() {
    let target = start(&debians("Serial").flags("-Xmn512k"), "map");
    assert_is_the_orders(&only_leak(target.pid()));
}

#[test]
#[ignore = "slow"]
fn a_jvm_in_namespaces_of_its_own_is_read_without_its_files() {
    let (java, mut unshare) = (debians("G1").command("Shop"), Command::new("unshare"));
    let hide = "mount -t tmpfs none /tmp/hsperfdata_root; exec \"$@\" map";
    unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", hide, "sh"]);
    let outer = Process::ready(unshare.arg(java.get_program()).args(java.get_args()));
    assert_is_the_orders(&only_leak(proc::children(outer.pid())[0]));
}

fn read_release(release: &str, flags: &str) {
    for collector in COLLECTORS {
        let java = Java::new(release, collector, HEAP_MEGABYTES).flags(flags);
        match_the_jvms_own_figures(&java);
        name_calls_and_time(&java);
        match_the_histogram(&java);
        assert_is_the_orders(&only_leak(start(&java, "map").pid()));
    }
}

macro_rules! releases {
    ($($name:ident: $release:expr, $flags:literal;)*) => {$(
        #[test]
        #[ignore = "needs other versions"]
        fn $name() {
            read_release($release, $flags);
        }
    )*};
}

releases! {
    openjdk_11_is_read_with_each_collector: RELEASES[0], "";
    openjdk_17_is_read_with_each_collector_and_wide_references: RELEASES[1], "-XX:-UseCompressedOops";
    openjdk_21_is_read_with_each_collector: RELEASES[2], "";
    openjdk_25_is_read_with_each_collector_and_compact_headers: RELEASES[3], "-XX:+UseCompactObjectHeaders";
}
