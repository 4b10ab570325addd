//! Reads a Messages reply, whole or streamed.
//!
//! A reply is a list of content blocks. An event opens a block, and later deltas name it by index
//! and add to it. A whole message is read as blocks that open with all their content.

use std::collections::BTreeMap;

use callspec_core::engine::{Completion, Deltas, Finish};
use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::{Item, Opaque, Part, Result, Role, ToolCall, Usage};
use callspec_dialect::{Decoder, List, Loose, MAX_LIST, broken_off, malformed, parse, reported};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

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
    id: Loose<'a>,
    name: Loose<'a>,
    input: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct WireUsage<'a> {
    input_tokens: Loose<'a>,
    cache_read_input_tokens: Loose<'a>,
    cache_creation_input_tokens: Loose<'a>,
    output_tokens: Loose<'a>,
    output_tokens_details: Option<OutputDetails<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct OutputDetails<'a> {
    thinking_tokens: Loose<'a>,
}

struct Block {
    kind: Kind,
    index: Option<u64>,
    /// What the deltas add up to: text, thinking or the JSON of an input.
    text: String,
}

enum Kind {
    Text,
    Thinking {
        signature: String,
    },
    Call(ToolCall),
    /// Redacted thinking, or a kind that is not known here: it goes back as it came.
    Other(Box<RawValue>),
}

#[derive(Default)]
pub(crate) struct Reply {
    blocks: Vec<Block>,
    stop_reason: Option<String>,
    usage: Usage,
    cache_writes: u64,
    has_thought: bool,
    is_complete: bool,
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
                self.update_usage(event.usage.as_deref());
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
            Some("max_tokens" | "model_context_window_exceeded" | "pause_turn") => {
                Finish::Truncated
            }
            Some("refusal") => Finish::Refused,
            _ => Finish::Complete,
        };
        let parts = self.blocks.into_iter().map(Block::into_part).collect();
        let mut completion = Completion::new(Item::new(Role::Assistant, parts));
        let cached = self
            .usage
            .cached_input_tokens
            .saturating_add(self.cache_writes);
        self.usage.input_tokens = self.usage.input_tokens.saturating_add(cached);
        completion.finish = finish;
        completion.finish_reason = self.stop_reason;
        completion.usage = self.usage;
        Ok(completion)
    }
}

impl Reply {
    fn read_message(&mut self, message: &Event<'_>, deltas: Option<&Deltas>) -> Result<()> {
        self.update_stop_reason(&message.stop_reason);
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

    fn update_usage(&mut self, wire: Option<&WireUsage<'_>>) {
        let Some(wire) = wire else { return };
        let usage = &mut self.usage;
        wire.input_tokens.update(&mut usage.input_tokens);
        wire.cache_read_input_tokens
            .update(&mut usage.cached_input_tokens);
        wire.cache_creation_input_tokens
            .update(&mut self.cache_writes);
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
            "text" => Kind::Text,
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
        let at = self.push(kind, index)?;
        self.append(at, &block, deltas);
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
            "text_delta" => matches!(kind, Kind::Text),
            "thinking_delta" | "signature_delta" => matches!(kind, Kind::Thinking { .. }),
            _ => true,
        };
        let known = self
            .blocks
            .iter()
            .rposition(|block| (index.is_none() || block.index == index) && suits(&block.kind));
        let at = match (known, delta.r#type.as_str()) {
            (Some(at), _) => at,
            (None, "text_delta") => self.push(Kind::Text, index)?,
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
            Kind::Text => {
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
            Kind::Call(_) | Kind::Other(_) => text.push_str(delta.partial_json.as_str()),
        }
    }
}

impl Block {
    fn into_part(self) -> Part {
        let Block { kind, text, .. } = self;
        match kind {
            Kind::Text => Part::text(text),
            Kind::Thinking { signature } => {
                // Unsigned thinking would be refused.
                let opaque = if signature.is_empty() {
                    None
                } else {
                    let block =
                        json!({ "type": "thinking", "thinking": text, "signature": signature });
                    Opaque::new(&block)
                };
                Part::Reasoning { text, opaque }
            }
            // The input that a streamed block starts with is a placeholder.
            Kind::Call(call) if text.is_empty() => Part::ToolCall(call),
            Kind::Call(mut call) => {
                call.arguments = text;
                Part::ToolCall(call)
            }
            Kind::Other(block) => {
                let mut fields: BTreeMap<String, &RawValue> =
                    serde_json::from_str(block.get()).unwrap_or_default();
                if let Ok(input) = serde_json::from_str(&text) {
                    fields.insert("input".to_owned(), input);
                }
                Part::Reasoning {
                    text: String::new(),
                    opaque: Opaque::new(&fields).filter(|_| fields.contains_key("type")),
                }
            }
        }
    }
}
