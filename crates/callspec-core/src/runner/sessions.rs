//! Opening a session for a turn: wait for it, lease it, load it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use callspec_util::lock;
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep, timeout};

use super::control::Control;
use super::seat::Seats;
use super::tenure::{Held, Keepers};
use super::window::{Cache, Window};
use crate::error::StoreError;
use crate::store::{Lease, Session, SessionStore, Uuid};
use crate::{Error, Result, spawn};

const STORE_TIMEOUT: Duration = Duration::from_secs(30);
/// A process that dies while next in line holds up the others for this long.
const NEXT_IN_LINE_TTL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub(super) struct SessionOptions {
    pub(super) lease_ttl: Duration,
    pub(super) journal_ttl: Duration,
    pub(super) window: u32,
    pub(super) cache_bytes: usize,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            lease_ttl: Duration::from_secs(15),
            journal_ttl: Duration::from_hours(30 * 24),
            window: 40,
            cache_bytes: 64 << 20,
        }
    }
}

/// A runner's dealings with its store.
pub(super) struct Sessions {
    pub(super) store: Arc<dyn SessionStore>,
    pub(super) options: SessionOptions,
    pub(super) keepers: Keepers,
    pub(super) seats: Arc<Seats>,
    cache: Cache,
}

/// A turn's request for its session.
pub(super) struct Claim {
    pub(super) session: Arc<str>,
    pub(super) owner: Option<Arc<str>>,
    pub(super) token: Uuid,
    pub(super) wait: Option<Duration>,
    pub(super) control: Arc<Control>,
}

/// A session, leased, and its recent turns once they are loaded.
pub(super) struct Opened {
    pub(super) held: Held,
    pub(super) window: Window,
}

impl Sessions {
    pub(super) fn new(store: Arc<dyn SessionStore>, options: SessionOptions) -> Arc<Self> {
        Arc::new(Self {
            store,
            options,
            keepers: Keepers::default(),
            seats: Arc::default(),
            cache: Cache::default(),
        })
    }

    pub(super) async fn lease(self: &Arc<Self>, claim: Claim) -> Result<Opened> {
        let (seat, presence) = self.seats.arrive(&claim.session, claim.wait.is_some())?;
        *lock(&claim.control.presence) = Some(presence);
        let sessions = self.clone();
        // A request that was dropped half way could take the lease after its own release.
        detached(async move {
            let asked = Instant::now();
            let permit = claim.patiently(asked, seat.take()).await??;
            let ttl = sessions.options.lease_ttl;
            let lease = Lease {
                session: claim.session.to_string(),
                token: claim.token,
                ttl,
            };
            let held = Held::new(sessions.clone(), lease, claim.control.clone(), permit);
            match sessions.take(&held, &claim, asked).await {
                Ok(()) => Ok(Opened {
                    held,
                    window: sessions.cache.take(&claim.session),
                }),
                Err(refusal @ (Error::SessionBusy | Error::Stopped)) => {
                    held.0.end();
                    Err(refusal)
                }
                Err(error) => {
                    held.roll_back().await;
                    Err(error)
                }
            }
        })
        .await
    }

    async fn take(&self, held: &Held, claim: &Claim, asked: Instant) -> Result<()> {
        let stored = match claim.wait {
            None => self.acquire(held).await?,
            Some(_) => Box::pin(self.acquire_in_line(held, claim, asked)).await?,
        };
        check_owner(stored.as_ref(), claim.owner.as_deref())?;
        let mut writer = held.0.writer.lock().await;
        (writer.owner, writer.stored) = (claim.owner.as_deref().map(str::to_owned), stored);
        Ok(())
    }

    async fn acquire(&self, held: &Held) -> Result<Option<Session>> {
        let asked = Instant::now();
        bounded(self.store.acquire(&held.0.lease))
            .await
            .inspect(|_| held.granted(asked))
    }

    /// Being next in line is itself a lease, on an id that has no session. Every waiting turn passes through it, so
    /// a process with a long queue of its own cannot keep another out.
    async fn acquire_in_line(
        &self,
        held: &Held,
        claim: &Claim,
        asked: Instant,
    ) -> Result<Option<Session>> {
        let next = Lease {
            session: format!("\0next\0{}", claim.session),
            token: claim.token,
            ttl: NEXT_IN_LINE_TTL,
        };
        let mut pause = Duration::from_millis(2);
        let result = loop {
            let attempt = match bounded(self.store.acquire(&next)).await {
                Ok(_) => self.acquire(held).await,
                refused => refused,
            };
            if !matches!(attempt, Err(Error::SessionBusy)) {
                break attempt;
            }
            pause = (pause * 2).min(Duration::from_millis(100));
            if let Err(gave_up) = claim
                .patiently(asked, sleep(pause.mul_f64(0.5 + fastrand::f64())))
                .await
            {
                break Err(gave_up);
            }
        };
        // If this fails, the place frees itself soon enough.
        let _ = bounded(self.store.release(&next)).await;
        result
    }

    pub(super) fn keep(&self, id: &str, window: Window) {
        self.cache.put(id, window, self.options.cache_bytes);
    }
}

impl Claim {
    /// Waits for `step` until the turn's deadline, or until it is stopped or dropped.
    async fn patiently<T>(&self, asked: Instant, step: impl Future<Output = T>) -> Result<T> {
        let Some(wait) = self.wait else {
            return Ok(step.await);
        };
        let step = Box::pin(timeout(wait.saturating_sub(asked.elapsed()), step));
        match select(step, pin!(self.control.unwanted.notified())).await {
            Either::Left((outcome, _)) => outcome.map_err(|_| Error::SessionBusy),
            Either::Right(_) => Err(Error::Stopped),
        }
    }
}

impl Opened {
    /// Brings the cached window up to the session as the turn now knows it.
    pub(super) async fn load_window(&mut self) -> Result<()> {
        let (tenure, cached) = (&self.held.0, std::mem::take(&mut self.window));
        let (Sessions { store, options, .. }, mut writer) =
            (&*tenure.sessions, tenure.writer.lock().await);
        self.window = bounded(cached.refresh(
            &**store,
            &tenure.lease.session,
            writer.version(),
            options.window,
        ))
        .await?;
        writer.is_disturbed = false;
        Ok(())
    }

    pub(super) async fn roll_back(self) {
        self.held
            .0
            .sessions
            .keep(&self.held.0.lease.session, self.window);
        self.held.roll_back().await;
    }
}

impl Held {
    /// Releases the lease and waits a little for that, so that another process may go on at once.
    pub(super) async fn roll_back(self) {
        if let Some(released) = self.0.release() {
            let _ = timeout(Duration::from_secs(2), released).await;
        }
    }
}

pub(super) fn check_owner(stored: Option<&Session>, owner: Option<&str>) -> Result<()> {
    stored
        .is_none_or(|session| session.owner.as_deref() == owner)
        .then_some(())
        .ok_or(Error::NotOwner)
}

pub(super) async fn bounded<T>(operation: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = |_| {
        Err(StoreError::transient(format!(
            "no answer within {STORE_TIMEOUT:?}"
        )))
    };
    timeout(STORE_TIMEOUT, operation)
        .await
        .unwrap_or_else(timed_out)
}

/// Runs `work` to its end whether or not anyone keeps waiting, in a task of its own only if it has to wait.
pub(super) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut work = Box::pin(work);
    match work.as_mut().now_or_never() {
        Some(result) => result,
        None => spawn::flatten(tokio::spawn(work).await),
    }
}
