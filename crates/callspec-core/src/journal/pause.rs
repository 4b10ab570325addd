//! What a paused turn waits for, and how it is answered.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Reply, Result, Usage};

/// How far a turn got. See [`Turn::or_pause`](crate::Turn::or_pause).
#[derive(Debug, Clone)]
pub enum Progress<T = String> {
    /// It is committed.
    Done(Reply<T>),
    /// It waits for a person.
    Paused(Pause),
}

impl<T> Progress<T> {
    /// Sorts the result of a turn, such as that of [`Events::finish`](crate::Events::finish).
    ///
    /// # Errors
    /// Any but [`Error::Paused`].
    pub fn of(result: Result<Reply<T>>) -> Result<Self> {
        match result {
            Err(Error::Paused(pause)) => Ok(Self::Paused(*pause)),
            result => result.map(Self::Done),
        }
    }
}

/// A turn that waits in its store, holding nothing, until it is [resumed](crate::Runner::resume).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pause {
    /// The turn's id: the one that it was given, or a generated one.
    pub turn: String,
    /// What it waits for.
    pub waiting: Vec<Pending>,
    /// What the run that paused had used.
    pub usage: Usage,
}

/// One thing that a turn waits for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pending {
    /// Names it in a [`Decision`]. No other turn, place or arguments have this id.
    pub id: String,
    /// What the person is to be shown.
    pub need: Need,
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
        /// What the flow attached for whoever shows it, or null.
        data: Value,
    },
    /// A tool or step that is not repeatable began and never ended. Approve to run it again, answer with its result,
    /// or reject it.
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

/// A person's word on one [`Pending`].
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Decision {
    pub(crate) id: String,
    pub(crate) choice: Choice,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Choice {
    Approve,
    Reject(String),
    Answer(Value),
}

impl Decision {
    /// Lets the tool or step run, once.
    pub fn approve(id: impl AsRef<str>) -> Self {
        Self::new(id.as_ref(), Choice::Approve)
    }

    /// Refuses. For a tool the model is told the reason; a question or step fails with [`Error::Declined`].
    pub fn reject(id: impl AsRef<str>, reason: impl Into<String>) -> Self {
        Self::new(id.as_ref(), Choice::Reject(reason.into()))
    }

    /// Answers a question, or gives the result of something that was interrupted.
    pub fn answer(id: impl AsRef<str>, answer: impl Into<Value>) -> Self {
        Self::new(id.as_ref(), Choice::Answer(answer.into()))
    }

    fn new(id: &str, choice: Choice) -> Self {
        Self {
            id: id.trim().to_ascii_lowercase(),
            choice,
        }
    }

    pub(crate) fn check(&self, waiting: &[Pending]) -> Result<()> {
        let need = waiting
            .iter()
            .find(|pending| pending.id == self.id)
            .map(|pending| &pending.need);
        let mistake = match (need, &self.choice) {
            (None, _) => "the turn does not wait for it, or it is already decided",
            (Some(Need::Approval { .. }), Choice::Answer(_)) => {
                "a tool call is approved or rejected, not answered"
            }
            (Some(Need::Question { .. }), Choice::Approve) => {
                "a question is answered or rejected, not approved"
            }
            // What could not be read back would leave the turn stuck.
            (_, choice)
                if serde_json::from_str::<Value>(&serde_json::json!([[[choice]]]).to_string())
                    .is_err() =>
            {
                "the answer is nested too deeply"
            }
            _ => return Ok(()),
        };
        Err(Error::BadDecision(format!(
            "the decision on {:?} is refused: {mistake}",
            self.id
        )))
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
                    "{name} was interrupted and may have taken effect. Run it again with {arguments}?"
                )
            }
        }
    }
}
