//! What Anthropic refuses.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::{
    Asked, MockRequest, Verdict, check_pairs, check_tool_name, check_tool_schema, elements,
    objects, refuse_if,
};

const VERSION_5: [&str; 5] = [
    "claude-opus-5",
    "claude-sonnet-5",
    "claude-haiku-5",
    "claude-fable",
    "claude-mythos",
];
const LATE_VERSION_4: [&str; 2] = ["claude-opus-4-7", "claude-opus-4-8"];
const VERSION_4_5: [&str; 2] = ["claude-haiku-4-5", "claude-opus-4-5"];
const VERSION_5_6: [&str; 2] = ["claude-opus-5-6", "claude-sonnet-5-6"];
/// These refuse a forced tool and `disabled`, and bind their thinking.
const STRICTEST: [&str; 7] = [
    "claude-opus-5-5",
    "claude-opus-5-6",
    "claude-sonnet-5-5",
    "claude-sonnet-5-6",
    "claude-fable-5-1",
    "claude-fable-5-2",
    "claude-mythos-5-2",
];

pub(super) fn check(asked: &Asked<'_>) -> Verdict {
    check_settings(asked)?;
    for tool in elements(&asked.body["tools"]) {
        check_tool_name(&tool["name"])?;
        if tool["type"].is_null() {
            check_tool_schema(&tool["input_schema"])?;
        }
    }
    check_answer_schema(asked)?;
    check_history(asked)?;
    check_binding(asked)
}

fn check_settings(asked: &Asked<'_>) -> Verdict {
    let thinking = asked.body["thinking"]["type"].as_str().unwrap_or_default();
    let is_modern = asked.is(&VERSION_5) || asked.is(&LATE_VERSION_4);
    let is_refused = match thinking {
        "enabled" => is_modern,
        "adaptive" => asked.is(&VERSION_4_5),
        "disabled" => asked.is(&STRICTEST) || asked.is(&["claude-fable", "claude-mythos"]),
        "between_tools" => !asked.is(&["claude-sonnet-5-5"]),
        _ => false,
    };
    refuse_if(
        is_refused,
        format!("thinking.type {thinking} is not supported for this model"),
    )?;
    refuse_if(
        asked.body["output_config"]["effort"] == "minimal",
        "there is no effort minimal",
    )?;

    let samples =
        asked.has("top_k") || asked.has("temperature") && asked.body["temperature"] != 1.0;
    let thinks = matches!(thinking, "enabled" | "adaptive");
    refuse_if(
        samples && (is_modern || thinks),
        "temperature and top_k are not supported here",
    )?;

    let is_forced = matches!(
        asked.body["tool_choice"]["type"].as_str(),
        Some("any" | "tool")
    );
    refuse_if(
        is_forced && (thinking == "enabled" || asked.is(&STRICTEST)),
        "a forced tool_choice is not supported here",
    )?;

    let max_tokens = asked.body["max_tokens"].as_u64().unwrap_or_default();
    let limit = if asked.is(&VERSION_4_5) {
        64_000
    } else {
        128_000
    };
    refuse_if(
        max_tokens == 0 || max_tokens > limit,
        format!("max_tokens must be 1 to {limit}"),
    )?;
    let budget = asked.body["thinking"]["budget_tokens"].as_u64();
    refuse_if(
        budget.is_some_and(|budget| budget < 1024 || budget >= max_tokens),
        "budget_tokens must be 1024 or more, and below max_tokens",
    )
}

fn check_answer_schema(asked: &Asked<'_>) -> Verdict {
    let mut unions = 0;
    let mut optional = 0;
    for node in objects(&asked.body["output_config"]["format"]["schema"]) {
        let has_choices = node.get("enum").is_some() || node.get("const").is_some();
        refuse_if(
            has_choices && node["type"].is_array(),
            "an enum does not match a list of types",
        )?;
        if let Some(properties) = node["properties"].as_object() {
            let is_union =
                |schema: &&Value| schema["type"].is_array() || schema["anyOf"].is_array();
            unions += properties.values().filter(is_union).count();
            optional += properties
                .len()
                .saturating_sub(elements(&node["required"]).len());
        }
    }
    refuse_if(
        (unions > 16 || optional > 24) && !asked.is(&VERSION_5_6),
        "the schema has too many optional or union-typed parameters",
    )
}

fn check_history(asked: &Asked<'_>) -> Verdict {
    let mut calls = Vec::new();
    let mut results = Vec::new();
    for message in elements(&asked.body["messages"]) {
        refuse_if(
            message["content"].as_array().is_some_and(Vec::is_empty),
            "a message has no content",
        )?;
        for block in elements(&message["content"]) {
            match block["type"].as_str() {
                Some("tool_use") => {
                    check_tool_name(&block["name"])?;
                    calls.push(&block["id"]);
                }
                Some("tool_result") => results.push(&block["tool_use_id"]),
                Some("text") => refuse_if(
                    block["text"]
                        .as_str()
                        .is_none_or(|text| text.trim().is_empty()),
                    "a text block is blank",
                )?,
                _ => {}
            }
        }
    }
    check_pairs(&calls, &results)
}

/// A thinking block is refused once what came before it has changed, unless it may be dropped.
fn check_binding(asked: &Asked<'_>) -> Verdict {
    let thinking = &asked.body["thinking"];
    if !thinking["block_binding"].is_null() {
        let betas = asked.request.headers.get("anthropic-beta");
        let has_beta =
            betas.is_some_and(|betas| betas.contains("thinking-binding-controls-2026-08-01"));
        refuse_if(
            !has_beta || thinking["type"] != "adaptive",
            "block_binding needs adaptive thinking and its beta header",
        )?;
    }
    let is_bound = asked.is(&STRICTEST) || asked.is(&["claude-haiku-5-5"]);
    if !is_bound || thinking["block_binding"]["prefix_mismatch_behavior"] == "drop_block" {
        return Ok(());
    }
    let messages = elements(&asked.body["messages"]);
    for (index, message) in messages.iter().enumerate() {
        for block in elements(&message["content"]) {
            let is_stale = block["type"] == "thinking"
                && block["signature"] != signature_after(asked.body, &messages[..index]);
            refuse_if(
                is_stale,
                "Invalid signature: The block is bound to a different conversation",
            )?;
        }
    }
    Ok(())
}

/// The signature for thinking in the reply to `request`.
pub(in crate::mock) fn signature(request: &MockRequest) -> String {
    signature_after(&request.body, elements(&request.body["messages"]))
}

fn signature_after(body: &Value, messages: &[Value]) -> String {
    let mut hasher = DefaultHasher::new();
    (&body["system"], &body["tools"], messages).hash(&mut hasher);
    // At this length it is valid base64, as Gemini's signatures are.
    format!("mock-signature-{:017x}", hasher.finish())
}
