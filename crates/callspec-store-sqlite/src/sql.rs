//! Each operation of the contract, inside a transaction that the worker opens.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use callspec_core::Error;
use callspec_core::store::{Change, Entry, Lease, List, Select, Session, Uuid, Version, Write};
use sqlx::{SqliteConnection, query, query_as, query_scalar};

use crate::worker::Outcome;

type Db = SqliteConnection;
type SessionRow = (String, Option<String>, String, i64, i64, u64);

macro_rules! sessions_where {
    ($($rest:literal),+) => {
        concat!("SELECT id, owner, metadata, incarnation, writes, updated_at FROM callspec_sessions WHERE ", $($rest),+)
    };
}

macro_rules! entries_where {
    ($rest:literal) => {
        concat!("SELECT position, key, data FROM callspec_entries WHERE session = ? AND log = ? AND ", $rest)
    };
}

fn to_session((id, owner, metadata, incarnation, writes, updated_at): SessionRow) -> Session {
    let updated_at = UNIX_EPOCH + Duration::from_micros(updated_at);
    Session { id, owner, metadata, version: Version { incarnation, writes }, updated_at }
}

pub(crate) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

/// Every process that has the file open is on one machine, so this is the database's clock.
pub(crate) fn now() -> i64 {
    micros(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(crate) async fn acquire(db: &mut Db, lease: Lease) -> Outcome<Option<Session>> {
    let now = now();
    let take = query(
        "INSERT INTO callspec_leases VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET token = ?2, expires_at = ?3 WHERE token = ?2 OR expires_at <= ?4",
    );
    let take = take.bind(&lease.session).bind(&lease.token.as_bytes()[..]).bind(now.saturating_add(micros(lease.ttl)));
    match take.bind(now).execute(&mut *db).await?.rows_affected() {
        0 => Ok(Err(Error::SessionBusy)),
        _ => session(db, lease.session).await,
    }
}

pub(crate) async fn renew(db: &mut Db, lease: Lease) -> Outcome<()> {
    let renew = query("UPDATE callspec_leases SET expires_at = ? WHERE session = ? AND token = ?");
    let renew =
        renew.bind(now().saturating_add(micros(lease.ttl))).bind(lease.session).bind(&lease.token.as_bytes()[..]);
    Ok((renew.execute(db).await?.rows_affected() > 0).then_some(()).ok_or(Error::LeaseLost))
}

pub(crate) async fn release(db: &mut Db, lease: Lease) -> Outcome<()> {
    let release = query("DELETE FROM callspec_leases WHERE session = ? AND token = ?");
    release.bind(lease.session).bind(&lease.token.as_bytes()[..]).execute(db).await.map(|_| Ok(()))
}

pub(crate) async fn write(db: &mut Db, write: Write) -> Outcome<Version> {
    let id = &write.session;
    let state = query_as(
        "SELECT (SELECT token FROM callspec_leases WHERE session = ?1), incarnation, writes
         FROM (SELECT 1) LEFT JOIN callspec_sessions ON id = ?1",
    );
    let (holder, incarnation, writes): (Option<Vec<u8>>, Option<i64>, Option<i64>) =
        state.bind(id).fetch_one(&mut *db).await?;
    let current = incarnation.zip(writes).map(|(incarnation, writes)| Version { incarnation, writes });
    let version = match write.admit(holder.and_then(|token| Uuid::from_slice(&token).ok()), current) {
        Ok(version) => version,
        refusal => return Ok(refusal),
    };
    let update = query(
        "INSERT INTO callspec_sessions VALUES (?1, ?2, coalesce(?3, ''), ?4, ?5, ?6)
         ON CONFLICT DO UPDATE SET metadata = coalesce(?3, metadata), writes = ?5, updated_at = ?6;
         DELETE FROM callspec_leases WHERE session = ?1 AND ?7",
    );
    let update = update.bind(id).bind(write.owner).bind(write.metadata).bind(version.incarnation).bind(version.writes);
    update.bind(now()).bind(write.release && write.lease.is_some()).execute(&mut *db).await?;
    for change in write.changes {
        let statement = match change {
            Change::Put { log, key, data } => query(
                "INSERT INTO callspec_entries VALUES (?1, ?2,
                    (SELECT coalesce(max(position), 0) + 1 FROM callspec_entries WHERE session = ?1 AND log = ?2), ?3, ?4)
                 ON CONFLICT (session, log, key) DO UPDATE SET data = ?4",
            )
            .bind(id)
            .bind(log)
            .bind(key)
            .bind(data),
            Change::Remove { log, key } => {
                query("DELETE FROM callspec_entries WHERE session = ? AND log = ? AND key = ?").bind(id).bind(log).bind(key)
            }
            Change::Cut { log, after } => {
                query("DELETE FROM callspec_entries WHERE session = ? AND log = ? AND position > ?").bind(id).bind(log).bind(after)
            }
        };
        statement.execute(&mut *db).await?;
    }
    Ok(Ok(version))
}

pub(crate) async fn session(db: &mut Db, id: String) -> Outcome<Option<Session>> {
    Ok(Ok(query_as(sessions_where!("id = ?")).bind(id).fetch_optional(db).await?.map(to_session)))
}

pub(crate) async fn read(db: &mut Db, id: String, log: String, select: Select) -> Outcome<Vec<Entry>> {
    let of_log = |sql| query_as(sql).bind(id).bind(log);
    let rows = match select {
        Select::Key(key) => of_log(entries_where!("key = ?")).bind(key),
        Select::After { position, limit } => {
            of_log(entries_where!("position > ? ORDER BY position LIMIT ?")).bind(position).bind(limit)
        }
        Select::Before { position, limit } => {
            of_log(entries_where!("position < ? ORDER BY position DESC LIMIT ?")).bind(position).bind(limit)
        }
    };
    Ok(Ok(rows.fetch_all(db).await?.into_iter().map(|(position, key, data)| Entry { position, key, data }).collect()))
}

pub(crate) async fn logs(db: &mut Db, id: String) -> Outcome<Vec<String>> {
    query_scalar("SELECT DISTINCT log FROM callspec_entries WHERE session = ?").bind(id).fetch_all(db).await.map(Ok)
}

pub(crate) async fn list(db: &mut Db, list: List) -> Outcome<Vec<Session>> {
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
    let rows = query_as(sql).bind(list.owner).bind(low).bind(high).bind(list.limit).fetch_all(db).await?;
    Ok(Ok(rows.into_iter().map(to_session).collect()))
}

pub(crate) async fn delete(db: &mut Db, id: String) -> Outcome<bool> {
    let delete = query(
        "DELETE FROM callspec_entries WHERE session = ?1;
         DELETE FROM callspec_leases WHERE session = ?1;
         DELETE FROM callspec_sessions WHERE id = ?1 RETURNING 1",
    );
    Ok(Ok(!delete.bind(id).fetch_all(db).await?.is_empty()))
}

/// Deletes the next batch of idle sessions, and gives their ids in order.
pub(crate) async fn prune(db: &mut Db, written_by: i64, from: String) -> Outcome<Vec<String>> {
    // Also the leases that a crash left on ids with no session.
    let idle = query_scalar(
        "DELETE FROM callspec_leases WHERE expires_at <= ?1 AND session NOT IN (SELECT id FROM callspec_sessions);
         SELECT id FROM callspec_sessions WHERE id >= ?3 AND updated_at <= ?1
         AND NOT EXISTS (SELECT 1 FROM callspec_leases WHERE session = id AND expires_at > ?2) ORDER BY id LIMIT 200",
    );
    let ids: Vec<String> = idle.bind(written_by).bind(now()).bind(from).fetch_all(&mut *db).await?;
    for id in &ids {
        let _existed = delete(db, id.clone()).await?;
    }
    Ok(Ok(ids))
}
