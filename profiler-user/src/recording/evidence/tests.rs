use std::time::Duration;

use super::*;
use crate::model::ids::SiteId;
use crate::model::observation::{Holding, Source};

fn origin() -> Origin {
    Origin { host: "host".into(), run: "run".into() }
}

fn step(number: u64) -> (Moment, Stamp, Vec<(ProcessId, Observation)>) {
    let mut random = fastrand::Rng::with_seed(number);
    let holding = Holding::new(random.f64(), random.f64() * 1e12, 1.0 / 3.0);
    let sites = vec![(Some(SiteId(random.u64(..))), holding), (None, holding)];
    let holdings = Observation::Holdings { at: Moment(number), source: Source::Mmap, sites };
    let stamp = Stamp { time: Timestamp::UNIX_EPOCH, seq: number };
    (Moment(number), stamp, vec![(ProcessId(1), holdings), (ProcessId(2), Observation::Executed)])
}

/// Adds a run of this many steps to a file's bytes.
fn record(before: &[u8], steps: u64) -> anyhow::Result<Vec<u8>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, before)?;
    let mut recorder = Recorder::open(file.path(), origin())?;
    for (now, stamp, observations) in (0..steps).map(step) {
        recorder.record(now, stamp, &observations)?;
    }
    recorder.finish(Duration::from_secs(60))?;
    Ok(std::fs::read(&file)?)
}

/// All that can be read, and the error that ends it.
fn read(bytes: &[u8]) -> (Vec<Item>, Option<String>) {
    let (mut reader, mut items) = (Reader::new(bytes), Vec::new());
    loop {
        match reader.next_item() {
            Ok(Some(item)) => items.push(item),
            outcome => return (items, outcome.err().map(|error| error.to_string())),
        }
    }
}

fn run(steps: u64) -> impl Iterator<Item = Item> {
    let steps = (0..steps).map(step);
    let steps = steps.map(|(now, stamp, observations)| Item::Step { now, stamp, observations });
    [Item::Run(origin())].into_iter().chain(steps)
}

#[test]
fn every_number_comes_back_exactly() {
    assert_eq!(read(&record(b"", 500).unwrap()), (run(500).collect(), None));
}

#[test]
fn a_file_cut_at_any_byte_gives_its_whole_steps_and_an_error() {
    let whole = record(b"", 3).unwrap();
    for length in 0..whole.len() - 1 {
        let (items, error) = read(&whole[..length]);
        let error = error.unwrap_or_else(|| panic!("{length} bytes passed for whole"));
        assert!(error.contains("cut short") || length < 20, "{length} bytes: {error}");
        assert!(items.into_iter().zip(run(3)).all(|(read, written)| read == written));
    }
}

#[test]
fn a_run_after_one_that_was_killed_is_read_whole() {
    let first = record(b"", 3).unwrap();
    let (items, error) = read(&record(&first[..first.len() - 20], 2).unwrap());
    assert_eq!(items, run(2).chain(run(2)).collect::<Vec<_>>());
    assert_eq!(error.unwrap(), "a run is cut short at line 10");
    assert_eq!(read(&record(&first, 2).unwrap()), (run(3).chain(run(2)).collect(), None));
}

#[test]
fn a_damaged_line_a_newer_format_and_another_file_are_each_named() {
    let text = String::from_utf8(record(b"", 3).unwrap()).unwrap();
    for (changed, expected) in [
        (text.replacen("\"executed\"]}", "", 1), "line 3 is damaged"),
        (text.replacen("executed", "exploded", 1), "line 3 is damaged"),
        (text.replacen(":1,", ":2,", 1), "its format is version 2"),
        ("{\"schema\":1,\"type\":\"start\"}\n".to_owned(), "it is not memtide's evidence"),
    ] {
        let error = read(changed.as_bytes()).1.unwrap();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn another_file_is_not_appended_to() {
    let error = record(b"root:x:0:0\n", 1).unwrap_err();
    assert!(format!("{error:#}").ends_with("it holds something else"), "{error:#}");
}
