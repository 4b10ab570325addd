//! Costs, budgets in dollars, and throttles.

use std::time::Duration;

use callspec::engine::{Fallback, Throttle};
use callspec::testkit::ScriptedEngine;
use tokio::time::Instant;

use super::common::{Log, millis, refusal};
use super::*;

/// At $1 and $5 for a million tokens, a scripted step costs $0.000035.
const HAIKU: &str = "anthropic/claude-haiku-4-5";

#[tokio::test]
async fn every_kind_of_token_and_search_has_its_price() {
    let usage = json!({
        "input_tokens": 1000,
        "cache_read_input_tokens": 20_000,
        "cache_creation_input_tokens": 4000,
        "output_tokens": 500,
        "server_tool_use": { "web_search_requests": 2 },
    });
    let server = MockProvider::new([message(
        json!([{ "type": "text", "text": "Hi" }]),
        "end_turn",
        usage,
    )]);
    let clerk = on(&server, "anthropic/claude-sonnet-5-6").build().unwrap();
    let usage = clerk.call("Hi").detailed().await.unwrap().usage;
    assert_eq!(
        (
            usage.input_tokens,
            usage.cache_write_tokens,
            usage.web_searches
        ),
        (25_000, 4000, 2)
    );
    // 0.002 fresh, 0.002 cached, 0.01 written, 0.005 of output and 0.02 for searches.
    assert_eq!(usage.cost(), Some(0.039));
}

