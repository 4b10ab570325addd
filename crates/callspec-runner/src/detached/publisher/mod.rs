//! The turn's side: keeping its events, writing them to the store, and reading its inbox.

mod ending;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use callspec_core::turn::{Steering, SteeringSource, TurnInfo, TurnScope};
use callspec_core::{Error, Event, EventKind, Metadata, Result};
use callspec_util::lock;
use ending::LastWrite;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::batch::{Batch, RunState, Source};
use super::feed::{Feed, FeedState, Status};
use super::hub::{Hub, Listing};
use super::inbox::{self, Content};
use super::log::EventLog;
use crate::TurnHandle;
use crate::lease::SessionLease;
use crate::wait::with_store_timeout;

/// The time between two batches, while another process watches and while none does.
const WATCHED_INTERVAL: Duration = Duration::from_millis(25);
const UNWATCHED_INTERVAL: Duration = Duration::from_secs(1);
const HEARTBEATS_PER_TTL: u32 = 4;
/// After this many, the stored log is written anew as one.
const MAX_BATCHES: u32 = 256;
/// A process that died may have shown events that it never stored. Their cursors are not used again.
const CURSORS_SKIPPED_AFTER_CRASH: u64 = 1 << 24;

pub(crate) struct PublisherSetup {
    pub(crate) hub: Arc<Hub>,
    pub(crate) lease: Arc<SessionLease>,
    pub(crate) handle: TurnHandle,
    /// The same in every run of the turn.
    pub(crate) turn: Uuid,
    /// After this long with no watcher, the turn is stopped.
    pub(crate) unwatched_limit: Option<Duration>,
}

pub(crate) struct Publisher {
    listing: Listing,
    source: Source,
    lease: Arc<SessionLease>,
    handle: TurnHandle,
    /// Whether the log has all that the turn's earlier runs have shown.
    has_earlier_runs: bool,
    is_closing: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The cursor up to which the store has the events.
    written: u64,
    /// The log's `dropped` when it was last written whole, and how many batches have followed.
    written_whole: Option<(u64, u32)>,
    /// The steering messages that were given to a call, by id.
    taken: HashSet<String>,
    /// Those of which an event has said what became of them.
    reported: HashSet<String>,
    /// The inbox as it was last read, and the lease's count of foreign writes before that.
    letters: Vec<(Uuid, Steering)>,
    read_at: Option<u64>,
    /// What each process with a watcher said last, and when that was read.
    remote_watchers: HashMap<Uuid, Instant>,
    /// What the store says of that.
    is_said_to_be_unwatched: bool,
}

/// A running publisher. Dropping it ends its background work.
pub(crate) struct Publication {
    pub(crate) publisher: Arc<Publisher>,
    task: JoinHandle<()>,
}

impl Publication {
    /// Tells the store that the turn is running.
    pub(crate) async fn start(setup: PublisherSetup, info: &TurnInfo) -> Result<Self> {
        let store = &*setup.hub.store;
        let is_new_session = setup.lease.known.lock().await.stored.is_none();
        let mut earlier = None;
        if !is_new_session {
            earlier = with_store_timeout(Batch::newest(store, &info.session)).await?;
        }
        let has_crashed = earlier
            .as_ref()
            .is_some_and(|batch| batch.state == RunState::Running);
        let skipped = if has_crashed {
            CURSORS_SKIPPED_AFTER_CRASH
        } else {
            0
        };
        let start = earlier
            .as_ref()
            .map_or_else(first_cursor, |batch| batch.newest + skipped);
        let mut log = EventLog::starting_after(start);
        let is_same_turn = earlier
            .as_ref()
            .is_some_and(|batch| batch.source.turn == setup.turn);
        if !is_same_turn && let Some(ended) = earlier.filter(|_| !has_crashed) {
            // Its watchers may not have read its end yet.
            log.earlier_end = ended.into_chunks();
        } else if is_same_turn {
            log = with_store_timeout(Batch::read_log(store, &info.session)).await?;
            log.newest += skipped;
        }

        let has_earlier_runs = is_same_turn && !has_crashed && log.dropped < log.newest;
        let state = FeedState::new(log, Status::Running);
        let feed = Feed::new(info.owner.clone(), Some(setup.handle.clone()), state);
        let publisher = Arc::new(Publisher {
            listing: setup.hub.list(info.session.clone(), feed),
            source: Source {
                turn: setup.turn,
                run: info.id,
                owner: info.owner.clone(),
                lease_ttl: setup.lease.terms.ttl,
            },
            has_earlier_runs,
            is_closing: AtomicBool::new(false),
            state: Mutex::new(State {
                // A run that ended has left the inbox empty.
                read_at: (!has_crashed).then(|| setup.lease.foreign_writes()),
                ..State::default()
            }),
            lease: setup.lease,
            handle: setup.handle,
        });
        publisher.write_batch().await?;
        setup.hub.cleanups.cancel(&info.session);
        let task = tokio::spawn(publisher.clone().run(setup.unwatched_limit));
        Ok(Self { publisher, task })
    }

