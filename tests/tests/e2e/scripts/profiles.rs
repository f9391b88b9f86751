//! `--profile`, against a script's known split, and `gc`, against the runtime's own count.

use std::fs;

use memtide_tests::*;

use super::{in_each_language, place, start};
use crate::support::*;

in_each_language!(cpu_shares_match_the_scripts_split, syscalls_go_to_the_lines_that_make_them);

/// Of the samples that have either function, the percentage that have `heavy`.
pub fn heavy_percent(events: &[Value]) -> f64 {
    let samples = |function| {
        let stacks =
            events.iter().filter(|it| it.is("profile") && it.functions().contains(&function));
        stacks.map(|it| it.float("samples")).sum::<f64>()
    };
    100.0 * samples("heavy") / (samples("heavy") + samples("light"))
}

fn report(events: &[Value], flags: &str) -> String {
    let folder = scratch();
    let file = folder.path().join("events.jsonl");
    fs::write(&file, events.iter().map(|event| format!("{event}\n")).collect::<String>()).unwrap();
    output_of(memtide_command(&format!("report --view profile {flags}")).arg(file))
}

pub fn cpu_shares_match_the_scripts_split(interpreter: &Interpreter) {
    let mut target = start(interpreter, "");
    let mut memtide = watch(&target, "--interval 1s --profile cpu");
    target.ask("split");
    let events = memtide.stop();
    assert!((heavy_percent(&events) - 70.0).abs() <= 5.0, "{}", heavy_percent(&events));
    assert_within(15.0, "the CPU time", events.total("estimated_ns") as f64, 15e9);
    assert_eq!(events.total("probed_processes"), 0);

    let tables: Value = report(&events, "--format json").parse().unwrap();
    let heavy = tables.list("cpu_functions").iter().find(|row| row["function"] == "heavy").unwrap();
    assert!(
        (heavy.float("total_percent") - 70.0).abs() <= 5.0 && heavy.float("self_percent") < 5.0,
        "{heavy}"
    );
    assert!(report(&events, "--format folded").contains(";heavy;spin"));
    assert!(report(&events, "--format svg").contains("<title>heavy ("));
}

pub fn syscalls_go_to_the_lines_that_make_them(interpreter: &Interpreter) {
    let mut target = start(interpreter, "");
    let mut memtide = watch(&target, "--interval 1s --profile syscalls");
    target.ask("ask");
    let tables: Value = report(&memtide.stop(), "--format json").parse().unwrap();
    for (comment, calls) in [("asks often", 90_000.0), ("asks seldom", 30_000.0)] {
        let place = place(interpreter.language, comment);
        let is_it = |row: &&Value| row.text("location").ends_with(&place) && row["syscall"] == MARK;
        let row = tables.list("syscall_lines").iter().find(is_it).expect(comment);
        // It rests on a hundred samples or so.
        assert_within(45.0, comment, row.float("estimated_calls"), calls);
    }
}

#[test]
fn a_native_program_is_profiled_too() {
    let target = Process::ready(&mut workload("busy.c"));
    let mut memtide = watch(&target, "--interval 500ms --profile cpu --heap off");
    memtide.wait_for("a sample in step", |event| {
        event.is("profile") && event.functions().contains(&"step")
    });
}

pub fn collections_equal_the_runtimes_own(interpreter: &Interpreter) {
    let mut target = start(interpreter, "");
    let mut memtide = watch(&target, "--interval 200ms");
    let before = target.ask("nothing")["collections"];
    memtide.next_report();
    let earlier = memtide.events().len();
    let after = (0..3).map(|_| target.ask("collect")["collections"]).max().unwrap();
    let collections = memtide.stop()[earlier..].of("gc");
    assert!(
        after >= before + 3
            && collections.iter().all(|it| it["runtime"] == interpreter.language.name())
    );
    assert_eq!(collections.total("count"), after - before);
    if interpreter.program == Language::Ruby.debian().program {
        assert!(collections.total("total_ns") > 0);
    }
}

#[test]
fn pythons_collections_are_counted() {
    collections_equal_the_runtimes_own(&Language::Python.debian());
}

#[test]
fn rubys_collections_are_counted_and_timed() {
    collections_equal_the_runtimes_own(&Language::Ruby.debian());
}
