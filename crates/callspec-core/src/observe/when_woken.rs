//! A future that is polled only when it has been woken.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

use crate::BoxFuture;

/// A stream's reader asks again after each event. Passing that on would walk down through the flow,
/// its call and every layer a second time for each delta, only to find nothing new.
pub(super) struct WhenWoken<T> {
    future: BoxFuture<'static, T>,
    alarm: Arc<Alarm>,
    /// Rings the alarm.
    waker: Waker,
}

struct Alarm {
    has_rung: AtomicBool,
    task: AtomicWaker,
}

impl<T> WhenWoken<T> {
    pub(super) fn new(future: BoxFuture<'static, T>) -> Self {
        let alarm = Arc::new(Alarm {
            has_rung: AtomicBool::new(true),
            task: AtomicWaker::new(),
        });
        Self {
            future,
            waker: alarm.clone().into(),
            alarm,
        }
    }
}

impl<T> Future for WhenWoken<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let this = self.get_mut();
        this.alarm.task.register(cx.waker());
        if !this.alarm.has_rung.swap(false, Ordering::AcqRel) {
            return Poll::Pending;
        }
        this.future
            .as_mut()
            .poll(&mut Context::from_waker(&this.waker))
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.has_rung.store(true, Ordering::Release);
        self.task.wake();
    }
}
