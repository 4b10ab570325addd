//! Removing the last traces of deleted sessions from the file.
//!
//! # How it works
//!
//! `secure_delete` overwrites a row where it is. But when SQLite moves rows between pages, it
//! leaves their old copies in the unused part of a page, and only freeing the page removes those.
//! So after a deletion the tables are written anew. That holds up every other writer, and gets a
//! limited share of the time.
//!
//! A small file is rewritten in one step. In a large one, each step gives the oldest few entries
//! new row ids at the end of their table. The file itself says how far that has to go, so any
//! process carries it on.

use std::time::{Duration, Instant};

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER;
use rusqlite::{Connection, MAIN_DB, OptionalExtension, Result};

use crate::free_pages;

/// Runs with a deletion, and before it.
pub(crate) const NOTE_DELETION: &str =
    "INSERT INTO callspec_scrubbing SELECT 1, coalesce(max(rowid), 0) FROM callspec_entries WHERE true
     ON CONFLICT DO UPDATE SET last_entry = max(last_entry, excluded.last_entry)";

/// The largest file that is rewritten in one step.
const SMALL_FILE_BYTES: i64 = 64 << 20;
const BYTES_PER_STEP: i64 = 4 << 20;
/// About what an entry takes in the indexes.
const BYTES_BESIDE_DATA: i64 = 200;
/// In the long run, one part of the time in this many goes into rewriting.
const TIME_SHARE: u32 = 20;
/// How much of that share may be used ahead, so that a few deletions in a row need not wait.
const ADVANCE: Duration = Duration::from_secs(2);
const TIME_FOR_FREE_PAGES: Duration = Duration::from_millis(200);
/// The disk may have been full, or another process in the way.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub(crate) struct Scrubber {
    may_have_traces: bool,
    /// When the share of time has made up for the steps so far.
    repaid_at: Instant,
}

impl Scrubber {
    pub(crate) fn new(db: &Connection) -> Self {
        let may_write = matches!(db.is_readonly(MAIN_DB), Ok(false));
        Self {
            may_have_traces: may_write && matches!(last_entry_with_traces(db), Ok(Some(_))),
            repaid_at: Instant::now(),
        }
    }

    /// How long until the next step. `None` if none is needed.
    pub(crate) fn due_in(&self) -> Option<Duration> {
        let debt = self.repaid_at.saturating_duration_since(Instant::now());
        self.may_have_traces
            .then(|| debt.saturating_sub(ADVANCE * TIME_SHARE))
    }

    /// Removes what a committed deletion has left, as far as there is time for that now.
    pub(crate) fn after_deletion(&mut self, db: &Connection) {
        self.may_have_traces = true;
        if self.due_in() == Some(Duration::ZERO) {
            self.step(db);
        } else {
            empty_log(db);
        }
    }

    /// Takes the next step, if one is needed.
    pub(crate) fn step(&mut self, db: &Connection) {
        if !self.may_have_traces {
            return;
        }
        let started = Instant::now();
        let is_more_left = without_reactions(db, rewrite_some);
        self.may_have_traces = is_more_left != Ok(false);
        // Emptying the log waits for other processes' reads, which is too long for every step.
        if is_more_left != Ok(true) {
            empty_log(db);
        }
        self.repaid_at = self.repaid_at.max(started) + started.elapsed() * TIME_SHARE;
        if let Err(error) = is_more_left {
            tracing::warn!(%error, "traces of deleted sessions could not be removed yet");
            self.repaid_at += ADVANCE * TIME_SHARE + PAUSE_AFTER_FAILURE;
        }
    }
}

/// If another process is in its way, later writes overwrite the write-ahead log.
fn empty_log(db: &Connection) {
    let _ = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
}

fn last_entry_with_traces(db: &Connection) -> Result<Option<i64>> {
    db.query_one("SELECT last_entry FROM callspec_scrubbing", [], |row| {
        row.get(0)
    })
    .optional()
}

