//! The recent turns of a session.

use std::collections::VecDeque;
use std::sync::Arc;

use callspec_core::error::StoreError;
use callspec_core::store::{Entry, HISTORY, Select, SessionStore, TurnRecord, Version};
use callspec_core::{History, Result};

/// What the model is sent of a session.
#[derive(Default)]
pub(crate) struct Window {
    /// The state of the session that this mirrors.
    pub(crate) version: Option<Version>,
    pub(crate) history: History,
    pub(crate) agent: Option<Arc<str>>,
    /// For each turn in `history`, how many items it has there.
    turns: VecDeque<usize>,
    /// The position and key of the newest turn.
    newest: Option<(u32, String)>,
}

impl Window {
    /// Brings a cached window up to `version`, reading only what it lacks.
    pub(crate) async fn refresh(
        mut self,
        store: &dyn SessionStore,
        id: &str,
        version: Option<Version>,
        size: u32,
    ) -> Result<Self> {
        let Some(now) = version else {
            return Ok(Self::default());
        };
        if self.version == version {
            return Ok(self);
        }
        let same_session = self
            .version
            .is_some_and(|then| then.incarnation == now.incarnation);
        if let Some((position, key)) = self.newest.as_ref().filter(|_| same_session) {
            // Turns never change and their keys never recur, so if ours is still there, so are all
            // before it.
            let limit = size.saturating_add(2);
            let entries = store
                .read(
                    id,
                    HISTORY,
                    &Select::After {
                        position: position - 1,
                        limit,
                    },
                )
                .await?;
            let anchored = entries
                .first()
                .is_some_and(|first| first.position == *position && first.key == *key);
            if anchored && entries.len() < limit as usize {
                self.version = version;
                return self.extend(entries.into_iter().skip(1), size);
            }
        }
        // The newest turn is read even for a window of none: it names the active agent.
        let entries = store
            .read(
                id,
                HISTORY,
                &Select::Before {
                    position: u32::MAX,
                    limit: size.max(1),
                },
            )
            .await?;
        Self {
            version,
            ..Self::default()
        }
        .extend(entries.into_iter().rev(), size)
    }

    fn extend(mut self, entries: impl Iterator<Item = Entry>, size: u32) -> Result<Self> {
        for Entry {
            position,
            key,
            data,
        } in entries
        {
            let unreadable =
                |why| StoreError::permanent(format!("turn {position} cannot be read: {why}"));
            self.add(
                position,
                key,
                &TurnRecord::decode(&data).map_err(unreadable)?,
            );
        }
        self.slide(size);
        Ok(self)
    }

    /// Adds the turn that was just committed.
    pub(crate) fn push(&mut self, key: String, record: &TurnRecord, size: u32) {
        self.add(self.turn_count().saturating_add(1), key, record);
        self.slide(size);
    }

    fn add(&mut self, position: u32, key: String, record: &TurnRecord) {
        self.history.append(&record.items);
        self.turns.push_back(record.items.len());
        self.agent.clone_from(&record.agent);
        self.newest = Some((position, key));
    }

    pub(crate) fn newest_key(&self) -> Option<&str> {
        self.newest.as_ref().map(|(_, key)| key.as_str())
    }

    pub(crate) fn turn_count(&self) -> u32 {
        self.newest.as_ref().map_or(0, |(position, _)| *position)
    }

    /// Moves the start a quarter of the window at a time, so that the prefix of the request stays
    /// cacheable. It depends only on the number of turns, so every process sends the same.
    fn slide(&mut self, size: u32) {
        let total = self.turn_count();
        let stride = (size / 4).max(1);
        let strides_taken = total.saturating_sub(size).div_ceil(stride);
        let wanted = total.saturating_sub(strides_taken.saturating_mul(stride));
        let excess = self.turns.len().saturating_sub(wanted as usize);
        self.history.drop_oldest(self.turns.drain(..excess).sum());
    }
}
