//! Credentials that expire, and the clouds' addresses. Their paths and headers are compared with
//! the SDKs' in `cargo xtask test`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callspec::engine::{AnthropicEngine, GeminiEngine, ResponsesEngine};
use callspec::http::{Client, Endpoint};

use super::common::{in_environment, refusal};
use super::*;

#[tokio::test]
async fn a_token_is_fetched_for_every_attempt_and_is_never_quoted() {
    let server = MockProvider::from_fn(|request| {
        let error = json!({ "error": { "message": request.headers["authorization"] } });
        MockResponse::json(error)
            .status(503)
            .header("retry-after", "0")
    });
    let fetched = AtomicUsize::new(0);
    let endpoint = Endpoint::new(server.url())
        .api_key("replaced-key")
        .token(move || {
            let count = fetched.fetch_add(1, SeqCst);
            async move { Ok(format!("secret-token-{count}\n")) }
        });
    let clerk = agent("Clerk")
        .engine(AnthropicEngine::new(endpoint).unwrap())
        .model("house-1");
    refusal(clerk.build().unwrap().call("Hi").await, "Bearer [redacted]");
    let requests = server.requests();
    assert_eq!(
        requests[1].headers["authorization"],
        "Bearer secret-token-1"
    );
    assert!(!requests[1].headers.contains_key("x-api-key"));
}

#[tokio::test]
async fn nothing_is_sent_without_a_token() {
    let server = MockProvider::new([Step::text("Hello.")]);
    let client = Client::builder().retries(0).build().unwrap();
    let endpoint = Endpoint::new(server.url())
        .client(client)
        .token(|| async { Err("logged out".into()) });
    let clerk = agent("Clerk")
        .engine(ResponsesEngine::new(endpoint).unwrap())
        .model("house-1");
    refusal(
        clerk.build().unwrap().call("Hi").await,
        "no token could be had: logged out",
    );
    assert!(server.requests().is_empty());
}

#[test]
fn a_region_cannot_lead_to_another_host() {
    refusal(
        GeminiEngine::new(Endpoint::vertex("project", "other.example/x")),
        "the base URL",
    );
    refusal(
        AnthropicEngine::new(Endpoint::bedrock("x.other.example#")),
        "the base URL",
    );
}

#[test]
fn azure_and_regional_hosts_are_known_by_their_names() {
    if !in_environment(&[("OPENAI_API_KEY", "a-key")]) {
        return;
    }
    let provider = |url| {
        let clerk = agent("Clerk")
            .base_url(url)
            .model("gpt-5.2")
            .build()
            .unwrap();
        clerk.engine().provider().to_owned()
    };
    assert_eq!(provider("https://acme.openai.azure.com/"), "azure");
    assert_eq!(provider("https://eu.api.openai.com/v1"), "openai");
    assert_eq!(
        provider("https://eu.api.openai.com.other.example/v1"),
        "openai-compatible"
    );
    refusal(
        agent("Clerk").model("azure/support").build(),
        "AZURE_OPENAI_ENDPOINT",
    );
}

#[tokio::test]
async fn an_azure_address_works_in_every_form_that_its_console_shows() {
    let server = MockProvider::from_fn(|_| Step::text("Hello."));
    let deployment = "/openai/deployments/support";
    for (given, path) in [
        ("/", "/openai/v1/responses"),
        ("/openai", "/openai/v1/responses"),
        ("/openai/v1/", "/openai/v1/responses"),
        (
            &format!("{deployment}?api-version=1"),
            &format!("{deployment}/chat/completions?api-version=1"),
        ),
    ] {
        let url = server.url().replace("/v1", given);
        let clerk = agent("Clerk")
            .provider("azure")
            .base_url(url)
            .api_key("a-key")
            .model("support");
        clerk.build().unwrap().call("Hi").await.unwrap();
        let request = server.requests().pop().unwrap();
        assert_eq!(
            (request.path.as_str(), request.headers["api-key"].as_str()),
            (path, "a-key")
        );
    }
}

#[tokio::test]
async fn an_address_that_was_pasted_whole_works_or_names_the_fix() {
    let server = MockProvider::from_fn(|_| Step::text("Hello."));
    let at = |model, end| on(&server, model).base_url(server.url() + end).build();
    for end in ["beta/models", "beta/models/gemini-x:generateContent"] {
        let clerk = at("gemini/house-1", end).unwrap();
        clerk.call("Hi").await.unwrap();
        let path = server.requests().pop().unwrap().path;
        assert_eq!(path, "/v1beta/models/house-1:generateContent");
    }
    refusal(
        at("openai/house-1", "/chat/completions?api-version=1"),
        "the provider `openai-chat`",
    );
    refusal(
        at("openai-chat/house-1", "/responses"),
        "the provider `openai`",
    );
}
