//! The stored form of one operation's result. The journal's header has the format version.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use callspec_core::engine::Completion;
use callspec_core::error::{ProviderError, ToolFailure};
use callspec_core::turn::{ErrorId, Output, RecordedError, Start};
use callspec_core::{Error, Metadata, ToolResult, Usage};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::position::Heard;
use crate::decision::Choice;

/// It is stored under the key of its position.
#[derive(Serialize, Deserialize)]
pub(crate) struct JournalEntry {
    pub(super) fingerprint: String,
    /// The key of the tool or step that it happened in. Empty in the flow itself.
    pub(super) within: String,
    /// How many things had begun there when it ended.
    pub(super) begun: usize,
    /// The time since the entry before, which a replay may need again if the flow sleeps.
    pub(super) gap: Duration,
    /// What the tool or step set in the session's metadata.
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub(crate) metadata: Metadata,
    /// The indexes of the message's attachments that the calls inside it saw.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) seen_attachments: BTreeSet<usize>,
    /// The types of the phase data that it set, which no replay can bring back.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) phase_data: BTreeSet<String>,
    /// The keys of the effects that the calls inside it got.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) effects: BTreeMap<String, Heard>,
    /// What the calls inside the tool or step used.
    #[serde(default, skip_serializing_if = "is_unused")]
    pub(crate) usage: Usage,
    pub(crate) output: StoredOutput,
}

fn is_unused(usage: &Usage) -> bool {
    *usage == Usage::default()
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredOutput {
    Model(Box<Completion>),
    /// With the agent that it transfers to.
    Tool(ToolResult, Option<String>),
    Value(Box<RawValue>),
    Decided(Choice),
    Failed(Box<Failure>),
    /// Something that must not happen twice has begun.
    Started,
    /// The session's record of an effect stood in for it.
    Recalled {
        key: String,
        started_at: SystemTime,
        /// `None` if the outcome was unknown.
        output: Option<Box<StoredOutput>>,
    },
}

impl StoredOutput {
    /// What the operation is to be told. `None` for the journal's own notes.
    pub(crate) fn to_start(&self, usage: Usage) -> Option<Start> {
        let result = match self {
            Self::Recalled {
                started_at, output, ..
            } => {
                let output = output.as_ref().and_then(|output| output.to_output());
                return Some(Start::Recalled {
                    output: output.map(Box::new),
                    started_at: *started_at,
                });
            }
            Self::Failed(failure) => Err(failure.to_error()),
            other => Ok(other.to_output()?),
        };
        Some(Start::Replay {
            result: Box::new(result),
            usage,
        })
    }

    /// What a model's reply has used.
    pub(super) fn usage(&self) -> Usage {
        let Self::Model(reply) = self else {
            return Usage::default();
        };
        let mut used = reply.usage;
        used.requests = 1;
        used
    }

    fn to_output(&self) -> Option<Output> {
        match self {
            Self::Model(completion) => Some(Output::Model(completion.clone())),
            Self::Tool(result, target) => Some(Output::Tool(result.clone(), target.clone())),
            Self::Value(json) => Some(Output::Value(json.clone())),
            _ => None,
        }
    }
}

impl From<Output> for StoredOutput {
    fn from(output: Output) -> Self {
        match output {
            Output::Model(completion) => Self::Model(completion),
            Output::Tool(result, target) => Self::Tool(result, target),
            Output::Value(json) => Self::Value(json),
        }
    }
}

/// An error, kept so that a flow or layer which caught it takes the same path again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(super) message: String,
    provider: Option<ProviderError>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tool: Option<FailedTool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    typed: Option<RecordedError>,
    /// Whether the header has the flow's missed downcasts on it. Format 1 has none.
    #[serde(default)]
    pub(super) was_watched: bool,
    /// The keys of the entries that go with it, if the operation is to be tried again.
    #[serde(rename = "with")]
    pub(super) related_keys: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct FailedTool {
    name: String,
    cause: String,
}

impl Failure {
    pub(super) fn new(error: &Error, related_keys: Vec<String>) -> Self {
        let mut failure = Self {
            message: error.to_string(),
            provider: None,
            tool: None,
            typed: RecordedError::new(error),
            was_watched: true,
            related_keys,
        };
        match error {
            Error::Provider(error) => failure.provider = Some((**error).clone()),
            Error::Tool(error) => {
                failure.tool = Some(FailedTool {
                    name: error.tool.clone(),
                    cause: error.cause.to_string(),
                })
            }
            _ => {}
        }
        failure
    }

    fn to_error(&self) -> Error {
        if let Some(error) = self.typed.as_ref().and_then(RecordedError::to_error) {
            return error;
        }

        match (&self.provider, &self.tool) {
            (Some(error), _) => {
                let mut error = error.clone();
                error.is_replayed = true;
                error.into()
            }
            (_, Some(tool)) => ToolFailure::new(&tool.name, tool.cause.clone()).into(),
            _ => ErrorId::attach(Error::other(self.message.clone())),
        }
    }
}
