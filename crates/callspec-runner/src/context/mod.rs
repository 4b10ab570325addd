//! The runner's side of core's [`TurnContext`].

mod operation;
mod state;

use std::any::Any;
use std::sync::Arc;

use callspec_core::turn::{
    self, Notice, Operation, OperationKind, Section, Status, TurnContext, TurnInfo, Update,
};
use callspec_core::{BoxFuture, History, Metadata, Result};
use callspec_util::lock;
use operation::TurnOperation;
pub(crate) use state::{SessionView, TurnState};
use tokio::task::AbortHandle;

use crate::journal::{Input, Position};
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
        status.is_resumable = journal.is_some_and(|journal| journal.is_durable);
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

    fn update(&self, update: Update<'_>) -> Result<()> {
        let info = &self.turn.info;
        let writes = &mut lock(&self.turn.session).writes;
        // Under the lock, so that nothing is added once the commit has taken the writes.
        self.turn.signals.check_not_ended()?;
        match update {
            Update::AddCall(call) => writes.add_call(call, info),
            Update::AddAnswer(call) => writes.add_answer(call, info),
            Update::AddPromptAndAnswer(call) => writes.add_prompt_and_answer(call, info),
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
            (Notice::Stopped(answer), _) => session().writes.offer_partial_answer(answer),
            _ => {}
        }
    }

    fn check_alive(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.turn.check_alive())
    }

    fn enter(self: Arc<Self>, section: Section<'_>) -> Arc<dyn TurnContext> {
        // The names of the kinds are part of the journal's keys, so they must never change.
        let (kind, name) = match section {
            Section::Phase(label) => ("phase", label),
            Section::Call { agent, .. } => ("call", agent),
            Section::Task => ("task", ""),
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
        // These are part of the journal's keys too.
        let kind = match kind {
            OperationKind::Model => "model",
            OperationKind::Tool => "tool",
            OperationKind::Step => "step",
            OperationKind::Question => "question",
        };
        let journal = self.turn.journal.as_ref()?;
        Some(Box::new(TurnOperation {
            turn: self.turn.clone(),
            outer_position: self.position.clone(),
            logged: journal.begin(self.next_position(kind, name)?),
        }))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) -> AbortHandle {
        self.turn.signals.tasks.spawn(task)
    }
}
