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
//! **Writing.** A turn with an id [writes](writer) each entry before its flow goes on. Any other
//! turn keeps its entries in memory, and writes them only around an [effect] or when it pauses. A
//! session has one journal, so the first write takes the place of an earlier turn's.
//!
//! **Failing.** The next run replays the [failures] that the flow caught, and tries again the one
//! that ended it.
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

mod clearance;
mod effect;
mod entry;
mod failures;
mod header;
mod lost_values;
mod note;
mod operation;
mod paused_work;
pub(crate) mod position;
mod question;
mod replay;
mod running;
mod stall;
mod steering;
mod writer;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use callspec_core::store::Change;
use callspec_core::turn::{ErrorId, TurnInfo};
use callspec_core::{Error, Pause, Pending, Usage};
use callspec_util::lock;
pub(crate) use entry::{JournalEntry, StoredOutput};
use failures::Failures;
pub(crate) use header::{Fate, HAS_JOURNAL, JournalHeader, Receipt, StoredJournal, discard};
use lost_values::LostPhaseData;
use note::Note;
pub(crate) use operation::JournalOperation;
pub(crate) use paused_work::PausedWork;
pub(crate) use position::{Input, Position};
use question::UnsortedQuestions;
use replay::Replay;
use running::RunningEffects;
pub(crate) use stall::StallWatch;
use tokio::time::Instant;
use uuid::Uuid;
use writer::Writer;
pub(crate) use writer::{Start, Takeover};

use crate::decision::Decision;
use crate::digest::digest;
use crate::effects::EffectLog;
use crate::lease::SessionLease;
use crate::signals::Signals;

/// The log that holds the journal of a session's unfinished turn.
const JOURNAL: &str = "journal";

pub(crate) struct Journal {
    /// The same in every run of one turn, and in no other turn.
    pub(crate) nonce: Uuid,
    /// Whether the turn has an id or was resumed. Each entry is then written before the flow goes
    /// on.
    pub(crate) is_resumable: bool,
    pub(crate) lease: Arc<SessionLease>,
    pub(crate) signals: Arc<Signals>,
    info: Arc<TurnInfo>,
    /// What earlier runs have left, by key.
    recorded: HashMap<String, JournalEntry>,
    forgotten: BTreeSet<String>,
    discarded_usage: BTreeMap<String, Usage>,
    missed_downcasts: BTreeSet<String>,
    decisions: Vec<Decision>,
    unsorted_questions: Option<UnsortedQuestions>,
    state: Mutex<State>,
    pub(crate) effects: Mutex<EffectLog>,
    pub(crate) running: RunningEffects,
    /// The lock is fair, which makes operations return in the order in which they are written.
    writer: tokio::sync::Mutex<Writer>,
}

#[derive(Default)]
struct State {
    replay: Replay,
    /// This run's results that have yet to be encoded.
    notes: Vec<Note>,
    /// What is to be written after those.
    other_changes: Vec<Change>,
    last_result_at: Option<Instant>,
    failures: Failures,
    /// The tool calls that have run an effect or been given the result of one, with its key.
    effect_calls: Vec<(Arc<Position>, String)>,
    live_operations: Vec<Arc<Position>>,
    waiting: Vec<Pending>,
    lost_phase_data: Vec<LostPhaseData>,
    /// The effects that have set phase data in this run, by key.
    effects_with_data: BTreeMap<String, Arc<Position>>,
    /// For the header's `missed_downcasts`.
    new_missed_downcasts: BTreeSet<String>,
    wake_at_end: Vec<Waker>,
    /// The turn's tasks that are being polled, or have yet to start.
    active_polls: usize,
    ended_polls: u64,
    is_halted: bool,
    /// Whether the session's journal is this turn's.
    is_stored: bool,
    /// Whether this run has started something that must not happen twice.
    has_acted: bool,
    /// Whether this run has done anything but replay.
    has_progressed: bool,
}

/// What a run's journal is made of.
pub(crate) struct JournalSetup {
    pub(crate) lease: Arc<SessionLease>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) info: Arc<TurnInfo>,
    pub(crate) start: Start,
    /// What earlier runs have left, with their keys, in order.
    pub(crate) entries: Vec<(String, JournalEntry)>,
    pub(crate) decisions: Vec<Decision>,
    pub(crate) effects: EffectLog,
    pub(crate) ttl: Duration,
    pub(crate) effect_grace: Duration,
}

