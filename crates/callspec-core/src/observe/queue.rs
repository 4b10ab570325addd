//! The events that wait for a stream's reader.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use callspec_util::lock;

use crate::Event;

/// Models are not read while this many events wait for their reader.
const QUEUE_CAPACITY: usize = 32;
/// A reader that keeps up seldom has more waiting, and thousands of streams may be open.
const USUAL_EVENTS: usize = 2;

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<QueueState>,
    /// Lets writers skip the lock while there is room.
    full: AtomicBool,
}

struct QueueState {
    events: VecDeque<Event>,
    reader: Option<Waker>,
    writers: Vec<Waker>,
    closed: bool,
}

impl Default for QueueState {
    fn default() -> Self {
        Self {
            events: VecDeque::with_capacity(USUAL_EVENTS),
            reader: None,
            writers: Vec::new(),
            closed: false,
        }
    }
}

impl Queue {
    pub(super) fn push(&self, event: Event) {
        let mut state = lock(&self.state);
        if state.closed {
            return;
        }
        state.events.push_back(event);
        if state.events.len() >= QUEUE_CAPACITY {
            self.full.store(true, Ordering::Relaxed);
        }
        let reader = state.reader.take();
        drop(state);
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    /// Returns an event that was taken too early.
    pub(super) fn put_back(&self, event: Event) {
        lock(&self.state).events.push_front(event);
    }

    pub(super) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.full.load(Ordering::Relaxed) {
            let mut state = lock(&self.state);
            if self.full.load(Ordering::Relaxed) {
                if !state
                    .writers
                    .last()
                    .is_some_and(|known| known.will_wake(cx.waker()))
                {
                    state.writers.push(cx.waker().clone());
                }
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// The next event. With none, writers may go on, and `reader` is woken by the next push.
    pub(super) fn pop(&self, reader: Option<&Waker>) -> Option<Event> {
        let mut state = lock(&self.state);
        let event = state.events.pop_front();
        if event.is_none() {
            state.reader = reader.cloned();
            self.full.store(false, Ordering::Relaxed);
            state.writers.drain(..).for_each(Waker::wake);
        }
        event
    }

    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        state.events.clear();
        drop(state);
        self.pop(None);
    }
}
