//! The thread that owns the connection, and runs whatever has queued up as one transaction.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use callspec_core::error::StoreError;
use callspec_core::{BoxFuture, Error, Result};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::error::{Outcome, failure};
use crate::open::{Mode, open};
use crate::scrub::Scrubber;
use crate::sql::execute;

const MAX_BATCH: usize = 256;

/// What an operation needs of its transaction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    /// A write that needs no fsync: a power cut ends the holder of a lease as well.
    Lease,
    Durable,
    /// A durable write, after which the file must not keep what it has removed.
    Erase,
}

type Value = Box<dyn Any + Send>;
type Operation = Box<dyn Fn(&Connection) -> Outcome<Value> + Send>;

struct Job {
    access: Access,
    operation: Operation,
    reply: oneshot::Sender<Result<Value>>,
}

/// A thread and not a task, so that it serves any runtime and outlives each.
#[derive(Debug)]
pub(crate) struct Worker {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub(crate) async fn start(path: PathBuf, mode: Mode) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (report, opened) = oneshot::channel();
        let work = move || match open(&path, mode) {
            Ok(db) => {
                let _ = report.send(Ok(()));
                serve(&db, &path, &queue);
            }
            Err(error) => _ = report.send(Err(error)),
        };
        let thread = std::thread::Builder::new().name("callspec-sqlite".into());
        let thread = thread.spawn(work).map_err(StoreError::permanent)?;
        opened.await.map_err(|_| gone())??;
        Ok(Self {
            jobs: Some(jobs),
            thread: Some(thread),
        })
    }

    pub(crate) fn run<T: Send + 'static>(
        &self,
        access: Access,
        operation: impl Fn(&Connection) -> Outcome<T> + Send + 'static,
    ) -> BoxFuture<'_, Result<T>> {
        let erased: Operation =
            Box::new(move |db| Ok(operation(db)?.map(|value| Box::new(value) as Value)));
        Box::pin(async move {
            let (reply, result) = oneshot::channel();
            let job = Job {
                access,
                operation: erased,
                reply,
            };
            self.jobs
                .as_ref()
                .and_then(|jobs| jobs.send(job).ok())
                .ok_or_else(gone)?;
            result
                .await
                .map_err(|_| gone())??
                .downcast()
                .map(|value| *value)
                .map_err(|_| gone())
        })
    }
}

impl Drop for Worker {
    /// Waits for the file to be closed, which folds the write-ahead log into it.
    fn drop(&mut self) {
        self.jobs = None;
        self.thread.take().map(JoinHandle::join);
    }
}

fn gone() -> Error {
    StoreError::transient("the SQLite thread has stopped")
}

fn serve(db: &Connection, path: &Path, queue: &mpsc::Receiver<Job>) {
    let mut batches = Batches {
        db,
        path,
        is_durable: None,
        scrubber: Scrubber::new(db),
    };
    loop {
        let patience = batches.scrubber.due_in().unwrap_or(Duration::MAX);
        if patience.is_zero() {
            batches.scrubber.step(db);
        }
        match queue.recv_timeout(patience) {
            Ok(first) => {
                let jobs = std::iter::once(first).chain(queue.try_iter());
                batches.run(jobs.take(MAX_BATCH).collect());
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return batches.scrubber.step(db),
        }
    }
}

struct Batches<'a> {
    db: &'a Connection,
    path: &'a Path,
    /// What `synchronous` was last set to.
    is_durable: Option<bool>,
    scrubber: Scrubber,
}

/// Why a transaction was given up.
enum Failure {
    /// The job at this index, such as one that has met a corrupt page.
    Job(usize, rusqlite::Error),
    /// Its start or its commit.
    Transaction(rusqlite::Error),
}

impl Batches<'_> {
    /// Runs `jobs` in one transaction. If one of them fails, the others run again without it.
    fn run(&mut self, mut jobs: Vec<Job>) {
        let results = loop {
            let why = match self.transact(&jobs) {
                Ok(results) => break results,
                Err(why) => why,
            };
            // After some errors SQLite has rolled back already.
            let _ = self.db.execute_batch("ROLLBACK");
            match why {
                Failure::Job(index, error) => {
                    let _ = jobs
                        .remove(index)
                        .reply
                        .send(Err(failure(self.path, &error)));
                }
                Failure::Transaction(error) => {
                    break jobs
                        .iter()
                        .map(|_| Err(failure(self.path, &error)))
                        .collect();
                }
            }
        };
        if jobs.iter().any(|job| job.access == Access::Erase) {
            self.scrubber.after_deletion(self.db);
        }
        for (job, result) in jobs.into_iter().zip(results) {
            let _ = job.reply.send(result);
        }
    }

    fn transact(&mut self, jobs: &[Job]) -> Result<Vec<Result<Value>>, Failure> {
        let access = jobs
            .iter()
            .map(|job| job.access)
            .max()
            .unwrap_or(Access::Read);
        if access != Access::Read {
            self.begin(access >= Access::Durable)
                .map_err(Failure::Transaction)?;
        }
        let mut results = Vec::with_capacity(jobs.len());
        for (index, job) in jobs.iter().enumerate() {
            results.push((job.operation)(self.db).map_err(|error| Failure::Job(index, error))?);
        }
        if access != Access::Read {
            execute(self.db, "COMMIT", []).map_err(Failure::Transaction)?;
        }
        Ok(results)
    }

    fn begin(&mut self, is_durable: bool) -> rusqlite::Result<()> {
        if self.is_durable != Some(is_durable) {
            let level = if is_durable { "FULL" } else { "NORMAL" };
            self.db.pragma_update(None, "synchronous", level)?;
            self.is_durable = Some(is_durable);
        }
        execute(self.db, "BEGIN IMMEDIATE", []).map(drop)
    }
}
