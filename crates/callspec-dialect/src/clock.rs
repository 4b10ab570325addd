//! The timeouts of one request.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::{Error, Result};
use callspec_http::Limits;
use tokio::time::{Instant, Sleep, sleep};

/// How long a request may take in all, and how long its reply may be silent.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    started: Instant,
    total: Duration,
    idle: Duration,
}

impl Timeouts {
    pub(crate) fn start(limits: &Limits, is_streamed: bool) -> Self {
        Self {
            started: Instant::now(),
            total: limits.total_timeout,
            // An unstreamed reply is silent until it is complete.
            idle: if is_streamed {
                limits.idle_timeout
            } else {
                Duration::MAX
            },
        }
    }
}

/// Keeps both timeouts on one timer, which is moved only when it fires.
pub(crate) struct Clock<'a> {
    timer: Pin<&'a mut Option<Sleep>>,
    timeouts: Timeouts,
}

impl<'a> Clock<'a> {
    pub(crate) fn new(timer: Pin<&'a mut Option<Sleep>>, timeouts: Timeouts) -> Self {
        Self { timer, timeouts }
    }

    /// Stops the timer until this clock is used again, so that another can take over.
    pub(crate) fn hand_over(&mut self) -> Timeouts {
        self.timer.set(None);
        self.timeouts
    }

    /// Waits for `work` without counting that time.
    pub(crate) async fn pause_for(&mut self, work: impl Future<Output = ()>) {
        let paused = Instant::now();
        work.await;
        self.timeouts.started += paused.elapsed();
    }

    pub(crate) fn has_time_for(&self, delay: Duration) -> bool {
        self.timeouts.started.elapsed().saturating_add(delay) < self.timeouts.total
    }

    /// Waits for `work`, unless a timeout comes first.
    pub(crate) fn watch<F: Future + Unpin>(
        &mut self,
        mut work: F,
    ) -> impl Future<Output = Result<F::Output>> {
        let mut waiting_since = None;
        std::future::poll_fn(move |cx| match Pin::new(&mut work).poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => {
                let since = *waiting_since.get_or_insert_with(Instant::now);
                self.poll_expired(cx, since).map(Err)
            }
        })
    }

    fn poll_expired(&mut self, cx: &mut Context<'_>, waiting_since: Instant) -> Poll<Error> {
        loop {
            if let Some(timer) = self.timer.as_mut().as_pin_mut() {
                std::task::ready!(timer.poll(cx));
            }
            let total = self.timeouts.total;
            let idle = self.timeouts.idle;
            let total_left = total.saturating_sub(self.timeouts.started.elapsed());
            let idle_left = idle.saturating_sub(waiting_since.elapsed());
            let message = if total_left.is_zero() {
                format!("no complete reply within {total:?}")
            } else if idle_left.is_zero() {
                format!("the stream was silent for {idle:?}")
            } else {
                self.timer.set(Some(sleep(total_left.min(idle_left))));
                continue;
            };
            return Poll::Ready(ProviderError::new(ProviderErrorKind::Unavailable, message).into());
        }
    }
}
