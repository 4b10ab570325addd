//! A lease from the moment it is asked for until it is given back, and the keeper that tends it meanwhile.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use callspec_util::lock;
use futures_util::StreamExt;
use tokio::runtime::{self, Handle};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::TurnState;
use super::control::Control;
use super::seat::Permit;
use super::sessions::{Sessions, bounded};
use super::writer::Writer;
use crate::store::{Lease, Uuid};
use crate::{Error, Outcome, Result};

/// A turn that is not polled for this many lease lifetimes is given up.
const PATIENCE_IN_TTLS: u32 = 4;
const TICKS_PER_TTL: u32 = 3;
const RENEWALS_AT_ONCE: usize = 32;

/// A runner's leases, by the runtime whose keeper tends them: a task on another might not be running.
#[derive(Default)]
pub(super) struct Keepers(Mutex<HashMap<runtime::Id, HashMap<Uuid, Arc<Tenure>>>>);

pub(crate) struct Tenure {
    pub(crate) lease: Lease,
    pub(super) writer: tokio::sync::Mutex<Writer>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) turn: OnceLock<Weak<TurnState>>,
    control: Arc<Control>,
    runtime: Handle,
    /// No later than when the store last extended the lease.
    confirmed: Mutex<Instant>,
    /// Taken by whoever ends the tenure: the commit, a rollback or the keeper.
    permit: Mutex<Option<Permit>>,
}

/// Releases the lease when dropped, unless the tenure was ended otherwise.
pub(super) struct Held(pub(super) Arc<Tenure>);

/// The sole right to end a tenure. Dropping it lets the next turn in.
pub(super) struct Ending {
    pub(super) tenure: Arc<Tenure>,
    _permit: Permit,
}

impl Held {
    /// Comes before the store is asked, so that a grant whose answer is lost is released too.
    pub(super) fn new(
        sessions: Arc<Sessions>,
        lease: Lease,
        control: Arc<Control>,
        permit: Permit,
    ) -> Self {
        let (confirmed, permit) = (Mutex::new(Instant::now()), Mutex::new(Some(permit)));
        let runtime = Handle::current();
        Self(Arc::new(Tenure {
            lease,
            writer: Default::default(),
            sessions,
            turn: OnceLock::new(),
            control,
            runtime,
            confirmed,
            permit,
        }))
    }

    /// The store has granted the lease that was asked for at `asked`: keep it alive from here on.
    pub(super) fn granted(&self, asked: Instant) {
        let Tenure {
            sessions,
            runtime,
            lease,
            confirmed,
            ..
        } = &*self.0;
        *lock(confirmed) = asked;
        let mut keepers = lock(&sessions.keepers.0);
        let needs_keeper = !keepers.contains_key(&runtime.id());
        keepers
            .entry(runtime.id())
            .or_default()
            .insert(lease.token, self.0.clone());
        drop(keepers);
        if needs_keeper {
            let keeper = Keeper {
                sessions: Arc::downgrade(sessions),
                runtime: runtime.id(),
            };
            runtime.spawn(keeper.run(lease.ttl / TICKS_PER_TTL));
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.release();
    }
}

impl Tenure {
    pub(super) fn end(self: &Arc<Self>) -> Option<Ending> {
        lock(&self.permit).take().map(|permit| Ending {
            tenure: self.clone(),
            _permit: permit,
        })
    }

    pub(super) fn release(self: &Arc<Self>) -> Option<JoinHandle<()>> {
        self.end().map(Ending::release)
    }

    /// Whether the lease may have run out unnoticed, as after the process was suspended.
    pub(super) fn is_doubtful(&self) -> bool {
        lock(&self.confirmed).elapsed() >= self.lease.ttl
    }

    pub(super) async fn renew(&self) -> Result<()> {
        let asked = Instant::now();
        let result = bounded(self.sessions.store.renew(&self.lease)).await;
        match &result {
            Ok(()) => *lock(&self.confirmed) = asked,
            Err(Error::LeaseLost) => self.control.lose(),
            Err(error) => tracing::warn!(%error, "a lease could not be renewed"),
        }
        result
    }

    async fn tend(self: Arc<Self>, tick: Duration) {
        if self.control.ping() >= PATIENCE_IN_TTLS * TICKS_PER_TTL {
            if self.release().is_some() {
                tracing::warn!("giving up a turn that nobody polls");
                self.control.lose();
                self.control.leave();
                self.turn
                    .get()
                    .and_then(Weak::upgrade)
                    .inspect(|turn| turn.close(Outcome::Cancelled));
            }
        } else if lock(&self.confirmed).elapsed() >= tick / 2 {
            // A renewal that fails or hangs is tried again at the next tick.
            let _ = timeout(tick, self.renew()).await;
        }
    }
}

impl Ending {
    /// Releases the lease in the background, trying until it would have expired anyway.
    pub(super) fn release(self) -> JoinHandle<()> {
        self.tenure.runtime.clone().spawn(async move {
            let Tenure {
                lease, sessions, ..
            } = &*self.tenure;
            let attempts = async {
                while sessions
                    .store
                    .release(lease)
                    .await
                    .is_err_and(|error| error.is_retryable())
                {
                    sleep(lease.ttl / 30).await;
                }
            };
            let _ = timeout(lease.ttl, attempts).await;
            drop(self);
        })
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let Tenure {
            sessions,
            runtime,
            lease,
            ..
        } = &*self.tenure;
        if let Some(tenures) = lock(&sessions.keepers.0).get_mut(&runtime.id()) {
            tenures.remove(&lease.token);
        }
    }
}

struct Keeper {
    sessions: Weak<Sessions>,
    runtime: runtime::Id,
}

impl Keeper {
    async fn run(mut self, tick: Duration) {
        let mut next = Instant::now();
        loop {
            next = Instant::now().max(next + tick);
            tokio::time::sleep_until(next).await;
            let Some(tenures) = self.tenures() else {
                return;
            };
            futures_util::stream::iter(tenures)
                .for_each_concurrent(RENEWALS_AT_ONCE, |tenure| tenure.tend(tick))
                .await;
        }
    }

    /// With none to tend the keeper retires, and the next turn starts another.
    fn tenures(&mut self) -> Option<Vec<Arc<Tenure>>> {
        let sessions = self.sessions.upgrade()?;
        let mut keepers = lock(&sessions.keepers.0);
        let tenures: Vec<_> = keepers.get(&self.runtime)?.values().cloned().collect();
        if tenures.is_empty() {
            keepers.remove(&self.runtime);
            self.sessions = Weak::new();
            return None;
        }
        Some(tenures)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // The runtime is shutting down.
        if let Some(sessions) = self.sessions.upgrade() {
            let tenures = lock(&sessions.keepers.0).remove(&self.runtime);
            drop(tenures);
        }
    }
}
