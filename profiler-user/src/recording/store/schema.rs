//! The store's tables, and how an older store is brought up to date.

use anyhow::{Result, bail, ensure};
use rusqlite::{Connection, TransactionBehavior};

/// "mtid", so that memtide never writes into another program's database.
const APPLICATION_ID: u32 = u32::from_be_bytes(*b"mtid");

/// Step N leads from version N to N + 1. A released step never changes: add the next one, and a
/// fixture of the new version.
pub const MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("2.sql")];

/// The store's version, or 0 for an empty database.
pub fn version(db: &Connection, migrations: &[&str]) -> Result<usize> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let (application, version, tables): (i64, usize, u32) =
        db.query_row(query, [], |row| row.try_into())?;
    if tables == 0 {
        return Ok(0);
    }
    ensure!(application == i64::from(APPLICATION_ID), "it is another program's database");
    if version > migrations.len() {
        bail!("a newer memtide wrote it (store version {version}): upgrade this one");
    }
    Ok(version)
}

/// All steps happen in one transaction, so a crash leaves the old version whole.
pub fn migrate(db: &mut Connection, migrations: &[&str]) -> Result<()> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for step in &migrations[version(&transaction, migrations)?..] {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", migrations.len())?;
    Ok(transaction.commit()?)
}
