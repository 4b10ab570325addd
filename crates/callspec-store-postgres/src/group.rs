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
//! - An operation that is dropped before its statement has run is not done, and the others are.
//! - A session that is locked, or an operation that Postgres refuses, fails no other operation.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use callspec_core::Result;
use callspec_core::error::StoreError;
use callspec_util::lock;
use futures_util::future::{join_all, select_all};
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::{Connection, PgPool, Postgres};
use tokio::runtime::{self, Handle};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout};

use crate::failure;
use crate::sql::Statement;

/// Each takes a lock, and Postgres has room for 64 locks a connection by default.
const MAX_OPERATIONS: usize = 32;
/// A larger operation has a group to itself.
const MAX_BYTES: usize = 1 << 20;
/// How long a group waits for those before it. Then it runs beside them.
const MAX_WAIT: Duration = Duration::from_millis(20);
/// A group that takes longer to get a connection may have met a dead one, and nobody else joins it.
const MAX_TIME_OPEN: Duration = Duration::from_millis(50);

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
pub(crate) struct Groups<O: Operation>(Mutex<Vec<Weak<Line<O>>>>);

/// The groups that run or wait on one runtime. Callers on another cannot count on that one to be
/// running.
struct Line<O: Operation> {
    runtime: runtime::Id,
    /// Its task owns it, so its callers get an error if the runtime shuts down.
    newest: Mutex<Weak<Group<O>>>,
    /// A group that is running holds a permit.
    lanes: Semaphore,
}

struct Group<O: Operation> {
    opened_at: Instant,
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
    /// Postgres has refused it, perhaps because of one operation.
    Refused(sqlx::Error),
    /// The group may have been committed all the same.
    Broken(sqlx::Error),
}

impl<O: Operation> Groups<O> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) async fn run(&self, pool: &PgPool, operation: O) -> Result<O::Output> {
        let (reply, result) = oneshot::channel();
        let job = Job {
            bytes: operation.bytes(),
            operation,
            reply,
        };
        let line = self.current_line();
        if let Some(opened) = line.place(job) {
            tokio::spawn(line.run(opened, pool.clone()));
        }
        let shut_down = |_| StoreError::transient("Postgres: the runtime has shut down");
        result.await.map_err(shut_down)?
    }

    fn current_line(&self) -> Arc<Line<O>> {
        let runtime = Handle::current().id();
        let mut lines = lock(&self.0);
        lines.retain(|line| line.strong_count() > 0);
        let mut living = lines.iter().filter_map(Weak::upgrade);
        if let Some(line) = living.find(|line| line.runtime == runtime) {
            return line;
        }
        let line = Arc::new(Line {
            runtime,
            newest: Mutex::default(),
            lanes: Semaphore::new(O::LANES),
        });
        lines.push(Arc::downgrade(&line));
        line
    }
}

impl<O: Operation> Line<O> {
    /// Returns the job's group, if that is a new one.
    fn place(&self, job: Job<O>) -> Option<Arc<Group<O>>> {
        let mut newest = lock(&self.newest);
        if let Some(group) = newest.upgrade()
            && group.opened_at.elapsed() < MAX_TIME_OPEN
        {
            let mut jobs = lock(&group.jobs);
            let bytes: usize = jobs.iter().map(|job| job.bytes).sum();
            if (1..MAX_OPERATIONS).contains(&jobs.len()) && bytes + job.bytes <= MAX_BYTES {
                jobs.push(job);
                return None;
            }
        }
        let group = Arc::new(Group {
            opened_at: Instant::now(),
            jobs: Mutex::new(vec![job]),
        });
        *newest = Arc::downgrade(&group);
        Some(group)
    }

    async fn run(self: Arc<Self>, group: Arc<Group<O>>, pool: PgPool) {
        let lane = timeout(MAX_WAIT, self.lanes.acquire()).await;
        let close = || std::mem::take(&mut *lock(&group.jobs));
        let refused = attempt(&pool, close).await;
        drop(lane);
        let one_by_one = refused.into_iter().map(|job| attempt(&pool, || vec![job]));
        join_all(one_by_one).await;
    }
}

/// Takes the jobs once there is a connection, and answers them. If Postgres refuses several
/// together, they are returned instead.
async fn attempt<O: Operation>(
    pool: &PgPool,
    take_jobs: impl FnOnce() -> Vec<Job<O>>,
) -> Vec<Job<O>> {
    let mut db = pool.acquire().await;
    let mut jobs = take_jobs();
    let error = loop {
        let outcome = match db {
            Ok(db) => transact(db, &mut jobs).await,
            Err(error) => break error,
        };
        match outcome {
            Ok(rows) => {
                for (job, row) in jobs.into_iter().zip(&rows) {
                    let _ = job.reply.send(O::read(row));
                }
                return Vec::new();
            }
            Err(Failure::Dropped) if jobs.iter().all(Job::is_dropped) => return Vec::new(),
            // The first connection may still be waiting for a lock.
            Err(Failure::Dropped) => db = pool.acquire().await,
            Err(Failure::Refused(_)) if jobs.len() > 1 => return jobs,
            Err(Failure::Refused(error) | Failure::Broken(error)) => break error,
        }
    };
    for job in jobs {
        let _ = job.reply.send(Err(failure(&error)));
    }
    Vec::new()
}

async fn transact<O: Operation>(
    mut db: PoolConnection<Postgres>,
    jobs: &mut Vec<Job<O>>,
) -> Result<Vec<PgRow>, Failure> {
    jobs.retain(|job| !job.is_dropped());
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
    // The locks are held by now, so the release of a lease that is dropped later waits for the commit.
    if jobs.iter().any(Job::is_dropped) {
        return Err(Failure::Dropped);
    }
    let all_dropped = join_all(jobs.iter_mut().map(|job| job.reply.closed()));
    let committed = tokio::select! {
        biased;
        committed = db.commit() => committed,
        // A connection that has gone silent must not keep its lane.
        _ = all_dropped => return Err(Failure::Dropped),
    };
    match committed {
        Ok(()) => Ok(rows),
        // Such as from a deferred constraint. A permanent error means that nothing was written.
        Err(error) if !failure(&error).is_retryable() => Err(Failure::Refused(error)),
        Err(error) => Err(Failure::Broken(error)),
    }
}

impl<O: Operation> Job<O> {
    fn is_dropped(&self) -> bool {
        self.reply.is_closed()
    }
}

/// One value of each operation, as an array for the statement.
pub(crate) fn column<'a, O, T>(group: &[&'a O], value: impl FnMut(&'a O) -> T) -> Vec<T> {
    group.iter().copied().map(value).collect()
}
