//! A turn's events in memory, for the watchers in this process.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use callspec_core::{Error, Result};
use callspec_util::lock;
use tokio::sync::Notify;

use super::log::EventLog;
use crate::TurnHandle;

const MAX_WATCHERS: usize = 10_000;

pub(super) struct Feed {
    pub(super) owner: Option<Arc<str>>,
    /// Set if the turn runs in this process.
    pub(super) handle: Option<TurnHandle>,
    pub(super) state: Mutex<FeedState>,
    pub(super) changed: Notify,
    /// Tells its publisher or mirror that the last watcher has gone.
    pub(super) left: Notify,
    watchers: AtomicUsize,
}

pub(super) struct FeedState {
    pub(super) log: EventLog,
    pub(super) status: Status,
    /// Whether a watcher has read everything, and is to be woken.
    pub(super) is_awaited: bool,
}

impl FeedState {
    pub(super) fn new(log: EventLog, status: Status) -> Self {
        Self {
            log,
            status,
            is_awaited: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Running,
    Ended,
    /// Nothing has been heard of the turn for as long as its lease lasts.
    Lost,
}

/// Counts a watcher for as long as it lives.
pub(super) struct Subscription(pub(super) Arc<Feed>);

impl Feed {
    pub(super) fn new(
        owner: Option<Arc<str>>,
        handle: Option<TurnHandle>,
        state: FeedState,
    ) -> Arc<Self> {
        Arc::new(Self {
            owner,
            handle,
            state: Mutex::new(state),
            changed: Notify::new(),
            left: Notify::new(),
            watchers: AtomicUsize::new(0),
        })
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut FeedState)) {
        let mut state = lock(&self.state);
        change(&mut state);
        if std::mem::take(&mut state.is_awaited) {
            drop(state);
            self.changed.notify_waiters();
        }
    }

    pub(super) fn is_running(&self) -> bool {
        lock(&self.state).status == Status::Running
    }

    pub(super) fn is_watched(&self) -> bool {
        self.watchers.load(SeqCst) > 0
    }

    pub(super) fn subscribe(self: Arc<Self>, owner: Option<&str>) -> Result<Subscription> {
        if self.owner.as_deref() != owner {
            return Err(Error::NotOwner);
        }
        let others = self.watchers.fetch_add(1, SeqCst);
        let subscription = Subscription(self);
        if others >= MAX_WATCHERS {
            return Err(Error::Input(format!(
                "the turn has {MAX_WATCHERS} watchers in this process already"
            )));
        }
        Ok(subscription)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.0.watchers.fetch_sub(1, SeqCst) == 1 {
            self.0.left.notify_one();
        }
    }
}
