use std::collections::{BTreeMap, HashSet};

use callspec_util::json::read_versioned;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Change, Entry, Expect, HISTORY, Select, SessionStore, Version, Write, check_id};
use super::{TurnRecord, parse_metadata};
use crate::{Error, Result};

const FORMAT: u32 = 1;
const PAGE: u32 = 1000;
const EXPORT_ATTEMPTS: usize = 5;
const READS_AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize)]
struct Export {
    format: u32,
    id: String,
    owner: Option<String>,
    metadata: String,
    logs: BTreeMap<String, Vec<ExportedEntry>>,
}

#[derive(Serialize, Deserialize)]
struct ExportedEntry {
    key: String,
    data: String,
}

/// What every [`SessionStore`] can do besides.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("Hello.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let runner = Runner::agent(&agent("Clerk").build()?);
/// # callspec::block_on(async move {
/// let store = MemoryStore::new();
/// runner.store(store.clone()).run("chat-7", "Hi").await?;
///
/// let backup = store.export("chat-7").await?.expect("the session exists");
/// assert_eq!(MemoryStore::new().import(&backup).await?, "chat-7");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
pub trait SessionStoreExt: SessionStore {
    /// A whole log, oldest first.
    fn read_all(&self, id: &str, log: &str) -> impl Future<Output = Result<Vec<Entry>>> + Send {
        async move {
            let mut entries: Vec<Entry> = Vec::new();
            loop {
                let position = entries.last().map_or(0, |last| last.position);
                let page = self
                    .read(
                        id,
                        log,
                        &Select::After {
                            position,
                            limit: PAGE,
                        },
                    )
                    .await?;
                let is_last = page.len() < PAGE as usize;
                entries.extend(page);
                if is_last {
                    return Ok(entries);
                }
            }
        }
    }

    /// The entry with this key.
    fn find(
        &self,
        id: &str,
        log: &str,
        key: &str,
    ) -> impl Future<Output = Result<Option<Entry>>> + Send {
        async move {
            Ok(self
                .read(id, log, &Select::Key(key.to_owned()))
                .await?
                .pop())
        }
    }

    /// One state of a session, with all its logs, as JSON. `None` if it does not exist or has
    /// moved.
    ///
    /// Fails with [`Error::Conflict`] if the session keeps changing while it is read.
    fn export(&self, id: &str) -> impl Future<Output = Result<Option<String>>> + Send {
        async move { Ok(snapshot(self, id).await?.map(|(json, _)| json)) }
    }

    /// Moves a session to the store `to`, also while turns are arriving. Returns whether there was
    /// one to move. Afterwards a turn on this store fails with [`Error::SessionMoved`].
    ///
    /// Fails with [`Error::SessionBusy`] while a turn runs on it, and with [`Error::Conflict`] if
    /// `to` has another session of this id. No failure loses anything, and it can be called again.
    fn move_to(
        &self,
        id: &str,
        to: &dyn SessionStore,
    ) -> impl Future<Output = Result<bool>> + Send {
        super::moving::move_session(self, id, to)
    }

    /// Creates a session from an [`export`](SessionStoreExt::export), whole or not at all, and
    /// gives its id.
    ///
    /// Fails with [`Error::Conflict`] if the id is taken, and with [`Error::Input`] if `json` is
    /// not an export.
    fn import(&self, json: &str) -> impl Future<Output = Result<String>> + Send {
        async move {
            let write = read_export(json.trim_start_matches('\u{feff}'))?;
            self.write(&write).await?;
            Ok(write.session)
        }
    }
}

impl<S: SessionStore + ?Sized> SessionStoreExt for S {}

/// A session's export, and the version that it is of.
pub(super) async fn snapshot<S: SessionStore + ?Sized>(
    store: &S,
    id: &str,
) -> Result<Option<(String, Version)>> {
    for _ in 0..EXPORT_ATTEMPTS {
        let Some(session) = store
            .session(id)
            .await?
            .filter(|session| !session.has_moved())
        else {
            return Ok(None);
        };
        let logs = read_logs(store, id).await?;
        if store
            .session(id)
            .await?
            .is_some_and(|now| now.version == session.version)
        {
            let export = Export {
                format: FORMAT,
                id: session.id,
                owner: session.owner,
                metadata: session.metadata,
                logs,
            };
            return Ok(Some((serde_json::to_string(&export)?, session.version)));
        }
    }
    Err(Error::Conflict)
}

/// Several at a time, since a running turn leaves only short gaps between its writes.
async fn read_logs<S: SessionStore + ?Sized>(
    store: &S,
    id: &str,
) -> Result<BTreeMap<String, Vec<ExportedEntry>>> {
    let read = async |log: String| {
        let entries = store.read_all(id, &log).await?.into_iter();
        let entries = entries.map(|Entry { key, data, .. }| ExportedEntry { key, data });
        Ok((log, entries.collect()))
    };
    let reads = Vec::from_iter(store.logs(id).await?.into_iter().map(read));
    stream::iter(reads)
        .buffer_unordered(READS_AT_ONCE)
        .try_collect()
        .await
}

pub(super) fn read_export(json: &str) -> Result<Write> {
    let refuse = |why: &dyn std::fmt::Display| {
        Error::Input(format!("this is not a session that can be imported: {why}"))
    };
    let export: Export = read_versioned(json, FORMAT, |export: &Export| export.format)
        .map_err(|why| refuse(&why))?;
    check_id("session id", &export.id)?;
    if let Some(owner) = &export.owner {
        check_id("owner", owner)?;
    }
    parse_metadata(&export.metadata).map_err(|why| refuse(&why))?;
    let mut changes = Vec::new();
    for (log, entries) in export.logs {
        check_id("name of a log", &log)?;
        let mut keys = HashSet::new();
        for ExportedEntry { key, data } in entries {
            check_id("key of an entry", &key)?;
            if !keys.insert(key.clone()) {
                return Err(refuse(&format_args!(
                    "the log {log:?} has the key {key:?} twice"
                )));
            }
            if log == HISTORY {
                TurnRecord::decode(&data)
                    .map_err(|why| refuse(&format_args!("the turn {key:?}: {why}")))?;
            }
            changes.push(Change::put(&log, key, data));
        }
    }
    let owner = export.owner;
    let metadata = Some(export.metadata);
    Ok(Write {
        owner,
        metadata,
        expect: Expect::Absent,
        ..Write::new(export.id, changes)
    })
}
