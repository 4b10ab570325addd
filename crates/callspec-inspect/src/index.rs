//! A few facts on every turn of the store, in memory.
//!
//! A store can only list sessions and read their logs, and the inspector may not add an index to it.
//! So all turns are read once, and after that only the sessions whose version has changed.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::Result;
use callspec_core::store::{HISTORY, List, Session, SessionStore};
use callspec_record::{RecordedTurn, SessionPages, read_logs, turns_of};
use callspec_util::lock;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::row::{CommittedTurn, Row};

/// A request waits this long for a refresh, and is then answered from what there is.
const PATIENCE: Duration = Duration::from_millis(600);
/// While a page is open, the store is left alone for this many times as long as it is read.
const REST_PER_REFRESH: u32 = 5;
const LONGEST_REST: Duration = Duration::from_secs(10);
const MAX_READ_AHEAD: u32 = 1000;

pub(crate) struct Index {
    pub(crate) store: Arc<dyn SessionStore>,
    sessions: Mutex<BTreeMap<String, Arc<IndexedSession>>>,
    state: watch::Sender<State>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    is_refreshing: bool,
    rests_until: Option<Instant>,
    /// Whether every session has been read once.
    pub(crate) is_whole: bool,
    /// Why the last refresh has failed.
    pub(crate) failure: Option<String>,
}

pub(crate) struct IndexedSession {
    /// Without its metadata.
    pub(crate) session: Session,
    /// Each with whether the history has it.
    recorded: Vec<(RecordedTurn, bool)>,
    /// The history, each with whether it has no record.
    committed: Vec<(CommittedTurn, bool)>,
}

impl IndexedSession {
    fn new(
        mut session: Session,
        mut recorded: Vec<RecordedTurn>,
        committed: Vec<CommittedTurn>,
    ) -> Self {
        session.metadata = String::new();
        recorded.retain(|turn| !turn.has_expired());
        let in_history = HashSet::<&str>::from_iter(committed.iter().map(|turn| &*turn.id));
        let recorded = Vec::from_iter(recorded.into_iter().map(|turn| {
            let is_in_history = in_history.contains(&*turn.id);
            (turn, is_in_history)
        }));
        let on_record = HashSet::<&str>::from_iter(recorded.iter().map(|(turn, _)| &*turn.id));
        let committed = Vec::from_iter(committed.into_iter().map(|turn| {
            let is_unrecorded = !on_record.contains(&*turn.id);
            (turn, is_unrecorded)
        }));
        Self {
            session,
            recorded,
            committed,
        }
    }

    /// Oldest first, as far as that is known.
    pub(crate) fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let latest = self.session.updated_at;
        let unrecorded = self
            .committed
            .iter()
            .filter(|(_, is_unrecorded)| *is_unrecorded);
        let recorded = self
            .recorded
            .iter()
            .map(|&(ref turn, is_in_history)| Row::Recorded {
                turn,
                is_in_history,
            });
        unrecorded
            .map(move |(turn, _)| Row::Unrecorded { turn, latest })
            .chain(recorded)
    }

    pub(crate) fn has_turn(&self, id: &str) -> bool {
        self.recorded.iter().any(|(turn, _)| turn.id == id)
            || self.committed.iter().any(|(turn, _)| turn.id == id)
    }

    fn is_current(&self, session: &Session) -> bool {
        self.session.version == session.version
            && !self.recorded.iter().any(|(turn, _)| turn.has_expired())
    }
}

impl Index {
    pub(crate) fn new(store: Arc<dyn SessionStore>) -> Self {
        Self {
            store,
            sessions: Mutex::default(),
            state: watch::Sender::default(),
        }
    }

    /// The sessions, as new as they can be had quickly.
    pub(crate) async fn sessions(self: &Arc<Self>) -> (Vec<Arc<IndexedSession>>, State) {
        self.start_refresh();
        let mut state = self.state.subscribe();
        let _ = timeout(PATIENCE, state.wait_for(|state| !state.is_refreshing)).await;
        let state = state.borrow().clone();
        (lock(&self.sessions).values().cloned().collect(), state)
    }

