//! Today's hosted models: what they take, what they cost, and their own tools.

mod clouds;
#[path = "../common/mod.rs"]
mod common;
mod money;
mod own_tools;
mod replies;
mod reports;
mod rules;
mod table;

use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, Step};
use serde_json::Value;

/// Add two integers.
#[tool]
async fn add(a: i64, b: i64) -> i64 {
    a + b
}

fn adding() -> Step {
    Step::call("add", r#"{"a":1,"b":2}"#)
}

/// An agent on `server`, for a model given as `provider/model`.
fn on(server: &MockProvider, model: &str) -> AgentBuilder {
    named("Clerk", server, model)
}

fn named(name: &str, server: &MockProvider, model: &str) -> AgentBuilder {
    let (provider, model) = model.split_once('/').unwrap();
    agent(name)
        .provider(provider)
        .model(model)
        .base_url(server.url())
        .api_key("secret-key-123")
}

fn last_body(server: &MockProvider) -> Value {
    server.requests().pop().unwrap().body
}

/// A whole reply of Anthropic's.
fn message(content: Value, stop_reason: &str, usage: Value) -> MockResponse {
    MockResponse::json(json!({ "content": content, "stop_reason": stop_reason, "usage": usage }))
}
