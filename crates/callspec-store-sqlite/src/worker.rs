//! The thread that owns the connection, and runs whatever has queued up as one transaction.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;

use callspec_core::error::StoreError;
use callspec_core::{BoxFuture, Error, Result};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::error::{Outcome, failure};
use crate::open::open;
use crate::sql::execute;

const MAX_BATCH: usize = 256;

/// What an operation needs of its transaction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    /// A write that needs no fsync: a power cut ends the holder of a lease as well.
    Lease,
    Durable,
}

type Value = Box<dyn Any + Send>;
type Operation = Box<dyn FnOnce(&Connection) -> Outcome<Value> + Send>;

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
    pub(crate) async fn start(path: PathBuf) -> Result<Self> {
        let ((jobs, queue), (report, opened)) = (mpsc::channel(), oneshot::channel());
        let work = move || match open(&path) {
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
        operation: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> BoxFuture<'_, Result<T>> {
        let erased: Operation =
            Box::new(|db| Ok(operation(db)?.map(|value| Box::new(value) as Value)));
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
    let mut is_durable = None;
    while let Ok(first) = queue.recv() {
        let mut access = Access::Read;
        let mut operations = Vec::new();
        let mut replies = Vec::new();
        for job in [first].into_iter().chain(queue.try_iter()).take(MAX_BATCH) {
            access = access.max(job.access);
            operations.push(job.operation);
            replies.push(job.reply);
        }
        match transact(db, access, &mut is_durable, operations) {
            Ok(results) => replies
                .into_iter()
                .zip(results)
                .for_each(|(reply, result)| _ = reply.send(result)),
            Err(error) => {
                // After some errors SQLite has rolled back already.
                let _ = db.execute_batch("ROLLBACK");
                replies
                    .into_iter()
                    .for_each(|reply| _ = reply.send(Err(failure(path, &error))));
            }
        }
    }
}

fn transact(
    db: &Connection,
    access: Access,
    is_durable: &mut Option<bool>,
    operations: Vec<Operation>,
) -> rusqlite::Result<Vec<Result<Value>>> {
    let writes = access != Access::Read;
    let durable = access == Access::Durable;
    if writes {
        if *is_durable != Some(durable) {
            db.execute_batch(if durable {
                "PRAGMA synchronous = FULL"
            } else {
                "PRAGMA synchronous = NORMAL"
            })?;
            *is_durable = Some(durable);
        }
        execute(db, "BEGIN IMMEDIATE", [])?;
    }
    let results = operations
        .into_iter()
        .map(|operation| operation(db))
        .collect::<rusqlite::Result<_>>()?;
    if writes {
        execute(db, "COMMIT", [])?;
    }
    Ok(results)
}
