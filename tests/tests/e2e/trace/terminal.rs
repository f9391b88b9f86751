//! `memtide trace`.

use memtide_tests::*;

use super::{Backends, MISSING, script};

#[test]
fn a_running_process_gets_a_line_for_each_call_as_it_happens() {
    let backends = Backends::start();
    let mut target = backends.caller(&mut workload("trace/faults.c"));
    let mut memtide =
        Process::spawn(&mut memtide_command(&format!("trace -e errors --pid {}", target.pid())));
    assert!(memtide.line().ends_with(&format!("traces pid {}", target.pid())));
    for _ in 0..2 {
        target.order("go");
        let refused = format!("connect {} = ECONNREFUSED", backends.peers()[0]);
        for (call, mark) in
            [(format!("openat {MISSING} = ENOENT"), "missing"), (refused, "refused")]
        {
            let line = memtide.line();
            assert!(line.contains(&format!(" faults[{}] {call} <", target.pid())), "{line}");
            assert!(line.ends_with(&marked_line(&script("faults.c"), mark)), "{line}");
        }
    }
    target.finish();
    assert!(memtide.line().ends_with("exited with 0"));
    memtide.finish();
}

#[test]
fn a_command_is_traced_through_its_children_and_keeps_its_status() {
    let mut command = memtide_command("trace --trace %file -- sh -c");
    let outcome = Outcome::of(command.arg("cat /nonexistent/\x1b[2J; exit 7"));
    assert_eq!(outcome.status.code(), Some(7), "{outcome:?}");
    let is_there = |line: &str| {
        line.contains(" cat[") && line.contains(r"openat /nonexistent/\u{1b}[2J = ENOENT")
    };
    assert!(
        outcome.stdout.lines().any(is_there) && !outcome.stdout.contains('\x1b'),
        "{outcome:?}"
    );
}

#[test]
fn a_mistyped_selection_or_no_target_is_explained() {
    for (flags, remedy) in
        [("-e opnat --pid 1", "did you mean openat?"), ("-e errors", "give --pid")]
    {
        let outcome = Outcome::of(&mut memtide_command(&format!("trace {flags}")));
        assert!(outcome.status.code() == Some(2) && outcome.stderr.contains(remedy), "{outcome:?}");
    }
}
