//! The results of a turn's finished operations, kept so that the turn can pause or crash and go on.
//!
//! # How it works
//!
//! A Rust future cannot be saved. A turn is resumed by running its flow again from the start, and
//! answering each model request, tool call, step and question from the journal for as long as that
//! has a result.
//!
//! **Finding a result.** An operation is named by its [`Position`]: the path of phases and calls
//! that leads to it, such as `phase "Research" #1 > call "Clerk" #1 > tool "search" #2`. A hash of
//! that path is its entry's key. The entry also has a hash of what was asked. If that differs, the
//! flow has diverged, and the turn fails before it can use a wrong result.
//!
//! **Order.** Work that runs side by side writes to the conversation in the order in which it ends,
//! so the [replay](replay) hands out results in their first order, one for each poll of the flow.
//! Each tool or step has a queue of its own, since a tool whose result is recorded does not run,
//! and the entries inside it are then never asked for. An entry also waits until as many things
//! have begun as the first time, or a call might see an answer that it had not seen then. An
//! operation with no entry waits until its queue is through.
//!
//! **Writing.** A turn with an id writes each entry before its flow goes on. Any other turn keeps
//! its entries in memory, and writes them only if it pauses.
//!
//! **Pausing.** An operation that needs a person lists itself as waiting, and never returns. The
//! turn pauses once every live operation is held up by such a wait, so work that can still finish
//! does.
//!
//! # What must stay true
//!
//! - Keys and fingerprints are stored. What goes into them must never change.
//! - The replay moves on, and the turn pauses, only while none of its tasks is being polled. In the
//!   middle of a poll, the flow may be about to begin more work.
//! - Entries are written in the order in which the flow got their results.
//! - A tool or step that is not repeatable is marked as started before it runs. A mark with no
//!   result means that only a person can say what happened.
//! - A pause, a divergence and a failed write end the turn from outside its flow, which therefore
//!   cannot catch them.

mod entry;
mod header;
mod operation;
mod position;
mod question;
mod replay;

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::store::Change;
use callspec_core::{Error, Metadata, Pause, Pending, Result, Usage};
use callspec_util::lock;
pub(crate) use entry::JournalEntry;
use entry::{Failure, StoredOutput};
pub(crate) use header::{Fate, HAS_JOURNAL, JournalHeader, Receipt, StoredJournal, discard};
pub(crate) use operation::JournalOperation;
use position::digest;
pub(crate) use position::{Input, Position};
use question::UnsortedQuestions;
use replay::Replay;
use tokio::time::Instant;
use uuid::Uuid;

use crate::decision::Decision;
use crate::lease::SessionLease;
use crate::signals::Signals;

/// The log that holds the journal of a session's unfinished turn.
const JOURNAL: &str = "journal";

pub(crate) struct Journal {
    /// The same in every run of one turn, and in no other turn.
    pub(crate) nonce: Uuid,
    /// Whether each entry is written before the flow goes on.
    pub(crate) is_durable: bool,
    pub(crate) lease: Arc<SessionLease>,
    signals: Arc<Signals>,
    /// What earlier runs have left, by key.
    recorded: HashMap<String, JournalEntry>,
    decisions: Vec<Decision>,
    unsorted_questions: Option<UnsortedQuestions>,
    state: Mutex<State>,
    /// The lock is fair, which makes operations return in the order in which they are written.
    unwritten: tokio::sync::Mutex<Vec<Change>>,
}

struct State {
    replay: Replay,
    /// This run's results that have yet to be encoded.
    notes: Vec<Note>,
    last_result_at: Instant,
    /// The failures that the flow was given, live or replayed.
    failures: Vec<(Arc<Position>, Failure)>,
    live_operations: Vec<Arc<Position>>,
    waiting: Vec<Pending>,
    /// The turn's tasks that are being polled, or have yet to start.
    active_polls: usize,
    ended_polls: u64,
    is_halted: bool,
}

/// An entry before it is hashed and encoded, which most turns never need.
struct Note {
    position: Arc<Position>,
    begun: usize,
    gap: Duration,
    usage: Usage,
    output: StoredOutput,
}

/// What a run of a turn with an id starts from.
pub(crate) struct EarlierRuns {
    pub(crate) nonce: Uuid,
    /// With their keys, in order.
    pub(crate) entries: Vec<(String, JournalEntry)>,
    pub(crate) decisions: Vec<Decision>,
    pub(crate) unsorted_questions: Option<UnsortedQuestions>,
}

impl EarlierRuns {
    pub(crate) fn none(nonce: Uuid) -> Self {
        Self {
            nonce,
            entries: Vec::new(),
            decisions: Vec::new(),
            unsorted_questions: None,
        }
    }
}

