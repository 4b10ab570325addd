//! What is stored of a turn with an id besides its entries: the journal's header, and a receipt.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use callspec_core::Reply;
use callspec_core::error::StoreError;
use callspec_core::layer::Checkpoint;
use callspec_core::store::{Change, HISTORY, SessionStore, SessionStoreExt};
use callspec_core::{
    Error, Item, Metadata, Pause, Pending, Result, Transfer, Usage, UsageBreakdown,
};
use callspec_util::json::read_versioned;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::entry::StoredOutput;
use super::{JOURNAL, JournalEntry, PausedWork, UnsortedQuestions, identify};
use crate::decision::Choice;
use crate::digest::digest;
use crate::session::ReadTurn;

const JOURNAL_FORMAT: u32 = 2;
/// Format 2 added [`Fate::Harmless`]. Format 1 reads as it is.
const RECEIPT_FORMAT: u32 = 2;
/// The key of the header in the journal's log.
const HEADER: &str = "turn";
/// Starts the keys of the turn's checkpoints there.
const CHECKPOINT: &str = "checkpoint ";
/// The log of receipts, by the ids of their turns.
const RECEIPTS: &str = "receipts";
/// The field of the metadata that is set while there is a journal. It spares other turns a read.
/// While the turn may be paused it is `true`, which makes it the store's
/// [`WAITING_MARK`](callspec_core::store::WAITING_MARK).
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
    /// What it waited for at its last pause, decided since or not.
    pub(crate) waiting: Vec<Pending>,
    /// What it had done by then. Format 1 has none.
    #[serde(default)]
    pub(crate) paused_work: Option<PausedWork>,
    /// Whether nobody knows its id, so that it needs no receipt.
    #[serde(default)]
    pub(crate) is_anonymous: bool,
    /// Whether it has neither started an effect nor paused, so that nothing is lost with it.
    #[serde(default)]
    pub(crate) is_harmless: bool,
    /// Whether another run would only fail in the same way.
    #[serde(default)]
    pub(crate) is_stuck: bool,
    /// The keys of the entries that were removed so that their operations run again.
    #[serde(default)]
    pub(crate) forgotten: BTreeSet<String>,
    /// What the model requests among those had used.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) discarded_usage: BTreeMap<String, Usage>,
    /// A digest for each failure and type that the flow has looked for in it in vain.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) missed_downcasts: BTreeSet<String>,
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
    /// It is unfinished, and may start afresh: see [`JournalHeader::is_harmless`].
    Harmless,
    Unfinished,
    Stopped,
    Committed {
        output: Box<RawValue>,
        agent: Option<Arc<str>>,
        transfers: Vec<Transfer>,
        usage: Box<Usage>,
        #[serde(default)]
        breakdown: UsageBreakdown,
        #[serde(default)]
        unseen_attachments: usize,
        #[serde(default)]
        is_wrapped_up: bool,
        /// Its key in the history.
        turn: String,
    },
}

/// A journal as it was read from the store.
pub(crate) struct StoredJournal {
    pub(crate) header: JournalHeader,
    /// With their keys, in order.
    pub(crate) entries: Vec<(String, JournalEntry)>,
    /// The decisions on what the header lists as waiting, by id.
    pub(crate) decided: HashMap<String, Choice>,
    pub(crate) checkpoints: Vec<Checkpoint>,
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
            paused_work: None,
            is_anonymous: false,
            is_harmless: true,
            is_stuck: false,
            forgotten: BTreeSet::new(),
            discarded_usage: BTreeMap::new(),
            missed_downcasts: BTreeSet::new(),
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

    pub(crate) fn known_id(&self) -> Option<String> {
        (!self.is_anonymous).then(|| self.id.clone())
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
        let fate = if self.is_harmless {
            Fate::Harmless
        } else {
            Fate::Unfinished
        };
        changes.extend(self.receipt(fate)?);
        let mark = if self.waiting.is_empty() {
            Value::from("open")
        } else {
            Value::from(true)
        };
        metadata.insert(HAS_JOURNAL.into(), mark);
        Ok(())
    }

    /// The write that keeps the turn's fate, if anyone can ask for it.
    pub(crate) fn receipt(&self, fate: Fate) -> Result<Option<Change>> {
        if self.is_anonymous {
            return Ok(None);
        }
        let receipt = Receipt {
            format: RECEIPT_FORMAT,
            message: digest(&self.message),
            fate,
        };
        Ok(Some(Change::put(RECEIPTS, &self.id, encode(&receipt)?)))
    }
}

