//! Providers and messages as OpenTelemetry's conventions spell them. Signatures and the bytes of
//! media are left out.

use serde_json::{Value, json};

use crate::engine::{Completion, Finish};
use crate::{Item, Part};

pub(super) fn provider_name(provider: &str) -> &str {
    match provider {
        "gemini" | "gemini-chat" => "gcp.gemini",
        "vertex" => "gcp.vertex_ai",
        "openai-chat" => "openai",
        "azure" => "azure.ai.openai",
        "bedrock" => "aws.bedrock",
        "xai" => "x_ai",
        "mistral" => "mistral_ai",
        other => other,
    }
}

pub(super) fn text(content: &str) -> Value {
    json!({ "type": "text", "content": content })
}

pub(super) fn message(item: &Item) -> Value {
    let parts = Vec::from_iter(item.parts.iter().filter_map(part));
    json!({ "role": item.role, "parts": parts })
}

pub(super) fn output(completion: &Completion) -> Value {
    let mut message = message(&completion.item);
    message["finish_reason"] = json!(match completion.finish {
        Finish::Truncated => "length",
        Finish::Refused => "content_filter",
        Finish::Complete if completion.item.tool_calls().next().is_some() => "tool_call",
        Finish::Complete => "stop",
    });
    message
}

fn part(part: &Part) -> Option<Value> {
    Some(match part {
        Part::Text { text: content, .. } => text(content),
        Part::Reasoning { text, .. } if !text.is_empty() => {
            json!({ "type": "reasoning", "content": text })
        }
        Part::Media(media) => json!({ "type": "media", "mime_type": media.mime_type }),
        Part::ToolCall(call) => json!({
            "type": "tool_call",
            "id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }),
        Part::ToolResult(result) => json!({
            "type": "tool_call_response",
            "id": result.call_id,
            "response": result.text,
        }),
        Part::HostedCall { call, .. } => json!({
            "type": "server_tool_call",
            "name": call.name,
            "server_tool_call": { "type": call.name, "arguments": call.arguments },
        }),
        _ => return None,
    })
}
