//! A scripted step, as each provider would send it.

use callspec_core::ToolCall;
use callspec_core::engine::Finish;
use serde_json::{Value, json};

use super::{MockRequest, MockResponse};
use crate::Step;

/// Stands for the signature or encrypted form of any reasoning.
pub(super) const SIGNATURE: &str = "mock-signature";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

impl Dialect {
    pub(super) fn of(request: &MockRequest) -> Self {
        let path = request.path.split('?').next().unwrap_or_default();
        match path.rsplit('/').next() {
            Some("completions") => Self::Chat,
            Some("responses") => Self::Responses,
            Some("messages") => Self::Anthropic,
            _ if path.contains("/publishers/anthropic/") => Self::Anthropic,
            _ => Self::Gemini,
        }
    }
}

struct Script<'a> {
    text: &'a str,
    reasoning: &'a str,
    signature: &'a str,
    calls: Vec<&'a ToolCall>,
    finish: Finish,
    input_tokens: u64,
    output_tokens: u64,
}

/// A protocol's words for the ways in which a reply ends.
struct FinishWords {
    stop: &'static str,
    calls: &'static str,
    length: &'static str,
    refusal: &'static str,
}

/// A reply in one piece, and as the events that carry its content followed by those that end it.
struct Forms {
    whole: Value,
    content: Vec<Value>,
    end: Vec<Value>,
}

pub(super) fn render(step: &Step, request: &MockRequest, signature: &str) -> MockResponse {
    let item = &step.completion.item;
    let text = item.text();
    let reasoning = item.reasoning();
    let script = Script {
        text: &text,
        reasoning: &reasoning,
        signature,
        calls: item.tool_calls().collect(),
        finish: step.completion.finish,
        input_tokens: step.completion.usage.input_tokens,
        output_tokens: step.completion.usage.output_tokens,
    };

    let Forms {
        whole,
        mut content,
        end,
    } = match Dialect::of(request) {
        Dialect::Chat => script.chat(),
        Dialect::Responses => script.responses(),
        Dialect::Anthropic => script.anthropic(),
        Dialect::Gemini => script.gemini(),
    };
    let error = step.error.as_ref().map(|error| {
        let error = json!({ "type": "overloaded_error", "message": error.message });
        json!({ "type": "error", "error": error })
    });
    let is_stream = request.body["stream"] == true || request.path.contains(":stream");
    match error {
        Some(error) if !is_stream || text.is_empty() => {
            return MockResponse::json(error).status(503);
        }
        None if !is_stream => return MockResponse::json(whole),
        Some(error) => content.push(error),
        None if step.hangs => {}
        None => content.extend(end),
    }
    MockResponse::events(content.into_iter().map(|event| match event {
        Value::String(marker) => marker,
        json => json.to_string(),
    }))
}

fn arguments(call: &ToolCall) -> Value {
    serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}))
}

/// A call's arguments as they are streamed.
fn fragments(call: &ToolCall) -> impl Iterator<Item = &str> {
    call.arguments.split_inclusive([' ', ',', ':'])
}

