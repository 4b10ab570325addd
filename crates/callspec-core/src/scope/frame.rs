//! What a [`Scope`] holds.

use std::sync::Arc;

use uuid::Uuid;

use super::{PhaseState, Scope, Values};
use crate::budget::Meter;
use crate::checkpoint::Checkpoints;
use crate::layer::SharedLayer;
use crate::observe::Audience;
use crate::turn_context::{Notice, Operation, Section, Status, TurnContext};
use crate::{Event, EventKind, History, Id, Outcome, RunConfig, Tracing};

/// The contents of a scope. It never changes: what is nested in it gets a changed copy.
#[derive(Clone, Default)]
pub(crate) struct Frame {
    pub(crate) turn: Option<Arc<dyn TurnContext>>,
    /// The innermost phase, for its label and data. `conversation` says whether calls use its
    /// items.
    pub(crate) phase: Option<Arc<PhaseState>>,
    /// The innermost call.
    pub(crate) call: Option<Id>,
    /// How many calls this is nested in.
    pub(crate) depth: u8,
    pub(crate) conversation: Conversation,
    pub(crate) audience: Audience,
    pub(crate) meter: Option<Arc<Meter>>,
    pub(crate) options: CallOptions,
    /// Those of the outermost phase or call, if there is no turn to keep them.
    pub(crate) checkpoints: Option<Arc<Checkpoints>>,
}

/// Where a plain call reads and writes.
#[derive(Clone, Default)]
pub(crate) enum Conversation {
    #[default]
    None,
    /// The session of the frame's turn.
    Session,
    Phase(Arc<PhaseState>),
    /// Inside a call or step that saw this history. Calls made here see none of it.
    Hidden(History),
}

/// What calls inherit from those around them.
#[derive(Clone, Default)]
pub(crate) struct CallOptions {
    pub(crate) config: Option<Arc<RunConfig>>,
    pub(crate) context: Values,
    /// The default for calls that are made right here. The calls inside those do not inherit it.
    pub(crate) max_turns: Option<u32>,
    /// The id of the tool call that this code runs for, if anyone watches.
    pub(crate) tool_call: Option<Arc<str>>,
    /// The layers whose own code runs here. Calls skip them, or a layer would call itself for ever.
    pub(crate) running_layers: Vec<SharedLayer>,
    /// For agents that have none of their own.
    pub(crate) default_compaction: Option<SharedLayer>,
}

impl Conversation {
    /// Whether a phase that opens here starts from the session, and may persist to it.
    pub(crate) fn reaches_session(&self) -> bool {
        match self {
            Conversation::Session => true,
            Conversation::Phase(phase) => phase.reaches_session,
            Conversation::None | Conversation::Hidden(_) => false,
        }
    }

    /// Whether the answer of a call that writes here is headed for the session.
    pub(crate) fn keeps_answers(&self) -> bool {
        match self {
            Conversation::Phase(phase) => phase.reaches_session && phase.persist.is_some(),
            other => other.reaches_session(),
        }
    }
}

impl CallOptions {
    pub(crate) fn add_config(&mut self, config: RunConfig) {
        self.config = Some(Arc::new(config.over(self.config.as_deref())));
    }
}

impl Frame {
    /// What a plain call sees here.
    pub(crate) fn visible_history(&self) -> History {
        match (&self.conversation, &self.turn) {
            (Conversation::Session, Some(turn)) => turn.history(),
            (Conversation::Phase(phase), _) => phase.history(),
            _ => History::new(),
        }
    }

    /// Moves on to a part of the flow that starts here.
    pub(crate) fn enter(&mut self, section: Section<'_>) {
        self.turn = self.turn.take().map(|turn| turn.enter(section));
    }

    /// Sees to it that the calls in this frame have somewhere to keep their summaries.
    pub(crate) fn provide_checkpoints(&mut self) {
        if self.turn.is_none() {
            self.checkpoints.get_or_insert_default();
        }
    }

    /// A copy for the layers and hooks around `operation`.
    pub(crate) fn around(&self, operation: Option<&dyn Operation>) -> Self {
        let mut frame = self.clone();
        if let Some(operation) = operation {
            frame.turn = Some(operation.context());
        }
        frame
    }

    pub(crate) fn config(&self) -> Option<&RunConfig> {
        self.options.config.as_deref()
    }

    pub(crate) fn innermost_layers(&self) -> &[SharedLayer] {
        self.config().map_or(&[], |config| &config.innermost_layers)
    }

    pub(crate) fn tracing(&self) -> Tracing {
        self.config()
            .map(RunConfig::tracing_level)
            .unwrap_or_default()
    }

    /// Tells the turn, if there is one.
    pub(crate) fn notify(&self, notice: Notice) {
        if let Some(turn) = &self.turn {
            turn.notify(notice);
        }
    }

    pub(crate) fn status(&self) -> Status {
        self.turn
            .as_ref()
            .map(|turn| turn.status())
            .unwrap_or_default()
    }

    /// How a call or phase ends if it is dropped now.
    pub(crate) fn outcome_of_drop(&self) -> Outcome {
        self.status().ended.unwrap_or(Outcome::Cancelled)
    }

    /// Builds and sends an event, only if someone is watching.
    pub(crate) fn report(&self, kind: impl FnOnce() -> EventKind) {
        if self.audience.is_present() {
            self.report_as(self.status().is_replaying, kind);
        }
    }

    /// As [`report`](Frame::report), where the caller knows whether the event is part of a replay.
    pub(crate) fn report_as(&self, replayed: bool, kind: impl FnOnce() -> EventKind) {
        self.audience.send(|| self.origin().event(replayed, kind()));
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin {
            turn: self.turn.as_ref().map(|turn| turn.info().id),
            phase: self.phase.as_ref().map(|phase| phase.id),
            call: self.call,
        }
    }

    /// Reports an event that a silent call keeps to itself.
    pub(crate) fn show(&self, kind: impl FnOnce() -> EventKind) {
        if self.audience.sees_content() {
            self.report(kind);
        }
    }
}

/// Where an event comes from.
pub(crate) struct Origin {
    turn: Option<Uuid>,
    phase: Option<Id>,
    call: Option<Id>,
}

impl Origin {
    pub(crate) fn event(&self, replayed: bool, kind: EventKind) -> Event {
        Event {
            turn: self.turn,
            phase: self.phase,
            call: self.call,
            replayed,
            kind,
        }
    }
}

impl From<Frame> for Scope {
    fn from(frame: Frame) -> Self {
        Self(Arc::new(frame))
    }
}
