use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::{Citation, DecisionRecord, Error, Pending, Result, Usage};

/// Something that happened, and where. As JSON it is one flat object with a `type`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The turn that it happened in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Uuid>,
    /// The innermost phase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Id>,
    /// The innermost call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Id>,
    /// Whether a resumed turn is going over what an earlier run of it did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replayed: bool,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

impl Event {
    /// Whether it is a piece of text, reasoning or a tool's arguments, as the model writes it.
    pub fn is_delta(&self) -> bool {
        matches!(
            self.kind,
            EventKind::TextDelta { .. }
                | EventKind::ReasoningDelta { .. }
                | EventKind::ToolArgumentsDelta { .. }
        )
    }

    /// For runners: a delta like this one, with another text. Any other event is just copied.
    #[must_use]
    pub fn with_delta(&self, text: &str) -> Self {
        let kind = match &self.kind {
            EventKind::TextDelta { .. } => EventKind::TextDelta { text: text.into() },
            EventKind::ReasoningDelta { .. } => EventKind::ReasoningDelta { text: text.into() },
            EventKind::ToolArgumentsDelta { id, .. } => EventKind::ToolArgumentsDelta {
                id: id.clone(),
                text: text.into(),
            },
            other => other.clone(),
        };
        Self { kind, ..*self }
    }
}

/// Names a phase or a call, uniquely within the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(NonZeroU64);

impl Id {
    pub(crate) fn next() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(ISSUED.fetch_add(1, Ordering::Relaxed)))
    }
}

