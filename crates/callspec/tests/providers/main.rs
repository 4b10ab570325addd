//! The engines and their transport, over real sockets.

mod chat_streams;
#[path = "../common/mod.rs"]
mod common;
mod dialects;
mod garbled;
mod http2;
mod live;
mod replaying;
mod requests;
mod resolution;
mod retries;
mod schemas;
mod sockets;
mod tenants;
mod wrappers;

use callspec::AgentBuilder;
use callspec::engine::{ChatEngine, Quirks};
use callspec::http::{ClientBuilder, Endpoint};
use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, Step};
use common::mock::{add, adding, last_body};

/// A provider of each protocol, with a model of its own.
const DIALECTS: [(&str, &str); 4] = [
    ("openai-chat", "gpt-5.2"),
    ("openai", "gpt-5.2"),
    ("anthropic", "claude-haiku-4-5"),
    ("gemini", "gemini-2.5-flash-lite"),
];

/// An agent on `server` as if that were `provider`.
fn on(server: &MockProvider, provider: &str) -> AgentBuilder {
    let model = DIALECTS
        .iter()
        .find(|(known, _)| *known == provider)
        .map_or("model", |(_, model)| model);
    agent(provider)
        .provider(provider)
        .model(model)
        .base_url(server.url())
        .api_key("secret-key-123")
}

/// An agent on a Chat Completions server, through its own client.
fn through(client: ClientBuilder, url: &str) -> Agent {
    let endpoint = Endpoint::new(url)
        .api_key("secret-key-123")
        .client(client.build().unwrap());
    agent("A")
        .model("model")
        .engine(ChatEngine::new(endpoint, Quirks::COMPATIBLE).unwrap())
        .build()
        .unwrap()
}

/// A server that sends `first`, and then answers `ok` in any protocol.
fn first_then_ok(first: impl Into<MockResponse>) -> MockProvider {
    MockProvider::new(
        [first.into()]
            .into_iter()
            .chain(std::iter::repeat_n(Step::text("ok").into(), 5)),
    )
}
