//! One runner's turns on one session, in order of arrival.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use callspec_core::{Error, Result};
use callspec_util::lock;
use tokio::sync::Semaphore;

/// The queues of the sessions that have a turn.
#[derive(Debug, Default)]
pub(crate) struct Queues(Mutex<HashMap<Arc<str>, Weak<Queue>>>);

#[derive(Debug)]
pub(crate) struct Queue {
    session: Arc<str>,
    /// The turns that someone still waits for. A cancelled turn keeps its permit until its lease is
    /// released, but does not count here, so that the next turn waits for it and is not refused.
    callers: AtomicUsize,
    permits: Semaphore,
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
        let mut queues = lock(&self.0);
        let queue = queues
            .get(session)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let queue = Arc::new(Queue {
                    session: session.clone(),
                    callers: AtomicUsize::new(0),
                    permits: Semaphore::new(1),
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

    /// Waits for what is left of the turns that nobody waits for.
    pub(crate) async fn drain_abandoned(&self) {
        let queues: Vec<_> = lock(&self.0).values().filter_map(Weak::upgrade).collect();
        for queue in queues {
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

impl Drop for Queue {
    fn drop(&mut self) {
        let mut queues = lock(&self.queues.0);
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
