//! The part of a session that its models are sent: a checkpoint, and the turns that follow it.
//!
//! Each turn's record says where the next one starts. A rewind thus needs no more than cutting the
//! history, and every process sends the same.

use std::collections::VecDeque;
use std::sync::Arc;

use callspec_core::error::StoreError;
use callspec_core::store::{
    Change, ContextStart, Entry, HISTORY, Select, SessionStore, TurnRecord, Version,
};
use callspec_core::turn::{Checkpoints, Measurement};
use callspec_core::{History, Result};

use super::checkpoint::StoredCheckpoint;

/// The window of the runner that wrote the first format.
const FIRST_FORMAT_WINDOW: u32 = 40;
const PAGE: u32 = 64;

#[derive(Default)]
pub(crate) struct Window {
    /// The state of the session that this mirrors.
    pub(crate) version: Option<Version>,
    pub(crate) history: History,
    pub(crate) agent: Option<Arc<str>>,
    /// Of the session's last request.
    pub(crate) measurement: Option<Measurement>,
    start: ContextStart,
    /// How many of the first items of `history` are the checkpoint's.
    checkpoint_items: usize,
    /// For each turn that follows, how many items it has there.
    turns: VecDeque<usize>,
    /// The position and key of the newest turn.
    newest: Option<(u32, String)>,
}

/// A turn that is ready to be added to the history.
pub(crate) struct NewTurn {
    key: String,
    record: TurnRecord,
    /// Where this runner starts the next turn.
    start: ContextStart,
    checkpoint: Option<StoredCheckpoint>,
}

/// A turn that was read from the history.
pub(crate) struct ReadTurn {
    pub(crate) position: u32,
    pub(crate) key: String,
    pub(crate) record: TurnRecord,
}

/// A session's history, as a runner reads it.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub(crate) store: &'a dyn SessionStore,
    pub(crate) session: &'a str,
    /// The most turns, if the runner has such a limit. It then uses no checkpoint.
    pub(crate) max_turns: Option<u32>,
}

impl Window {
    /// Brings a cached window up to `version`, reading only what it lacks.
    pub(crate) async fn refresh(
        mut self,
        source: Source<'_>,
        version: Option<Version>,
    ) -> Result<Self> {
        let Some(now) = version else {
            return Ok(Self::default());
        };
        if self.version == version {
            return Ok(self);
        }
        let is_same_session = self
            .version
            .is_some_and(|then| then.incarnation == now.incarnation);
        if !is_same_session || !self.catch_up(source).await? {
            self = Self::load(source).await?;
        }
        self.version = version;
        Ok(self)
    }

    /// Adds the turns that others have committed. Returns false if it must be loaded afresh.
    async fn catch_up(&mut self, source: Source<'_>) -> Result<bool> {
        let Some((position, key)) = &self.newest else {
            return Ok(false);
        };
        let select = Select::After {
            position: position - 1,
            limit: PAGE,
        };
        let entries = source.store.read(source.session, HISTORY, &select).await?;
        // Turns never change and their keys never recur, so if ours is still there, so are all
        // before it.
        let is_anchored = entries
            .first()
            .is_some_and(|first| first.position == *position && first.key == *key);
        if !is_anchored || entries.len() == PAGE as usize {
            return Ok(false);
        }
        for entry in entries.into_iter().skip(1) {
            let turn = ReadTurn::decode(entry)?;
            match source.start_after(&turn) {
                Some(start) if start != self.start && source.max_turns.is_none() => {
                    return Ok(false);
                }
                start => self.add(turn.position, turn.key, &turn.record, start, None),
            }
        }
        Ok(true)
    }

    async fn load(source: Source<'_>) -> Result<Self> {
        // Newest first, until one says where to start. The newest usually does, and older ones may
        // be large.
        let mut turns = source.read_before(u32::MAX, 1).await?;
        let mut start = turns.first().and_then(|newest| source.start_after(newest));
        while start.is_none()
            && let Some(oldest) = turns.last().filter(|turn| turn.position > 1)
        {
            let page = source.read_before(oldest.position, PAGE).await?;
            if page.is_empty() {
                break;
            }
            start = page.iter().find_map(|turn| source.start_after(turn));
            turns.extend(page);
        }
        let mut window = Self {
            start: start.unwrap_or_default(),
            ..Self::default()
        };
        if let Some(key) = &window.start.checkpoint {
            match StoredCheckpoint::load(source.store, source.session, key).await? {
                Some(checkpoint) => window.history = checkpoint.items,
                // The history was copied without it, and still has all that it stood for.
                None => window.start = ContextStart::default(),
            }
            window.checkpoint_items = window.history.len();
        }
        if let Some(oldest) = turns.last() {
            let missing = oldest.position.saturating_sub(window.start.after + 1);
            if missing > 0 {
                turns.extend(source.read_before(oldest.position, missing).await?);
            }
        }
        for turn in turns.into_iter().rev() {
            window.add(turn.position, turn.key, &turn.record, None, None);
        }
        Ok(window)
    }

