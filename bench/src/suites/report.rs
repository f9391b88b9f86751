//! How fast `report` reads a day of events beside `jq`, and in how much memory.

use std::fs::{self, File};
use std::io::{BufWriter, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use memtide_tests::{Event, Events, Memtide, Process, Redis, Value, memtide_command, require};

use crate::options::Options;
use crate::sample::{Sample, interleave};
use crate::table::Table;
use crate::targets::Targets;
use crate::usage::MB;

const RECORDING_BYTES: u64 = 1_000_000_000;
const INTERVAL: SignedDuration = SignedDuration::from_secs(10);
const REPORTS_A_DAY: u64 = 8640;
/// `jq` takes half a minute a round.
const MAX_ROUNDS: usize = 3;

pub fn run(options: &Options, targets: &mut Targets) {
    let folder = memtide_tests::scratch();
    let (recording, page) = (folder.path().join("day.jsonl"), folder.path().join("day.html"));
    let events = real_events();
    let mut table = Table::new(&["case", "jq, s", "report, s", "ratio", "report, MB", "page, MB"]);
    for (case, short_lived) in [("services", false), ("short-processes", true)] {
        if !options.wants_case(case) {
            continue;
        }
        write_day(&recording, &events, short_lived);
        let mut jq = Command::new(require::program("jq"));
        jq.args(["-c", ".type"]).arg(&recording);
        let mut report = memtide_command("report");
        report.arg(&recording);
        let rounds = interleave(options.rounds.min(MAX_ROUNDS), &[&jq, &report], |c| measure(c));
        let seconds = |index: usize| rounds[index].iter().map(|run| run.0).collect::<Sample>();
        let ratio = seconds(0).paired(&seconds(1), |jq, report| jq / report).median();
        let memory = rounds[1].iter().map(|run| run.1).collect::<Sample>().max() / MB;
        measure(report.arg("--out").arg(&page));
        let page_size = fs::metadata(&page).unwrap().len() as f64 / MB;

        let [a, b, c, d, e] = [seconds(0).median(), seconds(1).median(), ratio, memory, page_size]
            .map(|figure| format!("{figure:.1}"));
        table.row(&[&case, &a, &b, &c, &d, &e]);
        targets.at_least(&format!("{case}, times as fast as jq"), ratio, 3.0);
        targets.at_most(&format!("{case}, MB of memory"), memory, 200.0);
        targets.at_most(&format!("{case}, MB of HTML"), page_size, 5.0);
    }
    table.print();
}

/// Seconds, and peak resident bytes.
pub fn measure(command: &Command) -> (f64, f64) {
    let mut timed = Command::new(require::program("time"));
    timed.arg("--format=%M").arg(command.get_program()).args(command.get_args());
    let start = Instant::now();
    let output = timed.stdout(Stdio::null()).output().unwrap();
    let (seconds, stderr) =
        (start.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    // Anything else on standard error would be a line that was skipped instead of read.
    let kibibytes = stderr.trim().parse::<f64>().ok().filter(|_| output.status.success());
    (seconds, 1024.0 * kibibytes.unwrap_or_else(|| panic!("{command:?}: {stderr}")))
}

/// memtide's events about a redis-server that is being filled, up to its exit.
fn real_events() -> Vec<Value> {
    let redis = Redis::start();
    let flags = format!("--pid {} --heap on --interval 1s --window 5s", redis.pid());
    let mut memtide = Memtide::watch(&flags);
    let load =
        Process::spawn(&mut redis.benchmark("-l -r 100000000 -t set,lpush,sadd,hset,get -n 5000"));
    memtide.wait_for("a verdict", |event| event.is("memory") && event["verdict"] != "unknown");
    memtide.next_report();
    let mut events = memtide.next_report().about(redis.pid());
    events.retain(|event| !event.is("leak"));
    drop((load, redis));
    events.extend(memtide.finish().of("exit"));
    events
}

/// Repeats one real report for as many processes as fill a day. Each may end after its one report.
fn write_day(path: &Path, events: &[Value], short_lived: bool) {
    let mut events = events.to_vec();
    events.retain(|event| short_lived || !event.is("exit"));
    let bodies: Vec<(String, String)> = events.iter().map(split).collect();
    let report_bytes: usize = events.iter().map(|event| event.to_string().len()).sum();
    let processes = (RECORDING_BYTES / REPORTS_A_DAY).div_ceil(report_bytes as u64);

    let mut file = BufWriter::with_capacity(1 << 20, File::create(path).unwrap());
    let (mut time, mut seq, mut reports) = (Timestamp::now(), 0, 0);
    while reports < REPORTS_A_DAY || file.stream_position().unwrap() < RECORDING_BYTES {
        for index in 0..processes {
            let pid = 1000 + index + if short_lived { reports * processes } else { 0 };
            for (type_name, rest) in &bodies {
                let envelope = format!(r#""time":"{time}","host":"web1","run":"day","seq":{seq}"#);
                let process = format!(r#""pid":{pid},"process_key":"{pid}""#);
                writeln!(file, r#"{{"schema":1,{envelope},"type":"{type_name}",{process},{rest}"#)
                    .unwrap();
                seq += 1;
            }
        }
        (time, reports) = (time + INTERVAL, reports + 1);
    }
    let bytes = file.stream_position().unwrap() as f64;
    println!("{seq} events in {:.0} MB, about {processes} processes at a time", bytes / MB);
}

/// An event's type, and the JSON of the fields that `write_day` does not set, after the brace.
fn split(event: &Value) -> (String, String) {
    let mut rest = event.clone();
    let replaced = ["schema", "time", "host", "run", "seq", "type", "pid", "process_key"];
    rest.as_object_mut().unwrap().retain(|key, _| !replaced.contains(&key.as_str()));
    (event.text("type").into(), rest.to_string()[1..].into())
}
