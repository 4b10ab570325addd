//! Overflow and summaries in each provider's own protocol.

use callspec::BoxFuture;
use callspec::engine::{Completion, Engine, Request};
use callspec::error::ProviderErrorKind::{ContextOverflow, Rejected, Unavailable};
use callspec::testkit::{MockProvider, MockResponse};

use super::common::mock::on;
use super::*;

#[tokio::test]
async fn a_job_finishes_in_every_dialect_with_its_thinking_and_tool_pairs_valid() -> Result<()> {
    for model in [
        "openai-chat/gpt-5.2",
        "mistral/mistral-small-latest",
        "openai/gpt-5.2",
        "anthropic/claude-sonnet-5-6",
        "anthropic/claude-haiku-4-5",
        "gemini/gemini-3.8-flash",
    ] {
        let server = MockProvider::from_fn(|request| {
            let body = &request.body;
            let messages = ["messages", "input", "contents"]
                .iter()
                .find_map(|key| body[key].as_array());
            let newest = messages.unwrap().last().unwrap().to_string();
            reply_to(&body.to_string(), &newest).reasoning("Hm.")
        });
        let server = server.context_window(6000);
        let reader = on(&server, model).tool(read().read_only());
        let reader = reader.settings(ModelSettings::new().effort(Effort::Low));
        let runner = Runner::agent(&reader.build()?).max_turns(40);
        let reply = runner.run("s", "next 30 600 ").stream().await?;
        assert_eq!(facts_in(&reply.output).len(), 30, "{model}");
        chat(&runner, 0..20).await?;
        assert_eq!(recalled(&runner).await?, 50, "{model}");
        // A summary that the provider refused would be asked for again without tools.
        assert!(
            server
                .requests()
                .iter()
                .all(|request| request.body["tools"].is_array()),
            "{model}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn every_providers_wording_is_one_kind_of_error() {
    let overflows = [
        (
            400,
            "prompt is too long: 210266 tokens > 200000 maximum",
            Some(200_000),
        ),
        (
            400,
            "This model's maximum context length is 128,000 tokens. You sent 130000.",
            Some(128_000),
        ),
        (
            400,
            "Your input exceeds the context window of this model.",
            None,
        ),
        (
            400,
            "Input tokens exceed the configured limit of 272000 tokens.",
            Some(272_000),
        ),
        (
            400,
            "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
            Some(1_048_576),
        ),
        (
            400,
            "This model's maximum prompt length is 131072 but the request has 140000.",
            Some(131_072),
        ),
        (
            400,
            "Please reduce the length of the messages or completion.",
            None,
        ),
        (400, "Input is too long for requested model.", None),
        (
            400,
            "request (3000 tokens) exceeds the available context size (2048 tokens)",
            Some(2048),
        ),
        (413, "Request Entity Too Large", None),
    ];
    let others = [
        (
            429,
            "Too many tokens for your context window tier, please wait.",
            Unavailable,
        ),
        (400, "Invalid value for temperature.", Rejected),
    ];
    let overflows =
        overflows.map(|(status, message, window)| (status, message, ContextOverflow, window));
    let others = others.map(|(status, message, kind)| (status, message, kind, None));
    for (status, message, kind, window) in overflows.into_iter().chain(others) {
        for model in ["openai-chat/a", "openai/a", "anthropic/a", "gemini/a"] {
            let server = MockProvider::from_fn(move |_| {
                let response = MockResponse::json(json!({ "error": { "message": message } }));
                response.status(status).header("retry-after", "0")
            });
            let clerk = on(&server, model)
                .compaction(Compaction::off())
                .build()
                .unwrap();
            let Err(Error::Provider(error)) = clerk.call("Hi").await else {
                panic!("{message}");
            };
            assert_eq!(
                (error.kind, error.context_window),
                (kind, window),
                "{message}"
            );
        }
    }
}

#[tokio::test]
async fn a_server_with_a_tiny_context_and_no_true_counts_is_always_answered() -> Result<()> {
    let server = MockProvider::from_fn(|request| {
        if request.body.to_string().len() > 10_000 {
            let error = json!({ "code": "context_length_exceeded", "message": "Too many tokens." });
            return MockResponse::json(json!({ "error": error })).status(400);
        }
        Step::text("word ".repeat(800)).into()
    });
    let runner = Runner::agent(&on(&server, "openai-chat/tiny").build()?);
    for _ in 0..12 {
        runner.run("s", "Tell me more.").await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_one_agent_learns_of_a_host_and_model_serves_the_next() -> Result<()> {
    let server = MockProvider::from_fn(|_| Step::text("Noted.")).context_window(3000);
    for _ in 0..3 {
        chat(
            &Runner::agent(&on(&server, "openai-chat/shared").build()?),
            0..15,
        )
        .await?;
    }
    let requests = server.requests();
    let refused = requests
        .iter()
        .filter(|request| request.body.to_string().len() / 4 > 3000);
    assert_eq!(refused.count(), 1);
    Ok(())
}

#[tokio::test]
async fn an_accounts_tokens_per_minute_shorten_its_own_requests_alone() -> Result<()> {
    const REFUSAL: &str =
        "Request too large for m on tokens per min (TPM): Limit 3000, Requested 3100.";
    for status in [429, 413] {
        let server = MockProvider::from_fn(move |request| {
            let body = request.body.to_string();
            if body.contains("On the free tier") && body.len() / 4 > 3000 {
                let error = json!({ "code": "rate_limit_exceeded", "message": REFUSAL });
                return MockResponse::json(json!({ "error": error })).status(status);
            }
            Step::text("<summary>Noted.</summary>").into()
        });
        let tenant = |tier| on(&server, "openai-chat/m").instructions(tier).build();
        chat(&Runner::agent(&tenant("On the free tier")?), 0..15).await?;

        let paying = Runner::agent(&tenant("On a paid tier")?);
        chat(&paying, 0..15).await?;
        assert!(checkpoints(&paying).await.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn a_reply_that_is_cut_off_does_not_shrink_the_window_for_other_sessions() -> Result<()> {
    let server = MockProvider::from_fn(|request| {
        if !request.body.to_string().contains("Translate") {
            return Step::text("Noted.").into();
        }
        let usage = json!({ "prompt_tokens": 5000, "completion_tokens": 1000 });
        let choice = json!({ "message": { "content": "Half" }, "finish_reason": "length" });
        MockResponse::json(json!({ "choices": [choice], "usage": usage }))
    });
    let runner = Runner::agent(&on(&server, "openai-chat/capped").build()?);
    runner.run("other", "Hi").await?;
    let long = runner.run("other", format!("Translate {}", filler(5000)));
    assert!(matches!(long.await, Err(Error::Truncated(_))));

    let before = server.requests().len();
    chat(&runner, 0..30).await?;
    assert_eq!(server.requests().len(), before + 30);
    Ok(())
}

#[tokio::test]
async fn ollama_is_sent_no_more_than_it_takes_by_default_unless_told() -> Result<()> {
    for (compaction, is_summarised) in [
        (Compaction::new(), true),
        (Compaction::new().window(32_000), false),
    ] {
        let server = MockProvider::from_fn(|_| Step::text("<summary>Noted.</summary>"));
        let clerk = on(&server, "ollama/qwen3").compaction(compaction);
        chat(&Runner::agent(&clerk.build()?), 0..30).await?;
        let sizes = server
            .requests()
            .into_iter()
            .map(|it| it.body.to_string().len());
        assert_eq!(sizes.max() < Some(4 * 4096), is_summarised);
    }
    Ok(())
}

#[tokio::test]
async fn so_is_any_server_on_ollamas_port() -> Result<()> {
    struct At(&'static str, ScriptedEngine);

    impl Engine for At {
        fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
            self.1.respond(request)
        }

        fn host(&self) -> Option<&str> {
            Some(self.0)
        }
    }

    for (host, is_summarised) in [("attic:11434", true), ("attic:8080", false)] {
        let script = ScriptedEngine::from_fn(|_| Step::text("<summary>Noted.</summary>"));
        let clerk = agent("Clerk").engine(At(host, script.clone())).build()?;
        chat(&Runner::agent(&clerk), 0..30).await?;
        assert_eq!(script.sent().iter().any(is_summary), is_summarised);
    }
    Ok(())
}

#[tokio::test]
async fn a_job_does_not_keep_the_wire_form_of_what_it_has_summarised() -> Result<()> {
    let server = MockProvider::from_fn(|request| {
        let whole = request.body.to_string();
        let newest = request.body["messages"].as_array().unwrap().last().unwrap();
        reply_to(&whole, newest["content"].as_str().unwrap())
    });
    let reader = on(&server, "openai-chat/reader")
        .tool(read().read_only())
        .compaction(Compaction::new().threshold(12_000));
    let runner = Runner::agent(&reader.build()?).max_turns(41);
    let items = runner.run("s", "next 40 2000").await?.items;
    let results = items.iter().flat_map(Item::tool_results);
    let text_bytes: usize = results.map(|result| result.text.len()).sum();
    assert!(text_bytes > 300_000 && items.memory_size() < text_bytes * 3 / 2);
    Ok(())
}
