//! Reads a store back, also while memtide writes to it.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use rustix::fs::{Access, access};

use super::schema::{self, MIGRATIONS};

/// How every SQLite file begins.
pub const MAGIC: &[u8; 16] = b"SQLite format 3\0";

/// A page at a time, because a long transaction would hold up the writer's checkpoints.
const PAGE: &str = "SELECT id, json FROM events WHERE id > ? AND id <= ? ORDER BY id LIMIT 1024";

/// The JSON of the events that a store held when it was opened, oldest first.
pub struct Lines {
    /// The `seq` numbers of each run that thinning has left gaps among.
    pub thinned: Vec<(String, u64, u64)>,
    db: Connection,
    page: VecDeque<(i64, String)>,
    read_id: i64,
    last_id: i64,
}

pub fn lines(path: &Path) -> Result<Lines> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let db = Connection::open_with_flags(uri(&fs::canonicalize(path)?), flags)?;
    let version = schema::version(&db, MIGRATIONS)?;
    let (mut last_id, mut thinned) = (0, Vec::new());
    if version >= 1 {
        let newest = "SELECT id FROM events ORDER BY id DESC LIMIT 1";
        last_id = db.query_row(newest, [], |row| row.get(0)).optional()?.unwrap_or(0);
    }
    if version >= 2 {
        let mut runs = db.prepare("SELECT run, first_seq, last_seq FROM thinned_runs")?;
        thinned = runs.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    }
    Ok(Lines { thinned, db, page: VecDeque::new(), read_id: 0, last_id })
}

/// To read a store that has no write-ahead log, SQLite would create one, and a reader may lack the
/// permission.
fn uri(path: &Path) -> String {
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    let read_only = path.parent().is_some_and(|folder| access(folder, Access::WRITE_OK).is_err());
    let immutable = read_only && !Path::new(&log).exists();
    let escaped: String =
        path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    format!("file:{escaped}?immutable={}", u8::from(immutable))
}

impl Lines {
    fn read_next_page(&mut self) -> Result<()> {
        // A failed or empty page ends the reading.
        let after = std::mem::replace(&mut self.read_id, self.last_id);
        let mut query = self.db.prepare(PAGE)?;
        let rows = query.query_map([after, self.last_id], |row| row.try_into())?;
        self.page = rows.collect::<Result<_, _>>()?;
        self.read_id = self.page.back().map_or(self.last_id, |&(id, _)| id);
        Ok(())
    }
}

impl Iterator for Lines {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        if self.page.is_empty()
            && self.read_id < self.last_id
            && let Err(error) = self.read_next_page()
        {
            return Some(Err(error));
        }
        self.page.pop_front().map(|(_, json)| Ok(json))
    }
}
