//! `--record-evidence` and `memtide replay`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;

use memtide_tests::corpus::{self, Program};
use memtide_tests::*;

use crate::support::*;

/// Ends a run, and holds two replays of its evidence to its own `leak` lines, which it returns.
#[track_caller]
fn assert_replays(mut memtide: Memtide, file: &Path) -> String {
    memtide.stop();
    let lines = trace::leak_lines(&memtide.wait().stdout);
    assert_eq!([trace::replay(file), trace::replay(file)], [&*lines; 2]);
    lines
}

fn record_a_leak(file: &Path) -> String {
    let mut target = Process::ready(workload("leak.c").arg("two"));
    let mut memtide =
        watch(&target, &format!("{JUDGE} --label team=web --record-evidence {}", file.display()));
    memtide.wait_until("two leaks", |events| events.opened().len() >= 2);
    target.order("release");
    memtide.wait_for("one to clear", |event| event["state"] == "cleared");
    assert_replays(memtide, file)
}

#[test]
fn a_replay_prints_the_runs_leak_events_byte_for_byte_without_root() {
    let folder = scratch();
    let (file, program) = (folder.path().join("evidence"), folder.path().join("memtide"));
    let lines = record_a_leak(&file);
    assert!(lines.lines().count() >= 3, "{lines}");

    // As a user would attach it to a report.
    output_of(&mut shell(&format!("gzip {0} && chmod a+r {0}.gz", file.display())));
    install(memtide_path(), &program);
    let mut command = std::process::Command::new(program);
    assert_eq!(output_of(command.arg("replay").arg(file.with_extension("gz")).uid(NOBODY)), lines);
}

#[test]
fn a_cut_or_foreign_file_gets_an_error_that_says_so_and_a_saved_copy_does_not() {
    let folder = scratch();
    let file = folder.path().join("evidence");
    let lines = record_a_leak(&file);
    let text = fs::read_to_string(&file).unwrap();
    let replayed = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        let outcome = Outcome::of(memtide_command("replay").arg(&file));
        (outcome.status.code().unwrap(), outcome.stdout, outcome.stderr)
    };

    let from_windows = format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
    assert_eq!(replayed(from_windows.as_bytes()), (0, lines.clone(), String::new()));
    let (status, printed, error) = replayed(&text.as_bytes()[..text.len() - 4]);
    assert!((status, &printed) == (1, &lines) && error.contains("cut short"), "{error}");
    let store = fs::read(root().join("tests/fixtures/store-1.db")).unwrap();
    for foreign in [lines.as_bytes(), b"", &store] {
        let (status, printed, error) = replayed(foreign);
        assert!(
            status == 1 && printed.is_empty() && error.contains("not memtide's evidence"),
            "{error}"
        );
    }
}

#[test]
fn evidence_has_nothing_of_what_the_blocks_hold() {
    let folder = scratch();
    // So small a budget makes bursts, whose ends read its blocks. Those are alike in every run.
    let fingerprints = ["first", "second"].map(|name| {
        let (file, target) =
            (folder.path().join(name), Process::ready(&mut workload("neighbour.c")));
        let _memtide =
            watch(&target, &format!("{JUDGE} --budget 0.1 --record-evidence {}", file.display()));
        let mut found = None;
        wait_until("a fingerprint", || {
            let text = fs::read_to_string(&file).unwrap();
            let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let mut entries = whole.map(|line| line.parse::<Value>().unwrap());
            found = entries
                .find_map(|it| it["seen"][1]["burst_ended"]["born"][0]["fingerprint"].as_u64());
            found.is_some()
        });
        found
    });
    assert_ne!(fingerprints[0], fingerprints[1], "a fingerprint depends on the content alone");
}

#[test]
fn a_file_that_cannot_be_recorded_in_is_refused_and_left_as_it_was() {
    let (folder, target) = (scratch(), puppet());
    let other = folder.path().join("events.jsonl");
    fs::write(&other, "{}\n").unwrap();
    for (file, cause) in
        [(&other, "holds something else"), (&other.join("below"), "Not a directory")]
    {
        let command = format!("watch --pid {} --record-evidence {}", target.pid(), file.display());
        let outcome = Outcome::of(&mut memtide_command(&command));
        assert!(
            outcome.status.code() == Some(1) && outcome.stderr.contains(cause),
            "{}",
            outcome.stderr
        );
    }
    assert_eq!(fs::read_to_string(&other).unwrap(), "{}\n");
}

fn assert_program_replays(program: &Program, heap: &str) {
    let (folder, (mut process, _)) = (scratch(), program.start(1));
    let file = folder.path().join(&program.name);
    let mut memtide =
        watch(&process, &format!("{JUDGE} --heap {heap} --record-evidence {}", file.display()));
    process.send("");
    memtide.observe(3.0 * WINDOW);
    assert_replays(memtide, &file);
}

#[test]
#[ignore = "part of --full"]
fn every_corpus_program_replays_as_it_ran() {
    let programs: Vec<_> = corpus::programs().into_iter().chain(corpus::scripts()).collect();
    let runs: Vec<_> = programs.iter().zip(["on", "auto"].into_iter().cycle()).collect();
    parallel::map(4, &runs, |(program, heap)| assert_program_replays(program, heap));
}
