//! One model step, tool call, step or question, from looking it up to noting its end.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::Duration;

use callspec_util::lock;
use serde_json::Value;

use super::entry::Failure;
use super::position::Body;
use super::{Choice, Input, Journal, Need, Output, Pending, Position};
use crate::runner::TurnState;
use crate::scope::Frame;
use crate::{Error, Metadata, Result, Scope};

/// How much longer than the first time a flow may take to come to the next step of a replay.
const REPLAY_GRACE: Duration = Duration::from_secs(10);

/// Keeps the turn from pausing for as long as it lives, unless something inside it waits for a person.
pub(crate) struct Operation {
    turn: Arc<TurnState>,
    journal: Arc<Journal>,
    position: Arc<Position>,
    polls_ended_before: u64,
    /// Its approval and the mark of its start.
    permits: Vec<Arc<Position>>,
}

/// What is to become of a tool call or step.
pub(crate) enum Clearance {
    Run,
    Replay(Output),
    Rejected(String),
    /// The person has supplied its result.
    Answered(Value),
}

impl Operation {
    /// `None` outside a turn with a store.
    pub(crate) fn new(
        scope: &Scope,
        kind: &'static str,
        name: &str,
        input: impl FnOnce() -> Input,
    ) -> Option<Self> {
        let turn = scope.0.turn.as_ref()?;
        Some(Self::at(
            turn,
            turn.journal.as_ref()?,
            scope.0.position.as_ref()?.child(kind, name, input()),
        ))
    }

    fn at(turn: &Arc<TurnState>, journal: &Arc<Journal>, position: Arc<Position>) -> Self {
        let mut state = lock(&journal.state);
        state.running.push(position.clone());
        let polls_ended_before = state.polls_ended;
        Self {
            turn: turn.clone(),
            journal: journal.clone(),
            position,
            polls_ended_before,
            permits: Vec::new(),
        }
    }

    pub(crate) fn cannot_pause() -> Error {
        Error::Config(
            "waiting for a person needs a turn to pause: run this through a `Runner` with a store"
                .into(),
        )
    }

    pub(crate) async fn check_alive(&self) -> Result<()> {
        self.turn.check_alive().await
    }

    fn part(&self, kind: &'static str) -> Self {
        Self::at(&self.turn, &self.journal, self.position.part(kind))
    }

    fn is_recorded(&self) -> bool {
        self.journal.has(&self.position)
    }

    fn decision(&self) -> Option<&Choice> {
        let id =
            (!self.journal.decisions.is_empty()).then(|| self.journal.key_of(&self.position))?;
        self.journal
            .decisions
            .iter()
            .find(|decision| decision.id == id)
            .map(|decision| &decision.choice)
    }

    /// What an earlier run got here, when its turn has come. If none did, `None` once the replay is over.
    pub(crate) async fn recall(&self) -> Option<Output> {
        if self.journal.is_halted() {
            return pending().await;
        }
        if self.journal.earlier.is_empty() {
            return None;
        }
        let entry = self.journal.earlier.get(self.position.key());
        if entry.is_some_and(|entry| entry.fingerprint != self.position.fingerprint()) {
            return self.diverge("is asked something else than before").await;
        }
        Box::pin(self.await_turn(entry.map(|entry| entry.begun))).await;
        let entry = entry?;
        for (key, value) in &entry.metadata {
            self.position.note_metadata(key, value);
            let _ = self.turn.set_metadata(key.clone(), value.clone());
        }
        if let Output::Failed(failure) = &entry.output {
            lock(&self.journal.state)
                .failures
                .push((self.position.clone(), failure.clone()));
        }
        Some(entry.output.clone())
    }

    async fn await_turn(&self, begun: Option<usize>) {
        let (key, within) = (
            self.position.key(),
            self.position.within.as_ref().map_or("", |body| body.key()),
        );
        let next = || {
            lock(&self.journal.state)
                .replays
                .get(within)
                .and_then(|replay| replay.order.front().cloned())
        };
        while let Some((awaited, gap)) = next() {
            let my_turn = poll_fn(|cx| {
                let mut state = lock(&self.journal.state);
                let Some(replay) = state.replays.get_mut(within) else {
                    return Poll::Ready(());
                };
                match begun.filter(|_| replay.order.front().is_some_and(|(first, _)| first == key))
                {
                    Some(begun) if self.position.begun.load(SeqCst) >= begun => {
                        state.delivered.push(within.to_owned());
                        return Poll::Ready(());
                    }
                    Some(begun) => {
                        state
                            .early
                            .push((self.position.clone(), begun, cx.waker().clone()))
                    }
                    None => drop(replay.wakers.insert(key.to_owned(), cx.waker().clone())),
                }
                Poll::Pending
            });
            match tokio::time::timeout(gap.saturating_add(REPLAY_GRACE), my_turn).await {
                Ok(()) => return,
                Err(_) if next().is_some_and(|(first, _)| first == awaited) => {
                    return self
                        .diverge("is reached without something that came before it")
                        .await;
                }
                Err(_) => {}
            }
        }
    }

    pub(crate) async fn diverge<T>(&self, how: &str) -> T {
        self.journal
            .halt(Error::Diverged(format!("{} {how}", self.position)))
            .await
    }

