//! Polling streamed work only as far as something has woken it.
//!
//! A poll walks down through the turn, the flow, its call and every layer. For a delta that walk
//! is about a fifth of the cost, so it is left out in two cases:
//!
//! - Nothing was woken. A stream's reader asks again after each event, and finds nothing new.
//! - Only the [shortcut](super::Shortcut) was woken: the future that reads the model's reply. It is
//!   polled directly.
//!
//! The second must give what a whole poll would. So the last whole poll must have reached the
//! shortcut, with the work's own waker, and nothing else may have been woken since. Nor may anything
//! else have caused that poll: the flow may then have gone on and put its call aside, as after a
//! timeout.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

use super::shortcut::{self, Reading};
use crate::BoxFuture;

/// For runners: `work`, at less cost for each delta of the replies that it streams.
pub fn when_woken<T>(work: BoxFuture<'static, T>) -> impl Future<Output = T> + Send {
    WhenWoken::new(work)
}

pub(super) struct WhenWoken<T> {
    work: BoxFuture<'static, T>,
    /// The reading that the last whole poll has reached.
    reading: Option<Arc<Reading>>,
    /// Whether that reading alone had caused the poll, and is thus the shortcut.
    is_steady: bool,
    alarm: Arc<Alarm>,
    work_waker: Waker,
    shortcut_waker: Waker,
}

/// What has been woken. As a waker, it is the shortcut's.
struct Alarm {
    for_work: AtomicBool,
    for_shortcut: AtomicBool,
    task: AtomicWaker,
}

struct WorkWaker(Arc<Alarm>);

impl<T> WhenWoken<T> {
    pub(super) fn new(work: BoxFuture<'static, T>) -> Self {
        let alarm = Arc::new(Alarm {
            for_work: AtomicBool::new(true),
            for_shortcut: AtomicBool::new(false),
            task: AtomicWaker::new(),
        });
        Self {
            work,
            reading: None,
            is_steady: false,
            work_waker: Arc::new(WorkWaker(alarm.clone())).into(),
            shortcut_waker: alarm.clone().into(),
            alarm,
        }
    }

    /// Polls the shortcut alone. Returns whether that was all there was to do.
    fn take_shortcut(&self) -> bool {
        let reading = self.reading.as_ref().filter(|_| self.is_steady);
        reading.is_some_and(|reading| reading.advance(&self.shortcut_waker))
    }
}

impl<T> Future for WhenWoken<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let this = self.get_mut();
        this.alarm.task.register(cx.waker());
        let is_shortcut_woken = this.alarm.for_shortcut.swap(false, Ordering::AcqRel);
        let is_work_woken = this.alarm.for_work.swap(false, Ordering::AcqRel);
        if !is_work_woken && (!is_shortcut_woken || this.take_shortcut()) {
            return Poll::Pending;
        }
        let poll_work = || {
            this.work
                .as_mut()
                .poll(&mut Context::from_waker(&this.work_waker))
        };
        let (polled, found) = shortcut::find(&this.work_waker, &this.shortcut_waker, poll_work);
        let is_same = found.as_ref().map(Arc::as_ptr) == this.reading.as_ref().map(Arc::as_ptr);
        this.is_steady = is_same && !is_work_woken;
        this.reading = found;
        polled
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.for_shortcut.store(true, Ordering::Release);
        self.task.wake();
    }
}

impl Wake for WorkWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.for_work.store(true, Ordering::Release);
        self.0.task.wake();
    }
}
