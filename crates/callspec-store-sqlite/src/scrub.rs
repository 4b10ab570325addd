//! Removing the last traces of deleted sessions from the file.
//!
//! `secure_delete` overwrites a row where it is. But when SQLite moves rows between pages, it
//! leaves their old copies in the unused part of a page, and only writing the tables anew removes
//! those. That holds up every other writer, so it gets a limited share of the time.

use std::time::{Duration, Instant};

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER;
use rusqlite::{Connection, Result};

const TABLES: [&str; 3] = ["callspec_entries", "callspec_sessions", "callspec_leases"];
/// Rewriting more would hold turns up for too long.
const MAX_REWRITTEN_BYTES: i64 = 64 << 20;
/// In the long run, one part of the time in this many goes into rewriting.
const TIME_SHARE: u32 = 20;
/// How much of that share may be used ahead, so that a few deletions in a row need not wait.
const ADVANCE: Duration = Duration::from_secs(2);

pub(crate) struct Scrubber {
    has_deletions: bool,
    /// When the share of time has made up for the rewrites so far.
    repaid_at: Instant,
}

impl Scrubber {
    pub(crate) fn new() -> Self {
        Self {
            has_deletions: false,
            repaid_at: Instant::now(),
        }
    }

    /// How long until the next rewrite. `None` if none is needed.
    pub(crate) fn due_in(&self) -> Option<Duration> {
        let debt = self.repaid_at.saturating_duration_since(Instant::now());
        self.has_deletions
            .then(|| debt.saturating_sub(ADVANCE * TIME_SHARE))
    }

    /// Removes what a committed deletion has left, as far as there is time for that now.
    pub(crate) fn after_deletion(&mut self, db: &Connection) {
        self.has_deletions = true;
        if self.due_in() == Some(Duration::ZERO) {
            self.scrub(db);
        } else {
            empty_log(db);
        }
    }

    /// Removes all traces, if anything was deleted.
    pub(crate) fn scrub(&mut self, db: &Connection) {
        if !self.has_deletions {
            return;
        }
        let started = Instant::now();
        // The deletion itself stands, and the next one tries this again.
        let _ = rewrite_tables(db);
        empty_log(db);
        self.has_deletions = false;
        self.repaid_at = self.repaid_at.max(started) + started.elapsed() * TIME_SHARE;
    }
}

/// If another process is in its way, later writes overwrite the write-ahead log.
fn empty_log(db: &Connection) {
    let _ = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
}

/// This is not `VACUUM`, which may renumber the rows of an application's own tables.
fn rewrite_tables(db: &Connection) -> Result<()> {
    let bytes_in_use = "SELECT (page_count - freelist_count) * page_size
                        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    if db.query_one(bytes_in_use, [], |row| row.get::<_, i64>(0))? > MAX_REWRITTEN_BYTES {
        return Ok(());
    }
    set_reactions(db, false)?;
    let rewritten = copy_out_and_back(db);
    if rewritten.is_err() {
        let _ = db.execute_batch("ROLLBACK");
    }
    set_reactions(db, true)?;
    rewritten
}

/// An application's triggers and foreign keys must not take a rewrite for a deletion.
fn set_reactions(db: &Connection, are_on: bool) -> Result<()> {
    db.set_db_config(SQLITE_DBCONFIG_ENABLE_TRIGGER, are_on)?;
    db.pragma_update(None, "foreign_keys", are_on)
}

fn copy_out_and_back(db: &Connection) -> Result<()> {
    db.execute_batch("BEGIN IMMEDIATE")?;
    for table in TABLES {
        db.execute_batch(&format!(
            "CREATE TEMP TABLE callspec_copy AS SELECT * FROM {table};
             DELETE FROM {table};
             INSERT INTO {table} SELECT * FROM temp.callspec_copy;
             DROP TABLE temp.callspec_copy"
        ))?;
    }
    db.execute_batch("COMMIT")
}
