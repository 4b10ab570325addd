//! What the store's statements have in common.

use std::time::{Duration, UNIX_EPOCH};

use callspec_core::store::{Session, Version};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{Postgres, Row};

pub(crate) type Statement<'a> = Query<'a, Postgres, PgArguments>;

/// The timeout frees the locks of a process that is suspended in mid-transaction.
macro_rules! begin {
    ($($more:literal)?) => {
        concat!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; \
             SET LOCAL idle_in_transaction_session_timeout = '5s'",
            $($more)?
        )
    };
}

pub(crate) const BEGIN: &str = begin!();
/// A lease needs no fsync: if a crash loses it, its holder's commit is refused.
pub(crate) const BEGIN_FOR_LEASE: &str = begin!("; SET LOCAL synchronous_commit = off");

/// The columns that [`session`] reads.
macro_rules! session_columns {
    () => {
        "id, owner, metadata, incarnation, writes, (extract(epoch FROM updated_at) * 1e6)::bigint"
    };
}
pub(crate) use session_columns;

/// Capped at about three centuries, which is still within the range of a timestamp.
pub(crate) fn seconds(duration: Duration) -> f64 {
    duration.as_secs_f64().min(1e10)
}

pub(crate) fn text(bytes: Vec<u8>) -> sqlx::Result<String> {
    String::from_utf8(bytes).map_err(sqlx::Error::decode)
}

pub(crate) fn session(row: &PgRow) -> sqlx::Result<Session> {
    Ok(Session {
        id: text(row.try_get(0)?)?,
        owner: row.try_get::<Option<_>, _>(1)?.map(text).transpose()?,
        metadata: text(row.try_get(2)?)?,
        version: Version {
            incarnation: row.try_get(3)?,
            writes: row.try_get(4)?,
        },
        updated_at: UNIX_EPOCH + Duration::from_micros(row.try_get::<i64, _>(5)?.unsigned_abs()),
    })
}
