use std::path::Path;
use std::time::{Duration, Instant};

use callspec_core::error::StoreError;
use callspec_core::{Error, Result};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{ConnectOptions, SqliteConnection, query, query_scalar, raw_sql};

const MIGRATIONS: [&str; 1] = [include_str!("../migrations/1.sql")];
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn open(path: &Path) -> Result<SqliteConnection> {
    let started = Instant::now();
    loop {
        match connect(path).await.map_err(|error| failure(path, &error)) {
            // Switching to WAL does not wait for another process that is doing the same.
            Err(error) if error.is_retryable() && started.elapsed() < BUSY_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(10))
            }
            opened => return opened?,
        }
    }
}

async fn connect(path: &Path) -> sqlx::Result<Result<SqliteConnection>> {
    let options = SqliteConnectOptions::new().filename(path).create_if_missing(true).busy_timeout(BUSY_TIMEOUT);
    // Without `fullfsync`, macOS leaves a commit in the drive's cache.
    let options = options.journal_mode(SqliteJournalMode::Wal).pragma("fullfsync", "ON");
    let mut db = options.disable_statement_logging().connect().await?;

    // Not sqlx's migrator: it takes no lock on SQLite, so two processes could both apply a migration.
    raw_sql("BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS callspec_migrations (version INTEGER PRIMARY KEY)")
        .execute(&mut db)
        .await?;
    let found: u32 =
        query_scalar("SELECT coalesce(max(version), 0) FROM callspec_migrations").fetch_one(&mut db).await?;
    let Some(pending) = MIGRATIONS.get(found as usize..) else {
        let (path, known) = (path.display(), MIGRATIONS.len());
        let why = format!("{path} has schema version {found}, and this callspec knows up to {known}: upgrade callspec");
        return Ok(Err(StoreError::permanent(why)));
    };
    for (migration, version) in pending.iter().zip(found + 1..) {
        raw_sql(*migration).execute(&mut db).await?;
        query("INSERT INTO callspec_migrations VALUES (?)").bind(version).execute(&mut db).await?;
    }
    // Writes nothing, but fails now on a file that cannot be written.
    raw_sql("DELETE FROM callspec_migrations WHERE version < 0; COMMIT").execute(&mut db).await?;
    Ok(Ok(db))
}

pub(crate) fn failure(path: &Path, error: &sqlx::Error) -> Error {
    const BUSY: u32 = 5;
    const LOCKED: u32 = 6;
    const CANNOT_OPEN: u32 = 14;
    const FSYNC_FAILED: u32 = 1034;
    let reported = error.as_database_error();
    let code = reported.and_then(|error| error.code()?.parse::<u32>().ok()).unwrap_or_default();
    let hint = if code & 0xff == CANNOT_OPEN { " (does its folder exist, and may this user write there?)" } else { "" };
    let message =
        format!("{}: {}{hint}", path.display(), reported.map_or(&*error.to_string(), |error| error.message()));
    if matches!(code & 0xff, BUSY | LOCKED) || code == FSYNC_FAILED {
        StoreError::transient(message)
    } else {
        StoreError::permanent(message)
    }
}
