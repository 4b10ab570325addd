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
    has_new_session: bool,
    has_task: bool,
}

/// The task's own copy of the sessions, which it makes anew only when they change.
#[derive(Default)]
struct Wanted {
    ids: Vec<String>,
    senders: Vec<watch::Sender<Option<Version>>>,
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
        state.has_new_session = true;
        let needs_task = !std::mem::replace(&mut state.has_task, true);
        drop(state);
        if needs_task {
            tokio::spawn(PollingTask(Some(self.clone())).run());
        }
        versions
    }

    /// Returns false with nobody left to tell. The task then ends, and the next subscriber starts another.
    fn update_or_retire(&self, wanted: &mut Wanted) -> bool {
        let mut state = lock(&self.state);
        let count = state.sessions.len();
        state.sessions.retain(|_, sender| !sender.is_closed());
        if std::mem::take(&mut state.has_new_session) || state.sessions.len() < count {
            (wanted.ids, wanted.senders) = state.sessions.clone().into_iter().unzip();
        }
        state.has_task = !state.sessions.is_empty();
        state.has_task
    }

    async fn poll(&self, wanted: &Wanted) {
        // A watcher that hears nothing for too long is told so.
        let Ok(versions) = with_store_timeout(self.store.versions(&wanted.ids)).await else {
            return;
        };
        for (sender, version) in wanted.senders.iter().zip(versions) {
            sender.send_if_modified(|known| std::mem::replace(known, version) != version);
        }
    }
}

/// Empty once it has retired.
struct PollingTask(Option<Arc<Poller>>);

impl PollingTask {
    async fn run(mut self) {
        let mut wanted = Wanted::default();
        let mut query_time = Duration::ZERO;
        while let Some(poller) = &self.0 {
            sleep((query_time * PAUSE_PER_QUERY).clamp(poller.shortest_pause, LONGEST_PAUSE)).await;
            if !poller.update_or_retire(&mut wanted) {
                break;
            }
            let started = Instant::now();
            poller.poll(&wanted).await;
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
