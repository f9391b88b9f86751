//! Joins old reports into one an hour for each process and cgroup. No count is lost.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use crate::event::{Event, Line};

const AGE: Duration = Duration::from_hours(24);
const HOUR_MS: i64 = 3_600_000;
/// It bounds a transaction, and the memory that it takes.
const MAX_ROWS: usize = 10_000;

const NEXT_TIME: &str = "SELECT time_ms FROM stored_events WHERE id > ? ORDER BY id LIMIT 1";
const ROWS: &str = "
    SELECT id, time_ms, type, run, seq, coalesce(process_key, json_extract(json, '$.cgroup'), ''), json
    FROM stored_events WHERE id > ? ORDER BY id";
const NOTE_RUN: &str = "
    INSERT INTO thinned_runs VALUES (?1, ?2, ?3)
    ON CONFLICT DO UPDATE SET first_seq = min(first_seq, ?2), last_seq = max(last_seq, ?3)";
const FORGET_RUNS: &str = "
    DELETE FROM thinned_runs WHERE rowid <= (SELECT max(rowid) FROM thinned_runs) - 10000";

struct Row {
    id: i64,
    time_ms: i64,
    seq: u64,
    json: String,
}

/// Thins the oldest hour that is due, if there is one.
pub fn thin_an_hour(db: &Connection, now: Timestamp) -> Result<()> {
    let mut last_id: i64 = db.query_row("SELECT last_id FROM thinning", [], |row| row.get(0))?;
    let next_ms: Option<i64> = db.query_row(NEXT_TIME, [last_id], |row| row.get(0)).optional()?;
    let hour = next_ms.map(|ms| ms.div_euclid(HOUR_MS));
    let Some(hour) = hour.filter(|hour| (hour + 1) * HOUR_MS <= (now - AGE).as_millisecond())
    else {
        return Ok(());
    };
    // By run, type and subject.
    let mut groups = BTreeMap::<(String, String, String), Vec<Row>>::new();
    let mut query = db.prepare(ROWS)?;
    let rows = query.query_map([last_id], |row| row.try_into())?;
    for row in rows.take(MAX_ROWS) {
        let (id, time_ms, type_name, run, seq, subject, json): (_, i64, _, _, _, _, _) = row?;
        if time_ms.div_euclid(HOUR_MS) != hour {
            break;
        }
        groups.entry((run, type_name, subject)).or_default().push(Row { id, time_ms, seq, json });
        last_id = id;
    }
    for ((run, type_name, _), rows) in groups {
        let spent = if type_name == "site" { superseded_sites(&rows) } else { join(db, &rows)? };
        for row in &spent {
            db.execute("DELETE FROM stored_events WHERE id = ?", [row.id])?;
        }
        if let Some((first, last)) = spent.first().zip(spent.last()) {
            db.execute(NOTE_RUN, params![run, first.seq, last.seq])?;
        }
    }
    db.execute(FORGET_RUNS, [])?;
    db.execute("UPDATE thinning SET last_id = ?", [last_id])?;
    Ok(())
}

/// Call it before rows are added, since they may be given the ids of deleted ones.
pub fn follow_deletions(db: &Connection) -> Result<()> {
    let newest = "(SELECT ifnull(max(id), 0) FROM stored_events)";
    db.execute(&format!("UPDATE thinning SET last_id = {newest} WHERE last_id > {newest}"), [])?;
    Ok(())
}

/// Sites are gauges, so the last report of each source stands for the hour.
fn superseded_sites(rows: &[Row]) -> Vec<&Row> {
    let source =
        |row: &Row| row.json.split(r#""source":""#).nth(1)?.split('"').next().map(String::from);
    let latest: BTreeMap<_, _> = rows.iter().map(|row| (source(row), row.time_ms)).collect();
    rows.iter().filter(|row| row.time_ms < latest[&source(row)]).collect()
}

/// Writes the sum of some rows into the last, and returns the others. None if they cannot be joined.
fn join<'a>(db: &Connection, rows: &'a [Row]) -> Result<Vec<&'a Row>> {
    let Some((last, others)) = rows.split_last().filter(|(_, others)| !others.is_empty()) else {
        return Ok(Vec::new());
    };
    let mut sum: Option<Event> = None;
    for row in rows {
        let Ok(mut event) = serde_json::from_str::<Event>(&row.json) else { return Ok(Vec::new()) };
        if sum.is_some_and(|earlier| !event.body.absorb(&earlier.body)) {
            return Ok(Vec::new());
        }
        sum = Some(event);
    }
    if let Some(json) = sum.map(|event| Line::new(event).json) {
        let json = str::from_utf8(&json)?.trim_end();
        db.execute("UPDATE stored_events SET json = ? WHERE id = ?", params![json, last.id])?;
    }
    Ok(others.iter().collect())
}
