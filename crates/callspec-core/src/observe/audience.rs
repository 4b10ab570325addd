//! Those who watch a scope.

use std::any::Any;
use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::Queue;
use crate::Event;

pub(crate) type Handler = Arc<dyn Fn(&Event) + Send + Sync>;

/// Everyone who gets the events of a scope.
#[derive(Clone, Default)]
pub(crate) struct Audience {
    /// The innermost of a list.
    observer: Option<Arc<Observer>>,
    pub(crate) ambient: Option<Arc<Ambient>>,
    /// Whether calls keep what they say to themselves.
    pub(crate) is_silenced: bool,
}

/// What an adapter has put around everything that runs in a scope, turns included.
pub(crate) struct Ambient {
    pub(crate) value: Box<dyn Any + Send + Sync>,
    pub(crate) handler: Handler,
}

struct Observer {
    sink: Sink,
    outer: Option<Arc<Observer>>,
}

enum Sink {
    Handler(Handler),
    Queue(Arc<Queue>),
}

impl Audience {
    pub(crate) fn add_handler(&mut self, handler: Handler) {
        self.add(Sink::Handler(handler));
    }

    pub(crate) fn add_queue(&mut self, queue: Arc<Queue>) {
        self.add(Sink::Queue(queue));
    }

    fn add(&mut self, sink: Sink) {
        let outer = self.observer.take();
        self.observer = Some(Arc::new(Observer { sink, outer }));
    }

    pub(crate) fn is_present(&self) -> bool {
        self.observer.is_some() || self.ambient.is_some()
    }

    /// Whether anyone is shown what calls say.
    pub(crate) fn sees_content(&self) -> bool {
        self.observer.is_some() && !self.is_silenced
    }

    /// Builds and sends an event, only if someone is watching.
    pub(crate) fn send(&self, event: impl FnOnce() -> Event) {
        if !self.is_present() {
            return;
        }
        let event = event();
        if let Some(ambient) = &self.ambient {
            call_handler(&ambient.handler, &event);
        }
        if let Some(observer) = &self.observer {
            observer.deliver(Cow::Owned(event));
        }
    }

    /// Ready when no reader has fallen behind.
    pub(crate) fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut next = self.observer.as_deref();
        while let Some(observer) = next {
            if let Sink::Queue(queue) = &observer.sink {
                ready!(queue.poll_room(cx));
            }
            next = observer.outer.as_deref();
        }
        Poll::Ready(())
    }
}

impl Observer {
    /// Outer observers come first, so that the innermost can have the event without a copy.
    fn deliver(&self, event: Cow<'_, Event>) {
        if let Some(outer) = &self.outer {
            outer.deliver(Cow::Borrowed(&event));
        }
        match &self.sink {
            Sink::Queue(queue) => queue.push(event.into_owned()),
            Sink::Handler(handler) => call_handler(handler, &event),
        }
    }
}

/// End events are sent from `Drop`, where a second panic would abort the process.
fn call_handler(handler: &Handler, event: &Event) {
    if catch_unwind(AssertUnwindSafe(|| handler(event))).is_err() {
        tracing::error!("an event handler panicked");
    }
}
