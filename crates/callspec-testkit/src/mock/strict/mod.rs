//! What real providers refuse.
//!
//! These rules are written from the providers' SDKs and from pydantic-ai's records of live probes.
//! They share nothing with callspec's table of models, so that a mistake there shows up here.

mod anthropic;
mod gemini;
mod openai;

pub(super) use anthropic::signature;
use serde_json::{Value, json};

use super::dialects::Dialect;
use super::{MockRequest, MockResponse};

const BYTES_PER_TOKEN: usize = 4;

const RETIRED: [&str; 20] = [
    "claude-3-5-haiku-20241022",
    "claude-3-5-sonnet-20241022",
    "claude-3-7-sonnet-20250219",
    "claude-opus-4-1-20250805",
    "claude-sonnet-4-20250514",
    "claude-sonnet-4-5",
    "claude-sonnet-4-5-20250929",
    "gemini-2.5-pro",
    "gpt-3.5-turbo",
    "gpt-4",
    "gpt-4-turbo",
    "gpt-4.1-nano",
    "gpt-5",
    "gpt-5-mini",
    "gpt-5-nano",
    "gpt-5-pro",
    "o1",
    "o3",
    "o3-mini",
    "o4-mini",
];

/// The first start that a model's name has gives its context, in tokens.
const CONTEXT_WINDOWS: [(&str, usize); 13] = [
    ("claude-haiku-4", 200_000),
    ("claude-opus-4-5", 200_000),
    ("claude-", 1_000_000),
    ("gemini-", 1_048_576),
    ("gpt-6", 922_000),
    ("gpt-5.6", 922_000),
    ("gpt-5.4-mini", 272_000),
    ("gpt-5.4", 1_050_000),
    ("gpt-5.5", 1_050_000),
    ("gpt-5", 272_000),
    ("gpt-4o", 128_000),
    ("deepseek-", 1_000_000),
    ("mistral-small", 262_144),
];

/// Why a request is refused, if it is.
type Verdict = Result<(), String>;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Strictness {
    pub(super) context_window: Option<usize>,
}

/// A request, and the model that it asks.
struct Asked<'a> {
    request: &'a MockRequest,
    body: &'a Value,
    model: &'a str,
}

impl Strictness {
    pub(super) fn refusal(self, request: &MockRequest) -> Option<MockResponse> {
        let dialect = Dialect::of(request);
        let asked = Asked::new(request);
        if RETIRED.contains(&asked.model) {
            let message = format!("The model {} does not exist.", asked.model);
            return Some(error(dialect, 404, "model_not_found", &message));
        }
        if let Err(message) = self.check_size(dialect, &asked) {
            return Some(error(dialect, 400, "context_length_exceeded", &message));
        }
        let verdict = match dialect {
            Dialect::Chat => openai::check_chat(&asked),
            Dialect::Responses => openai::check_responses(&asked),
            Dialect::Anthropic => anthropic::check(&asked),
            Dialect::Gemini => gemini::check(&asked),
        };
        Some(error(dialect, 400, "invalid_value", &verdict.err()?))
    }

    fn check_size(self, dialect: Dialect, asked: &Asked<'_>) -> Verdict {
        let known = CONTEXT_WINDOWS
            .iter()
            .find(|(start, _)| asked.model.starts_with(start));
        let Some(limit) = self.context_window.or(known.map(|(_, tokens)| *tokens)) else {
            return Ok(());
        };
        let tokens = asked.body.to_string().len() / BYTES_PER_TOKEN;
        refuse_if(
            tokens > limit,
            match dialect {
                Dialect::Anthropic => {
                    format!("prompt is too long: {tokens} tokens > {limit} maximum")
                }
                Dialect::Gemini => format!(
                    "The input token count ({tokens}) exceeds the maximum number of tokens allowed \
                     ({limit})."
                ),
                Dialect::Chat | Dialect::Responses => format!(
                    "This model's maximum context length is {limit} tokens. However, your messages \
                     resulted in {tokens} tokens."
                ),
            },
        )
    }
}

impl<'a> Asked<'a> {
    fn new(request: &'a MockRequest) -> Self {
        let in_path = request
            .path
            .rsplit_once("/models/")
            .and_then(|(_, rest)| rest.split(':').next());
        let body = &request.body;
        let model = body["model"].as_str().or(in_path).unwrap_or_default();
        Self {
            request,
            body,
            model,
        }
    }

    /// Whether the model's name has one of these starts.
    fn is(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.model.starts_with(start))
    }

    fn has(&self, field: &str) -> bool {
        !self.body[field].is_null()
    }
}

fn error(dialect: Dialect, status: u16, code: &str, message: &str) -> MockResponse {
    let is_missing = status == 404;
    let body = match dialect {
        Dialect::Anthropic => {
            let kind = if is_missing {
                "not_found_error"
            } else {
                "invalid_request_error"
            };
            json!({ "type": "error", "error": { "type": kind, "message": message } })
        }
        Dialect::Gemini => {
            let word = if is_missing {
                "NOT_FOUND"
            } else {
                "INVALID_ARGUMENT"
            };
            json!({ "error": { "code": status, "status": word, "message": message } })
        }
        Dialect::Chat | Dialect::Responses => {
            let kind = "invalid_request_error";
            json!({ "error": { "type": kind, "code": code, "message": message } })
        }
    };
    MockResponse::json(body).status(status)
}

fn refuse_if(is_wrong: bool, why: impl Into<String>) -> Verdict {
    if is_wrong { Err(why.into()) } else { Ok(()) }
}

fn elements(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Every object in `json`, at any depth.
fn objects(json: &Value) -> Vec<&Value> {
    match json {
        Value::Object(fields) => std::iter::once(json)
            .chain(fields.values().flat_map(objects))
            .collect(),
        Value::Array(elements) => elements.iter().flat_map(objects).collect(),
        _ => Vec::new(),
    }
}

fn check_tool_name(name: &Value) -> Verdict {
    let name = name.as_str().unwrap_or_default();
    let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    refuse_if(
        name.is_empty() || name.len() > 64 || !name.chars().all(is_legal),
        format!("the tool name {name:?} does not match the pattern"),
    )
}

fn check_tool_schema(schema: &Value) -> Verdict {
    let is_union = ["anyOf", "oneOf", "allOf"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some());
    refuse_if(
        is_union || schema["type"] != "object",
        "a tool's schema must be an object, with no union at its root",
    )
}

/// Both are the ids in one history, in order.
fn check_pairs(calls: &[&Value], results: &[&Value]) -> Verdict {
    let is_paired = calls.len() == results.len() && calls.iter().all(|id| results.contains(id));
    refuse_if(!is_paired, "every tool call needs one result")
}
