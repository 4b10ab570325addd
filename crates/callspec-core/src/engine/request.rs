use std::borrow::Cow;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use callspec_util::lock;
use serde_json::{Map, Value};

use super::Target;
use super::target::hash;
use crate::cached::Encodings;
use crate::tool::ToolDefinition;
use crate::{
    Error, EventKind, History, ModelSettings, Result, Schema, Scope, ToolChoice, settings,
};

/// What is the same in every request of an agent.
pub(crate) struct Setup {
    pub(crate) model: String,
    pub(crate) settings: ModelSettings,
    pub(crate) tools: Vec<ToolDefinition>,
    pub(crate) output: Option<Schema>,
    pub(crate) encodings: Encodings,
}

#[derive(Default)]
pub(crate) struct Instructions {
    pub(crate) text: String,
    encodings: Encodings,
}

impl From<String> for Instructions {
    fn from(text: String) -> Self {
        Self {
            text,
            encodings: Encodings::default(),
        }
    }
}

/// One request to a model.
///
/// [`head`](Request::head), [`encoded_instructions`](Request::encoded_instructions) and [`History::encode`] give
/// its wire form in pieces that are each encoded once, so that a step costs only what is new in it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub(crate) model: &'a str,
    pub(crate) setup: &'a Setup,
    pub(crate) instructions: &'a Instructions,
    pub(crate) history: &'a History,
    pub(crate) deltas: &'a Deltas,
    /// The agent has had a tool round, so a forced choice no longer holds.
    pub(crate) tools_used: bool,
}

impl<'a> Request<'a> {
    /// The model's name.
    pub fn model(&self) -> &'a str {
        self.model
    }

    /// The same request for another model.
    #[must_use]
    pub fn with_model(self, model: &'a str) -> Self {
        Self { model, ..self }
    }

    /// The agent's instructions; may be empty.
    pub fn instructions(&self) -> &'a str {
        &self.instructions.text
    }

    /// The conversation, ending with the prompt or the latest tool results.
    pub fn history(&self) -> &'a History {
        self.history
    }

    /// The agent's tools.
    pub fn tools(&self) -> &'a [ToolDefinition] {
        &self.setup.tools
    }

    /// The schema that the answer's text must fit.
    pub fn output(&self) -> Option<&'a Schema> {
        self.setup.output.as_ref()
    }

    /// The model's settings. Take the tool choice from [`tool_choice`](Request::tool_choice).
    pub fn settings(&self) -> &'a ModelSettings {
        &self.setup.settings
    }

    /// The tool choice for this step: `None` with no tools, and once a forced choice has been met.
    pub fn tool_choice(&self) -> Option<&'a ToolChoice> {
        let spent = |choice: &ToolChoice| self.tools_used && *choice != ToolChoice::None;
        self.settings()
            .tool_choice
            .as_ref()
            .filter(|choice| !self.tools().is_empty() && !spent(choice))
    }

    /// Whether to ask for a streamed reply.
    pub fn stream(&self) -> bool {
        self.deltas.stream
    }

    /// Where streamed text goes.
    pub fn deltas(&self) -> &'a Deltas {
        self.deltas
    }

    /// The start of a JSON request body, `{"field":…,`, to which the engine adds instructions and history.
    ///
    /// `build` gives an object made from anything in the request but those two. The user's extra fields are merged
    /// over it, and its null fields are left out.
    ///
    /// # Errors
    /// The error of `build`.
    pub fn head(
        &self,
        target: &Target,
        build: impl FnOnce() -> Result<Value>,
    ) -> Result<Cow<'a, Bytes>> {
        let key = hash((
            target.key(),
            self.model,
            self.stream(),
            self.tool_choice().is_some(),
        ));
        self.setup.encodings.get_or_encode(key, || {
            let mut head = if let Value::Object(fields) = build()? {
                fields
            } else {
                Map::new()
            };
            settings::merge(&mut head, &self.settings().extra);
            drop_unset(&mut head, 1);
            let mut bytes = serde_json::to_vec(&head).map_err(Error::other)?;
            bytes.pop();
            bytes.extend((!head.is_empty()).then_some(b','));
            Ok(bytes)
        })
    }

    /// The wire form of the instructions. `encode` may also depend on the output schema.
    ///
    /// # Errors
    /// The error of `encode`.
    pub fn encoded_instructions(
        &self,
        target: &Target,
        encode: impl FnOnce(&str) -> Result<Vec<u8>>,
    ) -> Result<Cow<'a, Bytes>> {
        self.instructions
            .encodings
            .get_or_encode(target.key(), || encode(self.instructions()))
    }
}

/// Drops null fields, and objects left empty by that, down to `depth` levels below: schemas lie deeper.
fn drop_unset(fields: &mut Map<String, Value>, depth: usize) {
    fields.retain(|_, value| match value {
        Value::Object(inner) if depth > 0 && !inner.is_empty() => {
            drop_unset(inner, depth - 1);
            !inner.is_empty()
        }
        value => !value.is_null(),
    });
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("model", &self.model)
            .finish_non_exhaustive()
    }
}

/// Takes a reply's text as it arrives, and shows it if anyone is watching.
#[derive(Debug)]
pub struct Deltas {
    stream: bool,
    /// `None` while nothing may or need be shown.
    audience: Option<Scope>,
    /// The text shown so far, kept only if `stop()` would have to save it.
    kept: Option<Mutex<String>>,
    text_shown: AtomicBool,
    reasoning_shown: AtomicBool,
}

impl Deltas {
    pub(crate) fn new(stream: bool, audience: Option<Scope>, keep: bool) -> Self {
        let kept = keep.then(Mutex::default);
        Self {
            stream,
            audience,
            kept,
            text_shown: false.into(),
            reasoning_shown: false.into(),
        }
    }

    /// More of the answer.
    pub fn text(&self, text: &str) {
        if let Some(scope) = self.audience.as_ref().filter(|_| !text.is_empty()) {
            self.text_shown.store(true, Ordering::Relaxed);
            self.kept.iter().for_each(|kept| lock(kept).push_str(text));
            scope.report(|| EventKind::TextDelta {
                text: text.to_owned(),
            });
        }
    }

    /// More of the reasoning.
    pub fn reasoning(&self, text: &str) {
        if let Some(scope) = self.audience.as_ref().filter(|_| !text.is_empty()) {
            self.reasoning_shown.store(true, Ordering::Relaxed);
            scope.report(|| EventKind::ReasoningDelta {
                text: text.to_owned(),
            });
        }
    }

    /// Whether anything of this reply was shown. If so, the request must not be sent again.
    pub fn shown(&self) -> bool {
        self.text_shown() || self.reasoning_shown.load(Ordering::Relaxed)
    }

    /// Waits until the reader has caught up. Await it between deltas.
    pub async fn ready(&self) {
        std::future::poll_fn(|cx| self.poll_ready(cx)).await;
    }

    /// [`ready`](Deltas::ready), for hand-written futures.
    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.audience
            .as_ref()
            .map_or(Poll::Ready(()), |scope| scope.poll_room(cx))
    }

    pub(crate) fn text_shown(&self) -> bool {
        self.text_shown.load(Ordering::Relaxed)
    }

    pub(crate) fn take_kept(&self) -> String {
        self.kept
            .as_ref()
            .map(|kept| std::mem::take(&mut *lock(kept)))
            .unwrap_or_default()
    }
}
