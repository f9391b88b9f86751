//! `memtide report` on the command line.

use std::fs;
use std::process::Command;

use memtide_tests::*;

use super::browser::Browser;
use super::terminal::Terminal;
use super::{HOSTILE_NAME, HOSTILE_NAME_SHOWN, fixture, page, record, report, report_json};

pub fn pprof(arguments: &str, profile: &std::path::Path) -> String {
    let mut go = Command::new(require::program("go"));
    go.env("GOCACHE", root().join("target/workloads/go"));
    output_of(go.args(["tool", "pprof"]).args(arguments.split(' ')).arg(profile))
}

/// By then the leak holds more than any other site.
fn has_leaked_much(event: &Value) -> bool {
    event.is("site") && event.is_at("remember_visit") && event.int("live_bytes") > 6 << 20
}

fn record_leak(name: &str) -> (TempDir, Vec<Value>) {
    let mut opened = false;
    record(&Workload::new("shop.c"), name, |event| {
        opened |= event.opens("heap");
        opened && has_leaked_much(event)
    })
}

#[test]
fn a_real_leak_leads_every_format_and_the_store_agrees_with_the_file() {
    let (folder, events) = record_leak("shop");
    let (file, store) = (folder.path().join("events.jsonl"), folder.path().join("events.db"));
    for format in ["table", "json", "csv", "html", "svg", "folded", "pprof"] {
        let [from_file, from_store] = [&file, &store].map(|recording| {
            let out = folder.path().join(format);
            output_of(report(recording, &format!("--format {format}")).arg("--out").arg(&out));
            fs::read(out).unwrap()
        });
        assert!(from_file == from_store, "{format} differs");
    }

    let text = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let line = Workload::new("shop.c").line_of("strdup(");
    assert!(text("table").starts_with("Found 1 leak.\n"), "{}", text("table"));
    assert!(text("table").contains(&format!("remember_visit (shop.c:{line}) retains")));
    assert!(text("folded").contains(";serve;handle_request;remember_visit"), "{}", text("folded"));

    let top = pprof("-top", &folder.path().join("pprof"));
    let first = top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap();
    assert!(first.ends_with(" remember_visit"), "{top}");

    let sizes: Vec<_> =
        events.of("memory").iter().filter_map(|e| e["rss_bytes"].as_i64()).collect();
    let csv = text("csv");
    assert!(csv.starts_with("elapsed_seconds,rss_bytes,heap_live_bytes,"), "{csv}");
    let written = csv.lines().skip(1).map(|row| row.split(',').nth(1).unwrap().parse().unwrap());
    assert_eq!(written.collect::<Vec<i64>>(), sizes);

    let calls = report_json(&store, "--view syscalls");
    assert!(calls.list("syscalls").len() > 3);
    for call in calls.list("syscalls") {
        assert_eq!(call.int("count"), events.count(call.text("name")), "{call}");
    }
}

#[test]
fn base_matches_a_site_across_the_rebuild_that_fixed_it() {
    let (before, _) = record_leak("shop");
    let judged = |event: &Value| event["verdict"] == "stable";
    let (after, _) = record(&Workload::new("shop.c").flags("-DFIXED"), "shop", judged);
    let base = format!("--base {}/events.jsonl", before.path().display());
    let change = report_json(&after.path().join("events.jsonl"), &base);

    assert_eq!(change["leaks"][0]["change"], "gone", "{change:#}");
    let site = &change["sites"][0];
    assert!(site.is_at("remember_visit") && site.int("change_bytes") < -5 << 20, "{change:#}");
    assert!(site.int("live_bytes") > 0 && site["location"] != site["base_location"], "{site}");
    assert!(change.list("syscalls").iter().any(|call| call["name"] == "access"));
}

#[test]
fn a_process_with_a_hostile_name_stays_text_in_every_format() {
    let (folder, _) = record_leak(HOSTILE_NAME);
    let file = folder.path().join("events.jsonl");
    for flags in ["--format table", "--format folded", "--format csv", "--format csv --view leaks"]
    {
        let text = output_of(&mut report(&file, flags));
        assert!(text.contains(HOSTILE_NAME_SHOWN) && !text.contains('\x1b'), "{text}");
        assert!(!text.contains(",="), "{text}");
    }
    assert_eq!(report_json(&file, "")["processes"][0]["comm"], HOSTILE_NAME);

    let profile = folder.path().join("heap.pb.gz");
    output_of(report(&file, "").arg("--out").arg(&profile));
    assert!(pprof("-tags", &profile).contains(HOSTILE_NAME_SHOWN));

    for (name, selector) in [("report.html", "td"), ("flame.svg", "title")] {
        let (mut browser, _folder) = page::open(&file, name);
        assert!(browser.texts(selector).iter().any(|text| text.starts_with(HOSTILE_NAME_SHOWN)));
        assert_eq!(browser.texts("img"), [] as [String; 0]);
        assert_eq!(browser.complaints(), [] as [Value; 0]);
    }
    Terminal::run(memtide_command("top").arg(&file)).wait_for(HOSTILE_NAME_SHOWN);
}

