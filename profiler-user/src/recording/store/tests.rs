use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::Connection;
use tempfile::TempDir;

use super::schema::{self, MIGRATIONS};
use super::*;
use crate::event::{Body, Event, Line};
use crate::view::samples::{self, Script};

const DAY: Duration = Duration::from_hours(24);
const ROOMY: Retention = Retention { age: DAY, findings_age: DAY, thins: false, bytes: 1 << 30 };
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn place() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a ?#%20'.db");
    (folder, path)
}

fn line(type_name: &str, seq: u64, time: Timestamp) -> String {
    let comm = "'); DROP TABLE events; --".repeat(40);
    let fields = serde_json::json!({
        "type": type_name, "time": time, "host": "h", "run": "r", "seq": seq, "comm": comm,
    });
    fields.to_string()
}

fn read(path: &Path) -> Vec<String> {
    lines(path).unwrap().map(Result::unwrap).collect()
}

#[test]
fn what_is_written_is_read_back_while_the_writer_is_open() {
    let (_folder, path) = place();
    let written: Vec<String> = (0..2500).map(|seq| line("memory", seq, NOW)).collect();
    let mut writer = Writer::open(&path, ROOMY).unwrap();
    writer.append(&written, NOW).unwrap();
    assert_eq!(read(&path), written);
    for file in fs::read_dir(path.parent().unwrap()).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o007, 0);
    }
}

#[test]
fn old_events_expire() {
    let (_folder, path) = place();
    let (old, new) = (line("leak", 0, NOW), line("memory", 1, NOW + DAY / 2));
    let mut writer = Writer::open(&path, ROOMY).unwrap();
    writer.append(&[&old, &new], NOW + DAY).unwrap();
    assert_eq!(read(&path), [old, new.clone()]);
    writer.append(&[""; 0], NOW + DAY + DAY / 4).unwrap();
    assert_eq!(read(&path), [new]);
}

#[test]
fn a_full_store_gives_up_its_oldest_reports_and_keeps_its_findings() {
    let (_folder, path) = place();
    let mut writer = Writer::open(&path, ROOMY).unwrap();
    let reports: Vec<String> = (1..=2000).map(|seq| line("memory", seq, NOW)).collect();
    writer.append(&[line("leak", 0, NOW)], NOW).unwrap();
    writer.append(&reports[..1900], NOW).unwrap();
    drop(writer);
    assert!(fs::metadata(&path).unwrap().len() > 4 << 20);

    let mut writer = Writer::open(&path, Retention { bytes: 1 << 20, ..ROOMY }).unwrap();
    writer.append(&reports[1900..], NOW).unwrap();
    drop(writer);
    assert!((800 << 10..=1 << 20).contains(&fs::metadata(&path).unwrap().len()));
    let kept = read(&path);
    assert_eq!(kept[0], line("leak", 0, NOW));
    assert!(reports.ends_with(&kept[1..]));
}

#[test]
fn a_removed_store_is_noticed() {
    let (_folder, path) = place();
    let mut writer = Writer::open(&path, ROOMY).unwrap();
    fs::remove_file(&path).unwrap();
    assert!(writer.append(&[line("leak", 0, NOW)], NOW).is_err());
    drop(writer);
    Writer::open(&path, ROOMY).unwrap().append(&[line("leak", 0, NOW)], NOW).unwrap();
    assert_eq!(read(&path).len(), 1);
}

#[test]
fn a_file_that_is_not_ours_is_refused_and_left_as_it_was() {
    for (setup, complaint) in [
        ("CREATE TABLE events (x)", "another program's database"),
        (
            "CREATE TABLE t (x); PRAGMA application_id = 0x6d746964; PRAGMA user_version = 99",
            "a newer memtide",
        ),
    ] {
        let (_folder, path) = place();
        Connection::open(&path).unwrap().execute_batch(setup).unwrap();
        let before = fs::read(&path).unwrap();
        for error in [Writer::open(&path, ROOMY).err(), lines(&path).err()].map(Option::unwrap) {
            assert!(error.to_string().contains(complaint) && !is_transient(&error), "{error}");
        }
        assert_eq!(fs::read(&path).unwrap(), before);
    }
}

#[test]
fn a_migration_keeps_the_events_and_one_that_fails_changes_nothing() {
    let (_folder, path) = place();
    Writer::open(&path, ROOMY).unwrap().append(&[line("leak", 0, NOW)], NOW).unwrap();
    let mut db = Connection::open(&path).unwrap();
    let next = [MIGRATIONS, &["ALTER TABLE stored_events ADD extra DEFAULT 7"]].concat();
    assert!(schema::migrate(&mut db, &[&next[..], &["nonsense"]].concat()).is_err());
    assert_eq!(schema::version(&db, &next).unwrap(), MIGRATIONS.len());

    schema::migrate(&mut db, &next).unwrap();
    assert_eq!(db.query_row("SELECT extra FROM stored_events", [], |row| row.get(0)), Ok(7));
}

