//! Opening a session for a turn: wait for it, lease it, load it.

mod cache;
mod checkpoint;
mod draft;
mod window;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cache::WindowCache;
use callspec_core::store::{Change, Lease, Session, SessionStore, TurnRecord};
use callspec_core::turn::Checkpoints;
use callspec_core::{Error, Metadata, Result};
use callspec_util::lock;
pub(crate) use checkpoint::StoredCheckpoint;
pub(crate) use draft::{HAS_DRAFT, remove_draft};
use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;
pub(crate) use window::{NewTurn, ReadTurn};
use window::{Source, Window};

use crate::detached::Hub;
use crate::effects::NEWEST_EFFECT;
use crate::lease::{LeaseGuard, Renewals, SessionLease};
use crate::metadata::{self, GRACE_MILLIS};
use crate::queue::Queues;
use crate::signals::Signals;
use crate::wait::{uninterruptible, with_store_timeout};

/// A process that dies while it is next in line holds up the others for this long.
const NEXT_IN_LINE_TTL: Duration = Duration::from_secs(2);
/// For the last writes of a turn whose effects have had their time.
const TIME_TO_CLOSE: Duration = Duration::from_secs(5);
const FIRST_PAUSE_IN_LINE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE_IN_LINE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy)]
pub(crate) struct SessionOptions {
    pub(crate) lease_ttl: Duration,
    pub(crate) journal_ttl: Duration,
    pub(crate) effect_grace: Duration,
    /// The most earlier turns that a model is sent, if there is such a limit.
    pub(crate) window: Option<u32>,
    pub(crate) cache_bytes: usize,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            lease_ttl: Duration::from_secs(15),
            journal_ttl: Duration::from_hours(30 * 24),
            effect_grace: Duration::from_secs(10),
            window: None,
            cache_bytes: 64 << 20,
        }
    }
}

/// A runner's dealings with its store.
pub(crate) struct Sessions {
    pub(crate) store: Arc<dyn SessionStore>,
    pub(crate) queues: Arc<Queues>,
    pub(crate) hub: Arc<Hub>,
    options: SessionOptions,
    renewals: Arc<Renewals>,
    cache: WindowCache,
}

/// A turn's request for its session.
pub(crate) struct LeaseRequest {
    pub(crate) session: Arc<str>,
    pub(crate) owner: Option<Arc<str>>,
    pub(crate) token: Uuid,
    /// How long it waits for a busy session.
    pub(crate) wait: Option<Duration>,
    pub(crate) asked_at: Instant,
    pub(crate) signals: Arc<Signals>,
}

/// A leased session, with its recent turns once they are loaded. Dropping it releases the lease.
pub(crate) struct OpenSession {
    guard: LeaseGuard,
    pub(crate) window: Window,
    /// False once the window has a turn that the store may never get.
    may_cache_window: bool,
    sessions: Arc<Sessions>,
}

impl Sessions {
    pub(crate) fn new(store: Arc<dyn SessionStore>, options: SessionOptions) -> Arc<Self> {
        Arc::new(Self {
            hub: Hub::new(store.clone()),
            store,
            queues: Arc::default(),
            options,
            renewals: Arc::default(),
            cache: WindowCache::default(),
        })
    }

    pub(crate) async fn shut_down(&self, grace: Duration) {
        self.queues.close();
        if timeout(grace, self.queues.drain()).await.is_err() {
            self.queues.stop_all();
            // A turn that nobody polls, or a tool that blocks, may never end.
            let _ = timeout(
                self.options.effect_grace + TIME_TO_CLOSE,
                self.queues.drain(),
            )
            .await;
        }
    }

    /// Frees what this process holds of a session that was deleted.
    pub(crate) fn forget(&self, session: &str) {
        self.cache.take(session);
    }

