//! Writing to sessions, with `callspec_write_all` of `migrations/2.sql`.

use callspec_core::store::{Change, Expect, Version, Write};
use callspec_core::{Error, Result};
use sqlx::postgres::PgRow;
use sqlx::{Row, query};

use crate::failure;
use crate::group::{Operation, column};
use crate::sql::{BEGIN, Statement};

impl Operation for Write {
    type Output = Version;

    const BEGIN: &'static str = BEGIN;

    /// One can work while the other waits for its fsync.
    const LANES: usize = 2;

    fn bytes(&self) -> usize {
        let changes = self.changes.iter().filter_map(data);
        changes.chain(bytes(&self.metadata)).map(<[u8]>::len).sum()
    }

    fn statement(writes: &[&Self]) -> Statement<'static> {
        let mut changes = Vec::new();
        let last_changes = column(writes, |write| {
            changes.extend(&write.changes);
            changes.len() as i64
        });
        let sql = "SELECT * FROM
                   callspec_write_all($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
        query(sql)
            .bind(column(writes, |write| write.session.as_bytes()))
            .bind(column(writes, |write| bytes(&write.owner)))
            .bind(column(writes, |write| write.lease.map(Vec::<u8>::from)))
            .bind(column(writes, |write| write.release))
            .bind(column(writes, incarnation))
            .bind(column(writes, expected_writes))
            .bind(column(writes, |write| bytes(&write.metadata)))
            .bind(column(writes, Write::is_cleanup))
            .bind(last_changes)
            .bind(column(&changes, |change| change.log().as_bytes()))
            .bind(column(&changes, key))
            .bind(column(&changes, data))
            .bind(column(&changes, cut))
    }

    fn read(row: &PgRow) -> Result<Version> {
        match row.try_get("refusal").map_err(failure)? {
            None => Ok(Version {
                incarnation: row.try_get("new_incarnation").map_err(failure)?,
                writes: row.try_get("new_writes").map_err(failure)?,
            }),
            Some("lease") => Err(Error::LeaseLost),
            Some(_) => Err(Error::Conflict),
        }
    }
}

/// The one that the session must have, or else the one that it gets if the write creates it.
fn incarnation(write: &Write) -> i64 {
    match write.expect {
        Expect::Version(version) => version.incarnation,
        Expect::Absent | Expect::Any => Version::after(None).incarnation,
    }
}

fn expected_writes(write: &Write) -> Option<i64> {
    match write.expect {
        Expect::Version(version) => Some(version.writes),
        Expect::Absent => Some(0),
        Expect::Any => None,
    }
}

fn bytes(text: &Option<String>) -> Option<&[u8]> {
    text.as_deref().map(str::as_bytes)
}

fn key(change: &Change) -> Option<&[u8]> {
    match change {
        Change::Put { key, .. } | Change::Remove { key, .. } => Some(key.as_bytes()),
        Change::Cut { .. } => None,
    }
}

fn data(change: &Change) -> Option<&[u8]> {
    match change {
        Change::Put { data, .. } => Some(data.as_bytes()),
        Change::Remove { .. } | Change::Cut { .. } => None,
    }
}

fn cut(change: &Change) -> Option<i64> {
    match change {
        Change::Cut { after, .. } => Some(i64::from(*after)),
        Change::Put { .. } | Change::Remove { .. } => None,
    }
}
