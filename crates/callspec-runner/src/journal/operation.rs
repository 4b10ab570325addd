//! One model request, tool call, step or question, from looking it up to noting its end.

use std::future::{pending, poll_fn};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use callspec_core::turn::{Clearance, FitCheck, Work};
use callspec_core::{Error, Metadata, Need, Pending, Usage};
use callspec_util::lock;
use tokio::time::timeout;

use super::entry::{Failure, JournalEntry, StoredOutput};
use super::{Input, Journal, Position, identify, question};
use crate::decision::Choice;

/// How much longer than the first time a flow may take to come to the next entry of a replay.
const REPLAY_GRACE: Duration = Duration::from_secs(10);

/// Keeps the turn from pausing for as long as it lives, unless it is held up by a wait for a
/// person.
pub(crate) struct JournalOperation {
    pub(crate) position: Arc<Position>,
    journal: Arc<Journal>,
    /// Tells whether it ends in the poll in which it began.
    ended_polls_at_begin: u64,
    /// Set once a tool or step is cleared to run.
    cleared: OnceLock<Cleared>,
}

struct Cleared {
    /// Where its approval is noted, if it needed one.
    approval: Option<Arc<Position>>,
    /// Where its start is to be marked. `None` if it is repeatable.
    start_mark: Option<Arc<Position>>,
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

    /// Gets a tool call or step its approval, and the person's word on any interrupted run of it.
    pub(crate) async fn clear(&self, work: Work<'_>) -> Clearance {
        self.position.set_input(Input::Text(work.input.to_owned()));
        let name = self.position.name();
        let mut approved_at = None;
        if work.needs_approval || self.journal.is_durable {
            let approval = self.journal.begin(self.position.annotation("approval"));
            // What was asked for once is replayed, even if the tool would no longer ask.
            if approval.is_answered() || work.needs_approval && !self.is_recorded() {
                let need = Need::approval(name, work.input);
                if let Choice::Reject(reason) = Box::pin(approval.wait(need, |_| Ok(()))).await {
                    return Clearance::Rejected(reason);
                }
                approved_at = Some(approval.position.clone());
            }
        }

        // Each earlier run that started it has left a mark.
        let start_mark = loop {
            let mark = self.position.annotation("start");
            if !self.journal.has_entry(&mark) {
                break mark;
            }
            let interruption = self.journal.begin(self.position.annotation("interruption"));
            if interruption.is_answered() || !work.is_repeatable && !self.is_recorded() {
                let key = self.journal.idempotency_key(&self.position);
                let need = Need::interrupted(name, work.input, key);
                match Box::pin(interruption.wait(need, work.fits)).await {
                    Choice::Approve => {}
                    choice => return choice.into(),
                }
            }
        };
        self.cleared.get_or_init(|| Cleared {
            approval: approved_at,
            start_mark: (!work.is_repeatable).then_some(start_mark),
        });
        Clearance::Granted
    }

    pub(crate) async fn ask(&self, question: Need, fits: FitCheck) -> Clearance {
        if let Need::Question { text, data, .. } = &question {
            let mut asked = question::canonical(text, data);
            if let Some(unsorted) = &self.journal.unsorted_questions {
                // Of one that is answered, only the hash is left.
                if let Some(answered) = self.journal.recorded.get(self.position.key()) {
                    self.position.set_fingerprint(&answered.fingerprint);
                }
                asked = unsorted.original(asked);
            }
            self.position.set_input(Input::Text(asked));
        }
        self.wait(question, fits).await.into()
    }

    /// What an earlier run got here, when its turn has come. If none did, `None` once the replay is
    /// over.
    pub(crate) async fn recall(&self) -> Option<&JournalEntry> {
        if self.journal.is_halted() {
            return pending().await;
        }
        if self.journal.recorded.is_empty() {
            return None;
        }
        let entry = self.journal.recorded.get(self.position.key());
        if entry.is_some_and(|entry| entry.fingerprint != self.position.fingerprint()) {
            return self.diverge("is asked something else than before").await;
        }
        Box::pin(self.wait_for_turn(entry)).await;
        if let StoredOutput::Failed(failure) = &entry?.output {
            self.remember_failure(failure);
        }
        entry
    }

    async fn wait_for_turn(&self, entry: Option<&JournalEntry>) {
        let state = || lock(&self.journal.state);
        let next_in_queue = || {
            state()
                .replay
                .next_within(self.position.within_key())
                .cloned()
        };
        while let Some(awaited) = next_in_queue() {
            let my_turn = poll_fn(|cx| state().replay.poll_turn(&self.position, entry, cx));
            let patience = awaited.gap.saturating_add(REPLAY_GRACE);
            if timeout(patience, my_turn).await.is_ok() {
                return;
            }
            let is_stuck = next_in_queue().is_some_and(|next| next.key == awaited.key);
            if is_stuck {
                return self
                    .diverge("is reached without something that came before it")
                    .await;
            }
        }
    }

