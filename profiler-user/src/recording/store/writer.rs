//! Adds events to a store, and keeps it within its age and size.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, TransactionBehavior, params};
use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::schema::{self, MIGRATIONS};
use super::thinning;

const CACHE_KIB: i32 = 512;
/// SQLite gives its side files the same mode.
const MODE: u32 = 0o640;
/// A log past this size means that a reader is holding a snapshot, and it would grow without bound.
const MAX_LOG_BYTES: u64 = 64 << 20;

const INSERT: &str = "
    INSERT INTO stored_events (time_ms, type, host, run, seq, pid, comm, process_key, unit, json, stack)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
const DELETE_EXPIRED: &str = "
    DELETE FROM stored_events WHERE id IN (
        SELECT id FROM stored_events
        WHERE time_ms < ?1 AND (time_ms < ?2 OR type NOT IN ('start', 'leak', 'oom')) LIMIT 2048)";
const DELETE_OLDEST_REPORTS: &str = "
    DELETE FROM stored_events WHERE id IN (
        SELECT id FROM stored_events WHERE type NOT IN ('start', 'leak', 'oom') ORDER BY id LIMIT 32)";
const DELETE_OLDEST: &str = "
    DELETE FROM stored_events WHERE id IN (SELECT id FROM stored_events ORDER BY id LIMIT 32)";
/// What the `events` view replaces. Inside a JSON string, its quotes would be escaped.
const NO_STACK: &str = r#""stack":[]"#;
const USED_BYTES: &str = "
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    /// For `start`, `leak` and `oom`.
    pub findings_age: Duration,
    /// Whether old reports are joined into coarser ones.
    pub thins: bool,
    pub bytes: u64,
}

pub struct Writer {
    db: Connection,
    retention: Retention,
}

/// The fields that have columns of their own.
#[derive(Deserialize)]
struct Columns<'a> {
    time: Timestamp,
    r#type: String,
    host: String,
    run: String,
    seq: u64,
    pid: Option<u32>,
    comm: Option<String>,
    process_key: Option<String>,
    unit: Option<String>,
    #[serde(borrow)]
    stack: Option<&'a RawValue>,
}

impl Writer {
    pub fn open(path: &Path, retention: Retention) -> Result<Self> {
        match OpenOptions::new().write(true).create_new(true).mode(MODE).open(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        // An absolute path cannot be taken for a URI or for `:memory:`.
        let mut db = Connection::open(std::path::absolute(path)?)?;
        db.busy_timeout(Duration::from_secs(1))?;
        // Before the first write, which must not touch a database that is not ours.
        schema::version(&db, MIGRATIONS)?;
        db.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304;",
        )?;
        // It appends, so a larger cache would only hold pages that are not read again.
        db.pragma_update(None, "cache_size", -CACHE_KIB)?;
        schema::migrate(&mut db, MIGRATIONS)?;
        Ok(Self { db, retention })
    }

    /// Adds all of the lines or none. With no lines, it only applies the retention.
    pub fn append(&mut self, lines: &[impl AsRef<[u8]>], now: Timestamp) -> Result<()> {
        self.check_files()?;
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        thinning::follow_deletions(&transaction)?;
        let mut insert = transaction.prepare(INSERT)?;
        for line in lines {
            let json = str::from_utf8(line.as_ref())?.trim_end();
            let Columns { time, r#type, host, run, seq, pid, comm, process_key, unit, stack } =
                serde_json::from_str(json)?;
            let stack = stack.map(RawValue::get).filter(|&frames| frames != "[]");
            let stored =
                stack.map(|frames| store_stack(&transaction, frames)).transpose()?.flatten();
            let json = match stack.zip(stored) {
                Some((frames, _)) => json.replacen(&format!(r#""stack":{frames}"#), NO_STACK, 1),
                None => json.to_owned(),
            };
            let time = time.as_millisecond();
            insert.execute(params![
                time,
                r#type,
                host,
                run,
                seq,
                pid,
                comm,
                process_key,
                unit,
                json,
                stored
            ])?;
        }
        drop(insert);
        prune(&transaction, self.retention, now)?;
        Ok(transaction.commit()?)
    }

    fn check_files(&self) -> Result<()> {
        let Some(path) = self.db.path() else { return Ok(()) };
        ensure!(fs::exists(path)?, "the file was removed");
        let log_bytes = || fs::metadata(format!("{path}-wal")).map_or(0, |log| log.len());
        if log_bytes() > MAX_LOG_BYTES {
            self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
            ensure!(log_bytes() <= MAX_LOG_BYTES, "a reader keeps a transaction open");
        }
        Ok(())
    }
}

/// Its id is the start of its hash. `None` if another stack has that.
fn store_stack(db: &Connection, frames: &str) -> Result<Option<i64>> {
    let id =
        i64::from_be_bytes(*Sha256::digest(frames).first_chunk().expect("a digest has 32 bytes"));
    db.execute("INSERT OR IGNORE INTO stacks VALUES (?, ?)", params![id, frames])?;
    let is_own = "SELECT json = ? FROM stacks WHERE id = ?";
    Ok(db.query_row(is_own, params![frames, id], |row| row.get::<_, bool>(0))?.then_some(id))
}

/// Deletes a bounded amount in each call, but more than one batch adds, so the store catches up.
fn prune(db: &Connection, retention: Retention, now: Timestamp) -> Result<()> {
    let oldest = [retention.age, retention.findings_age].map(|age| (now - age).as_millisecond());
    db.execute(DELETE_EXPIRED, oldest)?;
    if retention.thins {
        thinning::thin_an_hour(db, now)?;
    }
    for _ in 0..256 {
        if db.query_row(USED_BYTES, [], |row| row.get::<_, u64>(0))? <= retention.bytes {
            break;
        }
        if db.execute(DELETE_OLDEST_REPORTS, [])? == 0 {
            db.execute(DELETE_OLDEST, [])?;
        }
    }
    // It frees one page for each step of the statement.
    db.prepare("PRAGMA incremental_vacuum")?
        .query_map([], |_| Ok(()))?
        .try_for_each(|step| step)?;
    Ok(())
}

/// Whether the error is transient: a lock or a full disk.
pub fn is_transient(error: &anyhow::Error) -> bool {
    use ErrorCode::{DatabaseBusy, DiskFull, SystemIoFailure};
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(DatabaseBusy | DiskFull | SystemIoFailure))
}
