//! A scripted step, as each provider would send it.

use callspec_core::ToolCall;
use callspec_core::engine::Finish;
use serde_json::{Value, json};

use super::{MockRequest, MockResponse};
use crate::Step;

/// Stands for the signature or encrypted form of any reasoning.
const SIGNATURE: &str = "mock-signature";

struct Script<'a> {
    text: &'a str,
    reasoning: &'a str,
    calls: Vec<&'a ToolCall>,
    finish: Finish,
    tokens: (u64, u64),
}

/// A reply in one piece, and as the events that carry its content followed by those that end it.
struct Forms {
    whole: Value,
    content: Vec<Value>,
    end: Vec<Value>,
}

pub(super) fn render(step: &Step, request: &MockRequest) -> MockResponse {
    let (item, usage) = (&step.completion.item, step.completion.usage);
    let (text, reasoning) = (item.text(), item.reasoning());
    let tokens = (usage.input_tokens, usage.output_tokens);
    let script = Script {
        text: &text,
        reasoning: &reasoning,
        calls: item.tool_calls().collect(),
        finish: step.completion.finish,
        tokens,
    };
    let Forms {
        whole,
        mut content,
        end,
    } = match request
        .path
        .split('?')
        .next()
        .and_then(|path| path.rsplit('/').next())
    {
        Some("completions") => script.chat(),
        Some("responses") => script.responses(),
        Some("messages") => script.anthropic(),
        _ => script.gemini(),
    };
    let error = step
        .error
        .as_ref()
        .map(|error| json!({ "type": "error", "error": { "type": "overloaded_error", "message": error.message } }));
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
    MockResponse::events(content.iter().map(|event| {
        event
            .as_str()
            .map_or_else(|| event.to_string(), str::to_owned)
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

    fn reason(&self, [stop, calls, length, refusal]: [&'static str; 4]) -> &'static str {
        match self.finish {
            Finish::Truncated => length,
            Finish::Refused => refusal,
            _ if self.calls.is_empty() => stop,
            _ => calls,
        }
    }

    fn chat(&self) -> Forms {
        let call = |(index, call): (usize, &&ToolCall)| json!({ "index": index, "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } });
        let calls: Vec<_> = self.calls.iter().enumerate().map(call).collect();
        let reason = self.reason(["stop", "tool_calls", "length", "content_filter"]);
        let usage = json!({ "prompt_tokens": self.tokens.0, "completion_tokens": self.tokens.1 });
        let message = json!({ "role": "assistant", "content": self.text, "reasoning_content": self.thought(), "tool_calls": calls });
        let deltas = self
            .thought()
            .map(|thought| json!({ "reasoning_content": thought }))
            .into_iter();
        let deltas = deltas.chain(self.words().map(|word| json!({ "content": word })));
        let pieces = self.calls.iter().enumerate().flat_map(|(index, call)| {
            let start = json!({ "index": index, "id": call.id, "type": "function", "function": { "name": call.name } });
            let rest = fragments(call).map(move |json| json!({ "index": index, "function": { "arguments": json } }));
            [start].into_iter().chain(rest)
        });
        let deltas = deltas.chain(pieces.map(|piece| json!({ "tool_calls": [piece] })));
        Forms {
            whole: json!({ "choices": [{ "index": 0, "message": message, "finish_reason": reason }], "usage": usage }),
            content: deltas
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
        let (mut output, mut content) = (Vec::new(), Vec::new());
        let mut add = |mut item: Value, kind: &str, deltas: Vec<&str>| {
            let (index, id) = (output.len(), format!("item_{:016x}", fastrand::u64(..)));
            item["id"] = id.as_str().into();
            content.push(json!({ "type": "response.output_item.added", "output_index": index, "item": { "type": item["type"], "id": id } }));
            let kind = format!("response.{kind}.delta");
            content.extend(
                deltas
                    .iter()
                    .map(|delta| json!({ "type": kind, "output_index": index, "item_id": id, "delta": delta })),
            );
            content.push(
                json!({ "type": "response.output_item.done", "output_index": index, "item": item }),
            );
            output.push(item);
        };
        if let Some(thought) = self.thought() {
            let summary = json!([{ "type": "summary_text", "text": thought }]);
            add(
                json!({ "type": "reasoning", "summary": summary, "encrypted_content": SIGNATURE }),
                "reasoning_summary_text",
                vec![thought],
            );
        }
        if !self.text.is_empty() {
            let item = json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": self.text }] });
            add(item, "output_text", self.words().collect());
        }
        for call in &self.calls {
            let item = json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments });
            add(item, "function_call_arguments", fragments(call).collect());
        }
        let status = self.reason(["completed", "completed", "incomplete", "incomplete"]);
        let whole = json!({
            "status": status,
            "incomplete_details": { "reason": self.reason(["", "", "max_output_tokens", "content_filter"]) },
            "output": output,
            "usage": { "input_tokens": self.tokens.0, "output_tokens": self.tokens.1 },
        });
        Forms {
            end: vec![json!({ "type": format!("response.{status}"), "response": whole })],
            whole,
            content,
        }
    }

    fn anthropic(&self) -> Forms {
        let mut blocks = Vec::new();
        let mut content = vec![
            json!({ "type": "message_start", "message": { "content": [], "usage": { "input_tokens": self.tokens.0 } } }),
        ];
        let mut add = |block: Value, deltas: Vec<Value>| {
            let index = blocks.len();
            let start = json!({ "type": block["type"], "id": block["id"], "name": block["name"] });
            content.push(
                json!({ "type": "content_block_start", "index": index, "content_block": start }),
            );
            content.extend(deltas.iter().map(
                |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            ));
            content.push(json!({ "type": "content_block_stop", "index": index }));
            blocks.push(block);
        };
        if let Some(thought) = self.thought() {
            let deltas = vec![
                json!({ "type": "thinking_delta", "thinking": thought }),
                json!({ "type": "signature_delta", "signature": SIGNATURE }),
            ];
            add(
                json!({ "type": "thinking", "thinking": thought, "signature": SIGNATURE }),
                deltas,
            );
        }
        if !self.text.is_empty() {
            add(
                json!({ "type": "text", "text": self.text }),
                self.words()
                    .map(|word| json!({ "type": "text_delta", "text": word }))
                    .collect(),
            );
        }
        for call in &self.calls {
            let block = json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": arguments(call) });
            add(
                block,
                fragments(call)
                    .map(|json| json!({ "type": "input_json_delta", "partial_json": json }))
                    .collect(),
            );
        }
        let reason = self.reason(["end_turn", "tool_use", "max_tokens", "refusal"]);
        let usage = json!({ "input_tokens": self.tokens.0, "output_tokens": self.tokens.1 });
        Forms {
            whole: json!({ "type": "message", "role": "assistant", "content": blocks, "stop_reason": reason, "usage": usage }),
            content,
            end: vec![
                json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
                json!({ "type": "message_stop" }),
            ],
        }
    }

    fn gemini(&self) -> Forms {
        let mut parts = Vec::from_iter(
            self.thought()
                .map(|thought| json!({ "text": thought, "thought": true })),
        );
        parts.extend(self.words().map(|word| json!({ "text": word })));
        parts.extend(self.calls.iter().enumerate().map(|(index, call)| {
            let signature = self.thought().filter(|_| index == 0).map(|_| SIGNATURE);
            json!({ "functionCall": { "name": call.name, "args": arguments(call) }, "thoughtSignature": signature })
        }));
        let last = |parts: &[Value]| {
            json!({
                "candidates": [{ "content": { "role": "model", "parts": parts }, "finishReason": self.reason(["STOP", "STOP", "MAX_TOKENS", "SAFETY"]) }],
                "usageMetadata": { "promptTokenCount": self.tokens.0, "candidatesTokenCount": self.tokens.1 },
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
