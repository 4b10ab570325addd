use std::collections::HashMap;
use std::sync::Arc;

use callspec_core::store::{Change, Entry, Select};

/// Roughly what the structures around an entry or a session take.
pub(crate) const OVERHEAD_BYTES: usize = 160;

pub(crate) fn entry_bytes(key: &str, data: &str) -> usize {
    OVERHEAD_BYTES + 2 * key.len() + data.len()
}

#[derive(Default)]
pub(crate) struct Log {
    /// In order of position. Shared, so that a reader copies them after it has let go of the
    /// store's lock.
    entries: Vec<Arc<Entry>>,
    positions: HashMap<String, u32>,
    bytes: usize,
}

impl Log {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn apply(&mut self, change: Change) {
        let removed = match change {
            Change::Put { key, data, .. } => return self.put(key, data),
            Change::Remove { key, .. } => self.index_of(&key).map_or(0..0, |at| at..at + 1),
            Change::Cut { after, .. } => self.count_up_to(after)..self.entries.len(),
        };
        for entry in self.entries.drain(removed) {
            self.bytes -= entry_bytes(&entry.key, &entry.data);
            self.positions.remove(&entry.key);
        }
    }

    pub(crate) fn read(&self, select: &Select) -> Vec<Arc<Entry>> {
        match *select {
            Select::Key(ref key) => match self.index_of(key) {
                Some(at) => vec![self.entries[at].clone()],
                None => Vec::new(),
            },
            Select::After { position, limit } => {
                let later = &self.entries[self.count_up_to(position)..];
                later.iter().take(limit as usize).cloned().collect()
            }
            Select::Before { position, limit } => {
                let earlier = &self.entries[..self.count_up_to(position.saturating_sub(1))];
                earlier.iter().rev().take(limit as usize).cloned().collect()
            }
        }
    }

    fn put(&mut self, key: String, mut data: String) {
        data.shrink_to_fit();
        self.bytes += entry_bytes(&key, &data);
        if let Some(at) = self.index_of(&key) {
            let entry = Arc::make_mut(&mut self.entries[at]);
            self.bytes -= entry_bytes(&key, &entry.data);
            entry.data = data;
            return;
        }
        let position = self.entries.last().map_or(1, |last| last.position + 1);
        self.positions.insert(key.clone(), position);
        self.entries.push(Arc::new(Entry {
            position,
            key,
            data,
        }));
    }

    fn index_of(&self, key: &str) -> Option<usize> {
        self.positions
            .get(key)
            .map(|&position| self.count_up_to(position) - 1)
    }

    fn count_up_to(&self, position: u32) -> usize {
        self.entries
            .partition_point(|entry| entry.position <= position)
    }
}