/// What an [`Event`] reports. Every start is followed by its end, whatever happens in between.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// The turn holds its session.
    #[non_exhaustive]
    TurnStarted {
        /// The session's id.
        session: String,
    },
    /// The turn is committed or rolled back.
    #[non_exhaustive]
    TurnEnded {
        /// How it ended.
        outcome: Outcome,
        /// What it used, also if it failed.
        usage: Usage,
        /// How long it took.
        elapsed: Duration,
    },
    /// A phase opened.
    #[non_exhaustive]
    PhaseStarted {
        /// Its label.
        label: String,
        /// The phase around it.
        parent: Option<Id>,
    },
    /// A phase closed.
    #[non_exhaustive]
    PhaseEnded {
        /// Its label.
        label: String,
        /// How it ended.
        outcome: Outcome,
        /// How long it took.
        elapsed: Duration,
    },
    /// A call began.
    #[non_exhaustive]
    CallStarted {
        /// The agent that it starts with.
        agent: String,
        /// The call whose tool, hook or guardrail made it.
        parent: Option<Id>,
        /// Whether it reports only its start, usage and end.
        silent: bool,
        /// Whether its answer is headed for the session: it is in a persisted phase, or in a turn
        /// and no phase.
        answering: bool,
    },
    /// A call finished.
    #[non_exhaustive]
    CallEnded {
        /// How it ended.
        outcome: Outcome,
        /// How long it took.
        elapsed: Duration,
    },
    /// More of a streamed call's text.
    #[non_exhaustive]
    TextDelta {
        /// The new text; never empty.
        text: String,
    },
    /// More of a streamed call's reasoning.
    #[non_exhaustive]
    ReasoningDelta {
        /// The new text; never empty.
        text: String,
    },
    /// The model's last reply was unusable and is asked for again: forget its text.
    Retrying,
    /// A streamed model has begun to write a tool call. Until its [`ToolCall`](EventKind::ToolCall)
    /// comes it is only a preview: it may start again, be changed or never run.
    #[non_exhaustive]
    ToolCallStarted {
        /// The tool call's id. Empty if the provider gives none.
        id: String,
        /// The tool's name.
        name: String,
    },
    /// More of that call's arguments.
    #[non_exhaustive]
    ToolArgumentsDelta {
        /// The tool call's id.
        id: String,
        /// The new piece of JSON text; never empty.
        text: String,
    },
    /// A running tool has reported its [progress](crate::Scope::progress).
    #[non_exhaustive]
    ToolProgress {
        /// The tool call's id.
        id: String,
        /// What it has reported.
        progress: Value,
    },
    /// A streamed model has finished one value of its typed answer. Nothing has checked it yet.
    #[non_exhaustive]
    AnswerField {
        /// Where it belongs, as a JSON pointer such as `/lines/0/product`.
        path: String,
        /// A text, number, boolean or null, or else an empty list or object that later fields fill.
        value: Value,
    },
    /// The model's reply has cited a source.
    #[non_exhaustive]
    Cited {
        /// The source.
        citation: Box<Citation>,
    },
    /// A tool is about to run.
    #[non_exhaustive]
    ToolCall {
        /// The tool call's id.
        id: String,
        /// The tool's name.
        name: String,
        /// The arguments, as JSON text.
        arguments: String,
    },
    /// A tool answered.
    #[non_exhaustive]
    ToolResult {
        /// The tool call's id.
        id: String,
        /// The tool's name.
        name: String,
        /// What the model is told.
        text: String,
        /// Whether that is a mistake.
        is_error: bool,
    },
    /// The provider has run one of its own tools.
    #[non_exhaustive]
    HostedCall {
        /// The tool's name.
        name: String,
        /// The arguments, as JSON text.
        arguments: String,
    },
    /// Another agent took over the call.
    #[non_exhaustive]
    Handoff {
        /// Who had it.
        from: String,
        /// Who has it now.
        to: String,
    },
    /// The session's active agent no longer exists, so the starting agent answers.
    #[non_exhaustive]
    AgentMissing {
        /// The name that was stored.
        stored: String,
    },
    /// A call's whole answer, streamed or not.
    #[non_exhaustive]
    AgentResult {
        /// Who answered.
        agent: String,
        /// The answer; JSON for a typed one.
        text: String,
    },
    /// What one model request used.
    #[non_exhaustive]
    Usage {
        /// The model that answered.
        model: String,
        /// Its tokens and their cost.
        usage: Usage,
    },
    /// The application's own event: see [`Scope::emit`](crate::Scope::emit).
    #[non_exhaustive]
    Custom {
        /// Its name.
        name: String,
        /// Its content.
        data: Value,
    },
    /// The flow has succeeded, but some attachments of the turn's message reached no call. See
    /// [`Call::attachments`](crate::Call::attachments).
    #[non_exhaustive]
    AttachmentsUnseen {
        /// How many.
        count: usize,
    },
    /// The model is sent a summary in place of the start of its conversation from here on.
    #[non_exhaustive]
    Summarised {
        /// The summary. Empty in a silent call.
        text: String,
    },
    /// The model is not sent part of its conversation, and is told so.
    #[non_exhaustive]
    LeftOut {
        /// Which part.
        what: Omission,
    },
    /// The call has reached a limit, and asks its model for a last answer. See
    /// [`RunConfig::wrap_up`](crate::RunConfig::wrap_up).
    WrappingUp,
    /// A steering message is in the model's next request.
    #[non_exhaustive]
    Steered {
        /// What `Runner::steer` returned.
        id: String,
        /// The message's text.
        text: String,
    },
    /// A steering message has reached no model, and is not stored.
    #[non_exhaustive]
    SteeringMissed {
        /// What `Runner::steer` returned.
        id: String,
        /// The message's text.
        text: String,
        /// The reason of the guardrail that rejected it. `None` if the turn ended or paused first.
        rejection: Option<String>,
    },
    /// The turn has paused, and that is stored. Its end follows.
    #[non_exhaustive]
    Paused {
        /// What it waits for.
        waiting: Vec<Pending>,
    },
    /// A resumed turn acts on a person's decision.
    #[non_exhaustive]
    Decided {
        /// What was decided, and by whom.
        decision: Box<DecisionRecord>,
    },
}

/// What an [`EventKind::LeftOut`] is about. The session keeps all of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Omission {
    /// The oldest items, or part of their summary.
    OldestItems,
    /// Earlier images and files.
    Attachments,
    /// Part of a tool's result.
    PartOfResult,
}

/// How a turn, phase or call ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It succeeded.
    Ok,
    /// It failed with this message, which is meant for developers.
    Failed(String),
    /// It panicked.
    Panicked,
    /// Its future was dropped.
    Cancelled,
    /// The turn was stopped, and what it had so far is saved.
    Stopped,
    /// The turn waits for a person.
    Paused,
}

impl Outcome {
    pub(crate) fn of<T>(result: &Result<T>) -> Self {
        match result {
            Ok(_) => Outcome::Ok,
            Err(Error::Stopped) => Outcome::Stopped,
            Err(Error::Paused(_)) => Outcome::Paused,
            Err(Error::Panicked(_)) => Outcome::Panicked,
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }
}
