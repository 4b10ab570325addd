//! The store's operations, each one statement in a short transaction.
//!
//! Those that take several steps are functions in the database: see `migrations`. Taking a lease and
//! writing, which every turn does, go in [groups](crate::group).

use std::time::Duration;

use callspec_core::error::StoreError;
use callspec_core::store::{Entry, Lease, List, Select, Session, SessionStore, Version, Write};
use callspec_core::{BoxFuture, Error, Result};
use sqlx::postgres::PgRow;
use sqlx::{Connection, PgConnection, Row, query};

use crate::sql::{BEGIN, BEGIN_FOR_LEASE, Statement, seconds, session, session_columns, text};
use crate::{Connections, PostgresStore, failure};

macro_rules! sessions_from {
    ($($rest:literal),+) => {
        concat!("SELECT ", session_columns!(), " FROM ", $($rest),+)
    };
}

// An unnamed statement is planned for its values, so the test for null costs nothing.
macro_rules! page {
    ($condition:literal, $order:literal) => {
        sessions_from!(
            "callspec_sessions WHERE ($1 IS NULL OR owner = $1) AND id >= $2 AND id < $3",
            $condition,
            " ORDER BY id ",
            $order,
            " LIMIT $4"
        )
    };
}

macro_rules! entries_where {
    ($rest:literal) => {
        concat!(
            "SELECT position, key, data FROM callspec_entries WHERE session = $1 AND log = $2 AND ",
            $rest
        )
    };
}

type ReadRow<T> = fn(&PgRow) -> sqlx::Result<T>;

impl PostgresStore {
    async fn rows<T>(&self, statement: Statement<'_>, read: ReadRow<T>) -> Result<Vec<T>> {
        let mut db = self.connections().pool.acquire().await.map_err(failure)?;
        rows_on(&mut db, BEGIN, statement, read).await
    }

    /// As [`rows`](Self::rows), for a statement that changes something.
    async fn change<T>(
        &self,
        begin: &'static str,
        statement: Statement<'_>,
        read: ReadRow<T>,
    ) -> Result<Vec<T>> {
        let mut db = self.for_writing()?.pool.acquire().await.map_err(failure)?;
        rows_on(&mut db, begin, statement, read).await
    }

    async fn page(&self, sql: &'static str, list: &List) -> Result<Vec<Session>> {
        let (low, high) = list.id_range();
        let statement = query(sql)
            .bind(list.owner.as_deref().map(str::as_bytes))
            .bind(low)
            .bind(high)
            .bind(i64::from(list.limit));
        self.rows(statement, session).await
    }

    fn for_writing(&self) -> Result<&Connections> {
        if self.is_read_only {
            return Err(StoreError::permanent("the store is read-only"));
        }
        Ok(self.connections())
    }
}

/// Runs one statement. sqlx prepares and runs it in separate round trips, and only a transaction
/// makes a pooler send both to one server connection.
async fn rows_on<T>(
    db: &mut PgConnection,
    begin: &'static str,
    statement: Statement<'_>,
    read: ReadRow<T>,
) -> Result<Vec<T>> {
    let run = async {
        let mut db = db.begin_with(begin).await?;
        let rows = statement.persistent(false).fetch_all(&mut *db).await?;
        let values = rows.iter().map(read).collect::<sqlx::Result<_>>()?;
        db.commit().await?;
        Ok::<_, sqlx::Error>(values)
    };
    run.await.map_err(failure)
}

fn about_lease<'a>(sql: &'static str, lease: &Lease) -> Statement<'a> {
    query(sql)
        .bind(lease.session.as_bytes())
        .bind(&lease.token.as_bytes()[..])
}

impl SessionStore for PostgresStore {
    fn acquire<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<Option<Session>>> {
        Box::pin(async {
            let Connections { pool, leases, .. } = self.for_writing()?;
            leases.run(pool, lease.clone()).await
        })
    }

