//! The stored form of what stands for a session's earlier turns.

use callspec_core::error::StoreError;
use callspec_core::store::{Change, Entry, SessionStore, SessionStoreExt};
use callspec_core::{History, Result};
use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};

/// The log of checkpoints, each under the key of the turn that committed it.
const CHECKPOINTS: &str = "checkpoints";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredCheckpoint {
    format: u32,
    /// The position of the turn that committed it.
    turn: u32,
    /// A summary, and whatever else is still sent of the turns that it stands for.
    pub(super) items: History,
}

impl StoredCheckpoint {
    pub(super) fn new(turn: u32, items: History) -> Self {
        Self {
            format: FORMAT,
            turn,
            items,
        }
    }

    pub(super) fn put(&self, key: &str) -> Result<Change> {
        Ok(Change::put(CHECKPOINTS, key, serde_json::to_string(self)?))
    }

    pub(super) async fn load(
        store: &dyn SessionStore,
        session: &str,
        key: &str,
    ) -> Result<Option<Self>> {
        let entry = store.find(session, CHECKPOINTS, key).await?;
        entry.as_ref().map(Self::decode).transpose()
    }

    /// The writes that remove those of the turns past the position `turn`.
    pub(crate) async fn remove_after(
        store: &dyn SessionStore,
        session: &str,
        turn: u32,
    ) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for entry in store.read_all(session, CHECKPOINTS).await? {
            if Self::decode(&entry)?.turn > turn {
                changes.push(Change::Remove {
                    log: CHECKPOINTS.into(),
                    key: entry.key,
                });
            }
        }
        Ok(changes)
    }

    fn decode(entry: &Entry) -> Result<Self> {
        read_versioned(&entry.data, FORMAT, |stored: &Self| stored.format)
            .map_err(|why| StoreError::permanent(format!("a checkpoint cannot be read: {why}")))
    }
}
