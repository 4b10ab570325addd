//! The effects that are under way, for which a turn that has ended keeps its session.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use callspec_core::Metadata;
use callspec_util::lock;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::position::{Position, STEP, TASK};
use crate::metadata::GRACE_MILLIS;

pub(crate) struct RunningEffects {
    pub(super) grace: Duration,
    list: Mutex<Vec<Running>>,
    one_ended: Notify,
    /// Set once the turn has ended and someone has asked.
    end_of_grace: OnceLock<Instant>,
    /// Whether the session's metadata tells other processes to wait.
    has_mark: AtomicBool,
}

pub(super) struct Running {
    pub(super) position: Arc<Position>,
    pub(super) key: String,
    /// Nothing can cancel it.
    pub(super) is_blocking: bool,
    /// Its caller has gone.
    pub(super) is_abandoned: bool,
}

impl RunningEffects {
    pub(super) fn new(grace: Duration) -> Self {
        Self {
            grace,
            list: Mutex::default(),
            one_ended: Notify::new(),
            end_of_grace: OnceLock::new(),
            has_mark: AtomicBool::new(false),
        }
    }

    pub(super) fn add(&self, running: Running) {
        lock(&self.list).push(running);
    }

    pub(super) fn abandon(&self, position: &Arc<Position>) {
        for running in lock(&self.list).iter_mut() {
            running.is_abandoned |= Arc::ptr_eq(&running.position, position);
        }
    }

    pub(super) fn remove(&self, position: &Arc<Position>) {
        lock(&self.list).retain(|running| !Arc::ptr_eq(&running.position, position));
        self.one_ended.notify_waiters();
    }

    pub(super) fn any(&self, is_wanted: impl Fn(&Running) -> bool) -> bool {
        lock(&self.list).iter().any(is_wanted)
    }

    pub(super) fn keys(&self) -> Vec<String> {
        lock(&self.list)
            .iter()
            .map(|running| running.key.clone())
            .collect()
    }

    /// Whether code at `position` is part of one.
    pub(crate) fn contain(&self, position: &Arc<Position>) -> bool {
        let is_running = |work: &Arc<Position>| self.any(|it| Arc::ptr_eq(&it.position, work));
        position.bodies().any(|(work, _)| is_running(work))
    }

    /// Whether one would be cut short if the flow, task or call at `host` were dropped.
    pub(crate) fn depend_on(&self, host: &Arc<Position>) -> bool {
        // These go on by themselves, and take their steps along.
        let outlives_host = |it: &Position| it.kind() == TASK || it.is_tool_with_effect();
        let is_hosted_step = |running: &Running| {
            let mut way_up = running.position.with_ancestors();
            let end = way_up.find(|it| outlives_host(it) || std::ptr::eq(*it, &**host));
            // One that waits for a person goes on when the turn is resumed.
            let is_at_work = running.position.waiters.load(SeqCst) == 0;
            running.position.kind() == STEP
                && is_at_work
                && end.is_some_and(|end| std::ptr::eq(end, &**host))
        };
        self.any(is_hosted_step) || self.contain(host)
    }

    /// When the effects of a turn that has ended run out of time.
    pub(crate) fn end_of_grace(&self) -> Instant {
        *self
            .end_of_grace
            .get_or_init(|| Instant::now() + self.grace)
    }

    /// Waits for `condition`, which is checked whenever one ends.
    pub(crate) async fn wait_until(&self, condition: impl Fn() -> bool) {
        loop {
            let mut one_ended = pin!(self.one_ended.notified());
            one_ended.as_mut().enable();
            if condition() {
                return;
            }
            one_ended.await;
        }
    }

    /// Waits until all have ended or run out of time. One that blocks never runs out of time.
    pub(crate) async fn wait_out_grace(&self) {
        let _ = timeout_at(self.end_of_grace(), self.wait_until(|| !self.any(|_| true))).await;
        self.wait_until(|| !self.any(|running| running.is_blocking))
            .await;
        lock(&self.list).clear();
    }

    /// Whether the turn has to keep its session past its end.
    pub(crate) fn need_session(&self) -> bool {
        self.has_mark.load(SeqCst) || self.any(|_| true)
    }

    /// For the writes of a turn that has ended: tells others whether to wait for the session.
    pub(super) fn update_grace_mark(&self, metadata: &mut Metadata) {
        if self.any(|_| true) {
            self.has_mark.store(true, SeqCst);
            metadata.insert(GRACE_MILLIS.into(), (self.grace.as_millis() as u64).into());
        } else if self.has_mark.swap(false, SeqCst) {
            metadata.insert(GRACE_MILLIS.into(), Value::Null);
        }
    }
}
