//! Letting effects finish after their turn has ended.
//!
//! A stop, a drop and a timeout return at once, but a payment must not be cut in half. A tool's
//! future owns what it needs, so it [moves](crate::journal::JournalOperation::finish_in_background)
//! to a task of its own. A step's future borrows from its flow, so the whole flow moves and **winds
//! down**: its calls and phases end, nothing new starts, and it is dropped when the step is done.
//!
//! Either way the turn keeps its lease meanwhile, and that is what makes the next turn wait.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use callspec_core::BoxFuture;
use callspec_util::lock;
use futures_util::FutureExt;
use futures_util::future::select;
use tokio::time::timeout_at;

use crate::companion::LateChanges;
use crate::journal::{Journal, Position};
use crate::session::OpenSession;

tokio::task_local! {
    static WINDING_DOWN: ();
}

/// Whether this code is polled by a flow or task that winds down.
pub(crate) fn is_winding_down() -> bool {
    WINDING_DOWN.try_with(|()| ()).is_ok()
}

/// A flow or one of its tasks. If the turn's end drops it, it winds down for as long as an effect
/// depends on it.
pub(crate) struct Graceful<T: Send + 'static> {
    work: Option<BoxFuture<'static, T>>,
    /// `None` in a turn that has no journal.
    place: Option<(Arc<Journal>, Arc<Position>)>,
}

impl<T: Send + 'static> Graceful<T> {
    pub(crate) fn new(
        work: BoxFuture<'static, T>,
        place: Option<(Arc<Journal>, Arc<Position>)>,
    ) -> Self {
        Self {
            work: Some(work),
            place,
        }
    }
}

impl<T: Send + 'static> Future for Graceful<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(work) = &mut self.work else {
            return Poll::Pending;
        };
        let output = ready!(work.poll_unpin(cx));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<T: Send + 'static> Drop for Graceful<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && let Some((journal, host)) = self.place.take()
            && journal.signals.ended().is_some()
            && journal.running.depend_on(&host)
            && !std::thread::panicking()
        {
            wind_down(Box::pin(work.map(drop)), journal, host);
        }
    }
}

fn wind_down(work: BoxFuture<'static, ()>, journal: Arc<Journal>, host: Arc<Position>) {
    let mut work = Box::pin(WINDING_DOWN.scope((), AssertUnwindSafe(work).catch_unwind()));
    let deadline = journal.running.end_of_grace();
    // One poll now, so that its calls and phases end before the turn does.
    journal.announce_end();
    if work.as_mut().now_or_never().is_some() {
        return;
    }
    journal.lease.runtime.clone().spawn(async move {
        let running = &journal.running;
        let steps_done = pin!(running.wait_until(|| !running.depend_on(&host)));
        let _ = timeout_at(deadline, select(work, steps_done)).await;
    });
}

/// Gives the session up in the background, once the turn's effects have ended and are on record.
/// `late_changes` are written with the last of them.
pub(crate) fn release_after_effects(
    session: OpenSession,
    journal: Arc<Journal>,
    late_changes: Option<LateChanges>,
) {
    journal.lease.runtime.clone().spawn(async move {
        // The first tells other processes to wait. If one fails, an outcome stays unknown.
        let finish = async {
            let _ = journal.flush().await;
            journal.running.wait_out_grace().await;
            let results = lock(&journal.effects).successful_results();
            let changes = late_changes.map(|changes| changes(&results));
            journal.flush_with(changes.unwrap_or_default()).await
        };
        let mut finish = pin!(finish);
        let flushed = poll_fn(|cx| {
            journal.signals.answer_pings(cx);
            finish.as_mut().poll(cx)
        });
        if let Err(error) = flushed.await {
            tracing::warn!(%error, "the effects of a turn could not be recorded");
        }
        session.release().await;
    });
}
