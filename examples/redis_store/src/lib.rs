//! A session store in one Redis server, written on `callspec-core` alone.
//!
//! A commit is as durable as the server is set to be: `appendonly yes` with `appendfsync always`
//! matches the SQL stores.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use callspec_core::error::StoreError;
use callspec_core::store::{
    Change, Entry, Expect, Lease, List, Select, Session, SessionStore, Version, Write,
};
use callspec_core::{BoxFuture, Error, Result};
use redis::aio::ConnectionManager;
use redis::{FromRedisValue, RedisError, Script, ToRedisArgs};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("store.lua")));

type Row = (String, Option<String>, String, i64, i64, u64);

/// Sessions in Redis.
#[derive(Debug, Clone)]
pub struct RedisStore(ConnectionManager);

impl RedisStore {
    /// Connects to the server at `url`.
    ///
    /// # Errors
    /// If it cannot be reached.
    pub async fn connect(url: &str) -> Result<Self> {
        redis::Client::open(url)
            .map_err(failure)?
            .get_connection_manager()
            .await
            .map(Self)
            .map_err(failure)
    }

    fn run<T: FromRedisValue + Send>(
        &self,
        operation: &str,
        id: &str,
        arguments: impl ToRedisArgs,
    ) -> BoxFuture<'static, Result<T>> {
        let mut invocation = SCRIPT.arg(operation);
        let mut connection = self.0.clone();
        invocation.arg(id).arg(arguments);
        Box::pin(async move {
            invocation
                .invoke_async(&mut connection)
                .await
                .map_err(failure)
        })
    }
}

impl SessionStore for RedisStore {
    fn acquire<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<Option<Session>>> {
        let found = self.run::<Option<Row>>("acquire", &lease.session, terms(lease));
        Box::pin(async { Ok(found.await?.map(session)) })
    }

    fn renew<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        self.run("renew", &lease.session, terms(lease))
    }

    fn release<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        self.run("release", &lease.session, terms(lease))
    }

    fn write<'a>(&'a self, write: &'a Write) -> BoxFuture<'a, Result<Version>> {
        let expected = match write.expect {
            Expect::Any => "any".to_owned(),
            Expect::Absent => "absent".to_owned(),
            Expect::Version(Version {
                incarnation,
                writes,
            }) => format!("{incarnation} {writes}"),
        };
        let changes = Vec::from_iter(write.changes.iter().map(|change| match change {
            Change::Put { log, key, data } => ("put", log, key.clone(), data.as_str()),
            Change::Remove { log, key } => ("remove", log, key.clone(), ""),
            Change::Cut { log, after } => ("cut", log, after.to_string(), ""),
        }));
        let token = write
            .lease
            .map(|token| token.to_string())
            .unwrap_or_default();
        let created = (Version::after(None).incarnation, optional(&write.owner));
        let arguments = (
            token,
            write.release,
            expected,
            created,
            optional(&write.metadata),
            changes,
        );
        let written = self.run("write", &write.session, arguments);
        Box::pin(async {
            written.await.map(|(incarnation, writes)| Version {
                incarnation,
                writes,
            })
        })
    }

    fn session<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<Session>>> {
        Box::pin(async {
            Ok(self
                .run::<Option<Row>>("session", id, "")
                .await?
                .map(session))
        })
    }

    fn read<'a>(
        &'a self,
        id: &'a str,
        log: &'a str,
        select: &'a Select,
    ) -> BoxFuture<'a, Result<Vec<Entry>>> {
        let rows = match select {
            Select::Key(key) => self.run::<Vec<_>>("read", id, (log, "key", key)),
            Select::After { position, limit } => {
                self.run("read", id, (log, "after", position, limit))
            }
            Select::Before { position, limit } => {
                self.run("read", id, (log, "before", position, limit))
            }
        };
        Box::pin(async {
            Ok(rows
                .await?
                .into_iter()
                .map(|(position, key, data)| Entry {
                    position,
                    key,
                    data,
                })
                .collect())
        })
    }

    fn logs<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        self.run("logs", id, "")
    }

    fn list<'a>(&'a self, query: &'a List) -> BoxFuture<'a, Result<Vec<Session>>> {
        let rows = self.run::<Vec<Row>>(
            "list",
            "",
            (
                optional(&query.owner),
                query.id_range(),
                query.descending,
                query.limit,
            ),
        );
        Box::pin(async { Ok(rows.await?.into_iter().map(session).collect()) })
    }

    fn delete<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<bool>> {
        self.run("delete", id, "")
    }

    fn prune(&self, idle: Duration) -> BoxFuture<'_, Result<u64>> {
        Box::pin(async move {
            let mut query = List::first(500);
            let mut total = 0;
            while let page @ [.., last] = &*self.list(&query).await? {
                for session in page {
                    total += self
                        .run::<u64>("delete_if_idle", &session.id, micros(idle))
                        .await?;
                }
                query.after = Some(last.id.clone());
            }
            Ok(total)
        })
    }
}

fn terms(lease: &Lease) -> (String, f64) {
    (lease.token.to_string(), micros(lease.ttl))
}

fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

fn optional(text: &Option<String>) -> String {
    text.as_ref()
        .map(|text| format!("+{text}"))
        .unwrap_or_default()
}

fn session((id, owner, metadata, incarnation, writes, updated): Row) -> Session {
    let updated_at = UNIX_EPOCH + Duration::from_micros(updated);
    Session {
        id,
        owner,
        metadata,
        version: Version {
            incarnation,
            writes,
        },
        updated_at,
    }
}

fn failure(error: RedisError) -> Error {
    match error.code() {
        Some("BUSYSESSION") => Error::SessionBusy,
        Some("LEASELOST") => Error::LeaseLost,
        Some("CONFLICT") => Error::Conflict,
        // The script may have run: the runner finds out.
        _ if error.is_io_error() => StoreError::transient(error),
        _ => StoreError::permanent(error),
    }
}
