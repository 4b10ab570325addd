//! A turn's exclusive right to its session, from asking for it until giving it back.
//!
//! # How it works
//!
//! A turn first reaches the head of its runner's [queue](crate::queue), which keeps out the other
//! turns of that runner. It then asks the store for the lease, which keeps out everyone else. The
//! lease expires unless it is renewed, so a process that dies frees its sessions by itself.
//!
//! One background task for each runtime [renews](renewer) all the leases. It also wakes each turn,
//! and gives up a turn that is not polled in answer: a future that was leaked must not hold its
//! session for ever.
//!
//! # What must stay true
//!
//! - Every [write](write) carries the lease's token, and the store refuses a token that no longer
//!   holds the lease. Safety rests on that alone, never on clocks or on renewals being in time.
//! - The [`LeaseGuard`] exists before the store is asked, so a lease whose grant was lost on the
//!   way back is released too.
//! - Exactly one party ends a lease: the commit, a rollback or the renewer. It is the one that gets
//!   the [`ReleasePermit`].
//! - The next turn in the queue is let in only when that permit is dropped, after the store has
//!   released the lease. It would otherwise find the session busy.

mod renewer;
mod write;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::store::{Lease, Session, SessionStore};
use callspec_core::{Error, Result};
use callspec_util::lock;
pub(crate) use renewer::Renewals;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use write::KnownSession;
pub(crate) use write::{Addendum, check_access};

use crate::queue::QueuePermit;
use crate::signals::Signals;
use crate::wait::with_store_timeout;

/// How long a turn waits for its release, so that another process may go on at once.
const RELEASE_WAIT: Duration = Duration::from_secs(2);
const RELEASE_ATTEMPTS_PER_TTL: u32 = 30;

/// A lease that a turn holds, or is asking for.
pub(crate) struct SessionLease {
    pub(crate) terms: Lease,
    pub(crate) store: Arc<dyn SessionStore>,
    /// The lock also keeps the turn's writes in order.
    pub(crate) known: tokio::sync::Mutex<KnownSession>,
    renewals: Arc<Renewals>,
    signals: Arc<Signals>,
    pub(crate) runtime: Handle,
    /// No later than when the store last extended the lease.
    confirmed_at: Mutex<Instant>,
    /// Taken by whoever ends the lease.
    queue_permit: Mutex<Option<QueuePermit>>,
    /// How often a write has had to read the session again.
    foreign_writes: AtomicU64,
    addendum: Mutex<Option<Arc<dyn Addendum>>>,
}

/// Releases the lease when dropped, unless it was ended otherwise.
pub(crate) struct LeaseGuard(pub(crate) Arc<SessionLease>);

/// The sole right to end a lease. Dropping it lets the next turn in.
pub(crate) struct ReleasePermit {
    lease: Arc<SessionLease>,
    _queue_permit: QueuePermit,
}

impl LeaseGuard {
    pub(crate) fn new(
        terms: Lease,
        store: Arc<dyn SessionStore>,
        renewals: Arc<Renewals>,
        signals: Arc<Signals>,
        queue_permit: QueuePermit,
    ) -> Self {
        Self(Arc::new(SessionLease {
            terms,
            store,
            known: Default::default(),
            renewals,
            signals,
            runtime: Handle::current(),
            confirmed_at: Mutex::new(Instant::now()),
            queue_permit: Mutex::new(Some(queue_permit)),
            foreign_writes: AtomicU64::new(0),
            addendum: Mutex::default(),
        }))
    }

    /// Asks the store for the lease, and has it renewed from then on.
    pub(crate) async fn acquire(&self) -> Result<Option<Session>> {
        let lease = &self.0;
        let asked_at = Instant::now();
        let session = with_store_timeout(lease.store.acquire(&lease.terms)).await?;
        *lock(&lease.confirmed_at) = asked_at;
        lease.renewals.add(lease);
        Ok(session)
    }

    pub(crate) async fn release(self) {
        if let Some(permit) = self.0.take_release_permit() {
            permit.release().await;
        }
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        if let Some(permit) = self.0.take_release_permit() {
            permit.release_in_background();
        }
    }
}

impl SessionLease {
    /// `None` if someone else has ended the lease.
    pub(crate) fn take_release_permit(self: &Arc<Self>) -> Option<ReleasePermit> {
        let queue_permit = lock(&self.queue_permit).take()?;
        Some(ReleasePermit {
            lease: self.clone(),
            _queue_permit: queue_permit,
        })
    }

    /// Whether the lease may have run out unnoticed, as after the process was suspended.
    pub(crate) fn may_have_expired(&self) -> bool {
        self.unconfirmed_for() >= self.terms.ttl
    }

    fn unconfirmed_for(&self) -> Duration {
        lock(&self.confirmed_at).elapsed()
    }

    pub(crate) async fn renew(&self) -> Result<()> {
        let asked_at = Instant::now();
        let result = with_store_timeout(self.store.renew(&self.terms)).await;
        match &result {
            Ok(()) => *lock(&self.confirmed_at) = asked_at,
            Err(Error::LeaseLost) => self.signals.lose_lease(),
            Err(error) => tracing::warn!(%error, "a lease could not be renewed"),
        }
        result
    }
}

impl ReleasePermit {
    /// Releases the lease, and waits a little for that.
    pub(crate) async fn release(self) {
        let _ = timeout(RELEASE_WAIT, self.release_in_background()).await;
    }

    /// Keeps trying until the lease would have expired anyway.
    fn release_in_background(self) -> JoinHandle<()> {
        self.lease.runtime.clone().spawn(async move {
            let SessionLease { terms, store, .. } = &*self.lease;
            let attempts = async {
                while store
                    .release(terms)
                    .await
                    .is_err_and(|error| error.is_retryable())
                {
                    sleep(terms.ttl / RELEASE_ATTEMPTS_PER_TTL).await;
                }
            };
            let _ = timeout(terms.ttl, attempts).await;
            drop(self);
        })
    }
}

impl Drop for ReleasePermit {
    fn drop(&mut self) {
        self.lease.renewals.remove(&self.lease);
    }
}
