//! Reads a Messages reply, whole or streamed.
//!
//! A reply is a list of content blocks. An event opens a block, and later deltas name it by index
//! and add to it. A whole message is read as blocks that open with all their content.

use callspec_core::engine::{Completion, Deltas, Finish};
use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::{Item, Opaque, Part, Result, Role, ToolCall, Usage};
use callspec_dialect::{
    Decoder, List, Loose, MAX_LIST, broken_off, count_hosted_calls, finish_of, malformed, parse,
    reported,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::block::{Block, Kind, into_parts};

/// An event, or a whole message.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Event<'a> {
    r#type: Loose<'a>,
    index: Loose<'a>,
    delta: Option<Delta<'a>>,
    content_block: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    content: Option<List<&'a RawValue>>,
    stop_reason: Loose<'a>,
    usage: Option<Box<WireUsage<'a>>>,
    container: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

/// A delta, or a whole block.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Delta<'a> {
    r#type: Loose<'a>,
    text: Loose<'a>,
    thinking: Loose<'a>,
    signature: Loose<'a>,
    partial_json: Loose<'a>,
    stop_reason: Loose<'a>,
    container: Option<&'a RawValue>,
    id: Loose<'a>,
    name: Loose<'a>,
    input: Option<&'a RawValue>,
    citation: Option<&'a RawValue>,
    citations: Option<List<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct WireUsage<'a> {
    input_tokens: Loose<'a>,
    cache_read_input_tokens: Loose<'a>,
    cache_creation_input_tokens: Loose<'a>,
    output_tokens: Loose<'a>,
    output_tokens_details: Option<OutputDetails<'a>>,
    server_tool_use: Option<ServerToolUse<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct ServerToolUse<'a> {
    web_search_requests: Loose<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct OutputDetails<'a> {
    thinking_tokens: Loose<'a>,
}

#[derive(Default)]
pub(crate) struct Reply {
    blocks: Vec<Block>,
    stop_reason: Option<String>,
    usage: Usage,
    /// Searches that failed are not billed, so this may be fewer than the calls.
    billed_searches: Option<u64>,
    container: Option<Opaque>,
    has_thought: bool,
    is_complete: bool,
}

const PAUSED: &str = "pause_turn";
/// Parts the texts before and after a hosted call, which the provider does not.
pub(crate) const PARAGRAPH_BREAK: &str = "\n\n";

/// What the provider needs back to go on with a reply.
pub(crate) struct Pause {
    /// The id of the sandbox in which code is running.
    pub(crate) container: Option<Opaque>,
}

/// Takes that out of a paused reply, where it travels as the last part.
pub(crate) fn take_pause(completion: &mut Completion) -> Option<Pause> {
    if completion.finish_reason.as_deref() != Some(PAUSED) {
        return None;
    }
    match completion.item.parts.pop()? {
        Part::Reasoning { opaque, .. } => Some(Pause { container: opaque }),
        _ => None,
    }
}

impl Decoder for Reply {
    fn body(&mut self, json: &str) -> Result<()> {
        let message: Event<'_> = parse(json)?;
        if message.error.is_some() {
            return Err(reported(json));
        }
        if message.content.is_none() && message.stop_reason.non_empty().is_none() {
            return Err(malformed(format_args!("it has no content: {json:.4096}")));
        }
        self.is_complete = true;
        self.read_message(&message, None)
    }

    fn event(&mut self, data: &str, deltas: &Deltas) -> Result<bool> {
        if data == "[DONE]" {
            return Ok(true);
        }
        let event: Event<'_> = parse(data)?;
        let index = event.index.count();
        match (event.r#type.as_str(), &event.delta) {
            (kind, _) if kind == "error" || event.error.is_some() => return Err(reported(data)),
            ("message_start", _) => {
                let message = parse(event.message.map_or("{}", RawValue::get))?;
                self.read_message(&message, Some(deltas))?;
            }
            ("content_block_start", _) => {
                let block = event.content_block.map_or("{}", RawValue::get);
                self.open_block(block, index, Some(deltas))?;
            }
            ("content_block_delta", Some(delta)) => self.apply_delta(delta, index, deltas)?,
            ("message_delta", delta) => {
                let stop_reason = match delta {
                    Some(delta) => &delta.stop_reason,
                    None => &event.stop_reason,
                };
                self.update_stop_reason(stop_reason);
                self.update_container(delta.as_ref().and_then(|delta| delta.container));
                self.update_usage(event.usage.as_deref());
            }
            ("content_block_stop", _) => {
                let block = self.blocks.iter().rfind(|block| block.index == index);
                if let Some(call) = block.and_then(Block::hosted_call) {
                    deltas.hosted_call(&call);
                }
            }
            ("message_stop", _) => self.is_complete = true,
            _ => {}
        }
        Ok(self.is_complete)
    }

