//! Handing recorded results to the flow in the order in which they first came.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::entry::{JournalEntry, StoredOutput};
use super::position::Position;

/// What has yet to be replayed.
#[derive(Default)]
pub(super) struct Replay {
    /// By the key of the tool or step that the entries happened in.
    queues: HashMap<String, ReplayQueue>,
    /// The queues whose first entry was handed out during the current poll.
    delivered: Vec<String>,
    /// Operations that are first in their queue, but would come before something has begun.
    too_early: Vec<EarlyOperation>,
}

#[derive(Default)]
struct ReplayQueue {
    entries: VecDeque<Queued>,
    /// By the key of the operation that waits.
    wakers: HashMap<String, Waker>,
}

#[derive(Clone)]
pub(super) struct Queued {
    pub(super) key: String,
    /// How long it took to come, the first time.
    pub(super) gap: Duration,
}

struct EarlyOperation {
    position: Arc<Position>,
    needs_begun: usize,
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
                });
            }
        }
        replay
    }

    /// The entry that is next in the tool or step with this key.
    pub(super) fn next_within(&self, key: &str) -> Option<&Queued> {
        self.queues.get(key)?.entries.front()
    }

    /// Ready when `entry` is next. With no entry, ready when its queue is through.
    pub(super) fn poll_turn(
        &mut self,
        position: &Arc<Position>,
        entry: Option<&JournalEntry>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let Some(queue) = self.queues.get_mut(position.within_key()) else {
            return Poll::Ready(());
        };
        let is_next = queue
            .entries
            .front()
            .is_some_and(|next| next.key == position.key());
        match entry.filter(|_| is_next) {
            Some(entry) if position.begun() >= entry.begun => {
                self.delivered.push(position.within_key().to_owned());
                return Poll::Ready(());
            }
            Some(entry) => self.too_early.push(EarlyOperation {
                position: position.clone(),
                needs_begun: entry.begun,
                waker: cx.waker().clone(),
            }),
            None => {
                queue
                    .wakers
                    .insert(position.key().to_owned(), cx.waker().clone());
            }
        }
        Poll::Pending
    }

    /// Moves on, now that the flow has acted on what it was handed.
    pub(super) fn advance(&mut self) {
        for within in std::mem::take(&mut self.delivered) {
            let Some(queue) = self.queues.get_mut(&within) else {
                continue;
            };
            queue.entries.pop_front();
            if let Some(next) = queue.entries.front() {
                if let Some(waker) = queue.wakers.remove(&next.key) {
                    waker.wake();
                }
            } else if let Some(finished) = self.queues.remove(&within) {
                finished.wakers.into_values().for_each(Waker::wake);
            }
        }
        let is_due = |early: &mut EarlyOperation| early.position.begun() >= early.needs_begun;
        for due in self.too_early.extract_if(.., is_due) {
            due.waker.wake();
        }
    }
}
