//! The stored form of one step. The journal's head carries the format version.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::pause::Choice;
use crate::engine::Completion;
use crate::error::ProviderError;
use crate::{Error, Metadata, ToolResult};

/// Its key is that of its position.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(super) fingerprint: String,
    /// The key of the tool or step that it happened in; empty in the flow itself.
    pub(super) within: String,
    /// How many things had begun there when it ended. A replay lets as many begin first, so that none sees it early.
    pub(super) begun: usize,
    /// The time since the entry before, which a replay may need again if the flow sleeps.
    pub(super) gap: Duration,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub(super) metadata: Metadata,
    pub(super) output: Output,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Output {
    Model(Completion),
    /// With the agent that it transfers to.
    Tool(ToolResult, Option<String>),
    Value(Box<RawValue>),
    Decided(Choice),
    Failed(Failure),
    /// Something that must not happen twice has begun.
    Started,
}

/// An error, kept so that a flow which caught it takes the same path again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(super) message: String,
    pub(super) provider: Option<ProviderError>,
    /// The entries that go with it if the step is to be tried again.
    pub(super) with: Vec<String>,
}

impl Entry {
    /// The id that a decision on it has.
    pub(crate) fn id(&self, nonce: uuid::Uuid, key: &str) -> String {
        super::identify(nonce, key, &self.fingerprint)
    }
}

impl Failure {
    pub(crate) fn into_error(self) -> Error {
        self.provider
            .map_or_else(|| Error::other(self.message), Error::from)
    }
}
