//! What a paused turn waits for.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{History, Item, Usage};

/// A turn that waits in its store, holding nothing, until its runner resumes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pause {
    /// The turn's id: the one that it was given, or a generated one.
    pub turn: String,
    /// What it waits for.
    pub waiting: Vec<Pending>,
    /// What the turn has used so far, in all its runs.
    pub usage: Usage,
    /// The message that started the turn.
    pub message: Item,
    /// The turn's work so far, as the history gets it if a new message ends the pause: the message,
    /// the finished tools of the answering call, and the waiting call answered as not run.
    pub items: History,
}

/// One thing that a turn waits for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pending {
    /// Names it in a decision. No other turn, place or arguments have this id.
    pub id: String,
    /// What the person is to be shown.
    pub need: Need,
    /// If it is about a tool call, the model's id for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
}

/// What a [`Pending`] needs from the person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Need {
    /// Approve or reject a tool call or step.
    #[non_exhaustive]
    Approval {
        /// The tool's or step's name.
        tool: String,
        /// Exactly what it would be given, as JSON text.
        arguments: String,
    },
    /// Answer or reject a question that was put with [`ask`](crate::ask).
    #[non_exhaustive]
    Question {
        /// The question.
        text: String,
        /// The JSON Schema of the answer.
        schema: Value,
        /// If the answer is a struct, the names of its fields in their declared order.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        fields: Vec<String>,
        /// What the flow attached for whoever shows it, or null.
        data: Value,
    },
    /// A tool or step that is not repeatable began and never ended. Approve to run it again, answer
    /// with its result, or reject it.
    #[non_exhaustive]
    Interrupted {
        /// Its name.
        name: String,
        /// A tool's arguments or a step's input, as JSON text.
        arguments: String,
        /// The key that it had, to look up what became of it.
        idempotency_key: String,
    },
}

/// A decision that a turn has acted on. Its session keeps it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DecisionRecord {
    /// What the turn was waiting for.
    pub pending: Pending,
    /// What was decided.
    pub kind: DecisionKind,
    /// Who decided, if the decision said so.
    pub by: Option<String>,
    /// When the turn acted on it.
    pub at: SystemTime,
}

/// What a [`DecisionRecord`] decided.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DecisionKind {
    /// It may run as it was shown.
    Approved,
    /// It may run with these arguments, as JSON text.
    ApprovedWith(String),
    /// It was refused, for this reason.
    Rejected(String),
    /// It got an answer, which the record does not keep.
    Answered,
}

impl DecisionRecord {
    /// For runners: a decision that is acted on now.
    pub fn new(pending: Pending, kind: DecisionKind, by: Option<String>) -> Self {
        Self {
            pending,
            kind,
            by,
            at: SystemTime::now(),
        }
    }
}

impl Pause {
    /// For runners: a pause that waits for these things, with nothing else filled in.
    pub fn new(waiting: Vec<Pending>) -> Self {
        Self {
            turn: String::new(),
            waiting,
            usage: Usage::default(),
            message: Item::user(""),
            items: History::new(),
        }
    }
}

impl Pending {
    /// For runners: a need, under the id that a decision on it must name.
    pub fn new(id: impl Into<String>, need: Need) -> Self {
        Self {
            id: id.into(),
            need,
            call_id: None,
        }
    }
}

impl Need {
    /// For runners: a [`Need::Approval`].
    pub fn approval(tool: impl Into<String>, arguments: impl Into<String>) -> Self {
        Need::Approval {
            tool: tool.into(),
            arguments: arguments.into(),
        }
    }

    /// For runners: a [`Need::Interrupted`].
    pub fn interrupted(
        name: impl Into<String>,
        arguments: impl Into<String>,
        idempotency_key: impl Into<String>,
    ) -> Self {
        Need::Interrupted {
            name: name.into(),
            arguments: arguments.into(),
            idempotency_key: idempotency_key.into(),
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Need::Approval { tool, arguments } => write!(f, "Run {tool} with {arguments}?"),
            Need::Question { text, .. } => f.write_str(text),
            Need::Interrupted {
                name, arguments, ..
            } => {
                write!(
                    f,
                    "{name} was interrupted and may have taken effect. \
                     Run it again with {arguments}?"
                )
            }
        }
    }
}
