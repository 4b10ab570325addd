//! How settings become each provider's fields.

use callspec::AgentBuilder;
use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, Step};
use serde_json::Value;

use crate::{DIALECTS, add, first_then_ok, last_body, on};

async fn body(provider: &str, configure: impl FnOnce(AgentBuilder) -> AgentBuilder) -> Value {
    let server = first_then_ok(Step::text("ok"));
    configure(on(&server, provider))
        .build()
        .unwrap()
        .call("Hi")
        .await
        .unwrap();
    last_body(&server)
}

#[data]
#[derive(Debug, PartialEq)]
struct Sum {
    total: i64,
}

#[tokio::test]
async fn the_output_limit_goes_in_each_providers_own_field() {
    for (provider, field) in [
        ("openai-chat", "/max_completion_tokens"),
        ("deepseek", "/max_tokens"),
        ("openai", "/max_output_tokens"),
        ("anthropic", "/max_tokens"),
        ("gemini", "/generationConfig/maxOutputTokens"),
    ] {
        let body = body(provider, |agent| {
            agent.settings(ModelSettings::new().max_output_tokens(4321))
        })
        .await;
        assert!(
            body.pointer(field) == Some(&json!(4321))
                && body.to_string().matches("4321").count() == 1,
            "{body}"
        );
    }
}

#[tokio::test]
async fn with_no_tools_no_tool_option_is_sent_and_extra_fields_pass() {
    for (provider, _) in DIALECTS {
        let settings = ModelSettings::new()
            .tool_choice(ToolChoice::Auto)
            .extra("seed", 7);
        let body = body(provider, |agent| agent.settings(settings)).await;
        assert!(
            !body.to_string().contains("tool") && body["seed"] == 7,
            "{body}"
        );
    }
}

#[tokio::test]
async fn effort_and_summaries_follow_the_models_generation() {
    for (provider, model, field, expected) in [
        (
            "openai",
            "gpt-5.2",
            "/reasoning",
            json!({ "effort": "low", "summary": "auto" }),
        ),
        (
            "anthropic",
            "claude-haiku-4-5",
            "/thinking",
            json!({ "type": "enabled", "budget_tokens": 2048 }),
        ),
        (
            "anthropic",
            "claude-opus-4-6",
            "/thinking",
            json!({ "type": "adaptive", "display": "summarized" }),
        ),
        (
            "gemini",
            "gemini-2.5-flash-lite",
            "/generationConfig/thinkingConfig/thinkingBudget",
            json!(2048),
        ),
        (
            "gemini",
            "gemini-3-pro",
            "/generationConfig/thinkingConfig/thinkingLevel",
            json!("low"),
        ),
        ("openrouter", "any", "/reasoning/effort", json!("low")),
    ] {
        let settings = ModelSettings::new()
            .effort(Effort::Low)
            .reasoning_summary(true);
        assert_eq!(
            body(provider, |agent| agent.model(model).settings(settings))
                .await
                .pointer(field),
            Some(&expected)
        );
    }
}

#[tokio::test]
async fn anthropic_caches_by_default_and_its_input_count_includes_the_cache() -> Result<()> {
    let usage = json!({ "input_tokens": 3, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 7 });
    let server = first_then_ok(MockResponse::json(
        json!({ "content": [{ "type": "text", "text": "Hi" }], "usage": usage }),
    ));
    let usage = on(&server, "anthropic")
        .build()?
        .call("Hi")
        .detailed()
        .await?
        .usage;
    assert_eq!((usage.input_tokens, usage.cached_input_tokens), (100, 90));
    assert_eq!(last_body(&server)["cache_control"]["type"], "ephemeral");
    assert_eq!(
        server.requests()[0].headers["anthropic-version"],
        "2023-06-01"
    );
    Ok(())
}

#[tokio::test]
async fn gemini_with_tools_answers_through_an_output_tool() -> Result<()> {
    let server = MockProvider::new([Step::call("submit_final_answer", r#"{"total":3}"#)]);
    assert_eq!(
        on(&server, "gemini")
            .tool(add)
            .output::<Sum>()
            .build()?
            .call("Hi")
            .await?,
        Sum { total: 3 }
    );
    assert!(!last_body(&server).to_string().contains("responseMimeType"));
    Ok(())
}

#[tokio::test]
async fn deepseek_gets_json_mode_with_the_schema_in_the_prompt() -> Result<()> {
    let server = MockProvider::new([Step::text(r#"{"total":3}"#)]);
    on(&server, "deepseek")
        .output::<Sum>()
        .build()?
        .call("Hi")
        .await?;
    let body = last_body(&server);
    let system = body["messages"][0]["content"].as_str().unwrap();
    assert!(
        body["response_format"] == json!({ "type": "json_object" })
            && system.contains("json")
            && system.contains("total")
    );
    Ok(())
}

#[tokio::test]
async fn a_media_url_is_not_fetched_from_a_private_address() -> Result<()> {
    let server = first_then_ok(Step::text("ok"));
    let prompt = Item::user("Look").with(Media::url("image/png", &server.url()));
    crate::common::refusal(
        on(&server, "gemini").build()?.call(prompt).await,
        "private address",
    );
    assert_eq!(server.connections(), 0);
    Ok(())
}
