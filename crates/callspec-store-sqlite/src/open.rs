use std::path::Path;
use std::time::{Duration, Instant};

use callspec_core::Result;
use callspec_core::error::StoreError;
use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG;

use crate::error::{Outcome, failure};

const MIGRATIONS: [&str; 3] = [
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
    include_str!("../migrations/3.sql"),
];
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for every statement of the store.
const KEPT_STATEMENTS: usize = 32;

pub(crate) fn open(path: &Path) -> Result<Connection> {
    let started = Instant::now();
    loop {
        match connect(path).map_err(|error| failure(path, &error)) {
            // Switching to WAL does not wait for another process that is doing the same.
            Err(error) if error.is_retryable() && started.elapsed() < BUSY_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(10))
            }
            opened => return opened?,
        }
    }
}

fn connect(path: &Path) -> Outcome<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(KEPT_STATEMENTS);
    // Without this, SQLite compiles a kept statement again for each new set of parameters.
    db.set_db_config(SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // Without `fullfsync`, macOS leaves a commit in the drive's cache. Without `secure_delete`,
    // text that was removed stays readable in the file.
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
         BEGIN IMMEDIATE;
         CREATE TABLE IF NOT EXISTS callspec_migrations (version INTEGER PRIMARY KEY)",
    )?;
    let found: u32 = db.query_one(
        "SELECT coalesce(max(version), 0) FROM callspec_migrations",
        [],
        |row| row.get(0),
    )?;
    let Some(pending) = MIGRATIONS.get(found as usize..) else {
        let path = path.display();
        let known = MIGRATIONS.len();
        let why = format!(
            "{path} has schema version {found}, \
             and this callspec knows up to {known}: upgrade callspec"
        );
        return Ok(Err(StoreError::permanent(why)));
    };
    for (migration, version) in pending.iter().zip(found + 1..) {
        db.execute_batch(migration)?;
        db.execute("INSERT INTO callspec_migrations VALUES (?)", [version])?;
    }
    // Writes nothing, but fails now on a file that cannot be written.
    db.execute_batch("DELETE FROM callspec_migrations WHERE version < 0; COMMIT")?;
    Ok(Ok(db))
}
