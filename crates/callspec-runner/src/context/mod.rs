//! The runner's side of core's [`TurnContext`].

mod operation;
mod state;

use std::any::Any;
use std::future::pending;
use std::sync::Arc;

use callspec_core::turn::{
    self, Notice, Operation, OperationKind, Section, Status, Steering, SteeringSource, TurnContext,
    TurnInfo, Update,
};
use callspec_core::{BoxFuture, Effect, Error, History, Item, Metadata, Result};
use callspec_util::lock;
use operation::TurnOperation;
pub(crate) use state::{SessionView, TurnState};
use tokio::task::AbortHandle;

use crate::grace::{self, Graceful};
use crate::journal::{Input, Position, position};
use crate::metadata;
use crate::pending_writes::InputChecks;

/// A turn, and a place in its flow.
pub(crate) struct FlowContext {
    turn: Arc<TurnState>,
    /// `None` in a turn that has no journal.
    position: Option<Arc<Position>>,
    /// Set in a layer or hook: the model request or tool call that it runs around.
    around: Option<Arc<Position>>,
}

impl FlowContext {
    /// The context that the flow itself runs in.
    pub(crate) fn root(turn: Arc<TurnState>) -> Arc<Self> {
        let position = turn.journal.as_ref().map(|_| Arc::default());
        Arc::new(Self {
            turn,
            position,
            around: None,
        })
    }

    /// The turn that this code runs in.
    pub(crate) fn current_turn() -> Option<Arc<TurnState>> {
        let context: Arc<dyn Any + Send + Sync> = turn::current()?;
        Some(context.downcast_ref::<Self>()?.turn.clone())
    }

    fn next_position(&self, kind: &'static str, name: &str) -> Option<Arc<Position>> {
        Some(
            self.position
                .as_ref()?
                .child(kind, name, self.around.clone()),
        )
    }

    /// `work`, as the flow or task that runs here.
    pub(crate) fn graceful<T: Send>(&self, work: BoxFuture<'static, T>) -> Graceful<T> {
        Graceful::new(work, self.turn.journal.clone().zip(self.position.clone()))
    }

    /// Whether the turn has ended for the code here. For an effect that still runs, it has not.
    fn has_ended(&self) -> bool {
        let is_in_effect = || match (&self.turn.journal, &self.position) {
            (Some(journal), Some(position)) => journal.running.contain(position),
            _ => false,
        };
        self.turn.signals.ended().is_some() && !is_in_effect()
    }

    async fn wait_if_winding_down(&self) {
        if self.is_winding_down() {
            pending::<()>().await;
        }
    }

    async fn require_alive(&self) -> Result<()> {
        // An error would make the flow drop its steps.
        self.wait_if_winding_down().await;
        self.turn.confirm_lease().await?;
        if self.turn.signals.is_lease_lost() {
            return Err(Error::LeaseLost);
        }
        if self.has_ended() {
            self.turn.signals.check_not_ended()
        } else {
            Ok(())
        }
    }

    fn is_replaying(&self) -> bool {
        let (Some(journal), Some(position)) = (&self.turn.journal, &self.position) else {
            return false;
        };
        match &self.around {
            Some(operation) => journal.has_entry(operation),
            None => journal.is_replaying(position),
        }
    }
}

impl TurnContext for FlowContext {
    fn info(&self) -> &TurnInfo {
        &self.turn.info
    }

    fn status(&self) -> Status {
        let journal = self.turn.journal.as_ref();
        let mut status = Status::default();
        status.ended = self.turn.signals.ended().cloned();
        status.is_resumable = journal.is_some_and(|journal| journal.is_resumable);
        status.is_replaying = self.is_replaying();
        status
    }

    fn history(&self) -> History {
        let session = lock(&self.turn.session);
        let mut history = session.stored_history.clone();
        history.append(&session.writes.items);
        history
    }

    fn metadata(&self) -> Metadata {
        let session = lock(&self.turn.session);
        let mut current = session.stored_metadata.clone();
        metadata::apply(&mut current, &session.writes.metadata);
        current
    }

    fn idempotency_key(&self) -> Option<String> {
        let work = self.position.as_ref()?.enclosing_work()?;
        Some(self.turn.journal.as_ref()?.idempotency_key(work))
    }

    fn earlier_effects(&self) -> Vec<Effect> {
        let journal = self.turn.journal.as_ref();
        journal
            .map(|journal| lock(&journal.effects).earlier_effects())
            .unwrap_or_default()
    }

    fn is_winding_down(&self) -> bool {
        self.has_ended() && grace::is_winding_down()
    }

    fn has_running_step(&self) -> bool {
        match (&self.turn.journal, &self.position) {
            (Some(journal), Some(position)) => journal.running.depend_on(position),
            _ => false,
        }
    }

