//! Traced calls and profiles, in each view.

use std::path::PathBuf;

use memtide_tests::*;

use super::report::pprof;
use super::terminal::Terminal;
use super::{report, report_json};
use crate::support::*;
use crate::trace::{Backends, FAULTS, MISSING, finish, script};

/// Returns the slow peer too.
fn record(folder: &TempDir) -> (PathBuf, String) {
    let (backends, file) = (Backends::start(), folder.path().join("events.jsonl"));
    let mut target = backends.caller(&mut workload("trace/faults.c"));
    let memtide = watch(&target, &format!("{FAULTS} --output - --output {}", file.display()));
    (0..3).for_each(|_| target.order("go"));
    finish(target, memtide);
    (file, backends.peers()[1].clone())
}

#[test]
fn the_report_shows_failing_and_slow_calls_and_the_time_blocked() {
    let folder = scratch();
    let (file, slow) = record(&folder);
    let tables = report_json(&file, "--view calls");
    let missing = tables.list("failed_calls").iter().find(|it| it["path"] == MISSING).unwrap();
    assert!(missing["count"] == 3 && missing.is_at("handle"), "{missing}");
    assert!(tables.list("other_calls").iter().any(|it| it["peer"] == *slow), "{tables}");

    for flags in ["", "--view calls --format csv", "--view calls --format html"] {
        let text = output_of(&mut report(&file, flags));
        let line = marked_line(&script("faults.c"), "slow");
        assert!(
            [MISSING, "ECONNREFUSED", &slow, &line].iter().all(|it| text.contains(it)),
            "{text}"
        );
    }
    let folded = output_of(&mut report(&file, "--view calls --format folded"));
    assert!(folded.contains(&format!(";main;handle;recvfrom {slow} ")), "{folded}");
    let profile = folder.path().join("blocked.pb.gz");
    output_of(report(&file, "--view calls").arg("--out").arg(&profile));
    assert!(pprof("-tags", &profile).contains(&format!("recvfrom {slow}")));
}

#[test]
fn top_shows_them_with_their_lines() {
    let folder = scratch();
    let (file, slow) = record(&folder);
    let terminal = Terminal::run(memtide_command("top").arg(file));
    terminal.wait_for("recording 100%");
    terminal.resize(120, 30).press("Enter").wait_until("the calls show", |screen| {
        ["Traced calls", MISSING, "ECONNREFUSED", &slow, "(faults.c:"]
            .iter()
            .all(|it| screen.contains(it))
    });
}

#[test]
fn profiles_of_cpu_time_and_of_syscalls_open_in_pprof() {
    let folder = scratch();
    let (file, profile) = (folder.path().join("events.jsonl"), folder.path().join("out.pb.gz"));
    let mut target = Process::ready(workload("trace/subjects.c").current_dir(&folder));
    let flags = format!("{COUNT} --profile cpu,syscalls --output - --output {}", file.display());
    let memtide = watch(&target, &flags);
    target.order("flood 500000");
    finish(target, memtide);
    for (source, unit) in [("cpu", "Type: cpu"), ("syscalls", "Type: syscalls")] {
        output_of(report(&file, &format!("--source {source}")).arg("--out").arg(&profile));
        let top = pprof("-top -lines", &profile);
        assert!(
            top.contains(unit) && top.contains(" flood ") && top.contains("subjects.c:"),
            "{top}"
        );
    }
}
