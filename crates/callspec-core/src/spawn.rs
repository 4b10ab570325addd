use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use callspec_util::lock;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinError, JoinHandle};
use tracing::Instrument;

use crate::journal::Input;
use crate::runner::TurnState;
use crate::scope::Frame;
use crate::{Error, Id, Result, Scope};

/// Runs `work` in a new task that keeps the current scope. The end of the turn aborts it.
///
/// # Panics
/// Outside a tokio runtime.
#[track_caller]
pub fn spawn<T, F>(work: F) -> Task<T>
where
    T: Send + 'static,
    F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
{
    let scope = match Scope::current_frame(true) {
        Ok(frame) => Frame {
            position: frame.next("task", "", Input::default),
            ..frame
        }
        .into_scope(),
        Err(lost_scope) => return Task(tokio::spawn(async { Err(lost_scope) })),
    };
    let work = scope.run(work.into_future()).in_current_span();
    let Some(turn) = scope.0.turn.clone() else {
        return Task(tokio::spawn(work));
    };
    let id = Id::next();
    lock(&turn.tasks.running).insert(id, None);
    let member = Member {
        turn: turn.clone(),
        id,
    };
    let task = tokio::spawn(async move {
        let _member = member;
        work.await
    });
    if let Some(slot) = lock(&turn.tasks.running).get_mut(&id) {
        *slot = Some(task.abort_handle());
    }
    if turn.is_closed() {
        task.abort();
    }
    Task(task)
}

/// Runs `work` outside any turn or phase, on purpose: for a request handler that wants no session.
pub fn standalone<F: IntoFuture>(work: F) -> impl Future<Output = F::Output> {
    Scope::default().enter(work.into_future())
}

/// The result of a [`spawn`]ed task. Dropping it leaves the task running.
#[derive(Debug)]
pub struct Task<T>(JoinHandle<Result<T>>);

impl<T> Task<T> {
    /// Cancels the task.
    pub fn abort(&self) {
        self.0.abort();
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(cx).map(flatten)
    }
}

pub(crate) fn flatten<T>(joined: Result<Result<T>, JoinError>) -> Result<T> {
    joined.unwrap_or_else(|error| {
        Err(error
            .try_into_panic()
            .map_or_else(Error::other, Error::from_panic))
    })
}

/// The tasks that a turn has spawned.
#[derive(Default)]
pub(crate) struct Tasks {
    running: Mutex<HashMap<Id, Option<AbortHandle>>>,
    ended: Notify,
}

impl Tasks {
    pub(crate) fn abort(&self) {
        let handles: Vec<_> = lock(&self.running).values().flatten().cloned().collect();
        handles.iter().for_each(AbortHandle::abort);
    }

    pub(crate) async fn all_ended(&self) {
        while !lock(&self.running).is_empty() {
            self.ended.notified().await;
        }
    }
}

struct Member {
    turn: Arc<TurnState>,
    id: Id,
}

impl Drop for Member {
    fn drop(&mut self) {
        lock(&self.turn.tasks.running).remove(&self.id);
        self.turn.tasks.ended.notify_one();
    }
}
