//! One model request, tool call, step or question, from looking it up to noting its end.

use std::future::{pending, poll_fn};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;

use callspec_core::engine::Completion;
use callspec_core::turn::{Ending, ErrorId, Start};
use callspec_core::{Error, Metadata, Usage};
use callspec_util::lock;

use super::clearance::{Cleared, START};
use super::effect::RunningEffect;
use super::entry::{Failure, JournalEntry, StoredOutput};
use super::failures::Cause;
use super::{Journal, Position};
use crate::effects::Outcome;

/// Keeps the turn from pausing for as long as it lives, unless it is held up by a wait for a
/// person.
pub(crate) struct JournalOperation {
    pub(crate) position: Arc<Position>,
    pub(super) journal: Arc<Journal>,
    /// Tells whether it ends in the poll in which it began.
    ended_polls_at_begin: u64,
    pub(super) cleared: OnceLock<Cleared>,
    pub(super) running_effect: Mutex<Option<Box<RunningEffect>>>,
}

impl Journal {
    pub(crate) fn begin(self: &Arc<Self>, position: Arc<Position>) -> JournalOperation {
        let mut state = lock(&self.state);
        state.live_operations.push(position.clone());
        JournalOperation {
            position,
            journal: self.clone(),
            ended_polls_at_begin: state.ended_polls,
            cleared: OnceLock::new(),
            running_effect: Mutex::default(),
        }
    }
}

impl JournalOperation {
    pub(crate) fn next_attempt(&self) -> Self {
        self.journal.begin(self.position.retry())
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.journal.has_entry(&self.position)
    }

    pub(crate) fn recorded_reply(&self) -> Option<&Completion> {
        match &self.journal.entry(&self.position)?.output {
            StoredOutput::Model(reply) => Some(reply),
            _ => None,
        }
    }

    /// What the recorded work inside this tool or step has used.
    pub(crate) fn recorded_inner_usage(&self) -> Usage {
        let entries = self.journal.recorded.values();
        let mut total = Usage::default();
        for entry in entries.filter(|entry| entry.within == self.position.key()) {
            total += entry.usage;
            total += entry.output.usage();
        }
        total
    }

    pub(crate) fn was_started(&self) -> bool {
        let recorded = &self.journal.recorded;
        !recorded.is_empty() && recorded.contains_key(&self.position.first_annotation_key(START))
    }

    pub(crate) fn discarded_usage(&self) -> Option<Usage> {
        let discarded = Some(&self.journal.discarded_usage).filter(|it| !it.is_empty())?;
        discarded.get(self.position.key()).copied()
    }

    /// What an earlier run got here, when its turn has come. If none did, `None` once the replay is
    /// over.
    pub(crate) async fn recall(&self) -> Option<&JournalEntry> {
        if lock(&self.journal.state).is_halted {
            return pending().await;
        }
        if self.journal.recorded.is_empty() {
            return None;
        }
        let entry = self.journal.entry(&self.position);
        if entry.is_some_and(|entry| entry.fingerprint != self.position.fingerprint()) {
            return self.diverge("is asked something else than before").await;
        }
        self.wait_for_turn().await;
        let entry = entry?;
        if !matches!(entry.output, StoredOutput::Failed(_)) {
            lock(&self.journal.state)
                .failures
                .add_success(&self.position);
        }
        Some(entry)
    }

    async fn wait_for_turn(&self) {
        let _waiter = ReplayWaiter(self);
        poll_fn(|cx| {
            let mut state = lock(&self.journal.state);
            let was_blocked = state.replay.is_blocked();
            let polled = state.replay.poll_turn(&self.position, cx);
            drop(state);
            if polled.is_pending() && !was_blocked {
                // This may be in another task than the one that watches for a stall.
                self.journal.signals.wake();
            }
            polled
        })
        .await;
    }

    /// What the flow is given for `entry`.
    pub(crate) async fn replay(&self, entry: &JournalEntry) -> Start {
        let Some(start) = entry.output.to_start(entry.usage) else {
            return self.diverge("was a question before").await;
        };
        if let (StoredOutput::Failed(failure), Start::Replay { result, .. }) =
            (&entry.output, &start)
            && let Err(error) = &**result
        {
            if failure.was_watched {
                self.journal.guard_replayed_error(&self.position, error);
            }
            self.add_failure(error, failure);
        }
        lock(&self.journal.state)
            .failures
            .add_usage(&self.position, &entry.output, entry.usage);
        self.journal
            .lose_phase_data(&self.position, &entry.phase_data);
        self.replay_inner_effects(&entry.effects);
        if self.position.may_act.load(SeqCst) {
            self.replay_effect(&entry.output);
        }
        start
    }

    /// What the session's record has in place of an effect, with the metadata that it had set.
    pub(crate) async fn find_on_record(&self) -> Option<(StoredOutput, Metadata)> {
        let effect = self.cleared.get()?.effect.as_ref()?;
        let found = Box::pin(self.recall_effect(effect)).await?;
        self.position.open_body(true, None);
        self.lose_phase_data_of(&effect.record.key);
        Some(found)
    }

    /// Notes that the work starts. Returns whether that took a write to the store.
    pub(crate) async fn start(&self) -> bool {
        let Some(Cleared {
            start_mark, effect, ..
        }) = self.cleared.get()
        else {
            return false;
        };
        let effect_key = effect.as_ref().map(|effect| effect.record.key.clone());
        self.position.open_body(start_mark.is_none(), effect_key);
        if let Some(mark) = start_mark {
            self.journal
                .note(mark, StoredOutput::Started, Usage::default());
        }
        let must_write = effect.is_some() || start_mark.is_some() && self.journal.is_resumable;
        if !must_write {
            return false;
        }
        if let Some(effect) = effect {
            *lock(&self.running_effect) =
                Some(Box::new(self.begin_effect(effect, start_mark.clone())));
        }
        lock(&self.journal.state).has_acted = true;
        self.write_or_halt().await;
        true
    }

