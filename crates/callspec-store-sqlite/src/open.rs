use std::path::Path;
use std::time::{Duration, Instant};

use callspec_core::Result;
use callspec_core::error::StoreError;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG;
use rusqlite::{Connection, OpenFlags};

use crate::error::{Outcome, failure};
use crate::scrub::{remove_traces_of_version_1, without_reactions};

const MIGRATIONS: [&str; 3] = [
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
    include_str!("../migrations/3.sql"),
];
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for every statement of the store.
const KEPT_STATEMENTS: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    ReadWrite,
    ReadOnly,
}

pub(crate) fn open(path: &Path, mode: Mode) -> Result<Connection> {
    let connect = match mode {
        Mode::ReadWrite => connect_and_migrate,
        Mode::ReadOnly => connect_read_only,
    };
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

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(KEPT_STATEMENTS);
    // Without this, SQLite compiles a kept statement again for each new set of parameters.
    db.set_db_config(SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(db)
}

fn connect_read_only(path: &Path) -> Outcome<Connection> {
    let db = connect(
        path,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    if !db.table_exists(None, "callspec_migrations")? {
        let why = format!("{} is no store of callspec's sessions", path.display());
        return Ok(Err(StoreError::permanent(why)));
    }
    Ok(applied_migrations(&db, path)?.map(|_| db))
}

fn connect_and_migrate(path: &Path) -> Outcome<Connection> {
    let db = connect(path, OpenFlags::default())?;
    // Without `fullfsync`, macOS leaves a commit in the drive's cache. Without `secure_delete`,
    // text that was removed stays readable in the file.
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON",
    )?;
    let found = without_reactions(&db, |db| migrate(db, path))?;
    if matches!(found, Ok(1)) {
        // Only closing it frees the temporary files of that upgrade, which are as large as the store.
        drop(db);
        return connect_and_migrate(path);
    }
    Ok(found.map(|_| db))
}

/// Returns the schema version that the file had.
fn migrate(db: &Connection, path: &Path) -> Outcome<u32> {
    db.execute_batch(
        "CREATE TABLE IF NOT EXISTS callspec_migrations (version INTEGER PRIMARY KEY)",
    )?;
    let found = match applied_migrations(db, path)? {
        Ok(found) => found,
        Err(too_new) => return Ok(Err(too_new)),
    };
    let pending = &MIGRATIONS[found as usize..];
    for (migration, version) in pending.iter().zip(found + 1..) {
        db.execute_batch(migration)?;
        db.execute("INSERT INTO callspec_migrations VALUES (?)", [version])?;
    }
    if found == 1 {
        remove_traces_of_version_1(db)?;
    }
    // Writes nothing, but fails now on a file that cannot be written.
    db.execute_batch("DELETE FROM callspec_migrations WHERE version < 0")?;
    Ok(Ok(found))
}

fn applied_migrations(db: &Connection, path: &Path) -> Outcome<u32> {
    let newest = "SELECT coalesce(max(version), 0) FROM callspec_migrations";
    let found: u32 = db.query_one(newest, [], |row| row.get(0))?;
    let known = MIGRATIONS.len();
    if found as usize <= known {
        return Ok(Ok(found));
    }
    let why = format!(
        "{} has schema version {found}, and this callspec knows up to {known}: upgrade callspec",
        path.display()
    );
    Ok(Err(StoreError::permanent(why)))
}
