//! A turn's finished steps: noting them, replaying them in their order, and knowing when only a person can help.

mod entry;
mod operation;
mod pause;
mod position;
mod step;

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use callspec_util::lock;
pub(crate) use entry::{Entry, Output};
pub(crate) use operation::{Clearance, Operation};
pub(crate) use pause::Choice;
pub use pause::{Decision, Need, Pause, Pending, Progress};
pub(crate) use position::{Input, Position, digest};
pub use step::{FlowStep, Question, ask, step};
use tokio::time::Instant;
use uuid::Uuid;

use crate::runner::{Control, Tenure};
use crate::store::Change;
use crate::{Error, Metadata, Result, Usage};

/// The log that holds the steps of a session's unfinished turn.
pub(crate) const JOURNAL: &str = "journal";

pub(crate) struct Journal {
    /// The same in every run of one turn, and in no other turn.
    pub(crate) nonce: Uuid,
    /// Whether each step is written before the flow goes on. If not, they are written only if the turn pauses.
    pub(crate) is_durable: bool,
    tenure: Arc<Tenure>,
    control: Arc<Control>,
    earlier: HashMap<String, Entry>,
    decisions: Vec<Decision>,
    state: Mutex<State>,
    /// Its queue also makes steps end in the order in which they are written.
    unwritten: tokio::sync::Mutex<Vec<Change>>,
}

#[derive(Default)]
struct State {
    /// What has yet to be replayed, by the tool or step that it happened in: only order among those matters.
    replays: HashMap<String, Replay>,
    /// Replays whose first entry has been handed to the flow. They move on once the flow has acted on it.
    delivered: Vec<String>,
    /// Operations that are first in their replay, each waiting for this many things to have begun.
    early: Vec<(Arc<Position>, usize, Waker)>,
    notes: Vec<Note>,
    last_note: Option<Instant>,
    failures: Vec<(Arc<Position>, entry::Failure)>,
    running: Vec<Arc<Position>>,
    waiting: Vec<Pending>,
    /// Tasks of the turn that are being polled, or have yet to start.
    polls: usize,
    polls_ended: u64,
    is_halted: bool,
}

#[derive(Default)]
struct Replay {
    order: VecDeque<(String, Duration)>,
    /// By the key of the operation that waits.
    wakers: HashMap<String, Waker>,
}

struct Note {
    position: Arc<Position>,
    begun: usize,
    gap: Duration,
    output: Output,
}

/// What earlier runs of a turn have left, in order.
pub(crate) struct Past {
    pub(crate) nonce: Uuid,
    pub(crate) entries: Vec<(String, Entry)>,
    pub(crate) decisions: Vec<Decision>,
}

impl Journal {
    pub(crate) fn new(tenure: Arc<Tenure>, control: Arc<Control>, past: Option<Past>) -> Arc<Self> {
        let (is_durable, mut state) = (
            past.is_some(),
            State {
                last_note: Some(Instant::now()),
                ..State::default()
            },
        );
        let Past {
            nonce,
            entries,
            decisions,
        } = past.unwrap_or(Past {
            nonce: tenure.lease.token,
            entries: Vec::new(),
            decisions: Vec::new(),
        });
        for (key, entry) in entries
            .iter()
            .filter(|(_, entry)| !matches!(entry.output, Output::Started))
        {
            state
                .replays
                .entry(entry.within.clone())
                .or_default()
                .order
                .push_back((key.clone(), entry.gap));
        }
        let (earlier, state, unwritten) = (
            entries.into_iter().collect(),
            state.into(),
            Default::default(),
        );
        Arc::new(Self {
            nonce,
            is_durable,
            tenure,
            control,
            earlier,
            decisions,
            state,
            unwritten,
        })
    }