    /// Looks a tool call or step up, gets what approval it needs and, if it is to run, marks its start.
    pub(crate) async fn clear(
        &mut self,
        arguments: &str,
        repeatable: bool,
        needs_approval: bool,
        fits: impl Fn(&Value) -> Result<()>,
    ) -> Clearance {
        let name = || self.position.name().to_owned();
        if needs_approval || self.journal.is_durable {
            let approval = self.part("approval");
            if approval.is_recorded()
                || approval.decision().is_some()
                || needs_approval && !self.is_recorded()
            {
                let need = Need::Approval {
                    tool: name(),
                    arguments: arguments.to_owned(),
                };
                if let Choice::Reject(reason) = approval.wait(need, |_| Ok(())).await {
                    return Clearance::Rejected(reason);
                }
                self.permits.push(approval.position.clone());
            }
        }
        let start = loop {
            let start = self.position.part("start");
            if !self.journal.has(&start) {
                break start;
            }
            let doubt = self.part("interruption");
            if doubt.is_recorded()
                || doubt.decision().is_some()
                || !repeatable && !self.is_recorded()
            {
                let idempotency_key = self.journal.key_of(&self.position);
                let need = Need::Interrupted {
                    name: name(),
                    arguments: arguments.to_owned(),
                    idempotency_key,
                };
                match doubt.wait(need, &fits).await {
                    Choice::Approve => {}
                    Choice::Reject(reason) => return Clearance::Rejected(reason),
                    Choice::Answer(result) => return Clearance::Answered(result),
                }
            }
        };
        if let Some(output) = self.recall().await {
            return Clearance::Replay(output);
        }
        self.permits.extend((!repeatable).then_some(start));
        self.position.body.get_or_init(|| Body {
            repeatable,
            begun: Arc::default(),
            metadata: Default::default(),
        });
        Clearance::Run
    }

    /// The scope for the body of a tool or step that is cleared to run, once its start is on record.
    pub(crate) async fn begin(&self, outer: &Scope) -> Scope {
        if let (
            Some(Body {
                repeatable: false, ..
            }),
            Some(start),
        ) = (self.position.body.get(), self.permits.last())
        {
            self.record(start, Output::Started).await;
            if self.journal.is_durable
                && let Err(lost) = self.check_alive().await
            {
                return self.journal.halt(lost).await;
            }
        }
        Frame {
            position: Some(self.position.clone()),
            ..Frame::clone(&outer.0)
        }
        .into_scope()
    }

    /// What the person has decided here. If nothing yet, this never returns, and the turn pauses.
    pub(crate) async fn wait(&self, need: Need, fits: impl Fn(&Value) -> Result<()>) -> Choice {
        match (self.recall().await, self.decision()) {
            (Some(Output::Decided(choice)), _) => return choice,
            (Some(_), _) => return self.diverge("was no question before").await,
            (None, Some(Choice::Answer(answer))) if let Err(misfit) = fits(answer) => {
                return self.journal.halt(misfit).await;
            }
            (None, Some(choice)) => {
                self.finish(Output::Decided(choice.clone())).await;
                return choice.clone();
            }
            (None, None) => {}
        }
        if let Some((outer, _)) = self.position.bodies().find(|(_, body)| !body.repeatable) {
            let why = "cannot pause, since resuming would start it again: make it `.repeatable()`";
            return self
                .journal
                .halt(Error::Config(format!(
                    "{outer} {why}, with its side effects in `step`s"
                )))
                .await;
        }
        let _waiter = Waiter::new(self, need);
        pending().await
    }

    pub(crate) async fn finish(&self, output: Output) {
        self.let_siblings_begin().await;
        self.record(&self.position, output).await;
    }

    /// A replay hands out one result for each poll, so what is ready at once must take a poll the first time too.
    async fn let_siblings_begin(&self) {
        let mut must_yield = lock(&self.journal.state).polls_ended == self.polls_ended_before;
        let once = |cx: &mut std::task::Context<'_>| {
            if std::mem::take(&mut must_yield) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Poll::Ready(())
        };
        poll_fn(once).await;
    }

    /// With `is_clean`, it returned the error itself, and may be tried again. If not, what it did is unknown.
    pub(crate) async fn fail(&self, error: &Error, is_clean: bool) {
        self.let_siblings_begin().await;
        let provider = if let Error::Provider(error) = error {
            Some((**error).clone())
        } else {
            None
        };
        let with = self
            .permits
            .iter()
            .filter(|_| is_clean)
            .map(|permit| permit.key().to_owned())
            .collect();
        let failure = Failure {
            message: error.to_string(),
            provider,
            with,
        };
        lock(&self.journal.state)
            .failures
            .push((self.position.clone(), failure.clone()));
        // Not written by itself: it matters only if the flow goes on.
        self.journal.note(&self.position, Output::Failed(failure));
        drop(self.journal.unwritten.lock().await);
    }

    async fn record(&self, position: &Arc<Position>, output: Output) {
        self.journal.note(position, output);
        if self.journal.is_durable
            && let Err(error) = Box::pin(self.journal.flush(Vec::new(), &Metadata::new())).await
        {
            self.journal.halt(error).await
        }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let running = &mut lock(&self.journal.state).running;
        if let Some(at) = running
            .iter()
            .rposition(|position| Arc::ptr_eq(position, &self.position))
        {
            running.swap_remove(at);
        }
    }
}

/// Lists an operation as waiting for a person, until the flow drops it.
struct Waiter<'a>(&'a Operation, String);

impl<'a> Waiter<'a> {
    fn new(operation: &'a Operation, need: Need) -> Self {
        let waiter = Self(operation, operation.journal.key_of(&operation.position));
        waiter
            .blocked()
            .for_each(|position| _ = position.waiters.fetch_add(1, SeqCst));
        lock(&operation.journal.state).waiting.push(Pending {
            id: waiter.1.clone(),
            need,
        });
        waiter
    }

    fn blocked(&self) -> impl Iterator<Item = &Position> {
        self.0.position.ancestors().chain([&*self.0.position])
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.blocked()
            .for_each(|position| _ = position.waiters.fetch_sub(1, SeqCst));
        lock(&self.0.journal.state)
            .waiting
            .retain(|pending| pending.id != self.1);
    }
}
