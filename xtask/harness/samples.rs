//! A spread of the engines' requests, for `checks/sdk_check.py` to judge by the makers' SDKs.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use callspec::Value;
use callspec::engine::{AnthropicEngine, Engine, GeminiEngine, ResponsesEngine};
use callspec::http::{Cloud, Endpoint};
use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockRequest, Step};

/// Each provider, which is also the name of its dialect, with models of different rules.
const MODELS: [(&str, &[&str]); 4] = [
    (
        "anthropic",
        &["claude-haiku-4-5", "claude-sonnet-5-5", "claude-sonnet-5-6"],
    ),
    ("openai", &["gpt-4o", "gpt-5.2", "gpt-6.3-astra"]),
    ("openai-chat", &["gpt-5.2", "gpt-6-luna"]),
    ("gemini", &["gemini-3.5-flash-lite", "gemini-3.8-flash"]),
];
/// The same made-up credential that the SDKs are given.
const SECRET: &str = "made-up-secret";

#[data]
struct Sum {
    total: i64,
    remark: Option<String>,
}

/// Add two integers.
#[tool]
fn add(a: i64, b: i64) -> ToolOutput {
    ToolOutput::text((a + b).to_string()).with(Media::bytes("image/png", "a chart"))
}

pub(crate) async fn write(file: &Path) -> Result<()> {
    let mut requests = Vec::new();
    for (provider, models) in MODELS {
        for model in models {
            for settings in spread_of_settings(provider) {
                for request in converse(provider, model, settings).await? {
                    requests.push(json!({ "dialect": provider, "body": request.body }));
                }
            }
        }
    }
    let samples = json!({ "requests": requests, "clouds": clouds().await?, "hosts": hosts()? });
    Ok(std::fs::write(file, samples.to_string())?)
}

fn spread_of_settings(provider: &str) -> Vec<ModelSettings> {
    let plain = ModelSettings::new;
    let hosted = plain()
        .hosted_tool(HostedTool::WebSearch)
        .hosted_tool(HostedTool::CodeExecution);
    let mut all = vec![
        plain(),
        plain()
            .effort(Effort::None)
            .temperature(0.2)
            .max_output_tokens(500),
        plain().effort(Effort::Minimal).reasoning_summary(true),
        plain()
            .effort(Effort::High)
            .tool_choice(ToolChoice::Required),
        plain().tool_choice(ToolChoice::Tool("add".into())),
    ];
    match provider {
        "openai-chat" => {}
        "openai" => all.push(hosted),
        _ => all.push(hosted.hosted_tool(HostedTool::WebFetch)),
    }
    all
}

/// Two turns with media, thinking, a tool round and a typed answer. The second is streamed.
async fn converse(
    provider: &str,
    model: &str,
    settings: ModelSettings,
) -> Result<Vec<MockRequest>> {
    let turn = [
        Step::call("add", r#"{"a":1,"b":2}"#),
        Step::text(r#"{"total":3}"#),
    ];
    let steps = turn.into_iter().cycle().take(4);
    // OpenAI shows no reasoning through Chat Completions.
    let thought = if provider == "openai-chat" {
        ""
    } else {
        "Let me see."
    };
    let server = MockProvider::new(steps.map(|step| step.reasoning(thought))).strict();
    let clerk = agent("Clerk")
        .provider(provider)
        .model(model)
        .base_url(server.url())
        .api_key(SECRET)
        .instructions("Be brief.")
        .settings(settings)
        .tool(add)
        .output::<Sum>()
        .build()?;
    let prompt = Item::user("Add these.")
        .with(Media::bytes("image/png", "a picture"))
        .with(Media::bytes("application/pdf", "a file"));
    let first = clerk.call(prompt).detailed().await?;
    clerk.call("Again.").history(first.items).stream().await?;
    Ok(server.requests())
}

/// A request to each cloud, by the name that the check knows it under.
async fn clouds() -> Result<Value> {
    let server = MockProvider::from_fn(|_| Step::text("Hello."));
    let at = |path, cloud| Endpoint::new(server.url().replace("/v1", path)).cloud(cloud);
    let with_token = |endpoint: Endpoint| endpoint.token(|| async { Ok(SECRET.into()) });
    let vertex = || with_token(at("/v1/projects/acme/locations/us-east5", Cloud::Vertex));
    let bedrock = || at("", Cloud::Bedrock).api_key(SECRET);
    let engines: [(&str, Arc<dyn Engine>); 6] = [
        (
            "azure-key",
            Arc::new(ResponsesEngine::new(at("", Cloud::Azure).api_key(SECRET))?),
        ),
        (
            "azure-token",
            Arc::new(ResponsesEngine::new(with_token(at("", Cloud::Azure)))?),
        ),
        ("bedrock-openai", Arc::new(ResponsesEngine::new(bedrock())?)),
        (
            "bedrock-anthropic",
            Arc::new(AnthropicEngine::new(bedrock())?),
        ),
        (
            "vertex-anthropic",
            Arc::new(AnthropicEngine::new(vertex())?),
        ),
        ("vertex-gemini", Arc::new(GeminiEngine::new(vertex())?)),
    ];
    let mut requests = json!({});
    for (name, engine) in engines {
        agent("Clerk")
            .engine(engine)
            .model("house-1")
            .build()?
            .call("Hi")
            .await?;
        if let Some(MockRequest {
            path,
            headers,
            body,
            ..
        }) = server.requests().pop()
        {
            requests[name] = json!({ "path": path, "headers": headers, "body": body });
        }
    }
    Ok(requests)
}

/// The hosts that the clouds have by default, for each region. Nothing is sent to them.
fn hosts() -> Result<Value> {
    let host = |endpoint| anyhow::Ok(json!(AnthropicEngine::new(endpoint)?.host()));
    let mut hosts = json!({ "bedrock": { "us-east-1": host(Endpoint::bedrock("us-east-1"))? } });
    for region in ["global", "eu", "us-east5"] {
        hosts["vertex"][region] = host(Endpoint::vertex("acme", region))?;
    }
    Ok(hosts)
}
