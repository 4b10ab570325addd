//! Handing recorded results to the flow in the order in which they first came.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::entry::{JournalEntry, StoredOutput};
use super::position::Position;

/// How much longer than the first time a flow may take to come to the next entry.
const PATIENCE: Duration = Duration::from_secs(10);

/// What has yet to be replayed.
#[derive(Default)]
pub(super) struct Replay {
    /// By the key of the tool or step that the entries happened in. None is empty.
    queues: HashMap<String, ReplayQueue>,
    /// The queues whose first entry was handed out during the current poll.
    delivered: Vec<String>,
    /// The queues that have waiters.
    blocked: HashSet<String>,
    /// When an entry was last handed out, or the wait began.
    moved_at: Option<Instant>,
    /// The keys of the entries that this run does without.
    skipped: HashSet<String>,
}

#[derive(Default)]
struct ReplayQueue {
    entries: VecDeque<Queued>,
    /// By the key of the operation that waits.
    waiters: HashMap<String, Waiter>,
}

struct Queued {
    key: String,
    /// How long it took to come, the first time.
    gap: Duration,
    /// How many things must have begun before it.
    begun: usize,
}

struct Waiter {
    position: Arc<Position>,
    waker: Waker,
}

impl Replay {
    pub(super) fn new(entries: &[(String, JournalEntry)]) -> Self {
        let mut replay = Self::default();
        for (key, entry) in entries {
            if !matches!(entry.output, StoredOutput::Started) {
                let queue = replay.queues.entry(entry.within.clone()).or_default();
                queue.entries.push_back(Queued {
                    key: key.clone(),
                    gap: entry.gap,
                    begun: entry.begun,
                });
            }
        }
        replay
    }

    /// Whether the tool or step with this key has entries left.
    pub(super) fn has_entries_within(&self, key: &str) -> bool {
        self.queues.contains_key(key)
    }

    pub(super) fn has_undelivered_within(&self, key: &str) -> bool {
        let delivered = self
            .delivered
            .iter()
            .filter(|within| *within == key)
            .count();
        self.queues
            .get(key)
            .is_some_and(|queue| queue.entries.len() > delivered)
    }

    pub(super) fn is_skipped(&self, key: &str) -> bool {
        self.skipped.contains(key)
    }

    /// Ready when the entry of `position` is next. If it has none, ready when its queue is through.
    pub(super) fn poll_turn(&mut self, position: &Arc<Position>, cx: &mut Context<'_>) -> Poll<()> {
        let within = position.within_key();
        let Some(queue) = self.queues.get_mut(within) else {
            return Poll::Ready(());
        };
        if queue
            .entries
            .front()
            .is_some_and(|next| next.is_due_for(position))
        {
            self.delivered.push(within.to_owned());
            return Poll::Ready(());
        }
        let waiter = Waiter {
            position: position.clone(),
            waker: cx.waker().clone(),
        };
        queue.waiters.insert(position.key().to_owned(), waiter);
        if self.blocked.is_empty() {
            self.moved_at = Some(Instant::now());
        }
        self.blocked.insert(within.to_owned());
        Poll::Pending
    }

    pub(super) fn remove_waiter(&mut self, position: &Position) {
        if let Some(queue) = self.queues.get_mut(position.within_key()) {
            queue.waiters.remove(position.key());
            if queue.waiters.is_empty() {
                self.blocked.remove(position.within_key());
            }
        }
    }

    /// Moves on, now that the flow has acted on what it was handed.
    pub(super) fn advance(&mut self) {
        for within in std::mem::take(&mut self.delivered) {
            self.pop(&within);
        }
        for queue in self.blocked_queues() {
            if let Some((next, waiter)) = queue.next_with_waiter()
                && next.is_due_for(&waiter.position)
            {
                waiter.waker.wake_by_ref();
            }
        }
    }

    fn pop(&mut self, within: &str) -> Option<Queued> {
        self.moved_at = Some(Instant::now());
        let queue = self.queues.get_mut(within)?;
        let first = queue.entries.pop_front();
        if queue.entries.is_empty() {
            for waiter in self.queues.remove(within)?.waiters.into_values() {
                waiter.waker.wake();
            }
            self.blocked.remove(within);
        }
        first
    }

    pub(super) fn is_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// When the operations that wait have waited too long.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let gaps = self
            .blocked_queues()
            .filter_map(|queue| Some(queue.entries.front()?.gap));
        self.moved_at?
            .checked_add(gaps.max()?.saturating_add(PATIENCE))
    }

    pub(super) fn wakers(&self) -> impl Iterator<Item = &Waker> {
        self.waiters().map(|waiter| &waiter.waker)
    }

    /// Gets past an entry that the flow does not come to, if it had followed from one of the
    /// `forgotten` ones. Returns its key if it is dropped.
    ///
    /// # Errors
    /// The place that waits, if the flow has diverged.
    pub(super) fn unblock(
        &mut self,
        forgotten: &BTreeSet<String>,
    ) -> Result<Option<String>, String> {
        let retry = self
            .waiters()
            .find(|waiter| forgotten.contains(waiter.position.key()));
        let Some(within) = retry.map(|waiter| waiter.position.within_key().to_owned()) else {
            let places = self.waiters().map(|waiter| waiter.position.to_string());
            return Err(places.min().unwrap_or_default());
        };
        let mut dropped = None;
        if let Some(queue) = self.queues.get_mut(&within) {
            if queue.next_with_waiter().is_some() {
                queue.entries[0].begun = 0;
                self.moved_at = Some(Instant::now());
            } else {
                dropped = self.pop(&within).map(|entry| entry.key);
            }
        }
        self.skipped.extend(dropped.clone());
        self.advance();
        Ok(dropped)
    }

    fn blocked_queues(&self) -> impl Iterator<Item = &ReplayQueue> {
        self.blocked
            .iter()
            .filter_map(|within| self.queues.get(within))
    }

    fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.blocked_queues()
            .flat_map(|queue| queue.waiters.values())
    }
}

impl ReplayQueue {
    fn next_with_waiter(&self) -> Option<(&Queued, &Waiter)> {
        let next = self.entries.front()?;
        Some((next, self.waiters.get(&next.key)?))
    }
}

impl Queued {
    fn is_due_for(&self, position: &Position) -> bool {
        self.key == position.key() && position.begun() >= self.begun
    }
}
