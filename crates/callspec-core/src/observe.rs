//! How events reach handlers and streams.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use callspec_util::lock;
use futures_util::{Stream, StreamExt};

use crate::{BoxFuture, Event, EventKind, Reply, Result};

/// Models are not read while this many events wait for their reader.
const QUEUE_CAPACITY: usize = 32;

pub(crate) type Handler = Arc<dyn Fn(&Event) + Send + Sync>;

/// Those who watch a scope, innermost first.
pub(crate) struct Observer {
    sink: Sink,
    outer: Option<Arc<Observer>>,
}

enum Sink {
    Handler(Handler),
    Queue(Arc<Queue>),
}

impl Observer {
    pub(crate) fn handler(handler: Handler, outer: Option<Arc<Observer>>) -> Arc<Self> {
        Arc::new(Self {
            sink: Sink::Handler(handler),
            outer,
        })
    }

    pub(crate) fn queue(queue: Arc<Queue>, outer: Option<Arc<Observer>>) -> Arc<Self> {
        Arc::new(Self {
            sink: Sink::Queue(queue),
            outer,
        })
    }

    pub(crate) fn emit(&self, event: Event) {
        self.outer.iter().for_each(|outer| outer.show(&event));
        match &self.sink {
            Sink::Queue(queue) => queue.push(event),
            Sink::Handler(handler) => call_handler(handler, &event),
        }
    }

    fn show(&self, event: &Event) {
        self.outer.iter().for_each(|outer| outer.show(event));
        match &self.sink {
            Sink::Queue(queue) => queue.push(event.clone()),
            Sink::Handler(handler) => call_handler(handler, event),
        }
    }

    pub(crate) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        if let Sink::Queue(queue) = &self.sink {
            std::task::ready!(queue.poll_room(cx));
        }
        self.outer
            .as_ref()
            .map_or(Poll::Ready(()), |outer| outer.poll_room(cx))
    }
}

/// End events are sent from `Drop`, where a second panic would abort the process.
pub(crate) fn call_handler(handler: &Handler, event: &Event) {
    if catch_unwind(AssertUnwindSafe(|| handler(event))).is_err() {
        tracing::error!("an event handler panicked");
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<QueueState>,
    /// Lets writers skip the lock while there is room.
    full: AtomicBool,
}

#[derive(Default)]
struct QueueState {
    events: VecDeque<Event>,
    reader: Option<Waker>,
    writers: Vec<Waker>,
    closed: bool,
}

impl Queue {
    fn push(&self, event: Event) {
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
        reader.into_iter().for_each(Waker::wake);
    }

    fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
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
    fn pop(&self, reader: Option<&Waker>) -> Option<Event> {
        let mut state = lock(&self.state);
        let event = state.events.pop_front();
        if event.is_none() {
            state.reader = reader.cloned();
            self.full.store(false, Ordering::Relaxed);
            state.writers.drain(..).for_each(Waker::wake);
        }
        event
    }

    fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        state.events.clear();
        drop(state);
        self.pop(None);
    }
}

/// A turn or call as a [`Stream`] of its events.
///
/// Reading the stream is what runs the work: a slow reader slows the model's connection, and dropping the stream
/// cancels the work and rolls a turn back. [`finish`](Events::finish) gives the result.
#[must_use = "nothing runs until the events are read"]
pub struct Events<T = String> {
    work: Option<BoxFuture<'static, Result<Reply<T>>>>,
    result: Option<Box<Result<Reply<T>>>>,
    queue: Arc<Queue>,
}

impl<T> Events<T> {
    pub(crate) fn new(
        start: impl FnOnce(Arc<Queue>) -> BoxFuture<'static, Result<Reply<T>>>,
    ) -> Self {
        let queue = Arc::<Queue>::default();
        Self {
            work: Some(start(queue.clone())),
            result: None,
            queue,
        }
    }

    /// The next event, or `None` when the work has ended. Cancel safe.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }

    /// Runs the work until it has started, losing no event: for a handler that must choose a status before it streams.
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
        first
            .into_iter()
            .for_each(|first| lock(&self.queue.state).events.push_front(first));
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
        let Poll::Ready(result) = work.as_mut().poll(cx) else {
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
