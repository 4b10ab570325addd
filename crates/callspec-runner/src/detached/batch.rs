//! The stored form of a detached turn's events.
//!
//! The log starts with a batch that has all that is kept, and each later batch adds to it. Now and
//! then the writer starts the log anew, which bounds it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use callspec_core::Result;
use callspec_core::error::StoreError;
use callspec_core::store::{Change, Entry, Select, SessionStore, SessionStoreExt};
use callspec_util::json::read_versioned;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::log::{Chunk, EventLog};
use crate::wait::with_store_timeout;

pub(super) const EVENTS: &str = "events";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Batch<C = Vec<Chunk>> {
    format: u32,
    pub(super) source: Source,
    pub(super) state: RunState,
    pub(super) is_unwatched: bool,
    /// By the writer's clock.
    written_at: SystemTime,
    /// The highest cursor so far.
    pub(super) newest: u64,
    /// Set in the first batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    whole: Option<EventLog>,
    chunks: C,
}

/// A batch that is read for what it says of its run. Its chunks stay JSON.
pub(super) type Unparsed = Batch<Option<Box<RawValue>>>;

/// The run of a turn that writes the batches.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Source {
    /// The same in every run of the turn.
    pub(super) turn: Uuid,
    pub(super) run: Uuid,
    pub(super) owner: Option<Arc<str>>,
    /// It writes several times within this, for as long as it lives.
    pub(super) lease_ttl: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RunState {
    Running,
    Ended,
}

impl Batch {
    pub(super) fn whole(source: Source, state: RunState, log: EventLog) -> Self {
        let mut batch = Self::more(source, state, log.newest, Vec::new());
        batch.whole = Some(log);
        batch
    }

    pub(super) fn more(source: Source, state: RunState, newest: u64, chunks: Vec<Chunk>) -> Self {
        Self {
            format: FORMAT,
            source,
            state,
            is_unwatched: false,
            written_at: SystemTime::now(),
            newest,
            whole: None,
            chunks,
        }
    }

    /// Adds events that the writer's own log does not have yet.
    pub(super) fn end_with(&mut self, more: &EventLog) {
        self.chunks.extend(more.chunks_after(0));
        self.newest = more.newest;
        self.state = RunState::Ended;
    }

    pub(super) fn is_whole(&self) -> bool {
        self.whole.is_some()
    }

    pub(super) fn changes(&self) -> Result<Vec<Change>> {
        let mut changes = Vec::from_iter(self.is_whole().then(remove_events));
        let key = fastrand::u64(..).to_string();
        changes.push(Change::put(EVENTS, key, serde_json::to_string(self)?));
        Ok(changes)
    }

    pub(super) fn add_to(&mut self, log: &mut EventLog) {
        if let Some(whole) = self.whole.take() {
            *log = whole;
        }
        log.append(&self.chunks);
    }

    pub(super) async fn newest(
        store: &dyn SessionStore,
        session: &str,
    ) -> Result<Option<Unparsed>> {
        let newest = Select::Before {
            position: u32::MAX,
            limit: 1,
        };
        let entries = store.read(session, EVENTS, &newest).await?;
        entries.first().map(Unparsed::decode).transpose()
    }

    pub(super) async fn read_log(store: &dyn SessionStore, session: &str) -> Result<EventLog> {
        let mut log = EventLog::default();
        for entry in store.read_all(session, EVENTS).await? {
            Self::decode(&entry)?.add_to(&mut log);
        }
        Ok(log)
    }
}

impl<C: DeserializeOwned> Batch<C> {
    pub(super) fn into_chunks(self) -> C {
        self.chunks
    }

    /// For the newest batch: whether its turn can be taken to be running.
    pub(super) fn is_alive(&self) -> bool {
        self.state == RunState::Running && self.age() < self.source.lease_ttl
    }

    /// How long ago it was written, if the clocks agree.
    pub(super) fn age(&self) -> Duration {
        self.written_at.elapsed().unwrap_or_default()
    }

    pub(super) fn decode(entry: &Entry) -> Result<Self> {
        read_versioned(&entry.data, FORMAT, |batch: &Self| batch.format)
            .map_err(|why| StoreError::permanent(format!("a turn's events cannot be read: {why}")))
    }
}

/// Whether the session's stored events are those of `turn`.
pub(crate) async fn was_published(
    store: &dyn SessionStore,
    session: &str,
    turn: Uuid,
) -> Result<bool> {
    let newest = with_store_timeout(Batch::newest(store, session)).await?;
    Ok(newest.is_some_and(|batch| batch.source.turn == turn))
}

pub(crate) fn remove_events() -> Change {
    Change::Cut {
        log: EVENTS.into(),
        after: 0,
    }
}
