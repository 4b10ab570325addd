//! The requests and responses of Chat Completions.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::Response;
use serde::Deserialize;
use serde_json::Value;

pub type Body = UnsyncBoxBody<Bytes, Infallible>;

pub const MODEL: &str = "gpt-4o-mini-2024-07-18";

#[derive(Deserialize)]
pub struct Chat {
    pub model: String,
    pub messages: Vec<Message>,
    #[serde(default)]
    pub tools: Value,
    pub stream: Option<bool>,
    #[serde(default)]
    pub stream_options: Value,
}

#[derive(Deserialize)]
pub struct Message {
    pub role: String,
    #[serde(default)]
    pub content: Value,
    #[serde(default)]
    pub tool_calls: Value,
    pub tool_call_id: Option<String>,
}

impl Message {
    /// The content, whether sent as a string or as one text part.
    pub fn text(&self) -> &str {
        self.content
            .as_str()
            .or(self.content[0]["text"].as_str())
            .unwrap_or("")
    }
}

pub fn chunk(nonce: u64, choices: &str, usage: &str) -> Bytes {
    format!(
        "data: {{\"id\":\"chatcmpl-BqX7mK2vTn9Lw{nonce:016x}\",\"object\":\"chat.completion.chunk\",\
         \"created\":1750000000,\"model\":\"{MODEL}\",\"service_tier\":\"default\",\
         \"system_fingerprint\":\"fp_34a54ae93c\",\"choices\":[{choices}],\"usage\":{usage}}}\n\n"
    )
    .into()
}

pub fn delta(nonce: u64, delta: &str, finish: &str) -> Bytes {
    chunk(
        nonce,
        &format!(r#"{{"index":0,"delta":{delta},"logprobs":null,"finish_reason":{finish}}}"#),
        "null",
    )
}

pub fn usage(prompt: usize, completion: usize) -> String {
    format!(
        "{{\"prompt_tokens\":{prompt},\"completion_tokens\":{completion},\"total_tokens\":{},\
         \"prompt_tokens_details\":{{\"cached_tokens\":0,\"audio_tokens\":0}},\
         \"completion_tokens_details\":{{\"reasoning_tokens\":0,\"audio_tokens\":0,\
         \"accepted_prediction_tokens\":0,\"rejected_prediction_tokens\":0}}}}",
        prompt + completion
    )
}

pub fn respond(status: u16, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::builder()
        .status(status)
        .header("content-type", content_type);
    for (name, value) in [
        ("openai-organization", "example-org"),
        ("openai-processing-ms", "412"),
        ("openai-version", "2020-10-01"),
        ("x-ratelimit-limit-requests", "30000"),
        ("x-ratelimit-limit-tokens", "150000000"),
        ("x-ratelimit-remaining-requests", "29999"),
        ("x-ratelimit-remaining-tokens", "149999950"),
        ("x-ratelimit-reset-requests", "2ms"),
        ("x-ratelimit-reset-tokens", "0s"),
        ("x-request-id", "req_7c1f0e5b9a3d4c2e8f6a1b0d9e8c7f65"),
        ("x-content-type-options", "nosniff"),
    ] {
        response = response.header(name, hyper::header::HeaderValue::from_static(value));
    }
    response.body(body).expect("static headers")
}

pub fn respond_json(status: u16, body: String) -> Response<Body> {
    respond(
        status,
        "application/json",
        Full::new(body.into()).boxed_unsync(),
    )
}