    pub(crate) async fn open(self: &Arc<Self>, request: LeaseRequest) -> Result<OpenSession> {
        let (queue, caller) = self.queues.join(&request.session, request.wait.is_some())?;
        *lock(&request.signals.caller) = Some(caller);
        let sessions = self.clone();
        // A request that was dropped half way could take the lease after its own release.
        uninterruptible(async move {
            let permit = match queue.try_acquire() {
                Some(permit) => permit,
                None => {
                    // With no wish to wait, it is behind a turn that has ended. That may be held up
                    // by its commit, or by a tool that nothing can cancel.
                    let options = &sessions.options;
                    let patience = options.effect_grace + 2 * options.lease_ttl + TIME_TO_CLOSE;
                    request
                        .wait_for(request.wait.unwrap_or(patience), queue.acquire())
                        .await??
                }
            };
            permit.admit(Arc::downgrade(&request.signals) as _)?;
            let terms = Lease {
                session: request.session.to_string(),
                token: request.token,
                ttl: sessions.options.lease_ttl,
            };
            let guard = LeaseGuard::new(
                terms,
                sessions.store.clone(),
                sessions.renewals.clone(),
                request.signals.clone(),
                permit,
            );
            match request.acquire(&guard).await {
                Ok(()) => Ok(OpenSession {
                    guard,
                    window: sessions.cache.take(&request.session),
                    may_cache_window: true,
                    sessions,
                }),
                Err(refusal @ (Error::SessionBusy | Error::Stopped)) => {
                    // The store granted nothing, so there is nothing to release.
                    drop(guard.0.take_release_permit());
                    Err(refusal)
                }
                Err(error) => {
                    guard.release().await;
                    Err(error)
                }
            }
        })
        .await
    }
}

impl LeaseRequest {
    async fn acquire(&self, guard: &LeaseGuard) -> Result<()> {
        let stored = match self.wait {
            Some(wait) => Box::pin(self.acquire_in_line(guard, wait)).await?,
            None => match guard.acquire().await {
                Err(Error::SessionBusy) => Box::pin(self.acquire_after_grace(guard)).await?,
                acquired => acquired?,
            },
        };
        let mut known = guard.0.known.lock().await;
        known.start_from(stored, self.owner.as_deref())
    }

    /// Waits for a busy session if its turn has ended, and keeps it only for its effects.
    async fn acquire_after_grace(&self, guard: &LeaseGuard) -> Result<Option<Session>> {
        // The session is busy, whatever else may be wrong with it.
        let stored = with_store_timeout(guard.0.store.session(&self.session))
            .await
            .ok()
            .flatten();
        let stored = stored.filter(|session| session.owner.as_deref() == self.owner.as_deref());
        let metadata = stored.and_then(|session| metadata::decode(&session.metadata).ok());
        let metadata = metadata.unwrap_or_default();
        let Some(millis) = metadata
            .get(GRACE_MILLIS)
            .and_then(|millis| millis.as_u64())
        else {
            // Its effects may have ended just now.
            let has_effects = metadata.contains_key(NEWEST_EFFECT);
            return if has_effects {
                guard.acquire().await
            } else {
                Err(Error::SessionBusy)
            };
        };
        let wait = Duration::from_millis(millis) + TIME_TO_CLOSE + self.asked_at.elapsed();
        self.acquire_in_line(guard, wait).await
    }

    /// Being next in line is itself a lease, on an id that has no session. Every waiting turn
    /// passes through it, so a process with a long queue of its own cannot keep another out.
    async fn acquire_in_line(&self, guard: &LeaseGuard, wait: Duration) -> Result<Option<Session>> {
        let store = &guard.0.store;
        let next_in_line = Lease {
            session: format!("\0next\0{}", self.session),
            token: self.token,
            ttl: NEXT_IN_LINE_TTL,
        };
        let mut pause = FIRST_PAUSE_IN_LINE;
        let result = loop {
            let attempt = match with_store_timeout(store.acquire(&next_in_line)).await {
                Ok(_) => guard.acquire().await,
                refused => refused,
            };
            if !matches!(attempt, Err(Error::SessionBusy)) {
                break attempt;
            }
            let jittered = pause.mul_f64(0.5 + fastrand::f64());
            if let Err(gave_up) = self.wait_for(wait, sleep(jittered)).await {
                break Err(gave_up);
            }
            pause = (pause * 2).min(LONGEST_PAUSE_IN_LINE);
        };
        // If this fails, the place frees itself soon enough.
        let _ = with_store_timeout(store.release(&next_in_line)).await;
        result
    }