impl Journal {
    pub(crate) fn new(
        lease: Arc<SessionLease>,
        signals: Arc<Signals>,
        earlier: Option<EarlierRuns>,
    ) -> Arc<Self> {
        let is_durable = earlier.is_some();
        let earlier = earlier.unwrap_or(EarlierRuns::none(lease.terms.token));
        let state = State {
            replay: Replay::new(&earlier.entries),
            notes: Vec::new(),
            last_result_at: Instant::now(),
            failures: Vec::new(),
            live_operations: Vec::new(),
            waiting: Vec::new(),
            active_polls: 0,
            ended_polls: 0,
            is_halted: false,
        };
        Arc::new(Self {
            nonce: earlier.nonce,
            is_durable,
            lease,
            signals,
            recorded: earlier.entries.into_iter().collect(),
            decisions: earlier.decisions,
            unsorted_questions: earlier.unsorted_questions,
            state: Mutex::new(state),
            unwritten: Default::default(),
        })
    }

    pub(crate) fn has_entry(&self, position: &Position) -> bool {
        // Most turns have no entries, and are spared the hashing.
        !self.recorded.is_empty() && self.recorded.contains_key(position.key())
    }

    /// Whether code at `position` has results yet to be replayed.
    pub(crate) fn is_replaying(&self, position: &Arc<Position>) -> bool {
        if self.recorded.is_empty() {
            return false;
        }
        let within = position.enclosing_work().map_or("", |work| work.key());
        lock(&self.state).replay.next_within(within).is_some()
    }

    /// All attempts at one tool call or step share a key, for as long as their input is the same.
    pub(crate) fn idempotency_key(&self, work: &Position) -> String {
        identify(self.nonce, work.first_attempt().key(), work.fingerprint())
    }

    pub(crate) fn poll_started(&self) {
        lock(&self.state).active_polls += 1;
    }

    pub(crate) fn poll_ended(&self) {
        let mut state = lock(&self.state);
        state.active_polls -= 1;
        state.ended_polls += 1;
        if state.active_polls > 0 {
            return;
        }
        state.replay.advance();
        if state.must_pause() {
            state.is_halted = true;
            let pause = Pause::new(state.waiting.clone());
            self.signals.halt(Error::Paused(Box::new(pause)));
        }
    }

    pub(crate) fn is_halted(&self) -> bool {
        lock(&self.state).is_halted
    }

    fn note(&self, position: &Arc<Position>, output: StoredOutput, usage: Usage) {
        let mut state = lock(&self.state);
        // A start is not replayed, so the time before it counts towards the next entry.
        let mut gap = Duration::ZERO;
        if !matches!(output, StoredOutput::Started) {
            let now = Instant::now();
            gap = now - state.last_result_at;
            state.last_result_at = now;
        }
        state.notes.push(Note {
            position: position.clone(),
            begun: position.begun(),
            gap,
            usage,
            output,
        });
    }

    /// Writes what has been noted, followed by `more`. It is safe to drop: what may not have landed
    /// is written again the next time.
    pub(crate) async fn flush(&self, more: Vec<Change>, metadata: &Metadata) -> Result<()> {
        let mut unwritten = self.unwritten.lock().await;
        let notes = std::mem::take(&mut lock(&self.state).notes);
        for note in notes {
            unwritten.push(note.into_change()?);
        }
        let changes = unwritten.iter().cloned().chain(more).collect();
        self.lease.write(changes, metadata).await?;
        unwritten.clear();
        Ok(())
    }

    /// Removes the failure that ended the flow, so that the next run tries that operation again.
    /// Those that the flow caught stay, unless it hid which was which.
    pub(crate) fn forget_failures(&self, ended_with: &Error) -> Vec<Change> {
        let state = lock(&self.state);
        let message = ended_with.to_string();
        let is_cause = |failure: &Failure| message.contains(&failure.message);
        let is_cause_known = state.failures.iter().any(|(_, failure)| is_cause(failure));
        let mut keys = Vec::new();
        for (position, failure) in &state.failures {
            if !is_cause_known || is_cause(failure) {
                keys.extend_from_slice(&failure.related_keys);
                keys.push(position.key().to_owned());
            }
        }
        keys.into_iter()
            .map(|key| Change::Remove {
                log: JOURNAL.into(),
                key,
            })
            .collect()
    }
}

impl State {
    fn must_pause(&self) -> bool {
        let is_held_up = |operation: &Arc<Position>| operation.waiters.load(SeqCst) > 0;
        !self.is_halted && !self.waiting.is_empty() && self.live_operations.iter().all(is_held_up)
    }
}

impl Note {
    fn into_change(self) -> Result<Change> {
        let position = self.position;
        let body = position.body.get();
        let changes = body
            .map(|body| lock(&body.changes).clone())
            .unwrap_or_default();
        let entry = JournalEntry {
            fingerprint: position.fingerprint().to_owned(),
            within: position.within_key().to_owned(),
            begun: self.begun,
            gap: self.gap,
            metadata: changes.metadata,
            seen_attachments: changes.seen_attachments,
            usage: self.usage,
            output: self.output,
        };
        let json = serde_json::to_string(&entry).map_err(Error::other)?;
        Ok(Change::put(JOURNAL, position.key(), json))
    }
}

/// Names one request at one place in one turn.
fn identify(nonce: Uuid, key: &str, fingerprint: &str) -> String {
    digest(&(nonce, key, fingerprint))
}
