//! The stored form of a turn and of metadata. A change to what is written needs a new `FORMAT`, and
//! a reader and a fixture for the old one.

use std::sync::Arc;
use std::time::SystemTime;

use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};

use crate::size::Measurement;
use crate::{Error, History, Metadata, Result, Usage};

/// Format 2 added notes, `details` and `context`.
const FORMAT: u32 = 2;

/// One turn, as an entry of the [`HISTORY`](super::HISTORY) log holds it.
#[derive(Debug, Serialize, Deserialize)]
pub struct TurnRecord {
    format: u32,
    /// Who answers the next turn, in a runner that has an agent and no flow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Arc<str>>,
    /// What the turn added to the conversation.
    pub items: History,
    /// What else is known of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<TurnDetails>,
    /// Where the next turn's conversation starts. `None` if that is as it was for this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<ContextStart>,
    /// The size of its last request that saw the session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Measurement>,
}

/// What a runner notes of a turn that it commits.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TurnDetails {
    /// When it ended.
    pub time: SystemTime,
    /// The id that it was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given_id: Option<String>,
    /// The agent that answered last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<Arc<str>>,
    /// What its work used, in all its runs.
    pub usage: Usage,
    /// What the fields of the session's metadata that it changed had been, or null. It is JSON in
    /// text, since it may be nested too deeply to be a part of the entry.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub replaced_metadata: String,
}

/// The part of a session that a model is sent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ContextStart {
    /// The turns past this position are sent whole.
    pub after: u32,
    /// The key of the stored checkpoint that stands for the others. `None` if they are left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
}

impl TurnDetails {
    /// For a turn that ends now.
    pub fn new(usage: Usage) -> Self {
        Self {
            time: SystemTime::now(),
            given_id: None,
            answered_by: None,
            usage,
            replaced_metadata: String::new(),
        }
    }
}

impl ContextStart {
    /// The turns past the position `after`, behind any `checkpoint`.
    pub fn new(after: u32, checkpoint: Option<String>) -> Self {
        Self { after, checkpoint }
    }
}

impl TurnRecord {
    /// A record in the newest format.
    pub fn new(agent: Option<Arc<str>>, items: History) -> Self {
        Self {
            format: FORMAT,
            agent,
            items,
            details: None,
            context: None,
            size: None,
        }
    }

    /// Whether it is from format 1, whose runner sent a window of the last 40 turns.
    pub fn is_of_first_format(&self) -> bool {
        self.format == 1
    }

    /// The data of its entry.
    ///
    /// # Errors
    /// None in practice: every item has a JSON form.
    pub fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::other)
    }

    /// Reads the data of an entry.
    ///
    /// # Errors
    /// What is wrong with it, such as that a newer callspec wrote it.
    pub fn decode(data: &str) -> Result<Self, String> {
        read_versioned(data, FORMAT, |record: &Self| record.format)
    }
}

/// Reads [`Session::metadata`](super::Session::metadata).
///
/// # Errors
/// What is wrong, if it is neither empty nor a JSON object.
pub fn parse_metadata(stored: &str) -> Result<Metadata, String> {
    if stored.is_empty() {
        return Ok(Metadata::new());
    }
    serde_json::from_str(stored)
        .map_err(|error| format!("the session's metadata is not a JSON object: {error}"))
}