    fn finish(mut self) -> Result<Completion> {
        if !self.is_complete {
            return Err(broken_off());
        }
        let finish = match self.stop_reason.as_deref() {
            Some("schema_enforcement_failed") => {
                let mut error = ProviderError::new(
                    ProviderErrorKind::ModelMistake,
                    "the reply did not fit its schema",
                );
                error.code = self.stop_reason;
                return Err(error.into());
            }
            Some("refusal") => Finish::Refused,
            Some(reason) => finish_of(reason),
            None => Finish::Complete,
        };
        let mut parts = into_parts(self.blocks);
        if self.stop_reason.as_deref() == Some(PAUSED) {
            parts.push(Part::Reasoning {
                text: String::new(),
                opaque: self.container,
            });
        }
        let mut completion = Completion::new(Item::new(Role::Assistant, parts));
        let cached = self
            .usage
            .cached_input_tokens
            .saturating_add(self.usage.cache_write_tokens);
        self.usage.input_tokens = self.usage.input_tokens.saturating_add(cached);
        count_hosted_calls(&completion.item, &mut self.usage);
        if let Some(billed) = self.billed_searches {
            self.usage.web_searches = billed.try_into().unwrap_or(u32::MAX);
        }
        completion.finish = finish;
        completion.finish_reason = self.stop_reason;
        completion.usage = self.usage;
        Ok(completion)
    }
}

impl Reply {
    fn read_message(&mut self, message: &Event<'_>, deltas: Option<&Deltas>) -> Result<()> {
        self.update_stop_reason(&message.stop_reason);
        self.update_container(message.container);
        self.update_usage(message.usage.as_deref());
        if let Some(List(blocks)) = &message.content {
            for (block, index) in blocks.iter().zip(0..) {
                self.open_block(block.get(), Some(index), deltas)?;
            }
        }
        Ok(())
    }

    fn update_stop_reason(&mut self, stop_reason: &Loose<'_>) {
        if let Some(reason) = stop_reason.non_empty() {
            self.stop_reason = Some(reason.to_owned());
        }
    }

    fn update_container(&mut self, container: Option<&RawValue>) {
        let container = container.and_then(|json| parse::<Delta<'_>>(json.get()).ok());
        if let Some(id) = container
            .as_ref()
            .and_then(|container| container.id.non_empty())
        {
            self.container = Opaque::new(&id);
        }
    }

    fn update_usage(&mut self, wire: Option<&WireUsage<'_>>) {
        let Some(wire) = wire else { return };
        let usage = &mut self.usage;
        wire.input_tokens.update(&mut usage.input_tokens);
        wire.cache_read_input_tokens
            .update(&mut usage.cached_input_tokens);
        wire.cache_creation_input_tokens
            .update(&mut usage.cache_write_tokens);
        if let Some(tools) = &wire.server_tool_use {
            self.billed_searches = tools.web_search_requests.count();
        }
        wire.output_tokens.update(&mut usage.output_tokens);
        if let Some(details) = &wire.output_tokens_details {
            details.thinking_tokens.update(&mut usage.reasoning_tokens);
        }
    }

    fn open_block(
        &mut self,
        json: &str,
        index: Option<u64>,
        deltas: Option<&Deltas>,
    ) -> Result<()> {
        let block: Delta<'_> = parse(json)?;
        let kind = match block.r#type.as_str() {
            "text" => Kind::Text {
                citations: Vec::new(),
            },
            "thinking" => Kind::Thinking {
                signature: String::new(),
            },
            "tool_use" => Kind::Call(ToolCall::new(
                block.id.as_str(),
                block.name.as_str(),
                block.input.map_or("", RawValue::get),
            )),
            _ => Kind::Other(parse(json)?),
        };
        if let (Kind::Call(call), Some(deltas)) = (&kind, deltas) {
            deltas.tool_call(&call.id, &call.name);
        }
        if matches!(kind, Kind::Text { .. }) && self.has_hosted_call_after_text() {
            self.add_paragraph_break(deltas)?;
        }
        let at = self.push(kind, index)?;
        self.append(at, &block, deltas);
        Ok(())
    }

