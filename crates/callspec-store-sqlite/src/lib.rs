//! A session store in an SQLite file, which any number of processes on one machine may share.
//!
//! ```
//! use callspec_core::block_on;
//! use callspec_runner::Runner;
//! use callspec_store_sqlite::SqliteStore;
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("chat.db");
//!
//! let store = block_on(SqliteStore::open(path))?;
//! let runner = Runner::storeless_flow(|message| async { Ok(message) }).store(store);
//! assert_eq!(runner.run("session", "Hello").blocking()?.output, "Hello");
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod error;
mod free_pages;
mod open;
mod scrub;
mod sql;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use callspec_core::store::{Entry, Lease, List, Select, Session, SessionStore, Version, Write};
use callspec_core::{BoxFuture, Error, Result};
use open::Mode;
use worker::{Access, Worker};

/// Sessions in an SQLite file, in WAL mode with `synchronous=FULL`. Clones share one connection.
///
/// Its tables all start with `callspec_`, so the file may be the application's own. Writes that
/// arrive together share one transaction and one fsync. Dropping the last clone finishes what was
/// asked and closes the file.
#[derive(Debug, Clone)]
pub struct SqliteStore(Arc<Worker>);

impl SqliteStore {
    /// Opens the file at `path`, creating it and its tables if need be. It must be on a local disk.
    ///
    /// # Errors
    /// If the file cannot be written, is no database, or was written by a newer callspec.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::start(path.as_ref(), Mode::ReadWrite).await
    }

    /// Opens an existing file, and leaves it as it is: every write fails, and the tables of an
    /// earlier release are not upgraded.
    ///
    /// # Errors
    /// If the file cannot be read, has no sessions' tables, or was written by a newer callspec.
    pub async fn open_read_only(path: impl AsRef<Path>) -> Result<Self> {
        Self::start(path.as_ref(), Mode::ReadOnly).await
    }

    async fn start(path: &Path, mode: Mode) -> Result<Self> {
        // SQLite would take these two for a database that is gone at exit.
        let absolute = std::path::absolute(path)
            .ok()
            .filter(|_| path != Path::new(":memory:"));
        let absolute = absolute.ok_or_else(|| {
            Error::Config(format!(
                "{path:?} names no file; to keep nothing, use MemoryStore"
            ))
        })?;
        Ok(Self(Arc::new(Worker::start(absolute, mode).await?)))
    }
}

impl SessionStore for SqliteStore {
    fn acquire<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<Option<Session>>> {
        let lease = lease.clone();
        self.0
            .run(Access::Lease, move |db| sql::acquire(db, &lease))
    }

    fn renew<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        let lease = lease.clone();
        self.0.run(Access::Lease, move |db| sql::renew(db, &lease))
    }

    fn release<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        let lease = lease.clone();
        self.0.run(Access::Lease, move |db| {
            sql::release(db, &lease.session, lease.token)
        })
    }

    fn write<'a>(&'a self, write: &'a Write) -> BoxFuture<'a, Result<Version>> {
        let write = write.clone();
        self.0
            .run(Access::Durable, move |db| sql::write(db, &write))
    }

    fn session<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<Session>>> {
        let id = id.to_owned();
        self.0.run(Access::Read, move |db| sql::session(db, &id))
    }

    fn versions<'a>(&'a self, ids: &'a [String]) -> BoxFuture<'a, Result<Vec<Option<Version>>>> {
        let ids = ids.to_vec();
        self.0.run(Access::Read, move |db| sql::versions(db, &ids))
    }

    fn read<'a>(
        &'a self,
        id: &'a str,
        log: &'a str,
        select: &'a Select,
    ) -> BoxFuture<'a, Result<Vec<Entry>>> {
        let id = id.to_owned();
        let log = log.to_owned();
        let select = select.clone();
        self.0
            .run(Access::Read, move |db| sql::read(db, &id, &log, &select))
    }

    fn read_each<'a>(
        &'a self,
        log: &'a str,
        starts: &'a [(String, u32)],
        limit: u32,
    ) -> BoxFuture<'a, Result<Vec<Vec<Entry>>>> {
        let log = log.to_owned();
        let starts = starts.to_vec();
        self.0.run(Access::Read, move |db| {
            let read = |&(ref id, position): &(String, u32)| {
                sql::read(db, id, &log, &Select::After { position, limit })
            };
            starts.iter().map(read).collect()
        })
    }

    fn logs<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        let id = id.to_owned();
        self.0.run(Access::Read, move |db| sql::logs(db, &id))
    }

    fn list<'a>(&'a self, query: &'a List) -> BoxFuture<'a, Result<Vec<Session>>> {
        let query = query.clone();
        self.0.run(Access::Read, move |db| sql::list(db, &query))
    }

    fn list_waiting<'a>(&'a self, query: &'a List) -> BoxFuture<'a, Result<Vec<Session>>> {
        let query = query.clone();
        self.0
            .run(Access::Read, move |db| sql::list_waiting(db, &query))
    }

    fn delete<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<bool>> {
        let id = id.to_owned();
        self.0.run(Access::Erase, move |db| sql::delete(db, &id))
    }

    fn prune(&self, idle: Duration) -> BoxFuture<'_, Result<u64>> {
        Box::pin(async move {
            // In batches, so that turns get the write lock in between.
            let written_by = sql::now().saturating_sub(sql::micros(idle));
            let mut total = 0;
            let mut after = String::new();
            loop {
                let mut pruned = self
                    .0
                    .run(Access::Erase, move |db| sql::prune(db, written_by, &after))
                    .await?;
                total += pruned.len() as u64;
                let Some(last) = pruned.pop() else {
                    return Ok(total);
                };
                after = last;
            }
        })
    }
}
