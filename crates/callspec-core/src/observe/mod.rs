//! How events reach handlers and streams.

mod audience;
mod queue;
mod shortcut;
mod when_woken;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

pub(crate) use audience::{Ambient, Audience};
use futures_util::{Stream, StreamExt};
pub(crate) use queue::Queue;
pub(crate) use shortcut::Shortcut;
use when_woken::WhenWoken;
pub use when_woken::when_woken;

use crate::{BoxFuture, Event, EventKind, Reply, Result};

/// A turn or call as a [`Stream`] of its events.
///
/// Reading the stream is what runs the work: a slow reader slows the model's connection, and
/// dropping the stream cancels the work and rolls a turn back. [`finish`](Events::finish) gives the
/// result.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("The end.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// # callspec::block_on(async move {
/// let mut events = clerk.call("Tell a story.").stream().events();
/// while let Some(event) = events.next().await {
///     if let EventKind::TextDelta { text, .. } = event.kind {
///         print!("{text}");
///     }
/// }
/// assert_eq!(events.finish().await?.output, "The end.");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[must_use = "nothing runs until the events are read"]
pub struct Events<T = String> {
    work: Option<WhenWoken<Result<Reply<T>>>>,
    result: Option<Box<Result<Reply<T>>>>,
    queue: Arc<Queue>,
}

impl<T> Events<T> {
    pub(crate) fn new(
        start: impl FnOnce(Arc<Queue>) -> BoxFuture<'static, Result<Reply<T>>>,
    ) -> Self {
        let queue = Arc::<Queue>::default();
        Self {
            work: Some(WhenWoken::new(start(queue.clone()))),
            result: None,
            queue,
        }
    }

    /// The next event, or `None` when the work has ended. Cancel safe.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }

    /// Runs the work until it has started, losing no event: for a handler that must choose a status
    /// before it streams.
    ///
    /// # Errors
    /// Why the work was refused, such as [`Error::SessionBusy`](crate::Error::SessionBusy).
    pub async fn started(mut self) -> Result<Self> {
        let first = self.next().await;
        let is_refused = first
            .as_ref()
            .is_none_or(|event| matches!(event.kind, EventKind::TurnEnded { .. }));
        if let Some(Err(error)) = self
            .result
            .take_if(|result| is_refused && result.is_err())
            .map(|result| *result)
        {
            return Err(error);
        }
        if let Some(first) = first {
            self.queue.put_back(first);
        }
        Ok(self)
    }

    /// Runs the rest, skipping its events, and gives the result.
    ///
    /// # Errors
    /// Whatever the turn or call failed with.
    pub async fn finish(mut self) -> Result<Reply<T>> {
        loop {
            if let Some(result) = self.result.take() {
                return *result;
            }
            self.next().await;
        }
    }
}

impl<T> Stream for Events<T> {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(event) = self.queue.pop(None) {
            return Poll::Ready(Some(event));
        }
        let Some(work) = &mut self.work else {
            return Poll::Ready(None);
        };
        let Poll::Ready(result) = Pin::new(work).poll(cx) else {
            return self
                .queue
                .pop(Some(cx.waker()))
                .map_or(Poll::Pending, |event| Poll::Ready(Some(event)));
        };
        self.work = None;
        self.result = Some(Box::new(result));
        Poll::Ready(self.queue.pop(None))
    }
}

impl<T> Drop for Events<T> {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl<T> fmt::Debug for Events<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("running", &self.work.is_some())
            .finish_non_exhaustive()
    }
}
