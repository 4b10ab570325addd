//! Each operation of the contract, inside a transaction that the worker opens.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use callspec_core::Error;
use callspec_core::store::{Change, Entry, Lease, List, Select, Session, Uuid, Version, Write};
use rusqlite::{Connection, Params, Result, Row};

use crate::error::Outcome;
use crate::scrub::NOTE_DELETION;

macro_rules! sessions_where {
    ($($rest:literal),+) => {
        concat!(
            "SELECT id, owner, metadata, incarnation, writes, updated_at \
             FROM callspec_sessions WHERE ",
            $($rest),+
        )
    };
}

macro_rules! entries_where {
    ($rest:literal) => {
        concat!(
            "SELECT position, key, data FROM callspec_entries WHERE session = ? AND log = ? AND ",
            $rest
        )
    };
}

/// Runs a statement, and says whether it changed any row.
pub(crate) fn execute(db: &Connection, sql: &str, values: impl Params) -> Result<bool> {
    Ok(db.prepare_cached(sql)?.execute(values)? > 0)
}

fn rows<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: fn(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map(values, read)?.collect()
}

fn to_session(row: &Row<'_>) -> Result<Session> {
    let (id, owner, metadata, incarnation, writes, updated_at) = row.try_into()?;
    let updated_at = UNIX_EPOCH + Duration::from_micros(i64::unsigned_abs(updated_at));
    Ok(Session {
        id,
        owner,
        metadata,
        version: Version {
            incarnation,
            writes,
        },
        updated_at,
    })
}

fn to_entry(row: &Row<'_>) -> Result<Entry> {
    row.try_into().map(|(position, key, data)| Entry {
        position,
        key,
        data,
    })
}

pub(crate) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

/// Every process that has the file open is on one machine, so this is the database's clock.
pub(crate) fn now() -> i64 {
    micros(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default(),
    )
}

pub(crate) fn acquire(db: &Connection, lease: &Lease) -> Outcome<Option<Session>> {
    let take = "INSERT INTO callspec_leases VALUES (?1, ?2, ?3)
                ON CONFLICT DO UPDATE SET token = ?2, expires_at = ?3
                WHERE token = ?2 OR expires_at <= ?4";
    let now = now();
    let expires_at = now.saturating_add(micros(lease.ttl));
    if execute(
        db,
        take,
        (&lease.session, lease.token.as_bytes(), expires_at, now),
    )? {
        session(db, &lease.session)
    } else {
        Ok(Err(Error::SessionBusy))
    }
}

pub(crate) fn renew(db: &Connection, lease: &Lease) -> Outcome<()> {
    let renew = "UPDATE callspec_leases SET expires_at = ? WHERE session = ? AND token = ?";
    let expires_at = now().saturating_add(micros(lease.ttl));
    let is_held = execute(
        db,
        renew,
        (expires_at, &lease.session, lease.token.as_bytes()),
    )?;
    Ok(if is_held {
        Ok(())
    } else {
        Err(Error::LeaseLost)
    })
}

pub(crate) fn release(db: &Connection, id: &str, token: Uuid) -> Outcome<()> {
    execute(
        db,
        "DELETE FROM callspec_leases WHERE session = ? AND token = ?",
        (id, token.as_bytes()),
    )
    .map(|_| Ok(()))
}

pub(crate) fn write(db: &Connection, write: &Write) -> Outcome<Version> {
    let id = &write.session;
    let state = "SELECT (SELECT token FROM callspec_leases WHERE session = ?1), incarnation, writes
                 FROM (SELECT 1) LEFT JOIN callspec_sessions ON id = ?1";
    let (holder, incarnation, writes) = db
        .prepare_cached(state)?
        .query_one([id], |row| row.try_into())?;
    let current = Option::zip(incarnation, writes).map(|(incarnation, writes)| Version {
        incarnation,
        writes,
    });
    let version = match write.admit(Option::map(holder, Uuid::from_bytes), current) {
        Ok(version) => version,
        refusal => return Ok(refusal),
    };
    let update = "INSERT INTO callspec_sessions VALUES (?1, ?2, coalesce(?3, ''), ?4, ?5, ?6)
                  ON CONFLICT DO UPDATE
                  SET metadata = coalesce(?3, metadata), writes = ?5,
                      updated_at = iif(?7, updated_at, ?6)";
    execute(
        db,
        update,
        (
            id,
            &write.owner,
            &write.metadata,
            version.incarnation,
            version.writes,
            now(),
            write.is_cleanup(),
        ),
    )?;
    for change in &write.changes {
        apply(db, id, change)?;
    }
    match write.lease.filter(|_| write.release) {
        Some(token) => Ok(release(db, id, token)?.map(|()| version)),
        None => Ok(Ok(version)),
    }
}

fn apply(db: &Connection, id: &str, change: &Change) -> Result<bool> {
    match change {
        Change::Put { log, key, data } => {
            let put = "INSERT INTO callspec_entries VALUES (?1, ?2,
                         (SELECT coalesce(max(position), 0) + 1 FROM callspec_entries
                          WHERE session = ?1 AND log = ?2),
                         ?3, ?4)
                       ON CONFLICT (session, log, key) DO UPDATE SET data = ?4";
            execute(db, put, (id, log, key, data))
        }
        Change::Remove { log, key } => execute(
            db,
            "DELETE FROM callspec_entries WHERE session = ? AND log = ? AND key = ?",
            (id, log, key),
        ),
        Change::Cut { log, after } => execute(
            db,
            "DELETE FROM callspec_entries WHERE session = ? AND log = ? AND position > ?",
            (id, log, after),
        ),
    }
}