#[test]
fn the_recording_of_schema_1_still_reads() {
    let outcome = Outcome::of(&mut report(&fixture(), ""));
    let expected = fs::read_to_string(fixture().with_extension("txt")).unwrap();
    assert_eq!((outcome.stdout, outcome.stderr), (expected, String::new()));
}

#[test]
fn a_time_range_keeps_a_leak_that_is_open_in_it_and_no_other() {
    let whole = report_json(&fixture(), "");
    let (opened, last) = (whole["leaks"][0].text("opened"), whole.text("to"));
    let second = |time: &str| time[..19].to_owned();
    let late = report_json(&fixture(), &format!("--since {}", second(last)));
    assert!(late.text("from") > opened && late["leaks"][0]["opened"] == opened, "{late:#}");
    let early = report_json(&fixture(), &format!("--until {}", second(opened)));
    assert!(early.list("leaks").is_empty() && !early.list("sites").is_empty(), "{early:#}");
}

#[test]
fn skipped_lines_on_standard_input_are_counted_and_change_nothing() {
    let mut memtide = Process::spawn(&mut report("-".as_ref(), ""));
    for line in fs::read_to_string(fixture()).unwrap().lines() {
        memtide.send(&format!("Mar  1 10:00:00 web1 memtide[9]: {line}\r"));
    }
    memtide.send("cron: hello\n{\"schema\":1,\"time\":\"20");
    let Outcome { stdout, stderr, .. } = memtide.finish();
    assert_eq!(stdout, output_of(&mut report(&fixture(), "")));
    assert!(stderr.contains("skipped 1 line with no memtide event"), "{stderr}");
    assert!(stderr.contains("skipped 1 event that could not be read"), "{stderr}");
}

#[test]
fn long_input_shows_progress_on_a_terminal_and_clears_it() {
    let folder = scratch();
    let pipe = folder.path().join("pipe");
    output_of(Command::new("mkfifo").arg(&pipe));
    let terminal = Terminal::run(&report(&pipe, "--view leaks"));
    let mut writer = fs::OpenOptions::new().write(true).open(&pipe).unwrap();
    std::io::copy(&mut fs::File::open(fixture()).unwrap(), &mut writer).unwrap();
    terminal.wait_for("reading");
    drop(writer);
    let screen = terminal.assert_restored(0);
    assert!(screen.starts_with("Found 1 leak.") && !screen.contains("reading"), "{screen}");
}

#[test]
fn bad_input_gets_its_cause_and_status_and_harms_no_file() {
    let folder = scratch();
    fs::copy(fixture(), folder.path().join("events")).unwrap();
    fs::write(folder.path().join("empty"), "").unwrap();
    fs::write(folder.path().join("old.html"), "kept").unwrap();
    for (arguments, status, cause) in [
        ("missing --out old.html", 1, "cannot read missing: No such file"),
        ("empty --out old.html", 1, "no memtide events in empty"),
        (".", 1, "Is a directory"),
        ("events --since 2999-01-01", 1, "the recording covers 20"),
        ("events --pid 1 --format csv --out old.html", 1, "no memory sample matches"),
        ("events --since 01/02/2026", 2, "write a span such as 2h"),
        ("events --since 1h --until 2h", 2, "--since is later than --until"),
        ("events --view syscalls --format svg", 2, "only --view sites"),
        ("events --out ./events", 2, "would overwrite the recording"),
        ("events --out no/such.html", 1, "cannot write no/such.html"),
        ("events --out /dev/full", 1, "No space left"),
    ] {
        let outcome =
            Outcome::of(memtide_command(&format!("report {arguments}")).current_dir(&folder));
        assert_eq!(outcome.status.code(), Some(status), "{arguments}: {outcome:?}");
        assert!(
            outcome.stderr.contains(cause) && outcome.stdout.is_empty(),
            "{arguments}: {outcome:?}"
        );
    }
    assert_eq!(fs::read_to_string(folder.path().join("old.html")).unwrap(), "kept");
    assert_eq!(fs::read(folder.path().join("events")).unwrap(), fs::read(fixture()).unwrap());
}

#[test]
fn a_closed_pipe_ends_every_format_quietly() {
    for format in ["table", "json", "csv", "csv --view sites", "html", "svg", "folded", "pprof"] {
        // A child that another test has just forked could hold a pipe open, but not undo this.
        let (socket, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        let mut command = report(&fixture(), &format!("--format {format}"));
        let output = command.stdout(std::os::fd::OwnedFd::from(socket)).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{format}: {output:?}");
    }
}

#[test]
fn a_user_without_privileges_can_read_a_recording() {
    use std::os::unix::process::CommandExt;
    require::root();
    let folder = scratch();
    output_of(Command::new("install").arg(memtide_path()).arg(fixture()).arg(folder.path()));
    let mut command = Command::new(folder.path().join(memtide_path().file_name().unwrap()));
    command.args(["report", "schema-1.jsonl"]).current_dir(&folder).uid(65534).gid(65534);
    assert!(output_of(&mut command).starts_with("Found 1 leak."));
}