    /// Waits for `event` until the request is `wait` old, or the turn is stopped or dropped.
    async fn wait_for<T>(&self, wait: Duration, event: impl Future<Output = T>) -> Result<T> {
        let time_left = wait.saturating_sub(self.asked_at.elapsed());
        let event = Box::pin(timeout(time_left, event));
        self.signals.set_in_line(true);
        let no_longer_wanted = pin!(self.signals.no_longer_wanted.notified());
        let first = select(event, no_longer_wanted).await;
        self.signals.set_in_line(false);
        match first {
            Either::Left((outcome, _)) => outcome.map_err(|_| Error::SessionBusy),
            Either::Right(_) => Err(Error::Stopped),
        }
    }
}

impl OpenSession {
    pub(crate) fn lease(&self) -> &Arc<SessionLease> {
        &self.guard.0
    }

    pub(crate) fn options(&self) -> &SessionOptions {
        &self.sessions.options
    }

    /// The turn with this key, as the next of the history.
    pub(crate) fn new_turn(
        &self,
        key: Uuid,
        record: TurnRecord,
        checkpoints: &Checkpoints,
    ) -> NewTurn {
        self.window
            .prepare(key.to_string(), record, checkpoints, self.options().window)
    }

    /// Lets the running turn see `turn` in the history, before it is written there.
    pub(crate) fn preview(&mut self, turn: NewTurn) {
        self.may_cache_window = false;
        self.window.push(turn);
    }

    /// Brings the cached window up to the session as the turn now knows it.
    pub(crate) async fn load_window(&mut self) -> Result<()> {
        let lease = &self.guard.0;
        let mut known = lease.known.lock().await;
        let cached = std::mem::take(&mut self.window);
        let source = Source {
            store: &*lease.store,
            session: &lease.terms.session,
            max_turns: self.sessions.options.window,
        };
        let refreshed = cached.refresh(source, known.version());
        self.window = with_store_timeout(refreshed).await?;
        known.may_have_foreign_writes = false;
        Ok(())
    }

    /// Adds `turn` to the history, together with `changes` to other logs, and gives up the
    /// session.
    pub(crate) async fn commit(
        mut self,
        turn: NewTurn,
        mut changes: Vec<Change>,
        metadata: &Metadata,
    ) -> Result<()> {
        // A turn that changed nothing takes no place in the window.
        if turn.is_empty()
            && metadata.is_empty()
            && changes.is_empty()
            && !self.lease().has_addendum()
        {
            self.release().await;
            return Ok(());
        }
        let lease = &self.guard.0;
        changes.extend(turn.changes()?);
        let permit = lease.take_release_permit().ok_or(Error::LeaseLost)?;
        let version = match lease.commit(changes, metadata, true).await {
            Ok(version) => version,
            Err(error) => {
                permit.release().await;
                return Err(error);
            }
        };
        // If anyone else wrote meanwhile, the window stays as it is and the next turn catches up.
        if version.is_some() {
            self.window.version = version;
            self.window.push(turn);
        }
        self.cache_window();
        Ok(())
    }

    /// As [`commit`](OpenSession::commit), but keeps the session.
    pub(crate) async fn commit_and_hold(
        &self,
        turn: NewTurn,
        mut changes: Vec<Change>,
        metadata: &Metadata,
    ) -> Result<()> {
        let lease = &self.guard.0;
        changes.extend(turn.changes()?);
        lease.commit(changes, metadata, false).await.map(drop)
    }

    /// Gives up the session, and leaves its history as it was.
    pub(crate) async fn release(mut self) {
        self.cache_window();
        self.guard.release().await;
    }

    fn cache_window(&mut self) {
        if self.may_cache_window {
            let Sessions { cache, options, .. } = &*self.sessions;
            let window = std::mem::take(&mut self.window);
            cache.put(&self.guard.0.terms.session, window, options.cache_bytes);
        }
    }
}
