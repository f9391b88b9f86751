//! Holders in C, and classes in C++.

use std::process::Command;

use memtide_tests::*;

use super::{conclude, holder_of, inspect, sole_holder};

const EVERY_BLOCK: &str = "--sample-bytes 1";

fn built(program: &mut Command, flags: &str) -> (Process, Vec<Value>) {
    let mut target = Process::ready(program);
    let memtide = inspect(target.pid(), flags);
    // A stack for every block fills the ring sooner.
    target.order(if flags == EVERY_BLOCK { "300" } else { "4000" });
    (target, conclude(memtide))
}

fn site(events: &[Value], function: &str) -> Value {
    holder_of(events, |event| event.is_at(function))
}

#[track_caller]
fn assert_held_by(events: &[Value], function: &str, kind: &str, name: &str) -> Value {
    let site = site(events, function);
    let holder = sole_holder(&site);
    assert!(
        holder["kind"] == kind && holder["name"] == name && site["unreachable_bytes"] == 0,
        "{site}"
    );
    holder.clone()
}

/// Valgrind's bytes in these classes, for the blocks that a function allocated.
fn valgrinds(report: &str, function: &str, classes: &[&str]) -> i64 {
    let records =
        report.split("== \n").filter(|record| record.contains(&format!(": {function} (")));
    let size = |record: &str| {
        let title = record.lines().find(|line| classes.iter().any(|class| line.contains(class)))?;
        // The record of a lost list's head includes the indirectly lost bytes, which have their own
        // records too.
        let figure = title
            .split_once(" (")
            .filter(|_| title.contains(" direct"))
            .map_or(title.split_once("== ")?.1, |it| it.1);
        figure.split(' ').next()?.replace(',', "").parse::<i64>().ok()
    };
    records.filter_map(size).sum()
}

#[test]
fn held_and_lost_lists_are_those_that_valgrind_finds() {
    let (target, events) = built(&mut workload("lists.c"), EVERY_BLOCK);
    assert_held_by(&events, "add_kept", "global", "kept_entries");
    assert_held_by(&events, "add_local", "stack", &format!("thread {}", target.pid()));
    let table = assert_held_by(&events, "add_hashed", "global", "buckets");
    assert!(table.text("location").starts_with("make_table (lists.c:"), "{table}");
    assert_eq!(
        events.of("notice").iter().map(|it| it.text("code")).collect::<Vec<_>>(),
        ["no_census"]
    );

    let mut valgrind = Command::new(require::program("valgrind"));
    valgrind
        .args(["--leak-check=full", "--show-leak-kinds=all"])
        .arg(Workload::new("lists.c").build());
    let mut valgrind = Process::ready(&mut valgrind);
    valgrind.order("300");
    let report = valgrind.finish().stderr;
    for function in ["add_kept", "add_dropped", "add_local", "add_hashed"] {
        let site = site(&events, function);
        let ours = (site.list("holders").total("bytes"), site.int("unreachable_bytes"));
        let theirs = [&["still reachable"][..], &["definitely lost", "indirectly lost"]]
            .map(|it| valgrinds(&report, function, it));
        assert!(
            ours == theirs.into() && ours != (0, 0),
            "{function}: {ours:?}, and valgrind {theirs:?}"
        );
    }
}

#[test]
fn a_freed_block_in_glibcs_cache_holds_nothing() {
    let (_target, events) = built(&mut workload("freed_table.c"), EVERY_BLOCK);
    assert_held_by(&events, "add_kept", "global", "kept_table");
    let lost = site(&events, "add_lost");
    assert_within(5.0, "what is unreachable", lost.float("unreachable_bytes"), 100.0 * 300.0);
}

#[test]
fn a_few_samples_lead_through_the_blocks_between_them() {
    let (_target, events) = built(&mut workload("lists.c"), "--blocks 20");
    assert_held_by(&events, "add_kept", "global", "kept_entries");
    let dropped = site(&events, "add_dropped");
    assert!(
        dropped["unreachable_bytes"] == dropped["live_bytes"] && dropped["traced_count"] == 20,
        "{dropped}"
    );
}

#[test]
fn a_list_that_grows_while_it_is_read_stays_whole() {
    let mut target = Process::ready(&mut workload("lists.c"));
    let mut memtide = inspect(target.pid(), "--interval 200ms");
    target.send("grow");
    memtide.observe(2.0);
    assert_held_by(&conclude(memtide), "add_growing", "global", "growing");
}

#[test]
fn without_a_symbol_a_block_from_another_site_is_the_holder() {
    let mut stripped = Workload::new("lists.c").flags("-s").command();
    let (_target, events) = built(&mut stripped, EVERY_BLOCK);
    let holders: Vec<_> =
        events.of("holder").iter().flat_map(|it| it.list("holders").to_vec()).collect();
    let has = |kind: &str| {
        holders.iter().any(|it| {
            it["kind"] == kind
                && it.int("bytes") == 300 * 112
                && it.text("name").contains("lists+0x")
        })
    };
    assert!(has("block") && has("global"), "{holders:#?}");
}

#[test]
fn under_jemalloc_holders_are_named_and_nothing_held_is_called_lost() {
    require::file("/usr/lib/x86_64-linux-gnu/libjemalloc.so", "libjemalloc-dev");
    let (_target, events) = built(&mut Workload::new("lists.c").flags("-ljemalloc").command(), "");
    assert_held_by(&events, "add_kept", "global", "kept_entries");
    assert_held_by(&events, "add_hashed", "global", "buckets");
}

#[test]
fn the_derived_class_is_named_with_or_without_symbols_or_type_information() {
    for flags in ["", "-s", "-fno-rtti"] {
        let (_target, events) =
            built(&mut Workload::new("shapes.cpp").flags(flags).command(), "--sample-bytes 2k");
        let census = events.of("census");
        assert_eq!(
            [0, 1].map(|row| census[row].text("type_name")),
            ["art::Circle", "art::Polygon<5>"],
            "{flags}"
        );
        assert_within(10.0, "the number of circles", census[0].float("count_delta"), 20_000.0);
        let largest = &events.of("holder")[0];
        assert!(flags == "-s" || sole_holder(largest)["name"] == "art::drawing", "{largest}");
    }
}