pub(crate) fn session(db: &Connection, id: &str) -> Outcome<Option<Session>> {
    Ok(Ok(
        rows(db, sessions_where!("id = ?"), [id], to_session)?.pop()
    ))
}

pub(crate) fn versions(db: &Connection, ids: &[String]) -> Outcome<Vec<Option<Version>>> {
    let sql = "SELECT incarnation, writes FROM callspec_sessions WHERE id = ?";
    let read = |row: &Row<'_>| {
        Ok(Version {
            incarnation: row.get(0)?,
            writes: row.get(1)?,
        })
    };
    let versions = ids.iter().map(|id| Ok(rows(db, sql, [id], read)?.pop()));
    versions.collect::<Result<_>>().map(Ok)
}

pub(crate) fn read(db: &Connection, id: &str, log: &str, select: &Select) -> Outcome<Vec<Entry>> {
    let page = |sql, position, limit| rows(db, sql, (id, log, position, limit), to_entry);
    let entries = match select {
        Select::Key(key) => rows(db, entries_where!("key = ?"), (id, log, key), to_entry),
        Select::After { position, limit } => page(
            entries_where!("position > ? ORDER BY position LIMIT ?"),
            position,
            limit,
        ),
        Select::Before { position, limit } => page(
            entries_where!("position < ? ORDER BY position DESC LIMIT ?"),
            position,
            limit,
        ),
    };
    entries.map(Ok)
}

pub(crate) fn logs(db: &Connection, id: &str) -> Outcome<Vec<String>> {
    rows(
        db,
        "SELECT DISTINCT log FROM callspec_entries WHERE session = ?",
        [id],
        |row| row.get(0),
    )
    .map(Ok)
}

pub(crate) fn list(db: &Connection, list: &List) -> Outcome<Vec<Session>> {
    macro_rules! page {
        ($owner:literal, $order:literal) => {
            sessions_where!(
                $owner,
                " AND id >= CAST(?2 AS TEXT) AND id < CAST(?3 AS TEXT) ORDER BY id ",
                $order,
                " LIMIT ?4"
            )
        };
    }
    let sql = match (list.owner.is_some(), list.descending) {
        (true, false) => page!("owner = ?1", "ASC"),
        (true, true) => page!("owner = ?1", "DESC"),
        (false, false) => page!("?1 IS NULL", "ASC"),
        (false, true) => page!("?1 IS NULL", "DESC"),
    };
    let (low, high) = list.id_range();
    rows(db, sql, (&list.owner, low, high, list.limit), to_session).map(Ok)
}

pub(crate) fn list_waiting(db: &Connection, list: &List) -> Outcome<Vec<Session>> {
    macro_rules! page {
        ($index:literal, $order:literal) => {
            concat!(
                r#"SELECT id, owner, metadata, incarnation, writes, updated_at
                   FROM callspec_sessions"#,
                $index,
                r#" WHERE instr(metadata, '"$journal":true') > 0 AND (?1 IS NULL OR owner = ?1)
                   AND id >= CAST(?2 AS TEXT) AND id < CAST(?3 AS TEXT) ORDER BY id "#,
                $order,
                " LIMIT ?4"
            )
        };
    }
    // A file of 0.1 that is only read does not have it.
    let index = "SELECT 1 FROM sqlite_schema WHERE name = 'callspec_sessions_waiting'";
    let sql = match (db.prepare_cached(index)?.exists([])?, list.descending) {
        (true, true) => page!(" INDEXED BY callspec_sessions_waiting", "DESC"),
        (true, false) => page!(" INDEXED BY callspec_sessions_waiting", "ASC"),
        (false, true) => page!("", "DESC"),
        (false, false) => page!("", "ASC"),
    };
    let (low, high) = list.id_range();
    rows(db, sql, (&list.owner, low, high, list.limit), to_session).map(Ok)
}

pub(crate) fn delete(db: &Connection, id: &str) -> Outcome<bool> {
    execute(db, NOTE_DELETION, [])?;
    execute(db, "DELETE FROM callspec_entries WHERE session = ?", [id])?;
    execute(db, "DELETE FROM callspec_leases WHERE session = ?", [id])?;
    execute(db, "DELETE FROM callspec_sessions WHERE id = ?", [id]).map(Ok)
}

/// Deletes the next batch of idle sessions, and gives their ids in order.
pub(crate) fn prune(db: &Connection, written_by: i64, from: &str) -> Outcome<Vec<String>> {
    // A crash may have left leases on ids that have no session.
    let stray = "DELETE FROM callspec_leases WHERE expires_at <= ?
                 AND session NOT IN (SELECT id FROM callspec_sessions)";
    execute(db, stray, [written_by])?;
    let idle = "SELECT id FROM callspec_sessions WHERE id >= ? AND updated_at <= ?
                AND NOT EXISTS (SELECT 1 FROM callspec_leases WHERE session = id AND expires_at > ?)
                ORDER BY id LIMIT 200";
    let ids: Vec<String> = rows(db, idle, (from, written_by, now()), |row| row.get(0))?;
    for id in &ids {
        let _existed = delete(db, id)?;
    }
    Ok(Ok(ids))
}