#[tokio::test]
async fn a_long_request_is_dearer_and_an_unknown_cost_is_not_zero() {
    let long = json!({ "prompt_tokens": 300_000, "completion_tokens": 1000 });
    let thinking_in_total =
        json!({ "prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 200 });
    for (model, usage, cost) in [
        ("openai-chat/gpt-6-luna", long.clone(), Some(0.06075)),
        (
            "gemini-chat/gemini-3.5-flash-lite",
            thinking_in_total,
            Some(0.00028),
        ),
        ("openai-chat/gpt-9", long, None),
        ("openai-chat/gpt-6-luna", Value::Null, None),
    ] {
        let reply = json!({ "choices": [{ "message": { "content": "Hi" } }], "usage": usage });
        let server = MockProvider::new([MockResponse::json(reply)]);
        let reply = on(&server, model)
            .build()
            .unwrap()
            .call("Hi")
            .detailed()
            .await
            .unwrap();
        assert_eq!(reply.usage.cost(), cost, "{model}");
    }
}

#[tokio::test]
async fn a_budget_in_dollars_stops_the_call_and_needs_a_price() {
    let server = MockProvider::from_fn(|_| adding());
    let budget = Budget::new().dollars(0.0001);
    let clerk = on(&server, HAIKU).tool(add).build().unwrap();
    refusal(
        clerk.call("Go.").budget(budget).await,
        "the budget of $0.0001 is used up",
    );
    assert_eq!(server.requests().len(), 3);

    let unknown = on(&server, "vllm/house-1").build().unwrap();
    let coder = on(&server, HAIKU)
        .hosted_tool(HostedTool::CodeExecution)
        .build()
        .unwrap();
    let engine = Fallback::new(clerk.engine()).or(unknown.engine(), unknown.model());
    let falling = agent("Falling")
        .engine(engine)
        .model(clerk.model())
        .build()
        .unwrap();
    let declaring = |kind| {
        let tools = ModelSettings::new().extra("tools", json!([{ "type": kind }]));
        on(&server, HAIKU).settings(tools).build().unwrap()
    };
    let two_in_one =
        ModelSettings::new().extra("tools", json!([{ "web_search": {}, "x_search": {} }]));
    for unpriced in [
        unknown,
        coder,
        falling,
        declaring("code_execution_20250825"),
        on(&server, HAIKU).settings(two_in_one).build().unwrap(),
    ] {
        let runner = Runner::agent(&unpriced);
        refusal(
            runner.run("s", "Go.").budget(budget).await,
            "has no known price",
        );
    }
    assert_eq!(server.requests().len(), 3);

    let searcher = Runner::agent(&declaring("web_search_20250305"));
    let _ = searcher.run("s", "Go.").budget(budget).await;
    assert!(server.requests().len() > 3);
}

#[tokio::test]
async fn usage_is_broken_down_by_phase_and_by_the_model_that_answered() {
    let down = MockProvider::from_fn(|_| MockResponse::json("{}").status(401));
    let server = MockProvider::from_fn(|_| Step::text("Hello."));
    let haiku = on(&server, HAIKU).build().unwrap();
    let luna = on(&server, "openai/gpt-6-luna").build().unwrap();
    let dear = on(&down, "openai/gpt-6-astra").build().unwrap();
    let engine = Fallback::new(dear.engine()).or(haiku.engine(), haiku.model());
    let falling = agent("Falling")
        .engine(Throttle::new(engine))
        .model(dear.model())
        .build()
        .unwrap();
    let runner = Runner::flow(async move |message| {
        phase("Research", luna.call("Look.")).await?;
        phase("Research", falling.call("Look again.")).await?;
        phase("Answer", haiku.call(message)).persist().await
    });
    let events = Log::new();
    let reply = runner
        .run("s", "Hi")
        .id("first")
        .on_event(events.handler())
        .await
        .unwrap();

    let costs = |usages: std::collections::BTreeMap<&str, callspec::Usage>| {
        Value::from_iter(usages.into_iter().map(|(name, usage)| (name, usage.cost())))
    };
    assert_eq!(
        costs(reply.breakdown.by_model()),
        json!({ "claude-haiku-4-5": 0.00007, "gpt-6-luna": 0.0000035 })
    );
    assert_eq!(
        costs(reply.breakdown.by_phase()),
        json!({ "Answer": 0.000035, "Research": 0.0000385 })
    );
    assert_eq!(reply.usage.cost(), Some(0.0000735));
    assert!(!json!(events.all()).to_string().contains("astra"));

    let again = runner.run("s", "Hi").id("first").await.unwrap();
    assert_eq!(
        (again.usage, again.breakdown),
        (reply.usage, reply.breakdown)
    );
}

#[tokio::test]
async fn a_throttle_counts_retries() {
    let server = MockProvider::from_fn(|_| {
        MockResponse::json("{}")
            .status(429)
            .header("retry-after", "0")
    });
    let inner = on(&server, HAIKU).build().unwrap();
    let engine = Throttle::new(Throttle::new(inner.engine())).rate(4, Duration::from_secs(3600));
    let clerk = agent("Clerk")
        .engine(engine)
        .model(inner.model())
        .build()
        .unwrap();
    let calls = futures_util::future::join_all((0..4).map(|_| clerk.call("Hi").into_future()));
    let mut calls = std::pin::pin!(calls);
    tokio::select! {
        _ = &mut calls => panic!("the throttle held nothing back"),
        () = super::common::eventually(|| server.requests().len() >= 4) => {}
    }
    assert!(tokio::time::timeout(millis(1000), calls).await.is_err());
    assert_eq!(server.requests().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_throttle_limits_tokens() {
    let minute = Duration::from_secs(60);
    let engine =
        Throttle::new(ScriptedEngine::from_fn(|_| Step::text("Hello."))).tokens(30, minute);
    let clerk = agent("Clerk").engine(engine).build().unwrap();
    let start = Instant::now();
    let mut minutes = Vec::new();
    for prompt in ["Hi", "Hi", "Hi", &"long ".repeat(100), "Hi"] {
        clerk.call(prompt).await.unwrap();
        minutes.push(start.elapsed().as_secs() / 60);
    }
    assert_eq!(minutes, [0, 0, 1, 2, 3]);
}

#[tokio::test]
async fn a_retry_that_waits_for_its_throttle_keeps_its_time_for_the_provider() {
    use callspec::engine::{ChatEngine, Quirks};
    use callspec::http::{Client, Endpoint};

    let busy = MockResponse::json("{}")
        .status(429)
        .header("retry-after", "0");
    let server = MockProvider::new([busy, Step::text("Hello.").after(millis(20)).into()]);
    let client = Client::builder()
        .total_timeout(millis(4000))
        .build()
        .unwrap();
    let chat = ChatEngine::new(
        Endpoint::new(server.url()).client(client),
        Quirks::COMPATIBLE,
    );
    let engine = Throttle::new(chat.unwrap()).rate(1, millis(5000));
    let clerk = agent("Clerk")
        .engine(engine)
        .model("house")
        .build()
        .unwrap();
    assert_eq!(clerk.call("Hi").await.unwrap(), "Hello.");
}
