//! A future deep inside streamed work, which can be polled directly.
//!
//! [`when_woken`](super::when_woken) says when it may.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use callspec_util::lock;

use crate::engine::Completion;
use crate::waker_id::WakerId;
use crate::{BoxFuture, Result};

tokio::task_local! {
    static SEARCH: Search;
}

/// The look for a shortcut during one whole poll of the work.
struct Search {
    work_waker: WakerId,
    shortcut_waker: Waker,
    found: Cell<Option<Arc<Reading>>>,
}

/// The reading of a reply, as whoever waits for the reply holds it. Dropping it ends the reading.
pub(crate) struct Shortcut(Arc<Reading>);

/// The same reading, as whoever polls the work holds it.
pub(super) struct Reading(Mutex<State>);

enum State {
    Running {
        future: BoxFuture<'static, Result<Completion>>,
        /// The waker that the future has. Nobody with another may take it over.
        waker: Option<WakerId>,
    },
    /// It has ended or panicked in a direct poll.
    Ended(Box<std::thread::Result<Result<Completion>>>),
    Gone,
}

/// Runs `poll_work`, and returns the first reading that it has reached with `work_waker`. That
/// reading then has `shortcut_waker`.
pub(super) fn find<T>(
    work_waker: &Waker,
    shortcut_waker: &Waker,
    poll_work: impl FnOnce() -> T,
) -> (T, Option<Arc<Reading>>) {
    let search = Search {
        work_waker: WakerId::of(work_waker),
        shortcut_waker: shortcut_waker.clone(),
        found: Cell::new(None),
    };
    SEARCH.sync_scope(search, || {
        let polled = poll_work();
        (polled, SEARCH.with(|search| search.found.take()))
    })
}

impl Search {
    /// The shortcut's waker, if `reading` becomes the shortcut.
    fn offer(&self, reading: &Arc<Reading>, waker: &Waker) -> Option<Waker> {
        // A future that wraps wakers, as a join of many does, has to hear of each wake-up.
        if WakerId::of(waker) != self.work_waker {
            return None;
        }
        let first = self.found.take().unwrap_or_else(|| reading.clone());
        let is_first = Arc::ptr_eq(&first, reading);
        self.found.set(Some(first));
        is_first.then(|| self.shortcut_waker.clone())
    }
}

impl Shortcut {
    pub(crate) fn new(future: BoxFuture<'static, Result<Completion>>) -> Self {
        let state = State::Running {
            future,
            waker: None,
        };
        Self(Arc::new(Reading(Mutex::new(state))))
    }
}

impl Future for Shortcut {
    type Output = Result<Completion>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let offered = SEARCH.try_with(|search| search.offer(&self.0, cx.waker()));
        let shortcut_waker = offered.ok().flatten();
        let new_waker = shortcut_waker.as_ref().unwrap_or(cx.waker());

        let mut state = lock(&self.0.0);
        if let State::Running { future, waker } = &mut *state {
            *waker = Some(WakerId::of(new_waker));
            let result = ready!(future.as_mut().poll(&mut Context::from_waker(new_waker)));
            *state = State::Gone;
            return Poll::Ready(result);
        }
        match std::mem::replace(&mut *state, State::Gone) {
            State::Ended(ended) => Poll::Ready(ended.unwrap_or_else(|panic| resume_unwind(panic))),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Shortcut {
    fn drop(&mut self) {
        *lock(&self.0.0) = State::Gone;
    }
}

impl Reading {
    /// Polls it, if it still has `shortcut_waker`. Returns whether it did so and the reply goes on.
    pub(super) fn advance(&self, shortcut_waker: &Waker) -> bool {
        let mut state = lock(&self.0);
        let future = match &mut *state {
            State::Running { future, waker } if *waker == Some(WakerId::of(shortcut_waker)) => {
                future
            }
            _ => return false,
        };
        // A panic belongs to the work, which may catch it.
        let poll = || {
            future
                .as_mut()
                .poll(&mut Context::from_waker(shortcut_waker))
        };
        let ended = match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(Poll::Pending) => return true,
            Ok(Poll::Ready(result)) => Ok(result),
            Err(panic) => Err(panic),
        };
        *state = State::Ended(Box::new(ended));
        false
    }
}
