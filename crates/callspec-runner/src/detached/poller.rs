//! Noticing that sessions have changed, with one query for all of them.
//!
//! Postgres could notify us instead, but not through a pooler in transaction mode.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::store::{SessionStore, Version};
use callspec_util::lock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::wait::with_store_timeout;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A store that answers slowly is left alone for this many times as long.
const PAUSE_PER_QUERY: u32 = 3;

/// The newest known version of one session. `None` at first, and if there is no such session.
pub(super) type Versions = watch::Receiver<Option<Version>>;

pub(super) struct Poller {
    store: Arc<dyn SessionStore>,
    shortest_pause: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sessions: HashMap<String, watch::Sender<Option<Version>>>,
    has_task: bool,
}

impl Poller {
    pub(super) fn new(store: Arc<dyn SessionStore>, shortest_pause: Duration) -> Arc<Self> {
        Arc::new(Self {
            store,
            shortest_pause,
            state: Mutex::default(),
        })
    }

    pub(super) fn subscribe(self: &Arc<Self>, session: &str) -> Versions {
        let mut state = lock(&self.state);
        let versions = state
            .sessions
            .entry(session.to_owned())
            .or_default()
            .subscribe();
        let needs_task = !std::mem::replace(&mut state.has_task, true);
        drop(state);
        if needs_task {
            tokio::spawn(PollingTask(Some(self.clone())).run());
        }
        versions
    }

    /// With nobody left to tell, the task ends, and the next subscriber starts another.
    fn wanted_or_retire(&self) -> Option<Vec<String>> {
        let mut state = lock(&self.state);
        state.sessions.retain(|_, sender| !sender.is_closed());
        state.has_task = !state.sessions.is_empty();
        state
            .has_task
            .then(|| state.sessions.keys().cloned().collect())
    }

    async fn poll(&self, ids: &[String]) {
        // A watcher that hears nothing for too long is told so.
        let Ok(versions) = with_store_timeout(self.store.versions(ids)).await else {
            return;
        };
        let state = lock(&self.state);
        for (id, version) in ids.iter().zip(versions) {
            if let Some(sender) = state.sessions.get(id) {
                sender.send_if_modified(|known| std::mem::replace(known, version) != version);
            }
        }
    }
}

/// Empty once it has retired.
struct PollingTask(Option<Arc<Poller>>);

impl PollingTask {
    async fn run(mut self) {
        let mut query_time = Duration::ZERO;
        while let Some(poller) = &self.0 {
            sleep((query_time * PAUSE_PER_QUERY).clamp(poller.shortest_pause, LONGEST_PAUSE)).await;
            let Some(ids) = poller.wanted_or_retire() else {
                break;
            };
            let started = Instant::now();
            poller.poll(&ids).await;
            query_time = started.elapsed();
        }
        self.0 = None;
    }
}

impl Drop for PollingTask {
    fn drop(&mut self) {
        // Its runtime is shutting down.
        if let Some(poller) = &self.0 {
            lock(&poller.state).has_task = false;
        }
    }
}
