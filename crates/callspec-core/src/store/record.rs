//! The stored form of a turn and of metadata. A change to what is written needs a new `FORMAT`, and
//! a reader and a fixture for the old one.

use std::sync::Arc;

use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};

use crate::{Error, History, Metadata, Result};

/// Format 2 added notes. Format 1 reads as it is.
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
}

impl TurnRecord {
    /// A record in the newest format.
    pub fn new(agent: Option<Arc<str>>, items: History) -> Self {
        Self {
            format: FORMAT,
            agent,
            items,
        }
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