    /// Has the turn's next write take the rest of the events, up to the end that `result` means.
    pub(crate) fn close<T>(
        &mut self,
        scope: &TurnScope,
        result: &Result<T>,
        releases: bool,
        is_resumable: bool,
    ) -> impl Future<Output = ()> + use<'_, T> {
        let last_write = LastWrite {
            publisher: self.publisher.clone(),
            last_events: scope.last_events(result),
            report_missed: Box::new(scope.missed_steering_reporter()),
            releases,
            is_replayed_later: is_resumable
                && result
                    .as_ref()
                    .is_err_and(|error| !matches!(error, Error::Stopped)),
        };
        let is_paused = matches!(result, Err(Error::Paused(_)));
        async move {
            self.task.abort();
            let _ = (&mut self.task).await;
            let publisher = &self.publisher;
            publisher.is_closing.store(true, SeqCst);
            publisher.lease.set_addendum(Some(Arc::new(last_write)));
            if !is_paused {
                let Listing { hub, session, .. } = &publisher.listing;
                hub.cleanups
                    .schedule(&hub.store, session.clone(), publisher.source.run);
            }
        }
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        self.task.abort();
        self.publisher.lease.set_addendum(None);
    }
}

impl Publisher {
    pub(crate) fn record(&self, event: &Event) {
        let is_kept = match &event.kind {
            EventKind::Steered { id, .. } | EventKind::SteeringMissed { id, .. } => {
                lock(&self.state).reported.insert(id.clone());
                !(event.replayed && self.has_earlier_runs)
            }
            EventKind::Paused { .. } | EventKind::TurnEnded { .. } => true,
            // The stored end has its cursors already.
            _ if self.is_closing.load(SeqCst) => false,
            // Later events refer to these, which have new ids in every run.
            EventKind::PhaseStarted { .. }
            | EventKind::PhaseEnded { .. }
            | EventKind::CallStarted { .. }
            | EventKind::CallEnded { .. } => true,
            _ => !(event.replayed && self.has_earlier_runs),
        };
        if is_kept {
            self.listing.feed.update(|feed| {
                feed.log.push(event);
                if matches!(event.kind, EventKind::TurnEnded { .. }) {
                    feed.status = Status::Ended;
                }
            });
        }
    }

    /// The steering messages that no call has been given yet.
    pub(crate) async fn take_steering(&self, source: SteeringSource) -> Result<Vec<Steering>> {
        match source {
            SteeringSource::Nowhere => return Ok(Vec::new()),
            SteeringSource::Arrived => {}
            SteeringSource::Store => match self.read_inbox().await {
                // What this misses is taken later, or reported when the turn ends.
                Err(error) if error.is_retryable() => {}
                read => read?,
            },
        }
        let state = &mut *lock(&self.state);
        let own = state
            .letters
            .iter()
            .filter(|(turn, _)| *turn == self.source.turn);
        let new = own.filter(|(_, it)| {
            !state.reported.contains(&it.id) && state.taken.insert(it.id.clone())
        });
        Ok(new.map(|(_, steering)| steering.clone()).collect())
    }

