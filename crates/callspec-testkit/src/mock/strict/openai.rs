//! What OpenAI refuses, and the other makers that speak its Chat Completions.

use serde_json::Value;

use super::{
    Asked, Verdict, check_pairs, check_tool_name, check_tool_schema, elements, objects, refuse_if,
};

const REASONING: [&str; 2] = ["gpt-5", "gpt-6"];
const REASONING_BY_DEFAULT: [&str; 3] = ["gpt-5.5", "gpt-5.6", "gpt-6"];
const NO_EFFORT_NONE: [&str; 8] = [
    "gpt-6-astra",
    "gpt-6.1-sol",
    "gpt-6.2",
    "gpt-6.3",
    "openai/gpt-oss",
    "grok-4.5",
    "grok-4.6",
    "grok-4.7",
];

pub(super) fn check_responses(asked: &Asked<'_>) -> Verdict {
    check_effort(asked, asked.body["reasoning"]["effort"].as_str())?;
    refuse_if(
        asked.is(&["gpt-4"]) && asked.has("include"),
        "encrypted content is not supported with this model",
    )?;
    for tool in elements(&asked.body["tools"]) {
        if tool["type"] == "function" {
            check_function(tool)?;
        }
    }
    let mut calls = Vec::new();
    let mut results = Vec::new();
    for item in elements(&asked.body["input"]) {
        if item["type"] == "function_call" {
            check_tool_name(&item["name"])?;
            calls.push(&item["call_id"]);
        } else if item["type"] == "function_call_output" {
            results.push(&item["call_id"]);
        }
    }
    check_pairs(&calls, &results)
}

pub(super) fn check_chat(asked: &Asked<'_>) -> Verdict {
    let effort = asked.body["reasoning_effort"].as_str();
    check_effort(asked, effort)?;
    refuse_if(
        asked.is(&REASONING) && asked.has("max_tokens"),
        "use max_completion_tokens in place of max_tokens",
    )?;
    let is_limited = asked.is(&["gpt-5.4", "gpt-5.6", "gpt-6"]);
    refuse_if(
        is_limited && asked.has("tools") && reasons(asked, effort),
        "function tools with reasoning need /v1/responses",
    )?;
    for tool in elements(&asked.body["tools"]) {
        check_function(&tool["function"])?;
    }
    let mut calls = Vec::new();
    let mut results = Vec::new();
    for message in elements(&asked.body["messages"]) {
        for call in elements(&message["tool_calls"]) {
            check_tool_name(&call["function"]["name"])?;
            calls.push(&call["id"]);
        }
        results.extend(message.get("tool_call_id"));
    }
    check_pairs(&calls, &results)?;
    check_other_makers(asked)
}

fn check_other_makers(asked: &Asked<'_>) -> Verdict {
    let body = asked.body;
    let messages = elements(&body["messages"]);
    let mut parts = messages
        .iter()
        .flat_map(|message| elements(&message["content"]));
    if asked.is(&["deepseek-"]) && body["thinking"]["type"] != "disabled" {
        let is_forced = body["tool_choice"] == "required" || body["tool_choice"].is_object();
        refuse_if(is_forced, "thinking mode does not support this tool_choice")?;
        let lacks_reasoning = |message: &Value| {
            message["role"] == "assistant" && message["reasoning_content"].is_null()
        };
        refuse_if(
            asked.has("tools") && messages.iter().any(lacks_reasoning),
            "reasoning_content must be passed back",
        )
    } else if asked.is(&["mistral-"]) {
        refuse_if(
            parts.any(|part| part["type"] == "file" && part["file_id"].is_null()),
            "a file needs a file_id",
        )
    } else if asked.is(&["grok-"]) {
        let is_gif = |url: &str| url.starts_with("data:image/gif");
        refuse_if(
            parts.any(|part| part["image_url"]["url"].as_str().is_some_and(is_gif)),
            "GIF images are not supported",
        )
    } else {
        let is_groq = asked.is(&["openai/gpt-oss"]);
        refuse_if(
            is_groq && body["stream"] == true && body["response_format"]["type"] == "json_schema",
            "json_schema cannot be streamed",
        )
    }
}

fn reasons(asked: &Asked<'_>, effort: Option<&str>) -> bool {
    effort.map_or(asked.is(&REASONING_BY_DEFAULT), |effort| effort != "none")
}

fn check_effort(asked: &Asked<'_>, effort: Option<&str>) -> Verdict {
    let is_refused = match effort {
        None => false,
        Some(_) if asked.is(&["gpt-4"]) => true,
        Some("none") => asked.is(&NO_EFFORT_NONE) || asked.is(&["deepseek-"]),
        Some("high") => false,
        Some(_) if asked.is(&["mistral-small", "mistral-medium"]) => true,
        Some(other) => {
            other == "minimal" && asked.is(&["gpt-5.", "gpt-6", "openai/gpt-oss", "grok-"])
        }
    };
    refuse_if(
        is_refused,
        format!(
            "the effort {} is not supported with this model",
            effort.unwrap_or_default()
        ),
    )?;
    let samples = asked.has("temperature") || asked.has("top_p");
    refuse_if(
        samples && asked.is(&REASONING) && reasons(asked, effort),
        "temperature and top_p are not supported while reasoning",
    )
}

fn check_function(function: &Value) -> Verdict {
    check_tool_name(&function["name"])?;
    check_tool_schema(&function["parameters"])?;
    let lacks_items = |node: &Value| node["type"] == "array" && node["items"].is_null();
    refuse_if(
        objects(&function["parameters"])
            .into_iter()
            .any(lacks_items),
        "an array schema is missing items",
    )
}
