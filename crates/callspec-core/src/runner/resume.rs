//! Which turn a run belongs to: a new one, one that is unfinished, or one that is already committed.

use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::record::{Record, check_format};
use super::sessions::{Opened, bounded};
use super::turn::TurnSpec;
use crate::error::StoreError;
use crate::journal::{JOURNAL, Past, digest};
use crate::store::{Change, HISTORY, SessionStore, SessionStoreExt, check_id};
use crate::{Decision, Error, Item, Metadata, Pause, Pending, Reply, Result, Transfer, Usage};

const FORMAT: u32 = 1;
const HEAD: &str = "turn";
/// One entry for each turn that has had an id. It outlives the journal, so that the id is never run afresh.
const RECEIPTS: &str = "receipts";
/// The field of the metadata that is set while there is a journal, which spares all other turns a read.
pub(super) const HAS_JOURNAL: &str = "$journal";

#[derive(Default)]
pub(super) enum Intent {
    #[default]
    Anonymous,
    Named(String),
    Resume(Vec<Decision>),
}

/// The journal's first entry.
#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    format: u32,
    id: String,
    nonce: Uuid,
    message: Item,
    metadata: Metadata,
    /// The key of the newest turn in the history that this one builds on.
    after: Option<String>,
    expires: SystemTime,
    /// Those that are decided stay listed until the next pause, and have an entry of their own.
    waiting: Vec<Pending>,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    format: u32,
    /// A digest of the message.
    message: String,
    fate: Fate,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fate {
    Unfinished,
    Stopped,
    Committed {
        output: Box<RawValue>,
        agent: Option<std::sync::Arc<str>>,
        transfers: Vec<Transfer>,
        usage: Usage,
        /// Its key in the history.
        turn: String,
    },
}

pub(super) enum Standing {
    Anonymous,
    Unfinished(Box<Head>, Past),
    Committed(Box<Reply<Box<RawValue>>>),
}

impl Head {
    pub(super) fn new(
        id: String,
        nonce: Uuid,
        message: Item,
        metadata: Metadata,
        opened: &Opened,
    ) -> Self {
        let after = opened.window.newest_key().map(str::to_owned);
        Self {
            format: FORMAT,
            id,
            nonce,
            message,
            metadata,
            after,
            expires: SystemTime::now(),
            waiting: Vec::new(),
        }
    }

    /// Stores the head, good for another `ttl`.
    fn save(&mut self, ttl: Duration) -> Result<(Vec<Change>, Metadata)> {
        self.expires = SystemTime::now() + ttl;
        let changes = vec![
            Change::put(JOURNAL, HEAD, encode(self)?),
            self.receipt(Fate::Unfinished)?,
        ];
        Ok((
            changes,
            Metadata::from_iter([(HAS_JOURNAL.into(), true.into())]),
        ))
    }

    pub(super) fn pause(
        &mut self,
        pause: &mut Pause,
        ttl: Duration,
    ) -> Result<(Vec<Change>, Metadata)> {
        pause.turn.clone_from(&self.id);
        self.waiting.clone_from(&pause.waiting);
        self.save(ttl)
    }

    /// Drops the journal and keeps the turn's fate.
    pub(super) fn close(
        &self,
        fate: Fate,
        changes: &mut Vec<Change>,
        metadata: &mut Metadata,
    ) -> Result<()> {
        changes.extend([drop_journal(), self.receipt(fate)?]);
        metadata.insert(HAS_JOURNAL.into(), Value::Null);
        Ok(())
    }

    fn receipt(&self, fate: Fate) -> Result<Change> {
        Ok(Change::put(
            RECEIPTS,
            &self.id,
            encode(&Receipt {
                format: FORMAT,
                message: digest(&self.message),
                fate,
            })?,
        ))
    }

    fn has_expired(&self) -> bool {
        self.expires <= SystemTime::now()
    }
}

