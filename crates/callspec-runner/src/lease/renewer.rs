//! Keeping leases alive while their turns run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use callspec_core::Outcome;
use callspec_util::lock;
use futures_util::{StreamExt, stream};
use tokio::runtime;
use tokio::time::{Instant, sleep_until, timeout};
use uuid::Uuid;

use super::SessionLease;

/// A turn that is not polled for this many lease lifetimes is given up.
const PATIENCE_IN_TTLS: u32 = 4;
const TICKS_PER_TTL: u32 = 3;
const RENEWALS_AT_ONCE: usize = 32;

/// A runner's leases, by the runtime that their turns run on. Each runtime has a renewer of its
/// own, since a task on another might not be running.
#[derive(Default)]
pub(crate) struct Renewals(Mutex<HashMap<runtime::Id, LeasesByToken>>);

type LeasesByToken = HashMap<Uuid, Arc<SessionLease>>;

impl Renewals {
    pub(super) fn add(self: &Arc<Self>, lease: &Arc<SessionLease>) {
        let runtime = lease.runtime.id();
        let mut by_runtime = lock(&self.0);
        let needs_renewer = !by_runtime.contains_key(&runtime);
        let leases = by_runtime.entry(runtime).or_default();
        leases.insert(lease.terms.token, lease.clone());
        drop(by_runtime);
        if needs_renewer {
            let renewer = LeaseRenewer {
                renewals: Arc::downgrade(self),
                runtime,
            };
            lease
                .runtime
                .spawn(renewer.run(lease.terms.ttl / TICKS_PER_TTL));
        }
    }

    pub(super) fn remove(&self, lease: &SessionLease) {
        if let Some(leases) = lock(&self.0).get_mut(&lease.runtime.id()) {
            leases.remove(&lease.terms.token);
        }
    }
}

/// The task that renews the leases of one runtime.
struct LeaseRenewer {
    renewals: Weak<Renewals>,
    runtime: runtime::Id,
}

impl LeaseRenewer {
    async fn run(mut self, tick: Duration) {
        let mut next_tick = Instant::now();
        loop {
            next_tick = Instant::now().max(next_tick + tick);
            sleep_until(next_tick).await;
            let Some(leases) = self.leases_or_retire() else {
                return;
            };
            stream::iter(leases)
                .for_each_concurrent(RENEWALS_AT_ONCE, |lease| renew_or_give_up(lease, tick))
                .await;
        }
    }

    /// With no lease to renew the task ends, and the next turn starts another.
    fn leases_or_retire(&mut self) -> Option<Vec<Arc<SessionLease>>> {
        let renewals = self.renewals.upgrade()?;
        let mut by_runtime = lock(&renewals.0);
        let leases: Vec<_> = by_runtime.get(&self.runtime)?.values().cloned().collect();
        if leases.is_empty() {
            by_runtime.remove(&self.runtime);
            // Its successor's leases are not for `drop` to remove.
            self.renewals = Weak::new();
            return None;
        }
        Some(leases)
    }
}

impl Drop for LeaseRenewer {
    fn drop(&mut self) {
        // The runtime is shutting down. Its leases are dropped outside the lock.
        if let Some(renewals) = self.renewals.upgrade() {
            let leases = lock(&renewals.0).remove(&self.runtime);
            drop(leases);
        }
    }
}

async fn renew_or_give_up(lease: Arc<SessionLease>, tick: Duration) {
    let is_abandoned = lease.signals.ping() >= PATIENCE_IN_TTLS * TICKS_PER_TTL;
    if is_abandoned {
        give_up(&lease);
    } else if lease.unconfirmed_for() >= tick / 2 {
        // A renewal that fails or hangs is tried again at the next tick.
        let _ = timeout(tick, lease.renew()).await;
    }
}

fn give_up(lease: &Arc<SessionLease>) {
    let Some(permit) = lease.take_release_permit() else {
        return;
    };
    tracing::warn!("giving up a turn that nobody polls");
    permit.release_in_background();
    lease.signals.lose_lease();
    lease.signals.caller_left();
    lease.signals.end_work(Outcome::Cancelled);
}