    /// Notes that nothing keeps the work from running any more.
    pub(crate) fn confirm_start(&self) {
        if let Some(effect) = &mut *lock(&self.running_effect) {
            effect.undo = None;
        }
    }

    /// Takes an effect off the record again, since it will not run after all.
    pub(crate) fn withdraw(&self) {
        let effect = lock(&self.running_effect).take();
        drop(effect);
    }

    pub(crate) async fn finish(&self, ending: Ending<'_>, usage: Usage) {
        // Before any wait, at which this may be dropped.
        let effect = lock(&self.running_effect).take();
        if let Some(effect) = &effect {
            effect.end(outcome_of(&ending));
        }
        match ending {
            Ending::Output(output) => self.succeed(output.into(), usage).await,
            Ending::Recovered {
                output,
                was_interrupted,
            } => {
                if was_interrupted && let Some(key) = self.effect_key() {
                    lock(&self.journal.effects).note_warning(key);
                }
                self.succeed(output.into(), usage).await;
            }
            Ending::Failed(error) => self.fail(error, true, usage).await,
            Ending::Interrupted(error) => self.fail(error, false, usage).await,
        }
    }

    fn effect_key(&self) -> Option<&str> {
        self.position.body.get()?.effect_key.as_deref()
    }

    pub(crate) async fn succeed(&self, output: StoredOutput, usage: Usage) {
        self.let_siblings_begin().await;
        self.journal.note(&self.position, output, usage);
        // After the turn's end, the write that gives up its session has this too.
        let has_ended = self.journal.signals.ended().is_some();
        let writes_each_entry = self.journal.writes_each_entry();
        if !has_ended && (writes_each_entry || self.effect_key().is_some()) {
            self.write_or_halt().await;
        } else {
            self.keep_place().await;
        }
    }

    /// With `may_run_again`, it returned the error itself. If not, what it did is unknown.
    async fn fail(&self, error: &Error, may_run_again: bool, usage: Usage) {
        self.let_siblings_begin().await;
        let cause = Cause::of(error);
        let mut related_keys = lock(&self.journal.state)
            .failures
            .blame(&cause, Some(&self.position));
        if may_run_again && let Some(cleared) = self.cleared.get() {
            let related = cleared.approval.iter().chain(&cleared.start_mark);
            related_keys.extend(related.map(|position| position.key().to_owned()));
        }
        let failure = Failure::new(error, related_keys);
        self.journal.watch_error(&self.position, error);
        self.add_failure(error, &failure);
        // It matters only if the flow goes on, so it is written with whatever comes next.
        self.journal.note(
            &self.position,
            StoredOutput::Failed(Box::new(failure)),
            usage,
        );
        self.keep_place().await;
    }

    fn add_failure(&self, error: &Error, failure: &Failure) {
        let is_safe_to_repeat = self.cleared.get().is_none_or(|it| it.start_mark.is_none());
        let failures = &mut lock(&self.journal.state).failures;
        failures.add_failure(
            &self.position,
            ErrorId::of(error),
            failure,
            is_safe_to_repeat,
        );
    }

    /// Waits behind the writes under way, so that results reach the flow in the order of their
    /// entries.
    async fn keep_place(&self) {
        if self.journal.is_stored() && self.journal.signals.ended().is_none() {
            drop(Box::pin(self.journal.writer.lock()).await);
        }
    }

    pub(super) async fn write_or_halt(&self) {
        if let Err(error) = Box::pin(self.journal.flush()).await {
            self.halt(error).await
        }
    }

    pub(crate) async fn diverge<T>(&self, how: &str) -> T {
        self.halt(Error::Diverged(format!("{} {how}", self.position)))
            .await
    }

    /// Ends the turn in a way that the flow cannot catch.
    pub(crate) async fn halt<T>(&self, reason: Error) -> T {
        self.withdraw();
        self.journal.halt(reason);
        pending().await
    }

    /// A replay hands out one result for each poll, so what is ready at once must take a poll the
    /// first time too.
    pub(super) async fn let_siblings_begin(&self) {
        let mut must_yield = lock(&self.journal.state).ended_polls == self.ended_polls_at_begin;
        poll_fn(|cx| {
            if !must_yield {
                return Poll::Ready(());
            }
            must_yield = false;
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }
}

fn outcome_of(ending: &Ending<'_>) -> Outcome {
    match ending {
        Ending::Output(output) => output.into(),
        Ending::Failed(_)
        | Ending::Recovered {
            was_interrupted: false,
            ..
        } => Outcome::Failed,
        Ending::Interrupted(_) | Ending::Recovered { .. } => Outcome::Unknown,
    }
}

impl Drop for JournalOperation {
    fn drop(&mut self) {
        let live = &mut lock(&self.journal.state).live_operations;
        if let Some(index) = live
            .iter()
            .rposition(|position| Arc::ptr_eq(position, &self.position))
        {
            live.swap_remove(index);
        }
    }
}

/// Takes an operation off the replay's list when it stops waiting.
struct ReplayWaiter<'a>(&'a JournalOperation);

impl Drop for ReplayWaiter<'_> {
    fn drop(&mut self) {
        lock(&self.0.journal.state)
            .replay
            .remove_waiter(&self.0.position);
    }
}