    /// Notes that the work starts. Returns whether that took a write to the store.
    pub(crate) async fn start(&self) -> bool {
        let Some(cleared) = self.cleared.get() else {
            return false;
        };
        self.position.open_body(cleared.start_mark.is_none());
        let Some(mark) = &cleared.start_mark else {
            return false;
        };
        self.record(mark, StoredOutput::Started, Usage::default())
            .await;
        self.journal.is_durable
    }

    pub(crate) async fn succeed(&self, output: StoredOutput, usage: Usage) {
        self.let_siblings_begin().await;
        self.record(&self.position, output, usage).await;
    }

    /// With `may_run_again`, it returned the error itself. If not, what it did is unknown.
    pub(crate) async fn fail(&self, error: &Error, may_run_again: bool, usage: Usage) {
        self.let_siblings_begin().await;
        let mut related_keys = Vec::new();
        if may_run_again && let Some(cleared) = self.cleared.get() {
            let related = cleared.approval.iter().chain(&cleared.start_mark);
            related_keys.extend(related.map(|position| position.key().to_owned()));
        }
        let failure = Failure::new(error, related_keys);
        self.remember_failure(&failure);
        // It matters only if the flow goes on, so it is written with whatever comes next. It still
        // waits behind the writes under way, to keep its place in the order.
        self.journal
            .note(&self.position, StoredOutput::Failed(failure), usage);
        drop(self.journal.unwritten.lock().await);
    }

    pub(crate) async fn diverge<T>(&self, how: &str) -> T {
        self.halt(Error::Diverged(format!("{} {how}", self.position)))
            .await
    }

    /// Ends the turn in a way that the flow cannot catch.
    pub(crate) async fn halt<T>(&self, reason: Error) -> T {
        lock(&self.journal.state).is_halted = true;
        self.journal.signals.halt(reason);
        pending().await
    }

    /// What the person has decided here. If nothing yet, this never returns, and the turn pauses.
    async fn wait(&self, need: Need, fits: FitCheck) -> Choice {
        if let Some(entry) = self.recall().await {
            return match &entry.output {
                StoredOutput::Decided(choice) => choice.clone(),
                _ => self.diverge("was no question before").await,
            };
        }
        if let Some(choice) = self.decision() {
            if let Choice::Answer(answer) = choice
                && let Err(misfit) = fits(answer)
            {
                return self.halt(misfit).await;
            }
            self.succeed(StoredOutput::Decided(choice.clone()), Usage::default())
                .await;
            return choice.clone();
        }
        if let Some((work, _)) = self.position.bodies().find(|(_, body)| !body.is_repeatable) {
            let refusal = Error::Config(format!(
                "{work} cannot pause, since resuming would start it again: make it \
                 `.repeatable()`, with its side effects in `step`s"
            ));
            return self.halt(refusal).await;
        }
        let _waiting = WaitGuard::new(self, need);
        pending().await
    }

    /// The id by which a decision names it.
    fn id(&self) -> String {
        identify(
            self.journal.nonce,
            self.position.key(),
            self.position.fingerprint(),
        )
    }

    /// The decision on it that this run was given.
    fn decision(&self) -> Option<&Choice> {
        if self.journal.decisions.is_empty() {
            return None;
        }
        let id = self.id();
        let decision = self
            .journal
            .decisions
            .iter()
            .find(|decision| decision.id == id)?;
        Some(&decision.choice)
    }

    /// Whether the person has decided on it, in an earlier run or for this one.
    fn is_answered(&self) -> bool {
        self.is_recorded() || self.decision().is_some()
    }

    fn remember_failure(&self, failure: &Failure) {
        lock(&self.journal.state)
            .failures
            .push((self.position.clone(), failure.clone()));
    }

    /// A replay hands out one result for each poll, so what is ready at once must take a poll the
    /// first time too.
    async fn let_siblings_begin(&self) {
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

    async fn record(&self, position: &Arc<Position>, output: StoredOutput, usage: Usage) {
        self.journal.note(position, output, usage);
        if self.journal.is_durable
            && let Err(error) = Box::pin(self.journal.flush(Vec::new(), &Metadata::new())).await
        {
            self.halt(error).await
        }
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

/// Lists an operation as waiting for a person, until the flow drops it.
struct WaitGuard<'a> {
    operation: &'a JournalOperation,
    id: String,
}

impl<'a> WaitGuard<'a> {
    fn new(operation: &'a JournalOperation, need: Need) -> Self {
        let id = operation.id();
        for position in operation.position.held_up() {
            position.waiters.fetch_add(1, SeqCst);
        }
        lock(&operation.journal.state)
            .waiting
            .push(Pending::new(&id, need));
        Self { operation, id }
    }
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        for position in self.operation.position.held_up() {
            position.waiters.fetch_sub(1, SeqCst);
        }
        lock(&self.operation.journal.state)
            .waiting
            .retain(|pending| pending.id != self.id);
    }
}

impl From<Choice> for Clearance {
    fn from(choice: Choice) -> Self {
        match choice {
            Choice::Approve => Clearance::Granted,
            Choice::Reject(reason) => Clearance::Rejected(reason),
            Choice::Answer(answer) => Clearance::Answered(answer),
        }
    }
}