    /// It runs in a task, so that a request that gives up does not undo it.
    pub(crate) fn start_refresh(self: &Arc<Self>) {
        let began = Instant::now();
        let is_due = self.state.send_if_modified(|state| {
            let is_due = !state.is_refreshing && state.rests_until.is_none_or(|end| end <= began);
            state.is_refreshing |= is_due;
            is_due
        });
        if !is_due {
            return;
        }
        let index = self.clone();
        tokio::spawn(async move {
            let failure = index.refresh().await.err().map(|error| error.to_string());
            index.state.send_modify(|state| {
                state.is_refreshing = false;
                state.rests_until =
                    Some(Instant::now() + LONGEST_REST.min(began.elapsed() * REST_PER_REFRESH));
                state.is_whole |= failure.is_none();
                state.failure = failure;
            });
        });
    }

    async fn refresh(&self) -> Result<()> {
        let mut listed = HashSet::new();
        let mut pages = SessionPages::new(&*self.store);
        let mut next = pages.next().await?;
        while let Some(page) = next {
            listed.extend(page.iter().map(|session| session.id.clone()));
            (next, ()) = tokio::try_join!(pages.next(), self.take_in(page))?;
        }
        lock(&self.sessions).retain(|id, _| listed.contains(id));
        Ok(())
    }

    /// While not all sessions have been read, gets these by the store's own indexes.
    pub(crate) async fn read_ahead(&self, session: &str, owner: &str) -> Result<()> {
        if self.state.borrow().is_whole {
            return Ok(());
        }
        let mut named = Vec::from_iter(self.store.session(session).await?);
        if !owner.is_empty() {
            let of_owner = List {
                owner: Some(owner.to_owned()),
                ..List::first(MAX_READ_AHEAD)
            };
            named.extend(self.store.list(&of_owner).await?);
        }
        self.take_in(named).await
    }

    /// Reads those of `sessions` that have changed.
    async fn take_in(&self, mut sessions: Vec<Session>) -> Result<()> {
        {
            let known = lock(&self.sessions);
            sessions.retain(|session| {
                !known
                    .get(&session.id)
                    .is_some_and(|it| it.is_current(session))
            });
        }
        // The records first: one that says it was committed is then in the history that follows.
        let recorded = turns_of(&*self.store, &sessions).await?;
        let committed = self.histories(&sessions).await?;
        let mut known = lock(&self.sessions);
        for ((session, recorded), committed) in sessions.into_iter().zip(recorded).zip(committed) {
            let id = session.id.clone();
            known.insert(
                id,
                Arc::new(IndexedSession::new(session, recorded, committed)),
            );
        }
        Ok(())
    }

    /// Reads on from the last turn that is known of each. If that is no longer there, it reads all.
    async fn histories(&self, sessions: &[Session]) -> Result<Vec<Vec<CommittedTurn>>> {
        let known_of = |session: &Session| match lock(&self.sessions).get(&session.id) {
            Some(known) => Vec::from_iter(known.committed.iter().map(|(turn, _)| turn.clone())),
            None => Vec::new(),
        };
        let mut histories = Vec::from_iter(sessions.iter().map(known_of));
        let mut unread = Vec::from_iter(0..sessions.len());
        while !unread.is_empty() {
            let lasts = Vec::from_iter(unread.iter().map(|place| histories[*place].pop()));
            let kept = Vec::from_iter(unread.iter().map(|place| histories[*place].len()));
            let starts = unread
                .iter()
                .zip(&kept)
                .map(|(place, kept)| (sessions[*place].id.clone(), *kept as u32));
            read_logs(&*self.store, HISTORY, starts.collect(), |index, entry| {
                histories[unread[index]].push(CommittedTurn::of(entry));
            })
            .await?;

            let checks = std::mem::take(&mut unread).into_iter().zip(kept).zip(lasts);
            for ((place, kept), last) in checks {
                if last.is_some_and(|last| {
                    histories[place].get(kept).is_none_or(|it| it.id != last.id)
                }) {
                    histories[place].clear();
                    unread.push(place);
                }
            }
        }
        Ok(histories)
    }
}