#[test]
fn a_store_of_each_released_version_is_read_and_written() {
    for version in 1..=MIGRATIONS.len() {
        let (_folder, path) = place();
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
        fs::copy(fixtures.join(format!("store-{version}.db")), &path).unwrap();
        let old = read(&path);
        let events: Vec<Event> =
            old.iter().map(|json| serde_json::from_str(json).unwrap()).collect();
        let same_run = fs::read_to_string(fixtures.join("schema-1.jsonl")).unwrap();
        assert!(old.iter().eq(same_run.lines()));

        let new = line("memory", 0, events[0].time);
        Writer::open(&path, ROOMY).unwrap().append(&[&new], events[0].time).unwrap();
        assert_eq!(read(&path), [old, vec![new]].concat());
        let open_leak = "SELECT location FROM leaks WHERE state = 'open'";
        let location = Connection::open(&path).unwrap().query_row(open_leak, [], |row| row.get(0));
        assert_eq!(location, Ok("remember_visit (shop.c:24)".to_owned()));
    }
}

fn json_lines(script: Script) -> Vec<String> {
    let text = |event| str::from_utf8(&Line::new(event).json).unwrap().trim_end().to_owned();
    script.events.into_iter().map(text).collect()
}

fn number(path: &Path, query: &str) -> i64 {
    Connection::open(path).unwrap().query_row(query, [], |row| row.get(0)).unwrap()
}

#[test]
fn a_stack_is_stored_once_for_as_long_as_any_event_has_it() {
    let (_folder, path) = place();
    let site = |script: Script, second| {
        script.at(second, Body::Site(samples::site(7, r#""stack":[]"#, 9)))
    };
    let written = json_lines((0..100).fold(Script::default(), site));
    let mut writer = Writer::open(&path, ROOMY).unwrap();
    writer.append(&written, NOW).unwrap();
    assert_eq!((read(&path), number(&path, "SELECT count(*) FROM stacks")), (written, 1));
    writer.append(&[""; 0], NOW + DAY + Duration::from_secs(50)).unwrap();
    assert_eq!(number(&path, "SELECT sum(json_array_length(json, '$.stack')) FROM events"), 100);
    writer.append(&[""; 0], NOW + 2 * DAY).unwrap();
    assert_eq!(number(&path, "SELECT count(*) FROM stacks"), 0);
}

#[test]
fn findings_can_outlast_reports() {
    let (_folder, path) = place();
    let mut writer = Writer::open(&path, Retention { findings_age: 3 * DAY, ..ROOMY }).unwrap();
    writer.append(&[line("memory", 0, NOW), line("leak", 1, NOW)], NOW + 2 * DAY).unwrap();
    assert_eq!(read(&path), [line("leak", 1, NOW)]);
    writer.append(&[""; 0], NOW + 4 * DAY).unwrap();
    assert!(read(&path).is_empty());
}

#[test]
fn after_a_day_an_hour_has_one_report_with_all_its_counts_and_no_event_seems_missing() {
    let (_folder, path) = place();
    let report = |script: Script, minute: i64| {
        let bodies = [
            Body::Memory(samples::memory(7, minute as u64)),
            Body::Syscalls(samples::syscalls(7, "read", 100, 1)),
            Body::Site(samples::site(7, "add", 9)),
            Body::Site(samples::site(7, "parse", 9)),
            Body::Leak(samples::leak(7, "add")),
        ];
        bodies.into_iter().fold(script, |script, body| script.at(60 * minute, body))
    };
    let retention = Retention { age: 7 * DAY, findings_age: 7 * DAY, thins: true, ..ROOMY };
    let mut writer = Writer::open(&path, retention).unwrap();
    writer.append(&json_lines((0..180).fold(Script::default(), report)), NOW).unwrap();
    (0..5).for_each(|_| writer.append(&[""; 0], NOW + DAY + Duration::from_hours(2)).unwrap());

    let rows = ["memory", "syscalls", "sites", "leaks"]
        .map(|it| number(&path, &format!("SELECT count(*) FROM {it}")));
    assert_eq!(rows, [62, 62, 124, 180]);
    assert_eq!(number(&path, "SELECT sum(count) + sum(errors) FROM syscalls"), 180 * 101);
    assert_eq!(number(&path, "SELECT rss_bytes FROM memory ORDER BY id"), 59);
    let (everything, progress) = (Default::default(), indicatif::ProgressBar::hidden());
    let tally = crate::recording::read(&[path.into()], &everything, &progress, |_| {
        std::ops::ControlFlow::Continue(())
    });
    assert_eq!(tally.unwrap().missing("run1"), 0);
}

#[test]
fn a_users_own_sql_works_after_the_upgrade_and_old_rows_are_never_thinned() {
    let (_folder, path) = place();
    fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/store-1.db"), &path)
        .unwrap();
    let own =
        "CREATE VIEW depths AS SELECT json_array_length(json, '$.stack') AS depth FROM events;
               CREATE INDEX by_name ON events (comm)";
    Connection::open(&path).unwrap().execute_batch(own).unwrap();
    let (old, frames) = (read(&path), number(&path, "SELECT sum(depth) FROM depths"));
    let new = json_lines(Script::default().at(0, Body::Site(samples::site(7, "add", 9))));
    let forever = Retention { age: 999 * DAY, findings_age: 999 * DAY, thins: true, ..ROOMY };
    Writer::open(&path, forever).unwrap().append(&new, NOW).unwrap();
    assert_eq!(read(&path), [old, new].concat());
    assert_eq!(number(&path, "SELECT sum(depth) FROM depths"), frames + 2);

    let changes = "UPDATE events SET unit = 'shop' WHERE comm = 'app'; DELETE FROM events WHERE unit IS NOT 'shop'";
    Connection::open(&path).unwrap().execute_batch(changes).unwrap();
    assert_eq!(number(&path, "SELECT sum(depth) FROM depths"), 2);
}
