//! The recent turns of a session, and the cache that keeps them between turns.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use callspec_util::lock;
use hashlink::LinkedHashMap;

use super::record::Record;
use crate::error::StoreError;
use crate::store::{Entry, HISTORY, Select, SessionStore, Version};
use crate::{History, Result};

/// What the model is sent of a session.
#[derive(Default)]
pub(super) struct Window {
    /// The state of the session that this mirrors.
    pub(super) version: Option<Version>,
    pub(super) history: History,
    pub(super) agent: Option<Arc<str>>,
    /// For each turn in `history`, how many blocks it has there.
    turns: VecDeque<usize>,
    /// The position and key of the newest turn.
    newest: Option<(u32, String)>,
}

impl Window {
    /// Brings a cached window up to `version`, reading only what it lacks.
    pub(super) async fn refresh(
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
            // Turns never change and their keys never recur, so if ours is still there, so are all before it.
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
            self.add(position, key, &Record::decode(&data).map_err(unreadable)?);
        }
        self.slide(size);
        Ok(self)
    }

    /// Adds the turn that was just committed.
    pub(super) fn push(&mut self, key: String, record: &Record, size: u32) {
        self.add(self.turn_count().saturating_add(1), key, record);
        self.slide(size);
    }

    fn add(&mut self, position: u32, key: String, record: &Record) {
        self.history.append(&record.items);
        self.turns.push_back(record.items.block_count());
        self.agent.clone_from(&record.agent);
        self.newest = Some((position, key));
    }

    pub(super) fn newest_key(&self) -> Option<&str> {
        self.newest.as_ref().map(|(_, key)| key.as_str())
    }

    fn turn_count(&self) -> u32 {
        self.newest.as_ref().map_or(0, |(position, _)| *position)
    }

    /// Moves the start a quarter of the window at a time, so that the prefix of the request stays cacheable. It
    /// depends only on the number of turns, so every process sends the same.
    fn slide(&mut self, size: u32) {
        let (total, stride) = (self.turn_count(), (size / 4).max(1));
        let wanted = total.saturating_sub(
            total
                .saturating_sub(size)
                .div_ceil(stride)
                .saturating_mul(stride),
        );
        let excess = self.turns.len().saturating_sub(wanted as usize);
        self.history.settle(self.turns.drain(..excess).sum());
    }
}

/// Windows by session id. The least recently used go first.
#[derive(Default)]
pub(super) struct Cache(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    windows: LinkedHashMap<String, (Window, usize), std::hash::RandomState>,
    bytes: usize,
}

impl Cache {
    pub(super) fn take(&self, id: &str) -> Window {
        let mut kept = lock(&self.0);
        let (window, bytes) = kept.windows.remove(id).unwrap_or_default();
        kept.bytes -= bytes;
        window
    }

    /// Weighing and freeing a window walk all of it, so neither is done under the lock that every turn needs.
    pub(super) fn put(&self, id: &str, window: Window, max_bytes: usize) {
        let bytes = 2 * size_of::<Window>() + id.len() + window.history.weight();
        if window.version.is_none() || bytes > max_bytes {
            return;
        }
        let (mut evicted, id) = (Vec::new(), id.to_owned());
        let mut kept = lock(&self.0);
        kept.bytes += bytes;
        let mut next = kept.windows.insert(id, (window, bytes));
        while let Some((window, freed)) = next.take().or_else(|| kept.oldest_over(max_bytes)) {
            kept.bytes -= freed;
            evicted.push(window);
        }
        drop(kept);
    }
}

impl Kept {
    fn oldest_over(&mut self, max_bytes: usize) -> Option<(Window, usize)> {
        if self.bytes > max_bytes {
            self.windows.pop_front().map(|(_, oldest)| oldest)
        } else {
            None
        }
    }
}
