//! A request as an engine sees it.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde_json::{Map, Value};

use super::rate::Rates;
use super::{Deltas, Target, stable_hash};
use crate::encodings::Encodings;
use crate::size::tokens_in;
use crate::tool_definition::ToolDefinition;
use crate::{Error, History, HostedTool, ModelSettings, Result, Schema, ToolChoice, settings};

/// What goes into the head of a request, with the heads that were encoded from it.
#[derive(Default)]
pub(crate) struct Setup {
    pub(crate) settings: ModelSettings,
    pub(crate) tools: Vec<ToolDefinition>,
    pub(crate) output: Option<Schema>,
    encodings: Encodings,
    tokens: OnceLock<u64>,
}

impl Setup {
    pub(crate) fn new(
        settings: ModelSettings,
        tools: Vec<ToolDefinition>,
        output: Option<Schema>,
    ) -> Self {
        Self {
            settings,
            tools,
            output,
            encodings: Encodings::default(),
            tokens: OnceLock::new(),
        }
    }

    pub(crate) fn estimated_tokens(&self) -> u64 {
        *self.tokens.get_or_init(|| {
            let schema_bytes = |schema: &Schema| schema.json().to_string().len();
            let tools = self.tools.iter().map(|tool| {
                tool.name.len() + tool.description.len() + schema_bytes(&tool.parameters)
            });
            tokens_in(tools.chain(self.output.as_ref().map(schema_bytes)).sum())
        })
    }

    /// The set-up to change. Others who share it keep the old one, and its encodings.
    pub(crate) fn edit(shared: &mut Arc<Self>) -> &mut Self {
        let setup = Arc::make_mut(shared);
        setup.encodings = Encodings::default();
        setup.tokens = OnceLock::new();
        setup
    }
}

impl Clone for Setup {
    fn clone(&self) -> Self {
        Self::new(
            self.settings.clone(),
            self.tools.clone(),
            self.output.clone(),
        )
    }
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
/// [`head`](Request::head), [`encoded_instructions`](Request::encoded_instructions) and
/// [`History::encode`] give its wire form in pieces that are each encoded once, so that a step
/// costs only what is new in it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub(crate) model: &'a str,
    pub(crate) setup: &'a Setup,
    pub(crate) instructions: &'a Instructions,
    pub(crate) history: &'a History,
    pub(crate) deltas: &'a Deltas,
    /// The agent has had a tool round, so a forced choice no longer holds.
    pub(crate) has_used_tools: bool,
    pub(crate) rates: Option<&'a Rates<'a>>,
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

    /// The provider's own tools to offer. There are none if the tool choice forbids tools.
    pub fn hosted_tools(&self) -> &'a [HostedTool] {
        match self.settings().tool_choice {
            Some(ToolChoice::None) => &[],
            _ => &self.settings().hosted_tools,
        }
    }

    /// The schema that the answer's text must fit.
    pub fn output(&self) -> Option<&'a Schema> {
        self.setup.output.as_ref()
    }

    /// The model's settings. Take the tool choice from [`tool_choice`](Request::tool_choice).
    pub fn settings(&self) -> &'a ModelSettings {
        &self.setup.settings
    }

    /// The tool choice for this step. `None` with no tools, once a forced choice has been met, and
    /// if it names a tool that is not offered.
    pub fn tool_choice(&self) -> Option<&'a ToolChoice> {
        let choice = self.settings().tool_choice.as_ref()?;
        let holds = match choice {
            _ if self.tools().is_empty() => false,
            ToolChoice::None => true,
            _ if self.has_used_tools => false,
            ToolChoice::Tool(name) => self.tools().iter().any(|tool| tool.name == *name),
            ToolChoice::Auto | ToolChoice::Required => true,
        };
        holds.then_some(choice)
    }

    /// Whether to ask for a streamed reply.
    pub fn stream(&self) -> bool {
        self.deltas.is_streamed
    }

    /// Where streamed text goes.
    pub fn deltas(&self) -> &'a Deltas {
        self.deltas
    }

    /// Waits until any [`Throttle`](super::Throttle) around the engine lets one more request start.
    /// Await it before each request after the first, such as a retry.
    pub async fn wait_to_resend(&self) {
        let mut next = self.rates;
        while let Some(rates) = next {
            rates.rate.admit(1).await;
            next = rates.outer;
        }
    }

    /// The start of a JSON request body, `{"field":…,`, to which the engine adds instructions and
    /// history.
    ///
    /// `build` gives an object made from anything in the request but those two. The user's extra
    /// fields are merged over it, and its null fields are left out.
    ///
    /// # Errors
    /// The error of `build`.
    pub fn head(
        &self,
        target: &Target,
        build: impl FnOnce() -> Result<Value>,
    ) -> Result<Cow<'a, Bytes>> {
        self.head_without(target, &[], build)
    }

    /// As [`head`](Request::head), but leaves out the user's extra fields that are `refused`.
    ///
    /// # Errors
    /// The error of `build`.
    pub fn head_without(
        &self,
        target: &Target,
        refused: &[&str],
        build: impl FnOnce() -> Result<Value>,
    ) -> Result<Cow<'a, Bytes>> {
        let key = stable_hash((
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
            let mut extra = self.settings().extra.clone();
            extra.retain(|field, _| !refused.contains(&field.as_str()));
            join_tools(&head, &mut extra)?;
            settings::merge(&mut head, &extra);
            drop_unset(&mut head, 1);
            let has_fields = !head.is_empty();
            let parameters = self.tools().iter().map(|tool| &tool.parameters);
            let orders = Schema::orders_of(self.output().into_iter().chain(parameters));
            let mut bytes =
                serde_json::to_vec(&orders.apply(&head.into())).map_err(Error::other)?;
            bytes.pop();
            if has_fields {
                bytes.push(b',');
            }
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

/// Puts the tools of `head` before those of `extra`, which would otherwise replace them.
fn join_tools(head: &Map<String, Value>, extra: &mut Map<String, Value>) -> Result<()> {
    match (head.get("tools"), extra.get_mut("tools")) {
        (Some(Value::Array(own)), Some(Value::Array(more))) => {
            more.splice(..0, own.iter().cloned());
            Ok(())
        }
        (Some(Value::Array(_)), Some(other)) if !other.is_null() => Err(Error::Config(
            "the extra field \"tools\" must be a list, to go beside the agent's tools".into(),
        )),
        _ => Ok(()),
    }
}

/// Drops null fields, and objects left empty by that, down to `depth` levels below: schemas lie
/// deeper.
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
