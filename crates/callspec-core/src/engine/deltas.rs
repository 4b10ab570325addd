//! A reply's text on its way to whoever watches.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use callspec_util::lock;

use super::Completion;
use super::fields::FieldReader;
use crate::{BoxFuture, EventKind, HostedCall, Result};

/// The name of the tool through which an engine takes a typed answer, if its provider cannot enforce
/// the schema.
pub const ANSWER_TOOL: &str = "submit_final_answer";

/// Whoever is shown a reply as it arrives.
pub(crate) trait DeltaSink: Send + Sync {
    fn send(&self, kind: EventKind);

    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()>;

    /// `reading`, such that a delta wakes nothing else.
    fn isolate(
        &self,
        reading: BoxFuture<'static, Result<Completion>>,
    ) -> BoxFuture<'static, Result<Completion>>;
}

/// Takes a reply's text as it arrives, and shows it if anyone is watching.
pub struct Deltas {
    /// Whether the engine is to ask for a streamed reply.
    pub(crate) is_streamed: bool,
    /// `None` while nothing may or need be shown.
    shown: Option<Arc<Shown>>,
}

/// Where a reply is shown, and what has been shown of it.
struct Shown<S: ?Sized = dyn DeltaSink> {
    /// The text that was shown, if anyone will ask for it.
    kept_text: Option<Mutex<String>>,
    /// Set for a typed answer.
    fields: Option<Box<Fields>>,
    has_text: AtomicBool,
    has_reasoning: AtomicBool,
    hosted_calls: AtomicU32,
    is_claimed: AtomicBool,
    sink: S,
}

struct Fields {
    reader: Mutex<FieldReader>,
    /// The JSON pointer of the answer in what the model writes.
    root: &'static str,
}

impl Deltas {
    /// Deltas that go nowhere.
    pub(crate) fn muted(is_streamed: bool) -> Self {
        Self {
            is_streamed,
            shown: None,
        }
    }

    /// `answer_root` is the [root](Fields::root) of a typed answer.
    pub(crate) fn shown_to(
        sink: impl DeltaSink + 'static,
        keeps_text: bool,
        answer_root: Option<&'static str>,
    ) -> Self {
        let fields = answer_root.map(|root| Fields {
            reader: Mutex::default(),
            root,
        });
        let shown = Shown {
            sink,
            kept_text: keeps_text.then(Mutex::default),
            fields: fields.map(Box::new),
            has_text: AtomicBool::new(false),
            has_reasoning: AtomicBool::new(false),
            hosted_calls: AtomicU32::new(0),
            is_claimed: AtomicBool::new(false),
        };
        Self {
            is_streamed: true,
            shown: Some(Arc::new(shown)),
        }
    }

    /// Runs `reader`, which reads a streamed reply and shows it through the `Deltas` that it is given.
    ///
    /// An engine may as well await that work itself. This is faster: since the reader borrows
    /// nothing, a delta can wake it alone, and not the turn, the call and every layer around it.
    /// It has their scope and span, but no other task-local that they set.
    pub fn read_reply<F>(
        &self,
        reader: impl FnOnce(Deltas) -> F,
    ) -> BoxFuture<'static, Result<Completion>>
    where
        F: Future<Output = Result<Completion>> + Send + 'static,
    {
        let own = Self {
            is_streamed: self.is_streamed,
            shown: self.shown.clone(),
        };
        let reading = Box::pin(reader(own));
        match &self.shown {
            Some(shown) => shown.sink.isolate(reading),
            None => reading,
        }
    }

    /// More of the answer.
    pub fn text(&self, text: &str) {
        let Some(shown) = self.shown.as_ref().filter(|_| !text.is_empty()) else {
            return;
        };
        shown.has_text.store(true, Relaxed);
        if let Some(kept) = &shown.kept_text {
            lock(kept).push_str(text);
        }
        shown.sink.send(EventKind::TextDelta {
            text: text.to_owned(),
        });
        shown.read_fields(text);
    }

    /// The start of a tool call. It is a preview, and does not count as [shown](Deltas::shown).
    pub fn tool_call(&self, id: &str, name: &str) {
        match self.shown.as_ref().filter(|_| !name.is_empty()) {
            Some(shown) if shown.takes_answer(name) => shown.restart_fields(),
            Some(shown) => shown.sink.send(EventKind::ToolCallStarted {
                id: id.to_owned(),
                name: name.to_owned(),
            }),
            None => {}
        }
    }

    /// More of that call's arguments.
    pub fn tool_arguments(&self, id: &str, name: &str, text: &str) {
        match self
            .shown
            .as_ref()
            .filter(|_| !name.is_empty() && !text.is_empty())
        {
            Some(shown) if shown.takes_answer(name) => shown.read_fields(text),
            Some(shown) => shown.sink.send(EventKind::ToolArgumentsDelta {
                id: id.to_owned(),
                text: text.to_owned(),
            }),
            None => {}
        }
    }

