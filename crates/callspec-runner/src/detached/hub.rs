//! What the detached turns and the watchers of one runner share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::store::SessionStore;
use callspec_util::lock;
use tokio::sync::Semaphore;

use super::cleanup::Cleanups;
use super::feed::{Feed, Status};
use super::poller::Poller;

/// Leaves most of a store's connections to the writes that turns wait for.
const BATCHES_AT_ONCE: usize = 4;
const EVENT_POLL_PAUSE: Duration = Duration::from_millis(20);
/// Longer, since every detached turn pays for it, and most never get a letter.
const INBOX_POLL_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Hub {
    pub(super) store: Arc<dyn SessionStore>,
    /// Tells watchers of the writes of turns in other processes.
    pub(super) event_poller: Arc<Poller>,
    /// Tells turns of writes from other processes.
    pub(super) inbox_poller: Arc<Poller>,
    pub(super) batch_slots: Semaphore,
    pub(super) cleanups: Cleanups,
    /// By session: of a turn in this process, or else a mirror's.
    feeds: Mutex<HashMap<Arc<str>, Arc<Feed>>>,
}

/// Keeps a feed where watchers find it.
pub(super) struct Listing {
    pub(super) hub: Arc<Hub>,
    pub(super) session: Arc<str>,
    pub(super) feed: Arc<Feed>,
}

impl Hub {
    pub(crate) fn new(store: Arc<dyn SessionStore>) -> Arc<Self> {
        Arc::new(Self {
            event_poller: Poller::new(store.clone(), EVENT_POLL_PAUSE),
            inbox_poller: Poller::new(store.clone(), INBOX_POLL_PAUSE),
            store,
            batch_slots: Semaphore::new(BATCHES_AT_ONCE),
            cleanups: Cleanups::default(),
            feeds: Mutex::default(),
        })
    }

    pub(super) fn running_feed(&self, session: &str) -> Option<Arc<Feed>> {
        let feed = lock(&self.feeds).get(session).cloned();
        feed.filter(|feed| feed.is_running())
    }

    /// Lists `feed` in place of any other.
    pub(super) fn list(self: &Arc<Self>, session: Arc<str>, feed: Arc<Feed>) -> Listing {
        lock(&self.feeds).insert(session.clone(), feed.clone());
        Listing {
            hub: self.clone(),
            session,
            feed,
        }
    }

    /// Lists `feed`, unless there is one that is running. That one is then the error.
    pub(super) fn list_first(
        self: &Arc<Self>,
        session: Arc<str>,
        feed: Arc<Feed>,
    ) -> Result<Listing, Arc<Feed>> {
        let mut feeds = lock(&self.feeds);
        if let Some(listed) = feeds.get(&session).filter(|listed| listed.is_running()) {
            return Err(listed.clone());
        }
        feeds.insert(session.clone(), feed.clone());
        Ok(Listing {
            hub: self.clone(),
            session,
            feed,
        })
    }
}

impl Listing {
    /// Takes the feed off the list if nobody watches it, and returns whether it did.
    pub(super) fn withdraw_if_unwatched(&self) -> bool {
        let mut feeds = lock(&self.hub.feeds);
        let is_listed = feeds
            .get(&self.session)
            .is_some_and(|listed| Arc::ptr_eq(listed, &self.feed));
        // Whoever has just found it holds it too, though they have yet to subscribe.
        let is_unwatched = Arc::strong_count(&self.feed) == 1 + usize::from(is_listed);
        if is_unwatched && is_listed {
            feeds.remove(&self.session);
        }
        is_unwatched
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        // Nobody will add to it any more.
        self.feed.update(|state| {
            if state.status == Status::Running {
                state.status = Status::Lost;
            }
        });
        let mut feeds = lock(&self.hub.feeds);
        if feeds
            .get(&self.session)
            .is_some_and(|listed| Arc::ptr_eq(listed, &self.feed))
        {
            feeds.remove(&self.session);
        }
    }
}
