//! Operations of one kind that arrive together, done as one statement in one transaction.
//!
//! # How it works
//!
//! An operation joins the open group, or else opens one and starts a task for it. The task waits
//! briefly if earlier groups are running, and its own is open until it has a connection. So an
//! operation that comes alone does not wait, and under load many share their round trips.
//!
//! # What must stay true
//!
//! - No caller gets a result before the commit.
//! - An operation that is dropped before the commit is sent is not done, and the others still are.
//! - A session that is locked, or an operation that Postgres refuses, fails no other operation.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use callspec_core::Result;
use callspec_core::error::StoreError;
use callspec_util::lock;
use futures_util::future::{join_all, select_all};
use sqlx::postgres::PgRow;
use sqlx::{Connection, PgConnection, PgPool};
use tokio::runtime::{self, Handle};
use tokio::sync::{Semaphore, oneshot};

use crate::failure;
use crate::sql::Statement;

/// Each takes a lock, and Postgres has room for 64 locks a connection by default.
const MAX_OPERATIONS: usize = 32;
/// A larger operation has a group to itself.
const MAX_BYTES: usize = 1 << 20;
/// How long a group waits for those before it. Then it runs beside them.
const MAX_WAIT: Duration = Duration::from_millis(5);

/// Something that can be done in a group.
pub(crate) trait Operation: Send + Sync + Sized + 'static {
    type Output: Send;

    /// The statement that begins its transaction.
    const BEGIN: &'static str;

    /// How many groups run at once before the next one waits.
    const LANES: usize;

    /// About how much it sends.
    fn bytes(&self) -> usize;

    /// A statement that does all of `group`, and returns a row for each in their order.
    fn statement(group: &[&Self]) -> Statement<'static>;

    fn read(row: &PgRow) -> Result<Self::Output>;
}

/// Forms the groups for one kind of operation.
pub(crate) struct Groups<O: Operation> {
    /// Its task owns it, so its callers get an error if that runtime shuts down.
    newest: Mutex<Weak<Group<O>>>,
    /// A group that is running holds a permit.
    lanes: Arc<Semaphore>,
}

struct Group<O: Operation> {
    /// Where its task runs. Callers on another runtime cannot count on that one to be running.
    runtime: runtime::Id,
    /// Empty once the group is closed.
    jobs: Mutex<Vec<Job<O>>>,
}

struct Job<O: Operation> {
    operation: O,
    bytes: usize,
    reply: oneshot::Sender<Result<O::Output>>,
}

/// Why a group's transaction did not commit.
enum Failure {
    /// A caller has dropped its operation.
    Dropped,
    /// Postgres has refused the statement, perhaps because of one operation in it.
    Refused(sqlx::Error),
    /// The group may have been committed all the same.
    Broken(sqlx::Error),
}

impl<O: Operation> Default for Groups<O> {
    fn default() -> Self {
        Self {
            newest: Mutex::default(),
            lanes: Arc::new(Semaphore::new(O::LANES)),
        }
    }
}

impl<O: Operation> Groups<O> {
    pub(crate) async fn run(&self, pool: &PgPool, operation: O) -> Result<O::Output> {
        let (reply, result) = oneshot::channel();
        let job = Job {
            bytes: operation.bytes(),
            operation,
            reply,
        };
        if let Some(opened) = self.place(job) {
            tokio::spawn(opened.run(self.lanes.clone(), pool.clone()));
        }
        let shut_down = |_| StoreError::transient("Postgres: the runtime has shut down");
        result.await.map_err(shut_down)?
    }

    /// Returns the job's group, if that is a new one.
    fn place(&self, job: Job<O>) -> Option<Arc<Group<O>>> {
        let runtime = Handle::current().id();
        let mut newest = lock(&self.newest);
        if let Some(group) = newest.upgrade().filter(|group| group.runtime == runtime) {
            let mut jobs = lock(&group.jobs);
            let bytes: usize = jobs.iter().map(|job| job.bytes).sum();
            if (1..MAX_OPERATIONS).contains(&jobs.len()) && bytes + job.bytes <= MAX_BYTES {
                jobs.push(job);
                return None;
            }
        }
        let group = Arc::new(Group {
            runtime,
            jobs: Mutex::new(vec![job]),
        });
        *newest = Arc::downgrade(&group);
        Some(group)
    }
}

impl<O: Operation> Group<O> {
    async fn run(self: Arc<Self>, lanes: Arc<Semaphore>, pool: PgPool) {
        let lane = tokio::time::timeout(MAX_WAIT, lanes.acquire()).await;
        let close = || std::mem::take(&mut *lock(&self.jobs));
        let unfinished = attempt(&pool, close).await;
        drop(lane);
        let one_by_one = unfinished
            .into_iter()
            .map(|job| attempt(&pool, || vec![job]));
        join_all(one_by_one).await;
    }
}

/// Takes the jobs once there is a connection, and answers them. Returns those that have to be tried
/// one by one instead. A job that is alone is always answered, if its caller is still there.
async fn attempt<O: Operation>(
    pool: &PgPool,
    take_jobs: impl FnOnce() -> Vec<Job<O>>,
) -> Vec<Job<O>> {
    let db = pool.acquire().await;
    let mut jobs = take_jobs();
    let rows = match db {
        Ok(mut db) => transact(&mut db, &mut jobs).await,
        Err(error) => Err(Failure::Broken(error)),
    };
    match rows {
        Ok(rows) => {
            for (job, row) in jobs.into_iter().zip(&rows) {
                let _ = job.reply.send(O::read(row));
            }
        }
        Err(Failure::Dropped) => return jobs,
        Err(Failure::Refused(_)) if jobs.len() > 1 => return jobs,
        Err(Failure::Refused(error) | Failure::Broken(error)) => {
            for job in jobs {
                let _ = job.reply.send(Err(failure(&error)));
            }
        }
    }
    Vec::new()
}

async fn transact<O: Operation>(
    db: &mut PgConnection,
    jobs: &mut Vec<Job<O>>,
) -> Result<Vec<PgRow>, Failure> {
    jobs.retain(|job| !job.reply.is_closed());
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let statement = O::statement(&Vec::from_iter(jobs.iter().map(|job| &job.operation)));
    let work = async {
        let mut db = db.begin_with(O::BEGIN).await.map_err(Failure::Broken)?;
        match statement.persistent(false).fetch_all(&mut *db).await {
            Ok(rows) => Ok((db, rows)),
            Err(error @ sqlx::Error::Database(_)) => Err(Failure::Refused(error)),
            Err(error) => Err(Failure::Broken(error)),
        }
    };
    let any_dropped = select_all(jobs.iter_mut().map(|job| Box::pin(job.reply.closed())));
    let (db, rows) = tokio::select! {
        biased;
        _ = any_dropped => return Err(Failure::Dropped),
        done = work => done?,
    };
    db.commit().await.map_err(Failure::Broken)?;
    Ok(rows)
}

/// One value of each operation, as an array for the statement.
pub(crate) fn column<'a, O, T>(group: &[&'a O], value: impl FnMut(&'a O) -> T) -> Vec<T> {
    group.iter().copied().map(value).collect()
}