pub(super) fn put_checkpoint(number: usize, checkpoint: &Checkpoint) -> Result<Change> {
    Ok(Change::put(
        JOURNAL,
        format!("{CHECKPOINT}{number}"),
        encode(checkpoint)?,
    ))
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
    /// The reply of a turn that was committed, and what all its runs together have used. It has no
    /// items if the turn has since been cut off the history.
    pub(crate) async fn reply(
        &self,
        store: &dyn SessionStore,
        session: &str,
    ) -> Result<Option<(Reply<Box<RawValue>>, Usage)>> {
        let Fate::Committed {
            output,
            agent,
            transfers,
            usage,
            breakdown,
            unseen_attachments,
            is_wrapped_up,
            turn,
        } = &self.fate
        else {
            return Ok(None);
        };
        let mut reply = Reply::new(output.clone());
        reply.agent.clone_from(agent);
        reply.transfers.clone_from(transfers);
        reply.usage = **usage;
        reply.breakdown.clone_from(breakdown);
        reply.unseen_attachments = *unseen_attachments;
        reply.is_wrapped_up = *is_wrapped_up;
        let mut total = reply.usage;
        if let Some(entry) = store.find(session, HISTORY, turn).await? {
            let record = ReadTurn::decode(entry)?.record;
            reply.items = record.items;
            total = record.details.map_or(total, |details| details.usage);
        }
        Ok(Some((reply, total)))
    }
    pub(crate) fn remove(turn: String) -> Change {
        Change::Remove {
            log: RECEIPTS.into(),
            key: turn,
        }
    }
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

    pub(crate) fn check_message(&self, turn: &str, message: &Item) -> Result<()> {
        if self.message == digest(message) {
            return Ok(());
        }
        Err(callspec_core::Error::Input(format!(
            "the turn {turn:?} was begun with another message"
        )))
    }
}

impl StoredJournal {
    pub(crate) async fn load(store: &dyn SessionStore, session: &str) -> Result<Option<Self>> {
        let mut stored = store.read_all(session, JOURNAL).await?;
        let Some(index) = stored.iter().position(|entry| entry.key == HEADER) else {
            return Ok(None);
        };
        let header = JournalHeader::decode(&stored.remove(index).data)?;
        let mut entries = Vec::with_capacity(stored.len());
        let mut decided = HashMap::new();
        let mut checkpoints = Vec::new();
        for stored in stored {
            if stored.key.starts_with(CHECKPOINT) {
                checkpoints.push(decode(&stored.data, JOURNAL_FORMAT, |_| header.format)?);
                continue;
            }
            let entry: JournalEntry = decode(&stored.data, JOURNAL_FORMAT, |_| header.format)?;
            if let StoredOutput::Decided(choice) = &entry.output {
                decided.insert(
                    identify(header.nonce, &stored.key, &entry.fingerprint),
                    choice.clone(),
                );
            }
            entries.push((stored.key, entry));
        }
        decided.retain(|id, _| header.waiting.iter().any(|pending| pending.id == *id));
        Ok(Some(Self {
            header,
            entries,
            decided,
            checkpoints,
        }))
    }

    /// What the turn waits for, and has no decision on.
    pub(crate) fn undecided(&self) -> Vec<Pending> {
        let waiting = self.header.waiting.iter();
        waiting
            .filter(|pending| !self.decided.contains_key(&pending.id))
            .cloned()
            .collect()
    }

    /// `None` if the turn waits for nobody. It may have expired.
    pub(crate) fn paused_work(&self) -> Option<PausedWork> {
        if self.undecided().is_empty() {
            return None;
        }
        let only_message = || PausedWork {
            items: [self.header.message.clone()].into(),
            agent: None,
            metadata: self.header.metadata.clone(),
            usage: Usage::default(),
            details: None,
        };
        Some(self.header.paused_work.clone().unwrap_or_else(only_message))
    }

    /// `None` unless a decision can resume the turn.
    pub(crate) fn pause(&self) -> Option<Pause> {
        let work = self.paused_work().filter(|_| !self.header.has_expired())?;
        let mut pause = Pause::new(self.undecided());
        pause.turn.clone_from(&self.header.id);
        pause.message = self.header.message.clone();
        pause.items = work.items;
        pause.usage = work.usage;
        Some(pause)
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