    fn renew<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        let sql =
            "UPDATE callspec_leases SET expires_at = clock_timestamp() + make_interval(secs => $3)
                   WHERE session = $1 AND token = $2 RETURNING 1";
        let statement = about_lease(sql, lease).bind(seconds(lease.ttl));
        Box::pin(async move {
            let Connections { pool, reserve, .. } = self.for_writing()?;
            let mut db = reserve.connection(pool).await.map_err(failure)?;
            let renewed = rows_on(db.get(), BEGIN_FOR_LEASE, statement, |_| Ok(())).await?;
            db.keep();
            renewed.into_iter().next().ok_or(Error::LeaseLost)
        })
    }

    fn release<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        let sql = "SELECT callspec_release($1, $2)";
        let released = self.change(BEGIN_FOR_LEASE, about_lease(sql, lease), |_| Ok(()));
        Box::pin(async { released.await.map(drop) })
    }

    fn write<'a>(&'a self, write: &'a Write) -> BoxFuture<'a, Result<Version>> {
        Box::pin(async {
            let Connections { pool, writes, .. } = self.for_writing()?;
            writes.run(pool, write.clone()).await
        })
    }

    fn session<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<Session>>> {
        let statement =
            query(sessions_from!("callspec_sessions WHERE id = $1")).bind(id.as_bytes());
        Box::pin(async { Ok(self.rows(statement, session).await?.pop()) })
    }

    fn versions<'a>(&'a self, ids: &'a [String]) -> BoxFuture<'a, Result<Vec<Option<Version>>>> {
        let sql = "SELECT incarnation, writes FROM unnest($1) WITH ORDINALITY AS wanted (id, place)
                   LEFT JOIN callspec_sessions USING (id) ORDER BY place";
        let statement = query(sql).bind(Vec::from_iter(ids.iter().map(String::as_bytes)));
        Box::pin(self.rows(statement, |row| {
            let version = Option::zip(row.try_get(0)?, row.try_get(1)?);
            Ok(version.map(|(incarnation, writes)| Version {
                incarnation,
                writes,
            }))
        }))
    }

    fn read<'a>(
        &'a self,
        id: &'a str,
        log: &'a str,
        select: &'a Select,
    ) -> BoxFuture<'a, Result<Vec<Entry>>> {
        let of_log = |sql| query(sql).bind(id.as_bytes()).bind(log.as_bytes());
        let page =
            |sql, position, limit| of_log(sql).bind(i64::from(position)).bind(i64::from(limit));
        let statement = match *select {
            Select::Key(ref key) => of_log(entries_where!("key = $3")).bind(key.as_bytes()),
            Select::After { position, limit } => page(
                entries_where!("position > $3 ORDER BY position LIMIT $4"),
                position,
                limit,
            ),
            Select::Before { position, limit } => page(
                entries_where!("position < $3 ORDER BY position DESC LIMIT $4"),
                position,
                limit,
            ),
        };
        Box::pin(self.rows(statement, entry))
    }

    fn read_each<'a>(
        &'a self,
        log: &'a str,
        starts: &'a [(String, u32)],
        limit: u32,
    ) -> BoxFuture<'a, Result<Vec<Vec<Entry>>>> {
        let sql = "SELECT position, key, data, place
                   FROM unnest($1, $2) WITH ORDINALITY AS wanted (id, start, place), LATERAL (
                       SELECT position, key, data FROM callspec_entries
                       WHERE session = id AND log = $3 AND position > start ORDER BY position LIMIT $4
                   ) AS found ORDER BY place, position";
        let statement = query(sql)
            .bind(Vec::from_iter(starts.iter().map(|(id, _)| id.as_bytes())))
            .bind(Vec::from_iter(
                starts.iter().map(|(_, position)| i64::from(*position)),
            ))
            .bind(log.as_bytes())
            .bind(i64::from(limit));
        let read = |row: &PgRow| Ok((row.try_get::<i64, _>(3)?, entry(row)?));
        Box::pin(async move {
            let mut found = vec![Vec::new(); starts.len()];
            for (place, entry) in self.rows(statement, read).await? {
                found[place as usize - 1].push(entry);
            }
            Ok(found)
        })
    }

    fn logs<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        let statement = query("SELECT DISTINCT log FROM callspec_entries WHERE session = $1")
            .bind(id.as_bytes());
        Box::pin(self.rows(statement, |row| text(row.try_get(0)?)))
    }

    fn list<'a>(&'a self, list: &'a List) -> BoxFuture<'a, Result<Vec<Session>>> {
        let sql = if list.descending {
            page!("", "DESC")
        } else {
            page!("", "ASC")
        };
        Box::pin(self.page(sql, list))
    }

    fn list_waiting<'a>(&'a self, list: &'a List) -> BoxFuture<'a, Result<Vec<Session>>> {
        // The condition of the index `callspec_sessions_waiting`.
        macro_rules! waiting {
            ($order:literal) => {
                page!(
                    r#" AND position('"$journal":true'::bytea IN metadata) > 0"#,
                    $order
                )
            };
        }
        let sql = if list.descending {
            waiting!("DESC")
        } else {
            waiting!("ASC")
        };
        Box::pin(self.page(sql, list))
    }

    fn delete<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<bool>> {
        let statement = query("SELECT callspec_delete($1)").bind(id.as_bytes());
        Box::pin(async {
            let read = |row: &PgRow| row.try_get::<bool, _>(0);
            let deleted = self.change(BEGIN, statement, read).await?;
            Ok(deleted == [true])
        })
    }

    fn prune(&self, idle: Duration) -> BoxFuture<'_, Result<u64>> {
        Box::pin(async move {
            let mut total = 0;
            let mut from = Vec::new();
            loop {
                let statement = query("SELECT * FROM callspec_prune($1, $2)")
                    .bind(seconds(idle))
                    .bind(from);
                let mut batch: Vec<(Vec<u8>, bool)> = self
                    .change(BEGIN, statement, |row| {
                        Ok((row.try_get(0)?, row.try_get(1)?))
                    })
                    .await?;
                total += batch.iter().filter(|(_, deleted)| *deleted).count() as u64;
                let Some((last, _)) = batch.pop() else {
                    return Ok(total);
                };
                // The least id that sorts after `last`.
                from = [last, vec![0]].concat();
            }
        })
    }
}

fn entry(row: &PgRow) -> sqlx::Result<Entry> {
    let position = row.try_get::<i64, _>(0)?;
    Ok(Entry {
        position: position.try_into().map_err(sqlx::Error::decode)?,
        key: text(row.try_get(1)?)?,
        data: text(row.try_get(2)?)?,
    })
}
