//! Tasks that keep their scope.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tracing::Instrument;

use crate::turn_context::Section;
use crate::{Error, Result, Scope, turn_scope};

/// Runs `work` in a new task that keeps the current scope. The end of the turn aborts it.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("A draft.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// # callspec::block_on(async move {
/// let draft = callspec::spawn(clerk.call("Write a draft.").snapshot());
/// assert_eq!(draft.await?, "A draft.");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
///
/// # Panics
/// Outside a tokio runtime.
#[track_caller]
pub fn spawn<T, F>(work: F) -> Task<T>
where
    T: Send + 'static,
    F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
{
    let (sender, result) = oneshot::channel();
    let mut frame = match Scope::inherited_frame() {
        Ok(frame) => frame,
        Err(lost_scope) => {
            let _ = sender.send(Err(lost_scope));
            return Task {
                result,
                abort: None,
            };
        }
    };
    frame.enter(Section::Task);
    let scope = Scope::from(frame);
    let work = AssertUnwindSafe(scope.run(work.into_future()).in_current_span());
    let task = work.catch_unwind().map(|ended| {
        let _ = sender.send(ended.unwrap_or_else(|panic| Err(Error::from_panic(panic))));
    });
    let abort = match &scope.0.turn {
        Some(turn) => turn.spawn(Box::pin(task)),
        None => tokio::spawn(task).abort_handle(),
    };
    Task {
        result,
        abort: Some(abort),
    }
}

/// Runs `work` outside any turn or phase, on purpose: for a request handler that wants no session.
pub fn standalone<F: IntoFuture>(work: F) -> impl Future<Output = F::Output> {
    Scope::default().enter(work.into_future())
}

/// The result of a [`spawn`]ed task. Dropping it leaves the task running.
#[derive(Debug)]
pub struct Task<T> {
    result: oneshot::Receiver<Result<T>>,
    /// `None` if the task was refused.
    abort: Option<AbortHandle>,
}

impl<T> Task<T> {
    /// Cancels the task.
    pub fn abort(&self) {
        if let Some(handle) = &self.abort {
            handle.abort();
        }
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        // Its task has ended with the turn, and that error would make the flow drop its steps.
        if turn_scope::current().is_some_and(|turn| turn.is_winding_down()) {
            return Poll::Pending;
        }
        let received = Pin::new(&mut self.result).poll(cx);
        received
            .map(|result| result.unwrap_or_else(|_| Err(Error::other("the task was cancelled"))))
    }
}