    /// More of the reasoning.
    pub fn reasoning(&self, text: &str) {
        let Some(shown) = self.shown.as_ref().filter(|_| !text.is_empty()) else {
            return;
        };
        shown.has_reasoning.store(true, Relaxed);
        shown.sink.send(EventKind::ReasoningDelta {
            text: text.to_owned(),
        });
    }

    /// The next of the reply's hosted calls. Those that an engine does not pass here are shown once
    /// the reply is whole.
    pub fn hosted_call(&self, call: &HostedCall) {
        if let Some(shown) = &self.shown {
            shown.hosted_calls.fetch_add(1, Relaxed);
            shown.sink.send(hosted_call_event(call));
        }
    }

    pub(crate) fn hosted_calls_shown(&self) -> usize {
        let shown = self.shown.as_ref();
        shown.map_or(0, |shown| shown.hosted_calls.load(Relaxed) as usize)
    }

    /// Whether anything of this reply was shown. If so, the request must not be sent again.
    pub fn shown(&self) -> bool {
        self.shown.as_deref().is_some_and(Shown::has_anything)
    }

    /// Waits until the reader has caught up. Await it between deltas.
    pub async fn ready(&self) {
        std::future::poll_fn(|cx| self.poll_ready(cx)).await;
    }

    /// [`ready`](Deltas::ready), for hand-written futures.
    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        match &self.shown {
            Some(shown) => shown.sink.poll_ready(cx),
            None => Poll::Ready(()),
        }
    }

    pub(crate) fn has_shown_text(&self) -> bool {
        let shown = self.shown.as_ref();
        shown.is_some_and(|shown| shown.has_text.load(Relaxed))
    }

    pub(crate) fn take_kept_text(&self) -> String {
        self.shown
            .as_deref()
            .map(Shown::take_kept_text)
            .unwrap_or_default()
    }

    /// Reserves the watchers for one reply, and takes back what an earlier one showed. `None` while
    /// another reply has them, since a layer may send several requests at once.
    pub(crate) fn claim(&self) -> Option<DeltasGuard<'_>> {
        if let Some(shown) = &self.shown {
            if shown.is_claimed.swap(true, Relaxed) {
                return None;
            }
            if shown.has_anything() {
                shown.take_back();
            }
        }
        Some(DeltasGuard(self))
    }

    /// Sees to it that `text` is what watchers end up with. It needs the text to be kept.
    pub(crate) fn correct_to(&self, text: &str) {
        let Some(shown) = &self.shown else {
            return;
        };
        if shown
            .kept_text
            .as_ref()
            .is_none_or(|kept| *lock(kept) == text)
        {
            return;
        }
        if shown.has_text.load(Relaxed) {
            shown.take_back();
        }
        self.text(text);
    }
}

impl Shown {
    fn has_anything(&self) -> bool {
        self.has_text.load(Relaxed)
            || self.has_reasoning.load(Relaxed)
            || self.hosted_calls.load(Relaxed) > 0
    }

    fn takes_answer(&self, tool: &str) -> bool {
        self.fields.is_some() && tool == ANSWER_TOOL
    }

    fn read_fields(&self, piece: &str) {
        let Some(fields) = &self.fields else {
            return;
        };
        let mut found = Vec::new();
        lock(&fields.reader).read(piece, |path, value| found.push((path, value)));
        for (path, value) in found {
            if let Some(path) = path.strip_prefix(fields.root) {
                self.sink.send(EventKind::AnswerField {
                    path: path.to_owned(),
                    value,
                });
            }
        }
    }

    fn restart_fields(&self) {
        if let Some(fields) = &self.fields {
            *lock(&fields.reader) = FieldReader::default();
        }
    }

    fn take_kept_text(&self) -> String {
        let kept = self.kept_text.as_ref();
        kept.map(|kept| std::mem::take(&mut *lock(kept)))
            .unwrap_or_default()
    }

    fn take_back(&self) {
        self.restart_fields();
        self.take_kept_text();
        self.has_text.store(false, Relaxed);
        self.has_reasoning.store(false, Relaxed);
        self.hosted_calls.store(0, Relaxed);
        self.sink.send(EventKind::Retrying);
    }
}

pub(crate) fn hosted_call_event(call: &HostedCall) -> EventKind {
    EventKind::HostedCall {
        name: call.name.clone(),
        arguments: call.arguments.clone(),
    }
}

impl fmt::Debug for Deltas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deltas")
            .field("shown", &self.shown())
            .finish_non_exhaustive()
    }
}

/// Holds the watchers for one reply.
pub(crate) struct DeltasGuard<'a>(pub(crate) &'a Deltas);

impl Drop for DeltasGuard<'_> {
    fn drop(&mut self) {
        if let Some(shown) = &self.0.shown {
            shown.is_claimed.store(false, Relaxed);
        }
    }
}