impl Script<'_> {
    fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split_inclusive(' ')
    }

    fn thought(&self) -> Option<&str> {
        Some(self.reasoning).filter(|reasoning| !reasoning.is_empty())
    }

    fn reason(&self, words: FinishWords) -> &'static str {
        match self.finish {
            Finish::Truncated => words.length,
            Finish::Refused => words.refusal,
            _ if self.calls.is_empty() => words.stop,
            _ => words.calls,
        }
    }

    fn chat(&self) -> Forms {
        let mut deltas = Vec::new();
        if let Some(thought) = self.thought() {
            deltas.push(json!({ "reasoning_content": thought }));
        }
        deltas.extend(self.words().map(|word| json!({ "content": word })));
        let mut calls = Vec::new();
        for (index, call) in self.calls.iter().enumerate() {
            let mut wire = json!({
                "index": index,
                "id": call.id,
                "type": "function",
                "function": { "name": call.name },
            });
            deltas.push(json!({ "tool_calls": [wire] }));
            for fragment in fragments(call) {
                let piece = json!({ "index": index, "function": { "arguments": fragment } });
                deltas.push(json!({ "tool_calls": [piece] }));
            }
            wire["function"]["arguments"] = json!(call.arguments);
            calls.push(wire);
        }
        let reason = self.reason(FinishWords {
            stop: "stop",
            calls: "tool_calls",
            length: "length",
            refusal: "content_filter",
        });
        let usage = json!({
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
        });
        let message = json!({
            "role": "assistant",
            "content": self.text,
            "reasoning_content": self.thought(),
            "tool_calls": calls,
        });
        Forms {
            whole: json!({
                "choices": [{ "index": 0, "message": message, "finish_reason": reason }],
                "usage": usage,
            }),
            content: deltas
                .iter()
                .map(|delta| json!({ "choices": [{ "index": 0, "delta": delta }] }))
                .collect(),
            end: vec![
                json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] }),
                json!({ "choices": [], "usage": usage }),
                json!("[DONE]"),
            ],
        }
    }

    fn responses(&self) -> Forms {
        let mut output = Vec::new();
        let mut content = Vec::new();
        let mut add = |mut item: Value, kind: &str, deltas: Vec<&str>| {
            let index = output.len();
            let id = format!("item_{:016x}", fastrand::u64(..));
            item["id"] = id.as_str().into();
            let mut start = json!({ "type": item["type"], "id": id });
            for key in ["call_id", "name"] {
                if let Some(value) = item.get(key) {
                    start[key] = value.clone();
                }
            }
            content.push(json!({
                "type": "response.output_item.added",
                "output_index": index,
                "item": start,
            }));
            for delta in deltas {
                content.push(json!({
                    "type": format!("response.{kind}.delta"),
                    "output_index": index,
                    "item_id": id,
                    "delta": delta,
                }));
            }
            content.push(json!({
                "type": "response.output_item.done",
                "output_index": index,
                "item": item,
            }));
            output.push(item);
        };
        if let Some(thought) = self.thought() {
            let item = json!({
                "type": "reasoning",
                "summary": [{ "type": "summary_text", "text": thought }],
                "encrypted_content": self.signature,
            });
            add(item, "reasoning_summary_text", vec![thought]);
        }
        if !self.text.is_empty() {
            let item = json!({
                "type": "message",
                "role": "assistant",
                "content": [{ "type": "output_text", "text": self.text }],
            });
            add(item, "output_text", self.words().collect());
        }
        for call in &self.calls {
            let item = json!({
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": call.arguments,
            });
            add(item, "function_call_arguments", fragments(call).collect());
        }
        let status = self.reason(FinishWords {
            stop: "completed",
            calls: "completed",
            length: "incomplete",
            refusal: "incomplete",
        });
        let reason = self.reason(FinishWords {
            stop: "",
            calls: "",
            length: "max_output_tokens",
            refusal: "content_filter",
        });
        let whole = json!({
            "status": status,
            "incomplete_details": { "reason": reason },
            "output": output,
            "usage": { "input_tokens": self.input_tokens, "output_tokens": self.output_tokens },
        });
        Forms {
            end: vec![json!({ "type": format!("response.{status}"), "response": whole })],
            whole,
            content,
        }
    }

    fn anthropic(&self) -> Forms {
        let mut blocks = Vec::new();
        let mut content = vec![json!({
            "type": "message_start",
            "message": { "content": [], "usage": { "input_tokens": self.input_tokens } },
        })];
        let mut add = |block: Value, deltas: Vec<Value>| {
            let index = blocks.len();
            let start = json!({ "type": block["type"], "id": block["id"], "name": block["name"] });
            content.push(json!({
                "type": "content_block_start",
                "index": index,
                "content_block": start,
            }));
            for delta in deltas {
                content.push(json!({
                    "type": "content_block_delta",
                    "index": index,
                    "delta": delta,
                }));
            }
            content.push(json!({ "type": "content_block_stop", "index": index }));
            blocks.push(block);
        };
        if let Some(thought) = self.thought() {
            let block =
                json!({ "type": "thinking", "thinking": thought, "signature": self.signature });
            let deltas = vec![
                json!({ "type": "thinking_delta", "thinking": thought }),
                json!({ "type": "signature_delta", "signature": self.signature }),
            ];
            add(block, deltas);
        }
        if !self.text.is_empty() {
            let block = json!({ "type": "text", "text": self.text });
            let delta = |word| json!({ "type": "text_delta", "text": word });
            add(block, self.words().map(delta).collect());
        }
        for call in &self.calls {
            let block = json!({
                "type": "tool_use",
                "id": call.id,
                "name": call.name,
                "input": arguments(call),
            });
            let delta = |fragment| json!({ "type": "input_json_delta", "partial_json": fragment });
            add(block, fragments(call).map(delta).collect());
        }
        let reason = self.reason(FinishWords {
            stop: "end_turn",
            calls: "tool_use",
            length: "max_tokens",
            refusal: "refusal",
        });
        let usage = json!({
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
        });
        let last_delta = json!({
            "type": "message_delta",
            "delta": { "stop_reason": reason },
            "usage": usage,
        });
        Forms {
            whole: json!({
                "type": "message",
                "role": "assistant",
                "content": blocks,
                "stop_reason": reason,
                "usage": usage,
            }),
            content,
            end: vec![last_delta, json!({ "type": "message_stop" })],
        }
    }

    fn gemini(&self) -> Forms {
        let mut parts = Vec::new();
        if let Some(thought) = self.thought() {
            parts.push(json!({ "text": thought, "thought": true }));
        }
        parts.extend(self.words().map(|word| json!({ "text": word })));
        for (index, call) in self.calls.iter().enumerate() {
            let is_signed = index == 0 && self.thought().is_some();
            parts.push(json!({
                "functionCall": { "name": call.name, "args": arguments(call) },
                "thoughtSignature": is_signed.then_some(self.signature),
            }));
        }
        let reason = self.reason(FinishWords {
            stop: "STOP",
            calls: "STOP",
            length: "MAX_TOKENS",
            refusal: "SAFETY",
        });
        let last = |parts: &[Value]| {
            json!({
                "candidates": [{
                    "content": { "role": "model", "parts": parts },
                    "finishReason": reason,
                }],
                "usageMetadata": {
                    "promptTokenCount": self.input_tokens,
                    "candidatesTokenCount": self.output_tokens,
                },
            })
        };
        let content = parts.iter().map(
            |part| json!({ "candidates": [{ "content": { "role": "model", "parts": [part] } }] }),
        );
        Forms {
            whole: last(&parts),
            content: content.collect(),
            end: vec![last(&[])],
        }
    }
}
