//! One turn's record by itself, as a file holds it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use callspec_core::store::Session;
use callspec_core::{Error, Result};
use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};

use crate::content::Content;
use crate::format::{Details, FORMAT, RecordedTurn, Span, StoredSpan};

/// A turn that has been [exported](crate::Records::export). The testkit's `Replay` plays one.
#[derive(Serialize, Deserialize)]
pub struct Recording {
    format: u32,
    session: String,
    owner: Option<String>,
    runs: Vec<StoredRun>,
    content: Content,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRun {
    pub(crate) turn: RecordedTurn,
    pub(crate) spans: Vec<StoredSpan>,
}

/// One run of a [`Recording`]'s turn.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RecordedRun {
    /// The run at a glance.
    pub turn: RecordedTurn,
    /// All that it did.
    pub spans: Vec<(Span, Details)>,
}

impl Recording {
    pub(crate) fn new(session: Session, runs: Vec<StoredRun>, content: Content) -> Self {
        Self {
            format: FORMAT,
            session: session.id,
            owner: session.owner,
            runs,
            content,
        }
    }

    /// Reads a file that [`save`](Recording::save) or the inspector has written.
    ///
    /// # Errors
    /// If it cannot be read, or holds no recording.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mistake =
            |why: String| Error::Input(format!("{} is no recorded turn: {why}", path.display()));
        let json = std::fs::read_to_string(path).map_err(|why| mistake(why.to_string()))?;
        // Some editors start a file with a byte order mark.
        read_versioned(json.trim_start_matches('\u{feff}'), FORMAT, |it: &Self| {
            it.format
        })
        .map_err(mistake)
    }

    /// Writes it as JSON.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(std::fs::write(path, serde_json::to_vec_pretty(self)?)?)
    }

    /// The id of the turn's session.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// That session's owner.
    pub fn owner(&self) -> Option<&str> {
        self.owner.as_deref()
    }

    /// The turn's runs, oldest first.
    ///
    /// # Errors
    /// If part of the recording is missing or malformed.
    pub fn runs(&self) -> Result<Vec<RecordedRun>> {
        let mut histories = BTreeMap::new();
        let mut runs = Vec::new();
        for run in &self.runs {
            let mut spans = Vec::new();
            for stored in &run.spans {
                spans.push((
                    stored.span.clone(),
                    self.content.details_sharing(stored, &mut histories)?,
                ));
            }
            runs.push(RecordedRun {
                turn: run.turn.clone(),
                spans,
            });
        }
        Ok(runs)
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("session", &self.session)
            .finish_non_exhaustive()
    }
}