/// Finds where the turn stands and readies its journal. An unfinished turn's message and metadata replace `spec`'s.
pub(super) async fn establish(
    spec: &mut TurnSpec,
    opened: &Opened,
    has_journal: bool,
) -> Result<Standing> {
    let (tenure, intent) = (&opened.held.0, std::mem::take(&mut spec.intent));
    let (store, session, ttl) = (
        &*tenure.sessions.store,
        &*tenure.lease.session,
        tenure.sessions.options.journal_ttl,
    );
    let (id, decisions) = match intent {
        Intent::Anonymous => {
            return abandon(opened, has_journal)
                .await
                .map(|()| Standing::Anonymous);
        }
        Intent::Resume(decisions) => (None, decisions),
        Intent::Named(id) => (Some(id), Vec::new()),
    };
    if let Some(id) = &id {
        check_id("id of the turn", id)?;
        let Some(receipt) = bounded(store.find(session, RECEIPTS, id)).await? else {
            let (nonce, metadata) = (tenure.lease.token, spec.metadata.clone());
            let mut head = Head::new(id.clone(), nonce, spec.message.clone(), metadata, opened);
            let (changes, metadata) = head.save(ttl)?;
            tenure
                .write([vec![drop_journal()], changes].concat(), &metadata)
                .await?;
            return Ok(Standing::Unfinished(
                head.into(),
                Past {
                    nonce,
                    entries: Vec::new(),
                    decisions,
                },
            ));
        };
        let Receipt { message, fate, .. } =
            decode(&receipt.data, |receipt: &Receipt| receipt.format)?;
        match fate {
            _ if message != digest(&spec.message) => {
                return Err(Error::Input(format!(
                    "the turn {id:?} was begun with another message"
                )));
            }
            Fate::Unfinished => {}
            Fate::Stopped => return Err(Error::Stopped),
            Fate::Committed {
                output,
                agent,
                transfers,
                usage,
                turn,
            } => {
                let record = bounded(store.find(session, HISTORY, &turn))
                    .await?
                    .map(|entry| Record::decode(&entry.data));
                let items = record
                    .transpose()
                    .map_err(StoreError::permanent)?
                    .map(|r| r.items)
                    .unwrap_or_default();
                return Ok(Standing::Committed(
                    Reply {
                        output,
                        agent,
                        transfers,
                        usage,
                        items,
                    }
                    .into(),
                ));
            }
        }
    }

    let found = bounded(load(store, session)).await?;
    let is_current = |head: &Head| {
        id.as_ref().is_none_or(|id| *id == head.id)
            && head.after.as_deref() == opened.window.newest_key()
    };
    let (mut head, entries) = match (found.filter(|(head, _)| is_current(head)), &id) {
        (Some((head, _)), _) if head.has_expired() => {
            return abandon(opened, true)
                .await
                .and(Err(Error::NotResumable("its journal has expired")));
        }
        (Some(found), _) => found,
        (None, Some(_)) => {
            return Err(Error::NotResumable(
                "a later turn has overtaken it, or its journal has expired",
            ));
        }
        (None, None) => return Err(Error::NotResumable("the session has no unfinished turn")),
    };
    let mut undecided = head.waiting.clone();
    for decision in &decisions {
        decision.check(&undecided)?;
        undecided.retain(|pending| pending.id != decision.id);
    }
    spec.message = head.message.clone();
    head.metadata.append(&mut spec.metadata);
    spec.metadata = head.metadata.clone();
    let (changes, metadata) = head.save(ttl)?;
    tenure.write(changes, &metadata).await?;
    let past = Past {
        nonce: head.nonce,
        entries,
        decisions,
    };
    Ok(Standing::Unfinished(head.into(), past))
}

/// What the session's unfinished turn still waits for.
pub(super) async fn paused(store: &dyn SessionStore, session: &str) -> Result<Option<Pause>> {
    let head = load(store, session)
        .await?
        .map(|(head, _)| head)
        .filter(|head| !head.has_expired() && !head.waiting.is_empty());
    Ok(head.map(|head| Pause {
        turn: head.id,
        waiting: head.waiting,
        usage: Usage::default(),
    }))
}

async fn load(
    store: &dyn SessionStore,
    session: &str,
) -> Result<Option<(Head, Vec<(String, crate::journal::Entry)>)>> {
    let mut stored = store.read_all(session, JOURNAL).await?;
    let Some(at) = stored.iter().position(|entry| entry.key == HEAD) else {
        return Ok(None);
    };
    let mut head = decode(&stored.remove(at).data, |head: &Head| head.format)?;
    let read = |entry: crate::store::Entry| Ok((entry.key, decode(&entry.data, |_| FORMAT)?));
    let entries = stored
        .into_iter()
        .map(read)
        .collect::<Result<Vec<(String, crate::journal::Entry)>>>()?;
    let decided = std::collections::HashSet::<_>::from_iter(
        entries.iter().map(|(key, entry)| entry.id(head.nonce, key)),
    );
    head.waiting
        .retain(|pending| !decided.contains(&pending.id));
    Ok(Some((head, entries)))
}

async fn abandon(opened: &Opened, has_journal: bool) -> Result<()> {
    if !has_journal {
        return Ok(());
    }
    opened
        .held
        .0
        .write(
            vec![drop_journal()],
            &Metadata::from_iter([(HAS_JOURNAL.into(), Value::Null)]),
        )
        .await
}

fn drop_journal() -> Change {
    Change::Cut {
        log: JOURNAL.into(),
        after: 0,
    }
}

fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::other)
}

fn decode<T: DeserializeOwned>(json: &str, format: impl Fn(&T) -> u32) -> Result<T> {
    check_format(json, FORMAT, format)
        .map_err(|why| StoreError::permanent(format!("the journal cannot be read: {why}")))
}
