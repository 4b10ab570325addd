//! Reads a Chat Completions reply, whole or streamed.
//!
//! Each event adds to the text, the reasoning or a tool call of the first choice. Many servers
//! speak this protocol loosely, so most fields may be absent, and the call that a fragment
//! continues has to be inferred. The wire types borrow from the event, since this runs once for
//! every token.

use std::ops::Range;

use callspec_core::engine::{Completion, Deltas, Finish};
use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::{Item, Opaque, Part, Result, Role, ToolCall, Usage};
use callspec_dialect::{
    Decoder, First, List, Loose, MAX_LIST, broken_off, finish_of, malformed, parse, reported,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Echo;
use super::content::Content;
use super::preamble::Preamble;
use super::thought::LeadingThought;
use super::wrapping::Wrapping;
use crate::wire::{TokenDetails, arguments_text};

/// A tree of JSON takes many times the size of its text.
const MAX_DETAIL_BYTES: usize = 4 << 20;

/// A field that most events lack. Each level of the parser copies what it returns, so the size of
/// these types counts.
type Rare<T> = Option<Box<T>>;

fn filled<'a>(field: &'a Rare<Loose<'_>>) -> Option<&'a str> {
    field.as_ref()?.non_empty()
}

/// A whole reply, or one event of a stream: they differ only in `message` and `delta`.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Chunk<'a> {
    choices: First<Choice<'a>>,
    usage: Rare<WireUsage<'a>>,
    error: Rare<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Choice<'a> {
    delta: Option<Message<'a>>,
    message: Rare<Message<'a>>,
    finish_reason: Rare<Loose<'a>>,
    error: Rare<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Message<'a> {
    content: Content<'a>,
    refusal: Rare<Loose<'a>>,
    reasoning_content: Rare<Loose<'a>>,
    reasoning: Rare<Loose<'a>>,
    reasoning_details: Rare<List<&'a RawValue>>,
    extra_content: Rare<&'a RawValue>,
    tool_calls: Rare<List<WireCall<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct WireCall<'a> {
    index: Loose<'a>,
    id: Loose<'a>,
    function: Option<Function<'a>>,
    extra_content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Function<'a> {
    name: Loose<'a>,
    arguments: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct WireUsage<'a> {
    prompt_tokens: Loose<'a>,
    completion_tokens: Loose<'a>,
    total_tokens: Loose<'a>,
    prompt_tokens_details: Option<TokenDetails<'a>>,
    completion_tokens_details: Option<TokenDetails<'a>>,
}

impl Message<'_> {
    /// Its text, if it has that and nothing else.
    fn only_text(&self) -> Option<&str> {
        let Self {
            content: Content::Text(text),
            refusal,
            reasoning_content,
            reasoning,
            reasoning_details: None,
            extra_content: None,
            tool_calls: None,
        } = self
        else {
            return None;
        };
        let has_more = [refusal, reasoning_content, reasoning]
            .into_iter()
            .any(|field| filled(field).is_some());
        (!has_more && !text.is_empty()).then_some(text)
    }
}

/// A tool call whose fragments are still arriving.
struct PartialCall {
    index: Option<u64>,
    call: ToolCall,
}

#[derive(Default)]
pub(super) struct Reply {
    text: String,
    reasoning: String,
    refusal: String,
    echo: Echo,
    preamble: Preamble,
    wrapping: Wrapping,
    thought: LeadingThought,
    calls: Vec<PartialCall>,
    finish_reason: Option<String>,
    usage: Usage,
    has_choice: bool,
    is_complete: bool,
}

impl Decoder for Reply {
    fn body(&mut self, json: &str) -> Result<()> {
        self.read(json, None)?;
        self.is_complete = true;
        if self.has_choice {
            Ok(())
        } else {
            Err(malformed(format_args!("it has no choices: {json:.4096}")))
        }
    }

    fn event(&mut self, data: &str, deltas: &Deltas) -> Result<bool> {
        if data == "[DONE]" {
            self.is_complete = true;
            return Ok(true);
        }
        if let Some(text) = self.wrapping.text_of(data) {
            self.add_text("", &text, Some(deltas));
            return Ok(false);
        }
        let mut preamble = std::mem::take(&mut self.preamble);
        let event = preamble.skip(data);
        if let Some(place) = self.read(event, Some(deltas))? {
            let skipped = data.len() - event.len();
            self.wrapping
                .learn(data, place.start + skipped..place.end + skipped);
        } else {
            // It is kept only for events that the wrapping does not cover.
            self.preamble = preamble;
        }
        Ok(false)
    }

