//! Shorter forms of the start of a conversation.
//!
//! # How it works
//!
//! A history is never shortened in place. A [`Checkpoint`] says that some first items may be
//! replaced by others, and names those items by a digest. It thus applies to every history that
//! starts with them: in a parallel call, in a later phase, and in a resumed run of the turn.
//!
//! # What must stay true
//!
//! - A replacement is made from the items that it covers, and from no others. A checkpoint that
//!   applies to the session's own history therefore holds no scratch work, and can be committed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use callspec_util::lock;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use crate::History;
use crate::size::Measurement;

/// A replacement for the first items of a history. [`Prefixes::checkpoint`] makes one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    covers: usize,
    digest: u64,
    /// How many items the history had when this was made.
    made_at: usize,
    replacement: History,
}

/// The digests of a history's starts. They take one walk over it, and then any number of
/// checkpoints can be made.
#[derive(Debug)]
pub struct Prefixes(Vec<u64>);

impl Prefixes {
    /// Those of `history`.
    pub fn of(history: &History) -> Self {
        Self(history.prefix_digests().collect())
    }

    /// Lets `replacement` stand for the first `covers` items.
    pub fn checkpoint(&self, covers: usize, replacement: History) -> Checkpoint {
        Checkpoint {
            covers,
            digest: self.0.get(covers).copied().unwrap_or_default(),
            made_at: self.0.len() - 1,
            replacement,
        }
    }
}

impl Checkpoint {
    /// How many items it replaces.
    pub fn covers(&self) -> usize {
        self.covers
    }

    /// What replaces them.
    pub fn replacement(&self) -> &History {
        &self.replacement
    }
}

/// The checkpoints that the calls of one turn share.
#[derive(Debug, Default)]
pub struct Checkpoints {
    state: Mutex<State>,
    has_window: OnceLock<()>,
}

#[derive(Debug, Default)]
struct State {
    list: Vec<Checkpoint>,
    /// Of the newest request that saw the session.
    measurement: Option<Measurement>,
    /// The smallest window that any of the turn's models is known to have.
    window: Option<u64>,
    has_backlog: bool,
    /// By the digest of the items that a call is summarising.
    locks: HashMap<u64, Arc<tokio::sync::Mutex<()>>>,
}

impl Checkpoints {
    /// Adds checkpoints, such as those of an earlier run of the turn.
    pub fn extend(&self, checkpoints: impl IntoIterator<Item = Checkpoint>) {
        lock(&self.state).list.extend(checkpoints);
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        lock(&self.state).list.is_empty()
    }

    /// All but the first `count`, oldest first.
    pub fn after(&self, count: usize) -> Vec<Checkpoint> {
        lock(&self.state).list.iter().skip(count).cloned().collect()
    }

    /// Of those that apply to `history`, the newest that covers the most.
    pub fn find(&self, history: &History) -> Option<Checkpoint> {
        self.find_among(history, |_| true)
    }

    /// As [`find`](Checkpoints::find), but as it was when the history had come just this far.
    pub(crate) fn find_for_replay(&self, history: &History) -> Option<Checkpoint> {
        let length = history.len();
        self.find_among(history, |checkpoint| checkpoint.made_at <= length)
    }

    fn find_among(
        &self,
        history: &History,
        is_eligible: impl Fn(&Checkpoint) -> bool,
    ) -> Option<Checkpoint> {
        let longest = lock(&self.state).list.iter().map(|it| it.covers).max()?;
        let digests = Vec::from_iter(history.prefix_digests().take(longest + 1));
        let state = lock(&self.state);
        let applies = |it: &&Checkpoint| digests.get(it.covers) == Some(&it.digest);
        let candidates = state.list.iter().filter(applies);
        candidates
            .filter(|it| is_eligible(it))
            .max_by_key(|it| it.covers)
            .cloned()
    }

    /// Waits until no other call is summarising the first `covers` items of `history`.
    pub(crate) async fn lock(&self, history: &History, covers: usize) -> OwnedMutexGuard<()> {
        let digest = history.prefix_digests().nth(covers).unwrap_or_default();
        let of_prefix = lock(&self.state).locks.entry(digest).or_default().clone();
        of_prefix.lock_owned().await
    }

    /// The size of the newest request that saw the session.
    pub fn measurement(&self) -> Option<Measurement> {
        lock(&self.state).measurement
    }

    /// Sets that size.
    pub fn set_measurement(&self, measurement: Option<Measurement>) {
        lock(&self.state).measurement = measurement;
    }

    /// The smallest context window that any of the turn's models is known to have.
    pub fn window(&self) -> Option<u64> {
        lock(&self.state).window
    }

    pub(crate) fn note_window(&self, tokens: u64) {
        let window = &mut lock(&self.state).window;
        *window = Some(window.map_or(tokens, |smallest| smallest.min(tokens)));
    }

    /// Whether there is more to summarise than one request takes.
    pub fn has_backlog(&self) -> bool {
        lock(&self.state).has_backlog
    }

    /// Notes that there is.
    pub fn note_backlog(&self) {
        lock(&self.state).has_backlog = true;
    }

    /// Notes that the runner sends a window of recent turns, and would rather forget than pay.
    pub fn prefer_forgetting(&self) {
        self.has_window.get_or_init(|| ());
    }

    pub(crate) fn prefers_forgetting(&self) -> bool {
        self.has_window.get().is_some()
    }
}
