//! Reading a session's records.

use std::fmt;

use callspec_core::store::{Entry, SessionStore, SessionStoreExt};
use callspec_core::{Error, Result};

use crate::content::Content;
use crate::format::{Details, RecordedTurn, Span, StoredSpan, TURNS, spans_log, unreadable};
use crate::recording::{Recording, StoredRun};

/// The records of one session. It checks no owner: it is for the application.
///
/// Its methods fail if the store does, or if a newer callspec has written the record.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    store: &'a dyn SessionStore,
    session: &'a str,
}

impl<'a> Records<'a> {
    /// Those of `session`.
    pub fn new(store: &'a dyn SessionStore, session: &'a str) -> Self {
        Self { store, session }
    }

    /// Every run of its turns, oldest first.
    pub async fn turns(self) -> Result<Vec<RecordedTurn>> {
        let entries = self.store.read_all(self.session, TURNS).await?;
        let mut turns: Vec<_> = entries
            .iter()
            .map(RecordedTurn::decode)
            .collect::<Result<_>>()?;
        turns.retain(|turn| !turn.has_expired());
        turns.sort_by_key(|turn| turn.started_at);
        Ok(turns)
    }

    /// The run with this id.
    pub async fn turn(self, id: &str) -> Result<Option<RecordedTurn>> {
        let entry = self.store.find(self.session, TURNS, id).await?;
        let turn = entry.as_ref().map(RecordedTurn::decode).transpose()?;
        Ok(turn.filter(|turn| !turn.has_expired()))
    }

    /// What `turn` did.
    pub async fn spans(self, turn: &RecordedTurn) -> Result<Vec<Span>> {
        let entries = self
            .store
            .read_all(self.session, &spans_log(&turn.id))
            .await?;
        entries
            .iter()
            .map(|entry| Ok(decode_span(entry)?.span))
            .collect()
    }

    /// The content of the span with this id.
    pub async fn details(self, turn: &RecordedTurn, span: usize) -> Result<Option<Details>> {
        let log = spans_log(&turn.id);
        let Some(entry) = self
            .store
            .find(self.session, &log, &span.to_string())
            .await?
        else {
            return Ok(None);
        };
        let mut content = Content::default();
        content.load(self.store, self.session, &entry.data).await?;
        content.details(&decode_span(&entry)?).map(Some)
    }

    /// All of the run with this id, and of the runs of its turn before it.
    ///
    /// # Errors
    /// Also [`Error::Input`] if there is no record of it, or of its first run.
    pub async fn export(self, id: &str) -> Result<Recording> {
        let missing = || Error::Input(format!("the session has no record of a turn {id:?}"));
        let last = self.turn(id.trim()).await?.ok_or_else(missing)?;
        let session = self
            .store
            .session(self.session)
            .await?
            .ok_or_else(missing)?;
        let mut turns = self.turns().await?;
        turns.retain(|it| it.first_run == last.first_run && it.started_at < last.started_at);
        turns.push(last);
        if turns[0].id != turns[0].first_run {
            let why = format!("the start of the turn {id:?} has expired or was not recorded");
            return Err(Error::Input(why));
        }

        let mut content = Content::default();
        let mut runs = Vec::new();
        for turn in turns {
            let mut spans = Vec::new();
            for entry in self
                .store
                .read_all(self.session, &spans_log(&turn.id))
                .await?
            {
                content.load(self.store, self.session, &entry.data).await?;
                spans.push(decode_span(&entry)?);
            }
            runs.push(StoredRun { turn, spans });
        }
        Ok(Recording::new(session, runs, content))
    }
}

fn decode_span(entry: &Entry) -> Result<StoredSpan> {
    serde_json::from_str(&entry.data).map_err(unreadable)
}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Records").field(&self.session).finish()
    }
}
