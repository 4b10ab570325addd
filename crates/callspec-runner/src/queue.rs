//! One runner's turns on one session, in order of arrival.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use callspec_core::{Error, Result};
use callspec_util::lock;
use tokio::sync::Semaphore;

/// The queues of the sessions that have a turn.
#[derive(Debug, Default)]
pub(crate) struct Queues {
    by_session: Mutex<HashMap<Arc<str>, Weak<Queue>>>,
    /// The runner is shutting down.
    is_closed: AtomicBool,
}

/// A turn at the head of its queue.
pub(crate) trait Stoppable: Send + Sync {
    fn shut_down(&self);
}

#[derive(Debug)]
pub(crate) struct Queue {
    session: Arc<str>,
    /// The turns that someone still waits for. A cancelled turn keeps its permit until its lease is
    /// released, but does not count here, so that the next turn waits for it and is not refused.
    callers: AtomicUsize,
    permits: Semaphore,
    head: Mutex<Option<Weak<dyn Stoppable>>>,
    queues: Arc<Queues>,
}

/// Counts a turn's caller as waiting for it.
#[derive(Debug)]
pub(crate) struct CallerGuard(Arc<Queue>);

/// The head of a queue. Dropping it lets the next turn in.
pub(crate) struct QueuePermit(Arc<Queue>);

impl Queues {
    /// Joins the session's queue. A turn that will not wait is refused if another has a caller.
    pub(crate) fn join(
        self: &Arc<Self>,
        session: &Arc<str>,
        will_wait: bool,
    ) -> Result<(Arc<Queue>, CallerGuard)> {
        self.check_open()?;
        let mut queues = lock(&self.by_session);
        let queue = queues
            .get(session)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let queue = Arc::new(Queue {
                    session: session.clone(),
                    callers: AtomicUsize::new(0),
                    permits: Semaphore::new(1),
                    head: Mutex::default(),
                    queues: self.clone(),
                });
                queues.insert(session.clone(), Arc::downgrade(&queue));
                queue
            });
        let is_admitted = will_wait || queue.callers.load(SeqCst) == 0;
        if is_admitted {
            queue.callers.fetch_add(1, SeqCst);
        }
        // Dropping a queue takes this lock.
        drop(queues);
        if !is_admitted {
            return Err(Error::SessionBusy);
        }
        Ok((queue.clone(), CallerGuard(queue)))
    }

    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    /// Waits for every turn.
    pub(crate) async fn drain(&self) {
        for queue in self.all() {
            drop(queue.acquire().await);
        }
    }

    pub(crate) fn stop_all(&self) {
        for queue in self.all() {
            let head = lock(&queue.head).as_ref().and_then(Weak::upgrade);
            if let Some(turn) = head {
                turn.shut_down();
            }
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.is_closed.load(SeqCst) {
            Err(Error::ShuttingDown)
        } else {
            Ok(())
        }
    }

    fn all(&self) -> Vec<Arc<Queue>> {
        lock(&self.by_session)
            .values()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// Waits for what is left of the turns that nobody waits for.
    pub(crate) async fn drain_abandoned(&self) {
        for queue in self.all() {
            if queue.callers.load(SeqCst) == 0 {
                drop(queue.acquire().await);
            }
        }
    }
}

impl Queue {
    pub(crate) fn try_acquire(self: &Arc<Self>) -> Option<QueuePermit> {
        self.permits.try_acquire().ok()?.forget();
        Some(QueuePermit(self.clone()))
    }

    pub(crate) async fn acquire(self: Arc<Self>) -> Result<QueuePermit> {
        self.permits.acquire().await.map_err(Error::other)?.forget();
        Ok(QueuePermit(self))
    }
}

impl QueuePermit {
    /// Lets `turn` start, unless the runner has begun to shut down while it waited.
    pub(crate) fn admit(&self, turn: Weak<dyn Stoppable>) -> Result<()> {
        *lock(&self.0.head) = Some(turn);
        self.0.queues.check_open()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut queues = lock(&self.queues.by_session);
        // A newer queue may have taken its place.
        let listed = queues.get(&self.session);
        if listed.is_some_and(|queue| queue.strong_count() == 0) {
            queues.remove(&self.session);
        }
    }
}

impl Drop for CallerGuard {
    fn drop(&mut self) {
        self.0.callers.fetch_sub(1, SeqCst);
    }
}

impl Drop for QueuePermit {
    fn drop(&mut self) {
        self.0.permits.add_permits(1);
    }
}
