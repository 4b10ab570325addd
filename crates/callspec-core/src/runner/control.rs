//! Signals to a running turn from outside its future.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};

use callspec_util::lock;
use futures_util::task::AtomicWaker;
use tokio::sync::Notify;

use super::seat::Presence;
use crate::budget::Meter;
use crate::{Error, Usage};

/// Stops a turn from elsewhere, and reads its usage. Get it from [`Turn::handle`](crate::Turn::handle).
#[derive(Debug, Clone)]
pub struct TurnHandle(pub(super) Arc<Control>);

impl TurnHandle {
    /// A person's "that's enough": cancels the work and commits their message, the finished tool rounds of the call
    /// that was answering and the text already shown. The turn, which must still be awaited or read, ends with
    /// [`Error::Stopped`]. Once the commit has begun this does nothing.
    pub fn stop(&self) {
        self.0.stop.store(true, SeqCst);
        self.0.waker.wake();
        self.0.unwanted.notify_one();
    }

    /// What the turn has used so far. After a failure, what it had used.
    pub fn usage(&self) -> Usage {
        self.0
            .meter
            .get()
            .map(|meter| meter.usage())
            .unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Control {
    halted: Mutex<Option<Error>>,
    stop: AtomicBool,
    lost: AtomicBool,
    /// Wake-ups from the keeper since the turn was last polled.
    unanswered_pings: AtomicU32,
    waker: AtomicWaker,
    /// Ends a wait in line.
    pub(super) unwanted: Notify,
    pub(super) presence: Mutex<Option<Presence>>,
    pub(super) meter: OnceLock<Arc<Meter>>,
}

impl Control {
    /// Ready when the turn has to end, with the reason.
    pub(super) fn poll_interrupt(&self, cx: &mut Context<'_>) -> Poll<Error> {
        self.waker.register(cx.waker());
        self.unanswered_pings.store(0, SeqCst);
        if self.is_lost() {
            Poll::Ready(Error::LeaseLost)
        } else if self.stop.load(SeqCst) {
            Poll::Ready(Error::Stopped)
        } else {
            lock(&self.halted).take().map_or(Poll::Pending, Poll::Ready)
        }
    }

    /// Ends the turn for the first such reason.
    pub(crate) fn halt(&self, reason: Error) {
        lock(&self.halted).get_or_insert(reason);
        self.waker.wake();
    }

    pub(super) fn is_lost(&self) -> bool {
        self.lost.load(SeqCst)
    }

    pub(super) fn lose(&self) {
        self.lost.store(true, SeqCst);
        self.waker.wake();
    }

    /// Wakes the turn, and says how many earlier wake-ups in a row did not lead to a poll.
    pub(super) fn ping(&self) -> u32 {
        let unanswered = self.unanswered_pings.fetch_add(1, SeqCst);
        self.waker.wake();
        unanswered
    }

    /// Nobody waits for this turn any more: the next one may queue behind what is left of it.
    pub(super) fn leave(&self) {
        let presence = lock(&self.presence).take();
        drop(presence);
        self.unwanted.notify_one();
    }
}
