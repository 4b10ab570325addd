//! What is stored of a turn with an id besides its entries: the journal's header, and a receipt.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use callspec_core::error::StoreError;
use callspec_core::store::{Change, SessionStore, SessionStoreExt};
use callspec_core::{Error, Item, Metadata, Pending, Result, Transfer, Usage};
use callspec_util::json::read_versioned;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{JOURNAL, JournalEntry, UnsortedQuestions, digest, identify};

const JOURNAL_FORMAT: u32 = 2;
const RECEIPT_FORMAT: u32 = 1;
/// The key of the header in the journal's log.
const HEADER: &str = "turn";
/// The log of receipts, by the ids of their turns.
const RECEIPTS: &str = "receipts";
/// The field of the metadata that is set while there is a journal. It spares other turns a read.
pub(crate) const HAS_JOURNAL: &str = "$journal";

/// Says which turn a journal belongs to, and what that waits for.
#[derive(Serialize, Deserialize)]
pub(crate) struct JournalHeader {
    format: u32,
    pub(crate) id: String,
    pub(crate) nonce: Uuid,
    pub(crate) message: Item,
    /// What the turn was given to set.
    pub(crate) metadata: Metadata,
    /// The key of the newest turn in the history that this one builds on.
    pub(crate) after: Option<String>,
    expires: SystemTime,
    /// As stored, it lists what was decided since the pause too.
    pub(crate) waiting: Vec<Pending>,
    /// Set if the turn began in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unsorted_questions: Option<UnsortedQuestions>,
}

/// What became of a turn that had an id. It outlives the journal, so that the id never runs afresh.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    format: u32,
    /// A digest of the message.
    message: String,
    pub(crate) fate: Fate,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    Unfinished,
    Stopped,
    Committed {
        output: Box<RawValue>,
        agent: Option<Arc<str>>,
        transfers: Vec<Transfer>,
        usage: Usage,
        #[serde(default)]
        unseen_attachments: usize,
        /// Its key in the history.
        turn: String,
    },
}

/// A journal as it was read from the store.
pub(crate) struct StoredJournal {
    pub(crate) header: JournalHeader,
    /// With their keys, in order.
    pub(crate) entries: Vec<(String, JournalEntry)>,
}

impl JournalHeader {
    pub(crate) fn new(
        id: String,
        nonce: Uuid,
        message: Item,
        metadata: Metadata,
        after: Option<&str>,
    ) -> Self {
        Self {
            format: JOURNAL_FORMAT,
            id,
            nonce,
            message,
            metadata,
            after: after.map(str::to_owned),
            expires: SystemTime::now(),
            waiting: Vec::new(),
            unsorted_questions: None,
        }
    }

    /// Reads a header of any format, as the newest.
    fn decode(json: &str) -> Result<Self> {
        let mut header = decode(json, JOURNAL_FORMAT, |header: &Self| header.format)?;
        if header.format == 1 {
            let questions = UnsortedQuestions::from_header(json).map_err(StoreError::permanent)?;
            header.unsorted_questions = Some(questions);
            header.format = JOURNAL_FORMAT;
        }
        Ok(header)
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires <= SystemTime::now()
    }

    /// Adds the writes that store the header, good for another `ttl`.
    pub(crate) fn save(
        &mut self,
        ttl: Duration,
        changes: &mut Vec<Change>,
        metadata: &mut Metadata,
    ) -> Result<()> {
        self.expires = SystemTime::now() + ttl;
        changes.push(Change::put(JOURNAL, HEADER, encode(self)?));
        changes.push(self.receipt(Fate::Unfinished)?);
        metadata.insert(HAS_JOURNAL.into(), true.into());
        Ok(())
    }

    /// Adds the writes that remove the journal and keep the turn's fate.
    pub(crate) fn close(
        &self,
        fate: Fate,
        changes: &mut Vec<Change>,
        metadata: &mut Metadata,
    ) -> Result<()> {
        discard(changes, metadata);
        changes.push(self.receipt(fate)?);
        Ok(())
    }

    fn receipt(&self, fate: Fate) -> Result<Change> {
        let receipt = Receipt {
            format: RECEIPT_FORMAT,
            message: digest(&self.message),
            fate,
        };
        Ok(Change::put(RECEIPTS, &self.id, encode(&receipt)?))
    }
}

/// Adds the writes that remove a session's journal.
pub(crate) fn discard(changes: &mut Vec<Change>, metadata: &mut Metadata) {
    changes.push(Change::Cut {
        log: JOURNAL.into(),
        after: 0,
    });
    metadata.insert(HAS_JOURNAL.into(), Value::Null);
}

impl Receipt {
    pub(crate) async fn load(
        store: &dyn SessionStore,
        session: &str,
        turn: &str,
    ) -> Result<Option<Self>> {
        let Some(entry) = store.find(session, RECEIPTS, turn).await? else {
            return Ok(None);
        };
        decode(&entry.data, RECEIPT_FORMAT, |receipt: &Self| receipt.format).map(Some)
    }

    pub(crate) fn is_for(&self, message: &Item) -> bool {
        self.message == digest(message)
    }
}

impl StoredJournal {
    /// The session's journal. Its header lists as waiting only what has no decision yet.
    pub(crate) async fn load(store: &dyn SessionStore, session: &str) -> Result<Option<Self>> {
        let mut stored = store.read_all(session, JOURNAL).await?;
        let Some(index) = stored.iter().position(|entry| entry.key == HEADER) else {
            return Ok(None);
        };
        let mut header = JournalHeader::decode(&stored.remove(index).data)?;
        let mut entries = Vec::with_capacity(stored.len());
        let mut decided = HashSet::new();
        for stored in stored {
            let entry: JournalEntry = decode(&stored.data, JOURNAL_FORMAT, |_| header.format)?;
            decided.insert(identify(header.nonce, &stored.key, &entry.fingerprint));
            entries.push((stored.key, entry));
        }
        header
            .waiting
            .retain(|pending| !decided.contains(&pending.id));
        Ok(Some(Self { header, entries }))
    }
}

fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::other)
}

fn decode<T: DeserializeOwned>(
    json: &str,
    newest: u32,
    format_of: impl Fn(&T) -> u32,
) -> Result<T> {
    read_versioned(json, newest, format_of)
        .map_err(|why| StoreError::permanent(format!("the journal cannot be read: {why}")))
}
