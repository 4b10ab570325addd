//! A cap on open connections, at which idle ones give way to new ones.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use callspec_util::lock;
use tokio::sync::Notify;

const MAX_CONNECTIONS: usize = 100_000;

/// Half of the files that the process may open, since a request often needs a connection of its own.
pub(crate) fn limit() -> usize {
    #[cfg(unix)]
    if let Some(files) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return usize::try_from(files / 2)
            .unwrap_or(usize::MAX)
            .min(MAX_CONNECTIONS);
    }
    MAX_CONNECTIONS
}

/// The connections that have no request under way.
#[derive(Default)]
pub(crate) struct Idle {
    state: Mutex<IdleState>,
    /// Told when there is one more.
    pub(crate) grown: Notify,
}

#[derive(Default)]
struct IdleState {
    /// By when they became idle.
    evictions: BTreeMap<u64, Arc<Notify>>,
    clock: u64,
}

impl Idle {
    /// Has the one that has been idle for longest close. Returns whether there was one.
    pub(crate) fn evict_oldest(&self) -> bool {
        let oldest = lock(&self.state).evictions.pop_first();
        oldest.map(|(_, eviction)| eviction.notify_one()).is_some()
    }
}

/// One connection's standing.
pub(crate) struct Standing {
    idle: Arc<Idle>,
    /// Its key among the idle ones, while it is one.
    since: Mutex<Option<u64>>,
    pub(crate) eviction: Arc<Notify>,
}

/// Keeps a connection from giving way, from a request's head to the end of its reply.
pub(crate) struct Busy(Arc<Standing>);

impl Standing {
    pub(crate) fn new(idle: Arc<Idle>) -> Arc<Self> {
        let standing = Self {
            idle,
            since: Mutex::default(),
            eviction: Arc::default(),
        };
        standing.become_idle();
        Arc::new(standing)
    }

    pub(crate) fn begin_request(self: &Arc<Self>) -> Busy {
        self.leave_idle();
        Busy(self.clone())
    }

    /// False, too, if a request has come since it was told to give way.
    pub(crate) fn is_idle(&self) -> bool {
        lock(&self.since).is_some()
    }

    fn become_idle(&self) {
        self.leave_idle();
        let state = &mut *lock(&self.idle.state);
        state.clock += 1;
        state.evictions.insert(state.clock, self.eviction.clone());
        *lock(&self.since) = Some(state.clock);
        self.idle.grown.notify_one();
    }

    fn leave_idle(&self) {
        let since = lock(&self.since).take();
        if let Some(since) = since {
            lock(&self.idle.state).evictions.remove(&since);
        }
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        self.leave_idle();
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.become_idle();
    }
}
