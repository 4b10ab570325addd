//! A reply's text on its way to whoever watches.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use callspec_util::lock;

use super::fields::FieldReader;
use crate::{EventKind, HostedCall};

/// The name of the tool through which an engine takes a typed answer, if its provider cannot enforce
/// the schema.
pub const ANSWER_TOOL: &str = "submit_final_answer";

/// Whoever is shown a reply as it arrives.
pub(crate) trait DeltaSink: Send + Sync {
    fn send(&self, kind: EventKind);

    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()>;
}

/// Takes a reply's text as it arrives, and shows it if anyone is watching.
pub struct Deltas {
    /// Whether the engine is to ask for a streamed reply.
    pub(crate) is_streamed: bool,
    /// `None` while nothing may or need be shown.
    sink: Option<Arc<dyn DeltaSink>>,
    /// The text that was shown, if anyone will ask for it.
    kept_text: Option<Mutex<String>>,
    /// Set for a typed answer.
    fields: Option<Box<Fields>>,
    has_shown_text: AtomicBool,
    has_shown_reasoning: AtomicBool,
    hosted_calls_shown: AtomicU32,
    is_claimed: AtomicBool,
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
            sink: None,
            kept_text: None,
            fields: None,
            has_shown_text: AtomicBool::new(false),
            has_shown_reasoning: AtomicBool::new(false),
            hosted_calls_shown: AtomicU32::new(0),
            is_claimed: AtomicBool::new(false),
        }
    }

    /// `answer_root` is the [root](Fields::root) of a typed answer.
    pub(crate) fn shown_to(
        sink: Arc<dyn DeltaSink>,
        keeps_text: bool,
        answer_root: Option<&'static str>,
    ) -> Self {
        Self {
            fields: answer_root.map(|root| {
                Box::new(Fields {
                    reader: Mutex::default(),
                    root,
                })
            }),
            sink: Some(sink),
            kept_text: keeps_text.then(Mutex::default),
            ..Self::muted(true)
        }
    }

    /// More of the answer.
    pub fn text(&self, text: &str) {
        let Some(sink) = self.sink.as_ref().filter(|_| !text.is_empty()) else {
            return;
        };
        self.has_shown_text.store(true, Relaxed);
        if let Some(kept) = &self.kept_text {
            lock(kept).push_str(text);
        }
        sink.send(EventKind::TextDelta {
            text: text.to_owned(),
        });
        self.read_fields(text);
    }

    /// The start of a tool call. It is a preview, and does not count as [shown](Deltas::shown).
    pub fn tool_call(&self, id: &str, name: &str) {
        match self.sink.as_ref().filter(|_| !name.is_empty()) {
            Some(_) if self.takes_answer(name) => self.restart_fields(),
            Some(sink) => sink.send(EventKind::ToolCallStarted {
                id: id.to_owned(),
                name: name.to_owned(),
            }),
            None => {}
        }
    }

    /// More of that call's arguments.
    pub fn tool_arguments(&self, id: &str, name: &str, text: &str) {
        match self
            .sink
            .as_ref()
            .filter(|_| !name.is_empty() && !text.is_empty())
        {
            Some(_) if self.takes_answer(name) => self.read_fields(text),
            Some(sink) => sink.send(EventKind::ToolArgumentsDelta {
                id: id.to_owned(),
                text: text.to_owned(),
            }),
            None => {}
        }
    }

    fn takes_answer(&self, tool: &str) -> bool {
        self.fields.is_some() && tool == ANSWER_TOOL
    }

    fn read_fields(&self, piece: &str) {
        let (Some(fields), Some(sink)) = (&self.fields, &self.sink) else {
            return;
        };
        let mut found = Vec::new();
        lock(&fields.reader).read(piece, |path, value| found.push((path, value)));
        for (path, value) in found {
            if let Some(path) = path.strip_prefix(fields.root) {
                sink.send(EventKind::AnswerField {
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

    /// More of the reasoning.
    pub fn reasoning(&self, text: &str) {
        let Some(sink) = self.sink.as_ref().filter(|_| !text.is_empty()) else {
            return;
        };
        self.has_shown_reasoning.store(true, Relaxed);
        sink.send(EventKind::ReasoningDelta {
            text: text.to_owned(),
        });
    }

    /// The next of the reply's hosted calls. Those that an engine does not pass here are shown once
    /// the reply is whole.
    pub fn hosted_call(&self, call: &HostedCall) {
        if let Some(sink) = &self.sink {
            self.hosted_calls_shown.fetch_add(1, Relaxed);
            sink.send(hosted_call_event(call));
        }
    }

    pub(crate) fn hosted_calls_shown(&self) -> usize {
        self.hosted_calls_shown.load(Relaxed) as usize
    }

    /// Whether anything of this reply was shown. If so, the request must not be sent again.
    pub fn shown(&self) -> bool {
        self.has_shown_text()
            || self.has_shown_reasoning.load(Relaxed)
            || self.hosted_calls_shown() > 0
    }

    /// Waits until the reader has caught up. Await it between deltas.
    pub async fn ready(&self) {
        std::future::poll_fn(|cx| self.poll_ready(cx)).await;
    }

    /// [`ready`](Deltas::ready), for hand-written futures.
    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        match &self.sink {
            Some(sink) => sink.poll_ready(cx),
            None => Poll::Ready(()),
        }
    }

    pub(crate) fn has_shown_text(&self) -> bool {
        self.has_shown_text.load(Relaxed)
    }

    pub(crate) fn take_kept_text(&self) -> String {
        self.kept_text
            .as_ref()
            .map(|kept| std::mem::take(&mut *lock(kept)))
            .unwrap_or_default()
    }

    /// Reserves the watchers for one reply, and takes back what an earlier one showed. `None` while
    /// another reply has them, since a layer may send several requests at once.
    pub(crate) fn claim(&self) -> Option<DeltasGuard<'_>> {
        if self.is_claimed.swap(true, Relaxed) {
            return None;
        }
        if self.shown() {
            self.take_back();
        }
        Some(DeltasGuard(self))
    }

    /// Sees to it that `text` is what watchers end up with. It needs the text to be kept.
    pub(crate) fn correct_to(&self, text: &str) {
        if self
            .kept_text
            .as_ref()
            .is_none_or(|kept| *lock(kept) == text)
        {
            return;
        }
        if self.has_shown_text() {
            self.take_back();
        }
        self.text(text);
    }

    fn take_back(&self) {
        self.restart_fields();
        self.take_kept_text();
        self.has_shown_text.store(false, Relaxed);
        self.has_shown_reasoning.store(false, Relaxed);
        self.hosted_calls_shown.store(0, Relaxed);
        if let Some(sink) = &self.sink {
            sink.send(EventKind::Retrying);
        }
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
        self.0.is_claimed.store(false, Relaxed);
    }
}