    /// Says in `record` where the next turn starts: behind the best of the turn's `checkpoints`
    /// that is made of the session's own items.
    pub(crate) fn prepare(
        &self,
        key: String,
        mut record: TurnRecord,
        checkpoints: &Checkpoints,
        max_turns: Option<u32>,
    ) -> NewTurn {
        let position = self.turn_count().saturating_add(1);
        let mut start = self.start.clone();
        let mut checkpoint = None;
        if let Some(size) = max_turns {
            start = sliding_start(position, size);
        } else if let Some((turns, items)) = self.abridge(&record.items, checkpoints) {
            let following = (self.turns.len() + 1 - turns) as u32;
            start = ContextStart::new(position - following, Some(key.clone()));
            checkpoint = Some(StoredCheckpoint::new(position, items));
        }
        // A window is this runner's own wish, and must not make others forget.
        let is_shared = max_turns.is_none() && start != ContextStart::default();
        record.context = is_shared.then(|| start.clone());
        record.size = checkpoints.measurement().or(self.measurement);
        NewTurn {
            key,
            record,
            start,
            checkpoint,
        }
    }

    /// How many turns a checkpoint reaches into once `new` is added, and what stands for the whole
    /// of those.
    fn abridge(&self, new: &History, checkpoints: &Checkpoints) -> Option<(usize, History)> {
        if checkpoints.is_empty() {
            return None;
        }
        let mut history = self.history.clone();
        history.append(new);
        let checkpoint = checkpoints.find(&history)?;
        let mut end = self.checkpoint_items;
        let mut turns = 0;
        while end < checkpoint.covers() {
            end += self.turns.get(turns).copied().unwrap_or_else(|| new.len());
            turns += 1;
        }
        let mut items = checkpoint.replacement().clone();
        items.append(&history.slice(checkpoint.covers()..end));
        Some((turns, items))
    }

    /// Adds the turn that was just committed.
    pub(crate) fn push(&mut self, turn: NewTurn) {
        let position = self.turn_count().saturating_add(1);

        let checkpoint = turn.checkpoint.map(|checkpoint| checkpoint.items);
        self.add(
            position,
            turn.key,
            &turn.record,
            Some(turn.start),
            checkpoint,
        );
    }

    /// Adds a turn, and drops those before the `start`, for which a new `checkpoint` may stand.
    fn add(
        &mut self,
        position: u32,
        key: String,
        record: &TurnRecord,
        start: Option<ContextStart>,
        checkpoint: Option<History>,
    ) {
        self.history.append(&record.items);
        self.turns.push_back(record.items.len());
        self.agent.clone_from(&record.agent);
        self.measurement = record.size;
        self.newest = Some((position, key));
        if let Some(start) = start {
            self.start = start;
        }
        let wanted = position.saturating_sub(self.start.after) as usize;
        let excess = self.turns.len().saturating_sub(wanted);
        let dropped: usize = self.turns.drain(..excess).sum();
        if checkpoint.is_some() || dropped > 0 && self.checkpoint_items > 0 {
            let rest = self
                .history
                .slice(self.checkpoint_items + dropped..usize::MAX);
            self.history =
                checkpoint.unwrap_or_else(|| self.history.slice(0..self.checkpoint_items));
            self.checkpoint_items = self.history.len();
            self.history.append(&rest);
            self.history.drop_oldest(0);
        } else {
            // This also makes it all part of the shared start, which the journal does not hash.
            self.history.drop_oldest(dropped);
        }
    }

    pub(crate) fn newest_key(&self) -> Option<&str> {
        self.newest.as_ref().map(|(_, key)| key.as_str())
    }

    pub(crate) fn turn_count(&self) -> u32 {
        self.newest.as_ref().map_or(0, |(position, _)| *position)
    }
}

impl NewTurn {
    pub(crate) fn is_empty(&self) -> bool {
        self.record.items.is_empty() && self.checkpoint.is_none()
    }

    pub(crate) fn changes(&self) -> Result<Vec<Change>> {
        let mut changes = vec![Change::put(HISTORY, &self.key, self.record.encode()?)];
        if let Some(checkpoint) = &self.checkpoint {
            changes.push(checkpoint.put(&self.key)?);
        }
        Ok(changes)
    }
}

impl ReadTurn {
    pub(crate) fn decode(entry: Entry) -> Result<Self> {
        let Entry {
            position,
            key,
            data,
        } = entry;
        let record = TurnRecord::decode(&data).map_err(|why| {
            StoreError::permanent(format!("turn {position} cannot be read: {why}"))
        })?;
        Ok(Self {
            position,
            key,
            record,
        })
    }
}

impl Source<'_> {
    /// Newest first.
    async fn read_before(&self, position: u32, limit: u32) -> Result<Vec<ReadTurn>> {
        let select = Select::Before { position, limit };
        let entries = self.store.read(self.session, HISTORY, &select).await?;
        entries.into_iter().map(ReadTurn::decode).collect()
    }

    /// Where the turn after `turn` starts, if that can be told from it.
    fn start_after(&self, turn: &ReadTurn) -> Option<ContextStart> {
        let of_format = turn
            .record
            .is_of_first_format()
            .then_some(FIRST_FORMAT_WINDOW);
        match self.max_turns.or(of_format) {
            Some(size) => Some(sliding_start(turn.position, size)),
            // Turns that were written anew by hand may stand earlier than they did.
            None => turn
                .record
                .context
                .clone()
                .filter(|start| start.after <= turn.position),
        }
    }
}

/// The start of a window of `size` over `total` turns. It moves a quarter of the window at a time,
/// so that the prefix of the request stays cacheable.
fn sliding_start(total: u32, size: u32) -> ContextStart {
    let stride = (size / 4).max(1);
    let strides_taken = total.saturating_sub(size).div_ceil(stride);
    ContextStart::new(strides_taken.saturating_mul(stride).min(total), None)
}