    fn finish(mut self) -> Result<Completion> {
        self.thought.finish(&mut self.reasoning, &mut self.text);
        let finish = match self.finish_reason.as_deref() {
            None if !self.is_complete => return Err(broken_off()),
            None if !self.has_choice => return Err(malformed("it has no choices")),
            Some(reason @ ("error" | "insufficient_system_resource" | "abort")) => {
                let message = format!("the model stopped with the finish reason {reason:?}");
                let mut error = ProviderError::new(ProviderErrorKind::Unavailable, message);
                error.code = self.finish_reason;
                return Err(error.into());
            }
            Some(reason) if reason.starts_with("content_filter") || reason == "refusal" => {
                Finish::Refused
            }
            _ if !self.refusal.is_empty() => Finish::Refused,
            Some(reason) => finish_of(reason),
            None => Finish::Complete,
        };
        let Echo {
            reasoning_content,
            reasoning_details,
            extra_content,
        } = &self.echo;
        let has_echo =
            *reasoning_content || !reasoning_details.is_empty() || extra_content.is_some();
        let mut parts = Vec::with_capacity(self.calls.len().max(1));
        if has_echo || !self.reasoning.is_empty() {
            parts.push(Part::Reasoning {
                text: self.reasoning,
                opaque: Opaque::new(&self.echo).filter(|_| has_echo),
            });
        }
        if !self.text.is_empty() {
            parts.push(Part::text(self.text));
        }
        for PartialCall { call, .. } in self.calls {
            if !call.name.is_empty() || !call.arguments.is_empty() {
                parts.push(Part::ToolCall(call));
            }
        }
        let mut completion = Completion::new(Item::new(Role::Assistant, parts));
        completion.refusal = Some(self.refusal).filter(|refusal| !refusal.is_empty());
        completion.finish = finish;
        completion.finish_reason = self.finish_reason;
        completion.usage = self.usage;
        Ok(completion)
    }
}

impl Reply {
    /// Returns the place of the text in `json`, if it held that and nothing else.
    fn read(&mut self, json: &str, deltas: Option<&Deltas>) -> Result<Option<Range<usize>>> {
        if json.starts_with('[') {
            return Err(reported(json));
        }
        let Chunk {
            choices: First(choice),
            usage,
            error,
        } = &parse(json)?;
        let choice_error = choice.as_ref().and_then(|choice| choice.error.as_ref());
        if let Some(error) = error.as_ref().or(choice_error) {
            return Err(reported(error.get()));
        }
        if let Some(usage) = usage {
            usage.prompt_tokens.update(&mut self.usage.input_tokens);
            usage
                .completion_tokens
                .update(&mut self.usage.output_tokens);
            TokenDetails::update(
                &usage.prompt_tokens_details,
                &usage.completion_tokens_details,
                &mut self.usage,
            );
            // Gemini's thinking shows only in the total.
            let total = usage.total_tokens.count().unwrap_or_default();
            if usage.completion_tokens_details.is_none()
                && usage.completion_tokens.count().is_some()
            {
                self.usage.reasoning_tokens = total.saturating_sub(self.usage.total_tokens());
                self.usage.output_tokens += self.usage.reasoning_tokens;
            }
        }
        let Some(Choice {
            delta,
            message,
            finish_reason,
            ..
        }) = choice
        else {
            return Ok(None);
        };
        if let Some(reason) = filled(finish_reason) {
            self.finish_reason = Some(reason.to_owned());
        }
        // A stream's `message`, where there is one beside the deltas, repeats them.
        let reads_message = deltas.is_none() || (delta.is_none() && !self.has_choice);
        let whole = message.as_deref().filter(|_| reads_message);
        self.has_choice = true;
        match (whole, delta) {
            (Some(message), _) => self.add(message, deltas, true).map(|()| None),
            (None, Some(delta)) => {
                self.add(delta, deltas, false)?;
                let is_all =
                    usage.is_none() && message.is_none() && filled(finish_reason).is_none();
                // A text with escapes is a copy, and has no place in the event.
                let text = delta.only_text().filter(|_| is_all);
                Ok(text
                    .and_then(|text| json.substr_range(text))
                    .map(Range::from))
            }
            (None, None) => Ok(None),
        }
    }

    fn add(
        &mut self,
        message: &Message<'_>,
        deltas: Option<&Deltas>,
        is_whole: bool,
    ) -> Result<()> {
        let own_field = filled(&message.reasoning_content);
        self.echo.reasoning_content |= own_field.is_some();
        let reasoning = own_field
            .or(filled(&message.reasoning))
            .unwrap_or(message.content.thinking());
        self.add_text(reasoning, message.content.text(), deltas);
        self.refusal
            .push_str(filled(&message.refusal).unwrap_or_default());
        if let Some(extra) = message.extra_content.as_deref().copied() {
            self.echo.extra_content = Some(extra.to_owned());
        }
        if let Some(List(details)) = message.reasoning_details.as_deref() {
            for detail in details {
                self.add_detail(detail.get(), is_whole)?;
            }
        }
        if let Some(List(calls)) = message.tool_calls.as_deref() {
            for call in calls {
                self.add_call(call, is_whole, deltas)?;
            }
        }
        Ok(())
    }