    async fn read_inbox(&self) -> Result<()> {
        let foreign_writes = self.lease.foreign_writes();
        let letters = inbox::read(&*self.listing.hub.store, &self.listing.session).await?;
        let mut state = lock(&self.state);
        state.read_at = state.read_at.max(Some(foreign_writes));
        let known_watchers = std::mem::take(&mut state.remote_watchers);
        for letter in letters {
            match letter.content {
                Content::Steer(steering) => {
                    if !state
                        .letters
                        .iter()
                        .any(|(_, known)| known.id == steering.id)
                    {
                        state.letters.push((letter.turn, steering));
                    }
                }
                Content::Stop if letter.turn == self.source.turn => self.handle.stop(),
                Content::Stop | Content::Left { .. } => {}
                Content::Watching { mark, .. } => {
                    let seen = known_watchers
                        .get(&mark)
                        .copied()
                        .unwrap_or_else(Instant::now);
                    state.remote_watchers.insert(mark, seen);
                }
            }
        }
        Ok(())
    }

    fn may_have_unread_letters(&self) -> bool {
        lock(&self.state).read_at != Some(self.lease.foreign_writes())
    }

    /// A watcher says so once in each lifetime of the lease.
    fn has_remote_watcher(&self) -> bool {
        let is_recent = |seen: &Instant| seen.elapsed() < self.source.lease_ttl * 2;
        lock(&self.state).remote_watchers.values().any(is_recent)
    }

    async fn run(self: Arc<Self>, unwatched_limit: Option<Duration>) {
        let heartbeat = self.source.lease_ttl / HEARTBEATS_PER_TTL;
        let mut versions = self
            .listing
            .hub
            .inbox_poller
            .subscribe(&self.listing.session);
        let mut written_at = Instant::now();
        let mut watched_at = Instant::now();
        let interval = || {
            let wanted = if self.has_remote_watcher() {
                WATCHED_INTERVAL
            } else {
                UNWATCHED_INTERVAL
            };
            wanted.min(heartbeat)
        };
        loop {
            let mut pause = interval();
            if self.has_unwritten_events() {
                pause = pause.saturating_sub(written_at.elapsed());
            }
            let has_changed = tokio::select! {
                changed = timeout(pause, versions.changed()) => changed.is_ok(),
                () = self.listing.feed.left.notified() => false,
            };
            let polled = *versions.borrow_and_update();
            if has_changed && self.lease.is_behind(polled).await || self.may_have_unread_letters() {
                // It is read again when anything else is written.
                let _ = self.read_inbox().await;
            }

            let is_due = self.has_unwritten_events() && written_at.elapsed() >= interval();
            let is_watched = self.listing.feed.is_watched() || self.has_remote_watcher();
            let was_watched =
                !std::mem::replace(&mut lock(&self.state).is_said_to_be_unwatched, !is_watched);
            if is_due || is_watched != was_watched || written_at.elapsed() >= heartbeat {
                let _slot = self.listing.hub.batch_slots.acquire().await;
                if let Err(error) = self.write_batch().await {
                    tracing::warn!(%error, "the events of a turn could not be stored");
                }
                written_at = Instant::now();
            }

            if is_watched {
                watched_at = Instant::now();
            } else if unwatched_limit.is_some_and(|limit| watched_at.elapsed() >= limit) {
                self.handle.stop();
            }
        }
    }

    fn has_unwritten_events(&self) -> bool {
        let written = lock(&self.state).written;
        lock(&self.listing.feed.state).log.newest > written
    }

    async fn write_batch(&self) -> Result<()> {
        let (batch, dropped) = self.next_batch();
        self.lease.write(batch.changes()?, &Metadata::new()).await?;
        let mut state = lock(&self.state);
        state.written = batch.newest;
        state.written_whole = match state.written_whole {
            Some((dropped, batches)) if !batch.is_whole() => Some((dropped, batches + 1)),
            _ => Some((dropped, 0)),
        };
        Ok(())
    }

    /// With the log's `dropped`.
    fn next_batch(&self) -> (Batch, u64) {
        let state = lock(&self.state);
        let log = &lock(&self.listing.feed.state).log;
        let source = self.source.clone();
        let mut batch = match state.written_whole {
            Some((dropped, batches)) if dropped == log.dropped && batches < MAX_BATCHES => {
                Batch::more(
                    source,
                    RunState::Running,
                    log.newest,
                    log.chunks_after(state.written),
                )
            }
            _ => Batch::whole(source, RunState::Running, log.clone()),
        };
        batch.is_unwatched = state.is_said_to_be_unwatched;
        (batch, log.dropped)
    }
}

/// For a session that has no stored events. It may have had some, before it was rewound or deleted,
/// and the clock is ahead of those.
fn first_cursor() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros() as u64
}
