//! The stored form of a turn and of metadata. A change to what is written needs a new `FORMAT`, and a reader and a
//! fixture for the old one.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::StoreError;
use crate::{Error, History, Metadata, Result};

const FORMAT: u32 = 1;

/// An entry of the `history` log.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    format: u32,
    /// Who answers the next turn under `Runner::agent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) agent: Option<std::sync::Arc<str>>,
    pub(super) items: History,
}

impl Record {
    pub(super) fn new(agent: Option<std::sync::Arc<str>>, items: History) -> Self {
        Self {
            format: FORMAT,
            agent,
            items,
        }
    }

    pub(super) fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::other)
    }

    pub(crate) fn decode(data: &str) -> Result<Self, String> {
        check_format(data, FORMAT, |record: &Self| record.format)
    }
}

/// Reads JSON that has a `format` field. A newer format is refused by name, whether or not it would parse.
pub(crate) fn check_format<T: DeserializeOwned>(
    json: &str,
    known: u32,
    of: impl Fn(&T) -> u32,
) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let parsed = serde_json::from_str::<T>(json);
    match parsed
        .as_ref()
        .map(of)
        .or_else(|_| serde_json::from_str(json).map(|Header { format }| format))
    {
        Ok(format) if format > known => Err(format!(
            "it has format version {format}, and this callspec reads up to {known}: upgrade callspec"
        )),
        _ => parsed.map_err(|error| error.to_string()),
    }
}

pub(crate) fn parse_metadata(stored: &str) -> Result<Metadata, String> {
    if stored.is_empty() {
        return Ok(Metadata::new());
    }
    serde_json::from_str(stored)
        .map_err(|error| format!("the session's metadata is not a JSON object: {error}"))
}

pub(super) fn decode_metadata(stored: &str) -> Result<Metadata> {
    parse_metadata(stored).map_err(StoreError::permanent)
}

/// `stored` with `changes` applied, refused if it could not be read back.
pub(super) fn patch_metadata(stored: &str, changes: &Metadata) -> Result<String> {
    let mut metadata = decode_metadata(stored)?;
    apply(&mut metadata, changes);
    let encoded = serde_json::to_string(&metadata).map_err(Error::other)?;
    decode_metadata(&encoded)
        .map_err(|_| Error::Input("metadata may be nested at most 126 levels deep".into()))?;
    Ok(encoded)
}

pub(super) fn apply(metadata: &mut Metadata, changes: &Metadata) {
    for (key, value) in changes {
        if value.is_null() {
            metadata.shift_remove(key);
        } else {
            metadata.insert(key.clone(), value.clone());
        }
    }
}