    fn add_text(&mut self, reasoning: &str, content: &str, deltas: Option<&Deltas>) {
        let reasoning_before = self.reasoning.len();
        let text_before = self.text.len();
        self.reasoning.push_str(reasoning);
        self.thought
            .split(content, &mut self.reasoning, &mut self.text);
        if let Some(deltas) = deltas {
            deltas.reasoning(&self.reasoning[reasoning_before..]);
            deltas.text(&self.text[text_before..]);
        }
    }

    /// Fragments of one detail share its index and type; their text adds up, and the signature
    /// comes last.
    fn add_detail(&mut self, json: &str, is_whole: bool) -> Result<()> {
        let details = &mut self.echo.reasoning_details;
        if json.len() > MAX_DETAIL_BYTES || details.len() >= MAX_LIST {
            return Err(malformed("its reasoning details are too large"));
        }
        let Ok(fragment) = serde_json::from_str::<Map<String, Value>>(json) else {
            return Ok(());
        };
        let continues = |last: &&mut Map<_, _>| {
            let same = ["index", "type"]
                .iter()
                .all(|key| last.get(*key) == fragment.get(*key));
            same && !is_whole && !fragment.contains_key("data")
        };
        let Some(detail) = details.last_mut().filter(continues) else {
            details.push(fragment);
            return Ok(());
        };
        for (key, value) in fragment {
            match (detail.get_mut(&key), value) {
                (Some(Value::String(text)), Value::String(more))
                    if key == "text" || key == "summary" =>
                {
                    text.push_str(&more)
                }
                (_, value) if value.is_null() || value == "" => {}
                (_, value) => {
                    detail.insert(key, value);
                }
            }
        }
        Ok(())
    }

    fn add_call(
        &mut self,
        wire: &WireCall<'_>,
        is_whole: bool,
        deltas: Option<&Deltas>,
    ) -> Result<()> {
        let index = wire.index.count();
        let id = wire.id.as_str();
        let function = wire.function.as_ref();
        let name = function.map_or("", |function| function.name.as_str());
        let arguments = arguments_text(function.and_then(|function| function.arguments))?;
        let at = match self.continued_call(index, id, name).filter(|_| !is_whole) {
            Some(at) => at,
            None if self.calls.len() >= MAX_LIST => {
                return Err(malformed("it has too many tool calls"));
            }
            None => {
                let call = ToolCall::new("", "", "");
                self.calls.push(PartialCall { index, call });
                self.calls.len() - 1
            }
        };
        let call = &mut self.calls[at].call;
        if call.id.is_empty() {
            call.id.push_str(id);
        }
        let is_new = call.name.is_empty();
        if is_new {
            call.name.push_str(name);
        }
        if let Some(deltas) = deltas.filter(|_| !call.name.is_empty()) {
            if is_new {
                deltas.tool_call(&call.id, &call.name);
                deltas.tool_arguments(&call.id, &call.name, &call.arguments);
            }
            deltas.tool_arguments(&call.id, &call.name, &arguments);
        }
        if call.arguments.is_empty() {
            call.arguments = arguments;
        } else {
            call.arguments.push_str(&arguments);
        }
        if let Some(opaque) = wire.extra_content.and_then(|extra| Opaque::new(&extra)) {
            call.opaque = Some(opaque);
        }
        Ok(())
    }

    /// Which call a delta belongs to. Servers leave out the index, make it 0 for all, repeat the id
    /// and name on every fragment, or send no id.
    fn continued_call(&self, index: Option<u64>, id: &str, name: &str) -> Option<usize> {
        let at_index =
            |known: &PartialCall| index.is_none() || known.index.is_none() || known.index == index;
        let has_id = |known: &PartialCall| !id.is_empty() && known.call.id == id && at_index(known);
        if let Some(at) = self.calls.iter().rposition(has_id) {
            return Some(at);
        }
        let at = match self.calls.iter().rposition(at_index) {
            Some(at) => at,
            // With nothing to start a call with, it can only belong to the last one.
            None if id.is_empty() && name.is_empty() => self.calls.len().checked_sub(1)?,
            None => return None,
        };
        let call = &self.calls[at].call;
        if name.is_empty() || call.name.is_empty() {
            return Some(at);
        }
        // A second name either repeats the first or starts another call.
        let has_other_id = !id.is_empty() && !call.id.is_empty();
        if has_other_id || name != call.name || is_whole_object(&call.arguments) {
            return None;
        }
        Some(at)
    }
}

fn is_whole_object(json: &str) -> bool {
    json.ends_with('}') && serde_json::from_str::<IgnoredAny>(json).is_ok()
}