impl Journal {
    pub(crate) fn new(mut setup: JournalSetup) -> Arc<Self> {
        for (_, entry) in &setup.entries {
            if let StoredOutput::Recalled { key, .. } = &entry.output {
                setup.effects.take(key);
            }
        }
        let state = State {
            replay: Replay::new(&setup.entries),
            last_result_at: Some(Instant::now()),
            is_stored: matches!(setup.start, Start::Resumed(_)),
            ..State::default()
        };
        let mut writer = Writer::new(setup.start, setup.ttl);
        writer.written_checkpoints = setup.info.checkpoints.after(0).len();
        let header = writer.header();
        Arc::new(Self {
            nonce: header.map_or(setup.lease.terms.token, |header| header.nonce),
            is_resumable: header.is_some(),
            forgotten: header
                .map(|header| header.forgotten.clone())
                .unwrap_or_default(),
            discarded_usage: header
                .map(|header| header.discarded_usage.clone())
                .unwrap_or_default(),
            missed_downcasts: header
                .map(|header| header.missed_downcasts.clone())
                .unwrap_or_default(),
            unsorted_questions: header.and_then(|header| header.unsorted_questions.clone()),
            lease: setup.lease,
            signals: setup.signals,
            info: setup.info,
            recorded: setup.entries.into_iter().collect(),
            decisions: setup.decisions,
            state: Mutex::new(state),
            effects: Mutex::new(setup.effects),
            running: RunningEffects::new(setup.effect_grace),
            writer: tokio::sync::Mutex::new(writer),
        })
    }

    fn entry(&self, position: &Position) -> Option<&JournalEntry> {
        // Most turns have no entries, and are spared the hashing.
        if self.recorded.is_empty() {
            return None;
        }
        let key = position.key();
        self.recorded
            .get(key)
            .filter(|_| !lock(&self.state).replay.is_skipped(key))
    }

    pub(crate) fn has_entry(&self, position: &Position) -> bool {
        self.entry(position).is_some()
    }

    /// Whether code at `position` has results yet to be replayed.
    pub(crate) fn is_replaying(&self, position: &Arc<Position>) -> bool {
        if self.recorded.is_empty() {
            return false;
        }
        let within = position.enclosing_work().map_or("", |work| work.key());
        lock(&self.state).replay.has_entries_within(within)
    }

    /// As [`is_replaying`](Journal::is_replaying), but for the result that was just handed out.
    fn has_more_to_replay(&self, position: &Arc<Position>) -> bool {
        let within = position.enclosing_work().map_or("", |work| work.key());
        lock(&self.state).replay.has_undelivered_within(within)
    }

    /// The key of a running tool or step.
    pub(crate) fn idempotency_key(&self, work: &Position) -> String {
        let of_effect = work.body.get().and_then(|body| body.effect_key.clone());
        of_effect.unwrap_or_else(|| self.place_of(work))
    }

    /// All attempts at one tool call or step share this, for as long as their input is the same.
    fn place_of(&self, work: &Position) -> String {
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

    /// Ends the turn in a way that the flow cannot catch.
    fn halt(&self, reason: Error) {
        lock(&self.state).is_halted = true;
        self.signals.halt(reason);
    }

    pub(crate) fn note_refused_reply(&self, call: &Arc<Position>, id: ErrorId) {
        lock(&self.state).failures.add_refused_reply(call, id);
    }

    pub(crate) fn wake_at_end(&self, waker: Waker) {
        let wakers = &mut lock(&self.state).wake_at_end;
        if !wakers.last().is_some_and(|known| known.will_wake(&waker)) {
            wakers.push(waker);
        }
    }

    /// Has the calls and phases polled again, so that they notice the turn's end.
    pub(crate) fn announce_end(&self) {
        let wakers = std::mem::take(&mut lock(&self.state).wake_at_end);
        wakers.into_iter().for_each(Waker::wake);
    }

    fn note(&self, position: &Arc<Position>, output: StoredOutput, usage: Usage) {
        // The flow has not acted on what comes after its end. An effect's own record has it.
        if self.signals.ended().is_some() && position.within.is_none() {
            return;
        }
        let mut state = lock(&self.state);
        state.has_progressed = true;
        // A start is not replayed, so the time before it counts towards the next entry.
        let mut gap = Duration::ZERO;
        if !matches!(output, StoredOutput::Started) {
            let now = Instant::now();
            gap = now - state.last_result_at.replace(now).unwrap_or(now);
        }
        if !matches!(output, StoredOutput::Started | StoredOutput::Failed(_)) {
            state.failures.add_success(position);
        }
        state.failures.add_usage(position, &output, usage);
        state.notes.push(Note::new(position, gap, usage, output));
    }
}

impl State {
    fn must_pause(&self) -> bool {
        let is_held_up = |operation: &Arc<Position>| operation.waiters.load(SeqCst) > 0;
        !self.is_halted && !self.waiting.is_empty() && self.live_operations.iter().all(is_held_up)
    }
}

fn remove_entry(key: String) -> Change {
    Change::Remove {
        log: JOURNAL.into(),
        key,
    }
}

/// Names one request at one place in one turn.
fn identify(nonce: Uuid, key: &str, fingerprint: &str) -> String {
    digest(&(nonce, key, fingerprint))
}