    fn has_hosted_call_after_text(&self) -> bool {
        let is_text =
            |block: &Block| matches!(block.kind, Kind::Text { .. }) && !block.text.is_empty();
        self.blocks.iter().rposition(is_text).is_some_and(|last| {
            self.blocks[last].text != PARAGRAPH_BREAK
                && self.blocks[last..]
                    .iter()
                    .any(|block| block.hosted_call().is_some())
        })
    }

    /// It is a block of its own, which is never sent back, so the model's blocks stay as they were.
    fn add_paragraph_break(&mut self, deltas: Option<&Deltas>) -> Result<()> {
        let citations = Vec::new();
        let at = self.push(Kind::Text { citations }, None)?;
        self.blocks[at].text = PARAGRAPH_BREAK.into();
        if let Some(deltas) = deltas {
            deltas.text(PARAGRAPH_BREAK);
        }
        Ok(())
    }

    fn push(&mut self, kind: Kind, index: Option<u64>) -> Result<usize> {
        if self.blocks.len() >= MAX_LIST {
            return Err(malformed("it has too many content blocks"));
        }
        self.blocks.push(Block {
            kind,
            index,
            text: String::new(),
        });
        Ok(self.blocks.len() - 1)
    }

    fn apply_delta(
        &mut self,
        delta: &Delta<'_>,
        index: Option<u64>,
        deltas: &Deltas,
    ) -> Result<()> {
        let suits = |kind: &Kind| match delta.r#type.as_str() {
            "text_delta" | "citations_delta" => matches!(kind, Kind::Text { .. }),
            "thinking_delta" | "signature_delta" => matches!(kind, Kind::Thinking { .. }),
            _ => true,
        };
        let known = self
            .blocks
            .iter()
            .rposition(|block| (index.is_none() || block.index == index) && suits(&block.kind));
        let at = match (known, delta.r#type.as_str()) {
            (Some(at), _) => at,
            (None, "text_delta") => self.push(
                Kind::Text {
                    citations: Vec::new(),
                },
                index,
            )?,
            (None, "thinking_delta") => {
                let signature = String::new();
                self.push(Kind::Thinking { signature }, index)?
            }
            (None, "input_json_delta") => {
                return Err(malformed(
                    "it has arguments for a tool call that never began",
                ));
            }
            (None, _) => return Ok(()),
        };
        self.append(at, delta, Some(deltas));
        Ok(())
    }

    fn append(&mut self, at: usize, delta: &Delta<'_>, deltas: Option<&Deltas>) {
        let Block { kind, text, .. } = &mut self.blocks[at];
        match kind {
            Kind::Text { citations } => {
                let listed = delta.citations.iter().flat_map(|List(listed)| listed);
                citations.extend(
                    listed
                        .chain(&delta.citation)
                        .map(|citation| (*citation).to_owned()),
                );
                text.push_str(delta.text.as_str());
                if let Some(deltas) = deltas {
                    deltas.text(delta.text.as_str());
                }
            }
            Kind::Thinking { signature } => {
                signature.push_str(delta.signature.as_str());
                let Some(thinking) = delta.thinking.non_empty() else {
                    return;
                };
                let follows_another = self.has_thought && text.is_empty();
                self.has_thought = true;
                text.push_str(thinking);
                if let Some(deltas) = deltas {
                    let separator = if follows_another { "\n\n" } else { "" };
                    deltas.reasoning(separator);
                    deltas.reasoning(thinking);
                }
            }
            Kind::Call(call) => {
                text.push_str(delta.partial_json.as_str());
                if let Some(deltas) = deltas {
                    deltas.tool_arguments(&call.id, &call.name, delta.partial_json.as_str());
                }
            }
            Kind::Other(_) => text.push_str(delta.partial_json.as_str()),
        }
    }
}