    /// Runs one task of the turn. Replays move on, and the turn pauses, only between the polls of all such tasks.
    pub(crate) fn drive<F: Future>(
        journal: Option<Arc<Self>>,
        task: F,
    ) -> impl Future<Output = F::Output> {
        let mut unstarted = journal.clone().map(Polling::begin);
        async move {
            let mut task = pin!(task);
            let poll = |cx: &mut std::task::Context<'_>| {
                let _polling = unstarted
                    .take()
                    .or_else(|| journal.clone().map(Polling::begin));
                task.as_mut().poll(cx)
            };
            std::future::poll_fn(poll).await
        }
    }

    pub(crate) fn is_replaying(&self, at: &Arc<Position>) -> bool {
        !self.earlier.is_empty()
            && lock(&self.state)
                .replays
                .contains_key(at.enclosure().map_or("", |body| body.key()))
    }

    pub(crate) fn idempotency_key(&self, at: &Arc<Position>) -> Option<String> {
        at.enclosure().map(|body| self.key_of(body))
    }

    fn has(&self, position: &Position) -> bool {
        !self.earlier.is_empty() && self.earlier.contains_key(position.key())
    }

    fn key_of(&self, position: &Position) -> String {
        identify(self.nonce, position.key(), position.fingerprint())
    }

    fn note(&self, position: &Arc<Position>, output: Output) {
        let mut state = lock(&self.state);
        // A start is not replayed, so the time before it counts towards the next entry.
        let since = if matches!(output, Output::Started) {
            None
        } else {
            state.last_note.replace(Instant::now())
        };
        let gap = since.map(|since| since.elapsed()).unwrap_or_default();
        state.notes.push(Note {
            position: position.clone(),
            begun: position.begun.load(SeqCst),
            gap,
            output,
        });
    }

    /// Writes what has been noted, followed by `more`. Safe to drop: what may not have landed is written again.
    pub(crate) async fn flush(&self, more: Vec<Change>, metadata: &Metadata) -> Result<()> {
        let mut unwritten = self.unwritten.lock().await;
        let notes = std::mem::take(&mut lock(&self.state).notes);
        for Note {
            position,
            begun,
            gap,
            output,
        } in notes
        {
            let entry = Entry {
                fingerprint: position.fingerprint().to_owned(),
                within: position
                    .within
                    .as_ref()
                    .map_or("", |body| body.key())
                    .to_owned(),
                begun,
                gap,
                metadata: position
                    .body
                    .get()
                    .map(|body| lock(&body.metadata).clone())
                    .unwrap_or_default(),
                output,
            };
            unwritten.push(Change::put(
                JOURNAL,
                position.key(),
                serde_json::to_string(&entry).map_err(Error::other)?,
            ));
        }
        self.tenure
            .write([&unwritten[..], &more].concat(), metadata)
            .await?;
        unwritten.clear();
        Ok(())
    }

    /// Removes the failure that ended the flow, so that the next run tries that step again. Those that the flow caught
    /// stay, unless it hid which was which.
    pub(crate) fn forget_failures(&self, ended_with: &Error) -> Vec<Change> {
        let (state, message) = (lock(&self.state), ended_with.to_string());
        let is_cause = |failure: &entry::Failure| message.contains(&failure.message);
        let is_known = state.failures.iter().any(|(_, failure)| is_cause(failure));
        let doomed = state
            .failures
            .iter()
            .filter(|(_, failure)| !is_known || is_cause(failure));
        let keys = doomed.flat_map(|(position, failure)| {
            failure
                .with
                .iter()
                .map(String::as_str)
                .chain([position.key()])
        });
        keys.map(|key| Change::Remove {
            log: JOURNAL.into(),
            key: key.into(),
        })
        .collect()
    }

    pub(crate) fn is_halted(&self) -> bool {
        lock(&self.state).is_halted
    }

    /// Ends the turn in a way that the flow cannot catch.
    async fn halt<T>(&self, reason: Error) -> T {
        lock(&self.state).is_halted = true;
        self.control.halt(reason);
        std::future::pending().await
    }

    fn settle(&self, state: &mut State) {
        for within in std::mem::take(&mut state.delivered) {
            let Some(replay) = state.replays.get_mut(&within) else {
                continue;
            };
            replay.order.pop_front();
            match replay.order.front() {
                Some((next, _)) => replay.wakers.remove(next).into_iter().for_each(Waker::wake),
                None => state
                    .replays
                    .remove(&within)
                    .into_iter()
                    .flat_map(|r| r.wakers.into_values())
                    .for_each(Waker::wake),
            }
        }
        let due = state.early.extract_if(.., |(position, begun, _)| {
            position.begun.load(SeqCst) >= *begun
        });
        due.for_each(|(.., waker)| waker.wake());
        let is_stuck = || {
            state
                .running
                .iter()
                .all(|position| position.waiters.load(SeqCst) > 0)
        };
        if !state.waiting.is_empty() && !state.is_halted && is_stuck() {
            state.is_halted = true;
            let pause = Pause {
                turn: String::new(),
                waiting: state.waiting.clone(),
                usage: Usage::default(),
            };
            self.control.halt(Error::Paused(Box::new(pause)));
        }
    }
}

/// Names one request at one place in one turn.
fn identify(nonce: Uuid, key: &str, fingerprint: &str) -> String {
    digest(&(nonce, key, fingerprint))
}

struct Polling(Arc<Journal>);

impl Polling {
    fn begin(journal: Arc<Journal>) -> Self {
        lock(&journal.state).polls += 1;
        Self(journal)
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        (state.polls, state.polls_ended) = (state.polls - 1, state.polls_ended + 1);
        if state.polls == 0 {
            self.0.settle(&mut state);
        }
    }
}