    fn update(&self, update: Update<'_>) -> Result<()> {
        let info = &self.turn.info;
        let writes = &mut lock(&self.turn.session).writes;
        // Under the lock, so that nothing is added once the commit has taken the writes.
        // What an effect adds after that goes only into its record.
        if self.has_ended() {
            self.turn.signals.check_not_ended()?;
        }
        match update {
            Update::AddCall(call) => writes.add_call(call, info),
            Update::AddAnswer(call) => writes.add_answer(call, info),
            Update::AddPromptAndAnswer(call) => writes.add_prompt_and_answer(call, info),
            Update::AddSteering {
                steering,
                is_in_call,
            } => {
                if let Some(call) = &self.position {
                    writes.add_steering(steering, call, is_in_call, info);
                }
            }
            Update::SetMetadata(key, value) => {
                if let Some(position) = &self.position {
                    position.note_metadata(&key, &value);
                }
                writes.metadata.insert(key, value);
            }
        }
        Ok(())
    }

    fn notify(&self, notice: Notice) {
        let session = || lock(&self.turn.session);
        match (notice, &self.turn.journal) {
            (Notice::PollStarted, Some(journal)) => journal.poll_started(),
            (Notice::PollEnded, Some(journal)) => journal.poll_ended(),
            (Notice::InputChecksStarted, _) => session().writes.note_input_checks(InputChecks::Due),
            (Notice::InputChecksPassed, _) => {
                session().writes.note_input_checks(InputChecks::Passed)
            }
            (Notice::AttachmentSeen(index), _) => {
                if let Some(position) = &self.position {
                    position.note_attachment(index);
                }
                session().seen_attachments.insert(index);
            }
            (Notice::WakeAtEnd(waker), Some(journal)) => journal.wake_at_end(waker),
            (Notice::ReplyRefused(id), Some(journal)) if let Some(call) = &self.position => {
                journal.note_refused_reply(call, id)
            }
            (Notice::CallLost, Some(journal)) if let Some(call) = &self.position => {
                session().writes.steering.note_lost_call(call);
                journal.note_lost_call(call)
            }
            (Notice::PhaseDataSet(name), Some(journal)) if let Some(here) = &self.position => {
                journal.phase_data_set(here, name)
            }
            (Notice::PhaseDataRead(name), Some(journal)) if let Some(here) = &self.position => {
                journal.phase_data_read(here, name)
            }
            (Notice::RoundEnded(round), Some(journal)) => journal.share_results(&round),
            (Notice::PromptTaken(tokens), _) => session().writes.note_prompt_taken(tokens),
            (Notice::WrappedUp, _) => session().writes.is_wrapped_up = true,
            (Notice::CutShort(answer), _) => session().writes.offer_partial_answer(answer),
            _ => {}
        }
    }

    fn check_alive(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.require_alive())
    }

    fn save_checkpoints(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            match &self.turn.journal {
                Some(journal) if journal.writes_each_entry() => journal.flush().await,
                _ => Ok(()),
            }
        })
    }

    fn take_steering(
        &self,
        occasion: u32,
        source: SteeringSource,
    ) -> Option<BoxFuture<'_, Result<Vec<Steering>>>> {
        let journal = self.turn.journal.as_ref()?;
        let publisher = self.turn.publisher.as_ref();
        let call = self
            .position
            .as_ref()
            .filter(|_| publisher.is_some() || journal.has_entries())?;
        let live = async move {
            let arrived = match publisher {
                Some(publisher) => publisher.take_steering(source).await?,
                None => Vec::new(),
            };
            // Only now, or a read that fails would use them up.
            let mut messages = match source {
                SteeringSource::Store => lock(&self.turn.session).writes.steering.hand_on(call),
                _ => Vec::new(),
            };
            messages.extend(arrived);
            Ok(messages)
        };
        Some(Box::pin(journal.steering(call, occasion, live)))
    }

    fn taken_steering(&self) -> Vec<Item> {
        lock(&self.turn.session)
            .writes
            .steering
            .all()
            .cloned()
            .collect()
    }

    fn enter(self: Arc<Self>, section: Section<'_>) -> Arc<dyn TurnContext> {
        let (kind, name) = match section {
            Section::Phase(label) => (position::PHASE, label),
            Section::Call { agent, .. } => (position::CALL, agent),
            Section::Task => (position::TASK, ""),
            Section::Aside => {
                return Arc::new(Self {
                    turn: self.turn.clone(),
                    position: None,
                    around: None,
                });
            }
        };
        let Some(position) = self.next_position(kind, name) else {
            return self;
        };
        if let Section::Call { input, .. } = section {
            position.set_input(Input::Items(input.clone()));
        }
        Arc::new(Self {
            turn: self.turn.clone(),
            position: Some(position),
            around: None,
        })
    }

    fn begin(&self, kind: OperationKind, name: &str) -> Option<Box<dyn Operation>> {
        let kind = match kind {
            OperationKind::Model => position::MODEL,
            OperationKind::Tool => position::TOOL,
            OperationKind::Step => position::STEP,
            OperationKind::Question => position::QUESTION,
        };
        let journal = self.turn.journal.as_ref()?;
        Some(Box::new(TurnOperation {
            turn: self.turn.clone(),
            outer_position: self.position.clone(),
            logged: journal.begin(self.next_position(kind, name)?),
        }))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) -> AbortHandle {
        self.turn.signals.tasks.spawn(Box::pin(self.graceful(task)))
    }
}
