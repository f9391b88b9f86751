//! What a busy host writes with the packaged configuration, and how soon `report` opens a week of it.
//!
//! One hour is measured. The week is that hour 168 times, which memtide itself then thins.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use memtide_tests::{
    Language, PidNamespace, Process, Signal, memtide_command, require, root, scratch, wait_until,
};

use super::report;
use crate::options::Options;
use crate::packaged;
use crate::targets::Targets;
use crate::usage::MB;

const HOUR: Duration = Duration::from_hours(1);
const WEEK_HOURS: u32 = 168;
const PROCESSES: usize = 500;
const LEAKERS: usize = 5;

pub fn run(options: &Options, targets: &mut Targets) {
    let folder = scratch();
    let store = packaged::write_config(folder.path());
    let span = options.duration.unwrap_or(HOUR);
    record(folder.path(), span);
    let megabytes = || fs::metadata(&store).unwrap().len() as f64 / MB;
    println!("{:.1} MB in {span:?}", megabytes());
    print!(
        "{}",
        sql(&store, "SELECT type, count(*), sum(length(json)) FROM stored_events GROUP BY 1")
    );

    let copies = (HOUR * WEEK_HOURS).div_duration_f64(span).ceil() as u64;
    repeat(&store, copies, span);
    println!("{:.0} MB for a week before it is thinned", megabytes());
    thin(&store);
    targets.at_most("GiB for a week", megabytes() * MB / f64::from(1 << 30), 1.0);
    let (seconds, bytes) = report::measure(memtide_command("report").arg(&store));
    targets.at_most("seconds to report on it", seconds, 10.0);
    targets.at_most("MB to report on it", bytes / MB, 200.0);
}

/// All of the processes are active, and the leaks are in Python, which has the longest stacks.
fn record(folder: &Path, span: Duration) {
    let namespace = PidNamespace::create();
    let mut crowd = crate::workload("crowd.c").command();
    let mut crowd = namespace.within(|| Process::ready(&mut crowd));
    crowd.ask(&format!("rest {0} {0}", PROCESSES - LEAKERS));
    let script = root().join("tests/workloads/scripts/piles.py");
    let mut leaker = Language::Python.debian().command(&script, folder);
    leaker.arg("sessions");
    let mut starter = Command::new("sh");
    starter.args(["-c", "while :; do sleep 1; done"]);
    let _others = namespace.within(|| {
        ([(); LEAKERS].map(|()| Process::ready(&mut leaker)), Process::spawn(&mut starter))
    });
    let mut command = memtide_command("watch --config memtide.toml");
    let mut memtide = namespace.within(|| Process::spawn(command.current_dir(folder)));
    thread::sleep(span);
    memtide.signal(Signal::TERM);
    memtide.finish();
}

fn sql(store: &Path, statements: &str) -> String {
    let mut sqlite = Command::new(require::program("sqlite3"));
    let output =
        sqlite.args(["-cmd", ".timeout 10000"]).arg(store).arg(statements).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Each copy is an earlier run on the same processes.
fn repeat(store: &Path, copies: u64, span: Duration) {
    let (earlier_ms, run) =
        (format!("time_ms - back * {}", span.as_millis()), "run || '-' || back");
    sql(
        store,
        &format!(
            "CREATE TEMP TABLE measured AS SELECT * FROM stored_events;
             INSERT INTO stored_events (time_ms, type, host, run, seq, pid, comm, process_key, unit, json, stack)
             SELECT {earlier_ms}, type, host, {run}, seq, pid, comm, process_key, unit,
                json_set(json, '$.run', {run}, '$.time', strftime('%Y-%m-%dT%H:%M:%fZ', ({earlier_ms}) / 1e3, 'unixepoch')),
                stack
             FROM (SELECT {copies} - value AS back FROM generate_series(1, {copies})) CROSS JOIN measured;
             DELETE FROM stored_events WHERE id <= (SELECT max(id) FROM measured)"
        ),
    );
}

/// memtide thins an hour with each write.
fn thin(store: &Path) {
    let mut idle = Process::spawn(&mut Command::new("cat"));
    let flags = "--interval 50ms --compact --retain-age 8d --retain-bytes 1TiB --output";
    let mut command = memtide_command(&format!("watch --pid {} {flags}", idle.pid()));
    let mut memtide = Process::spawn(command.arg(format!("sqlite://{}", store.display())));
    let hours_left = || {
        let query = "SELECT (unixepoch() - time_ms / 1000) / 3600 FROM stored_events
                     WHERE id > (SELECT last_id FROM thinning) ORDER BY id LIMIT 1";
        sql(store, query).trim().parse::<u32>().unwrap()
    };
    let began = Instant::now();
    while let left @ 25.. = hours_left() {
        wait_until("another hour is thinned", || hours_left() < left);
    }
    println!("thinning took {:.0} s", began.elapsed().as_secs_f64());
    idle.finish();
    memtide.finish();
}