/// Runs `work` as a transaction. An application's triggers and foreign keys must not take a rewrite
/// for a deletion.
pub(crate) fn without_reactions<T>(
    db: &Connection,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    let set_reactions = |are_on| {
        db.set_db_config(SQLITE_DBCONFIG_ENABLE_TRIGGER, are_on)?;
        db.pragma_update(None, "foreign_keys", are_on)
    };
    let transact = || {
        db.execute_batch("BEGIN IMMEDIATE")?;
        let output = work(db)?;
        db.execute_batch("COMMIT")?;
        Ok(output)
    };
    set_reactions(false)?;
    let result = transact();
    if result.is_err() {
        let _ = db.execute_batch("ROLLBACK");
    }
    set_reactions(true)?;
    result
}

/// Schema version 1 overwrote nothing, and left text even in the page at the root of the entries.
/// Only emptying the table clears that one, so this takes a single step whatever the size. The
/// other tables and the free pages are left to the [`Scrubber`].
pub(crate) fn remove_traces_of_version_1(db: &Connection) -> Result<()> {
    copy_out_and_back(db, "callspec_entries")?;
    db.execute_batch("INSERT INTO callspec_scrubbing VALUES (1, 0)")?;
    db.execute_batch(free_pages::BEGIN_OVERWRITING)
}

/// Returns whether more is left. This is not `VACUUM`, which may renumber the rows of an
/// application's own tables.
fn rewrite_some(db: &Connection) -> Result<bool> {
    let Some(last_entry) = last_entry_with_traces(db)? else {
        return Ok(false);
    };
    // As far as that is quick, a small file is done at once.
    let started = Instant::now();
    while free_pages::overwrite_some(db, BYTES_PER_STEP)? {
        if started.elapsed() > TIME_FOR_FREE_PAGES {
            return Ok(true);
        }
    }
    let bytes_in_use = "SELECT (page_count - freelist_count) * page_size
                        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    if db.query_one(bytes_in_use, [], |row| row.get::<_, i64>(0))? <= SMALL_FILE_BYTES {
        copy_out_and_back(db, "callspec_entries")?;
    } else if move_oldest_entries(db, last_entry)? {
        return Ok(true);
    }
    copy_out_and_back(db, "callspec_sessions")?;
    copy_out_and_back(db, "callspec_leases")?;
    db.execute_batch("DELETE FROM callspec_scrubbing")?;
    Ok(false)
}

/// Returns whether any of them were as old as `last_entry`. One step beyond that is needed, since
/// the page at which the last one ended lives on until other rows have passed through it.
fn move_oldest_entries(db: &Connection, last_entry: i64) -> Result<bool> {
    let mut sizes =
        db.prepare("SELECT rowid, octet_length(data) FROM callspec_entries ORDER BY rowid")?;
    let mut rows = sizes.query([])?;
    let mut ids: Vec<i64> = Vec::new();
    let mut bytes = 0;
    while bytes < BYTES_PER_STEP
        && let Some(row) = rows.next()?
    {
        ids.push(row.get(0)?);
        bytes += row.get::<_, i64>(1)? + BYTES_BESIDE_DATA;
    }
    drop(rows);
    let (Some(&first), Some(&last)) = (ids.first(), ids.last()) else {
        return Ok(false);
    };
    let newest: i64 = db.query_one("SELECT max(rowid) FROM callspec_entries", [], |row| {
        row.get(0)
    })?;
    let distance = newest.max(last_entry) + 1 - first;
    db.execute(
        "UPDATE callspec_entries SET rowid = rowid + ? WHERE rowid <= ?",
        [distance, last],
    )?;
    Ok(first <= last_entry)
}

fn copy_out_and_back(db: &Connection, table: &str) -> Result<()> {
    db.execute_batch(&format!(
        "CREATE TEMP TABLE callspec_copy AS SELECT * FROM {table};
         DELETE FROM {table};
         INSERT INTO {table} SELECT * FROM temp.callspec_copy;
         DROP TABLE temp.callspec_copy"
    ))
}
