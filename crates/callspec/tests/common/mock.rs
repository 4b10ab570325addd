//! What the suites that use a mock provider share.

use callspec::prelude::*;
use callspec::testkit::{MockProvider, Step};
use serde_json::Value;

/// Add two integers.
#[tool]
pub(crate) async fn add(a: i64, b: i64) -> i64 {
    a + b
}

pub(crate) fn adding() -> Step {
    Step::call("add", r#"{"a":1,"b":2}"#)
}

/// An agent on `server`, for a model given as `provider/model`.
pub(crate) fn on(server: &MockProvider, model: &str) -> AgentBuilder {
    named("Clerk", server, model)
}

pub(crate) fn named(name: &str, server: &MockProvider, model: &str) -> AgentBuilder {
    let (provider, model) = model.split_once('/').unwrap();
    agent(name)
        .provider(provider)
        .model(model)
        .base_url(server.url())
        .api_key("secret-key-123")
}

pub(crate) fn last_body(server: &MockProvider) -> Value {
    server.requests().pop().unwrap().body
}
