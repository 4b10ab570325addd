//! Requests against a mock that refuses what the providers refuse.

use callspec::engine::Fallback;

use super::common::{Log, in_environment, refusal};
use super::*;

const MODELS: [&str; 31] = [
    "anthropic/claude-haiku-4-5",
    "anthropic/claude-haiku-5-5",
    "anthropic/claude-sonnet-4-6",
    "anthropic/claude-opus-4-8",
    "anthropic/claude-opus-5",
    "anthropic/claude-sonnet-5-5",
    "anthropic/claude-sonnet-5-6",
    "anthropic/claude-opus-5-5",
    "anthropic/claude-fable-5",
    "anthropic/claude-fable-5-2",
    "openai/gpt-4.1",
    "openai/gpt-5.2",
    "openai/gpt-5.5",
    "openai/gpt-6-luna",
    "openai/gpt-6-astra",
    "openai/gpt-6.1-sol",
    "openai/gpt-6.3-astra",
    "openai-chat/gpt-5.2",
    "openai-chat/gpt-5.4",
    "openai-chat/gpt-6-luna",
    "gemini/gemini-2.5-flash",
    "gemini/gemini-3.5-flash-lite",
    "gemini/gemini-3.8-flash",
    "gemini/gemini-4-neon",
    "gemini/gemini-flash-latest",
    "deepseek/deepseek-flash",
    "xai/grok-4.3",
    "xai/grok-4.7",
    "mistral/mistral-small-latest",
    "groq/openai/gpt-oss-20b",
    "openrouter/anthropic/claude-sonnet-5.6",
];
const EFFORTS: [Option<Effort>; 5] = [
    None,
    Some(Effort::None),
    Some(Effort::Minimal),
    Some(Effort::Medium),
    Some(Effort::High),
];

fn thinking(step: Step) -> Step {
    step.reasoning("Let me see.")
}

fn settings(effort: Option<Effort>) -> ModelSettings {
    let mut settings = ModelSettings::new();
    settings.effort = effort;
    settings
}

#[tokio::test]
async fn every_model_takes_every_effort_with_a_temperature_and_a_forced_tool() {
    for model in MODELS {
        for effort in EFFORTS {
            for choice in [
                ToolChoice::Auto,
                ToolChoice::Required,
                ToolChoice::Tool("add".into()),
            ] {
                let server = MockProvider::new([thinking(adding()), Step::text("3")]).strict();
                let settings = settings(effort)
                    .temperature(0.0)
                    .max_output_tokens(2_000_000)
                    .extra("top_k", 40)
                    .tool_choice(choice);
                let clerk = on(&server, model)
                    .tool(add)
                    .settings(settings)
                    .build()
                    .unwrap();
                let answer = clerk
                    .call("1 + 2?")
                    .await
                    .map_err(|error| error.to_string());
                assert_eq!(answer.as_deref(), Ok("3"), "{model}, {effort:?}");
            }
        }
    }
}

#[tokio::test]
async fn the_mock_refuses_what_an_engine_would_send_without_the_table() {
    let forced = json!({ "type": "any" });
    let cases = [
        (
            "anthropic/claude-sonnet-4-5",
            "seed",
            json!(1),
            "does not exist",
        ),
        (
            "anthropic/claude-sonnet-5-6",
            "temperature",
            json!(0),
            "temperature",
        ),
        (
            "anthropic/claude-sonnet-5-6",
            "thinking",
            json!({ "type": "disabled" }),
            "disabled",
        ),
        ("anthropic/claude-opus-5-5", "tool_choice", forced, "forced"),
        (
            "openai/gpt-6-astra",
            "reasoning",
            json!({ "effort": "none" }),
            "effort none",
        ),
        ("openai/gpt-5.5", "temperature", json!(0), "while reasoning"),
        (
            "openai-chat/gpt-5.2",
            "max_tokens",
            json!(9),
            "max_completion_tokens",
        ),
        (
            "gemini/gemini-3.8-flash",
            "generationConfig",
            json!({ "thinkingConfig": { "thinkingLevel": "minimal" } }),
            "thinking level",
        ),
        (
            "deepseek/deepseek-flash",
            "tool_choice",
            json!("required"),
            "tool_choice",
        ),
        (
            "mistral/mistral-small-latest",
            "reasoning_effort",
            json!("low"),
            "effort low",
        ),
    ];
    for (model, field, value, words) in cases {
        let server = MockProvider::new([Step::text("Hello.")]).strict();
        let clerk = on(&server, model).settings(ModelSettings::new().extra(field, value));
        refusal(clerk.build().unwrap().call("Hi").await, words);
    }
}

#[tokio::test]
async fn the_mock_refuses_more_than_its_context_holds() {
    for (model, words) in [
        ("anthropic/claude-haiku-4-5", "prompt is too long"),
        ("openai/gpt-5.2", "maximum context length is 200"),
        ("gemini/gemini-3.8-flash", "input token count"),
    ] {
        let server = MockProvider::new([Step::text("Hello.")]).context_window(200);
        let clerk = on(&server, model).build().unwrap();
        refusal(clerk.call("word ".repeat(200)).await, words);
        assert_eq!(clerk.call("Hi").await.unwrap(), "Hello.");
    }
}

async fn hand_off(model: &str, settings: ModelSettings) -> Result<String> {
    let transfer = thinking(Step::call("transfer_to_billing", "{}"));
    let server = MockProvider::new([transfer, thinking(adding()), Step::text("3")]).strict();
    let member = |name| {
        named(name, &server, model)
            .instructions(name)
            .settings(settings.clone())
    };
    let billing = member("Billing").tool(add).build()?;
    member("Triage")
        .handoff(&billing)
        .build()?
        .call("1 + 2?")
        .await
}

#[tokio::test]
async fn a_handoff_works_on_every_model() {
    for model in MODELS {
        for effort in EFFORTS {
            let answer = hand_off(model, settings(effort))
                .await
                .map_err(|error| error.to_string());
            assert_eq!(answer.as_deref(), Ok("3"), "{model}, {effort:?}");
        }
    }
    let unbound = ModelSettings::new().extra("thinking", json!({ "block_binding": null }));
    refusal(
        hand_off("anthropic/claude-sonnet-5-6", unbound).await,
        "bound to a different conversation",
    );
}

#[tokio::test]
async fn agents_share_a_phase_and_a_session_on_every_model() {
    for model in MODELS {
        let server = MockProvider::from_fn(|_| thinking(Step::text("Noted."))).strict();
        let [first, second] = ["First", "Second"].map(|name| {
            named(name, &server, model)
                .instructions(name)
                .tool(add)
                .build()
                .unwrap()
        });
        let runner = Runner::flow(async move |message| {
            let both = async {
                first.call(message).await?;
                second.call("And you?").await
            };
            phase("Both", both).persist().await
        });
        for _ in 0..2 {
            assert_eq!(runner.run("s", "Hi").await.expect(model).output, "Noted.");
        }
    }
}

#[tokio::test]
async fn a_paused_turn_resumes_after_a_deploy_has_changed_its_instructions() {
    for model in MODELS {
        let server = MockProvider::new([thinking(adding()), Step::text("3")]).strict();
        let store = MemoryStore::new();
        let runner = |instructions| {
            let clerk = on(&server, model)
                .instructions(instructions)
                .tool(add().needs_approval());
            Runner::agent(&clerk.build().unwrap()).store(store.clone())
        };
        let Err(Error::Paused(pause)) = runner("Old.").run("s", "1 + 2?").await else {
            panic!("{model} did not pause")
        };
        let resumed = runner("New.").resume("s", [Decision::approve(&pause.waiting[0].id)]);
        assert_eq!(resumed.await.expect(model).output, "3");
    }
}

#[tokio::test]
async fn a_session_moves_through_every_model() {
    let store = MemoryStore::new();
    let steps = MODELS
        .iter()
        .flat_map(|_| [thinking(adding()), thinking(Step::text("3"))]);
    let server = MockProvider::new(steps).strict();
    for model in MODELS {
        // Each provider would have a host of its own, to which its signatures belong.
        let own_server =
            MockProvider::new([thinking(adding()), thinking(Step::text("3"))]).strict();
        let is_claude = model.starts_with("anthropic/");
        let clerk = on(if is_claude { &server } else { &own_server }, model)
            .tool(add)
            .build()
            .unwrap();
        let runner = Runner::agent(&clerk).store(store.clone());
        assert_eq!(runner.run("s", "1 + 2?").await.expect(model).output, "3");
    }
}

#[tokio::test]
async fn a_fallback_gets_the_settings_that_its_own_model_takes() {
    let down = MockProvider::new([MockResponse::json("{}").status(401)]);
    let server = MockProvider::new([Step::text("Hello.")]).strict();
    let first = on(&down, "openai/gpt-5.2").build().unwrap();
    let second = on(&server, "anthropic/claude-sonnet-5-6").build().unwrap();
    let engine = Fallback::new(first.engine()).or(second.engine(), second.model());
    let settings = settings(Some(Effort::None)).temperature(0.0);
    let clerk = agent("Clerk")
        .engine(engine)
        .model(first.model())
        .settings(settings);
    assert_eq!(clerk.build().unwrap().call("Hi").await.unwrap(), "Hello.");
    assert_eq!(last_body(&down)["temperature"], 0.0);
    assert_eq!(last_body(&server)["output_config"]["effort"], "low");
}

#[data]
#[derive(Debug, PartialEq)]
enum Mood {
    Glad,
    Sad,
}

#[data]
#[derive(Debug, PartialEq)]
struct Reading {
    mood: Option<Mood>,
}

#[data]
#[derive(Debug)]
struct Six<T> {
    a: T,
    b: T,
    c: T,
    d: T,
    e: T,
    f: T,
}

#[tokio::test]
async fn an_optional_enum_is_a_typed_answer_on_every_model() {
    for model in MODELS {
        let server = MockProvider::new([Step::text(r#"{"mood":"Glad"}"#)]).strict();
        let reader = on(&server, model).output::<Reading>().build().unwrap();
        assert_eq!(
            reader.call("Hi").stream().await.expect(model).mood,
            Some(Mood::Glad)
        );
    }
}

#[tokio::test]
async fn a_schema_beyond_a_models_limits_goes_through_the_output_tool() {
    let answer = json!({ "a": {}, "b": {}, "c": {}, "d": {}, "e": {}, "f": {} });
    for (model, step) in [
        (
            "anthropic/claude-opus-5-5",
            Step::call("submit_final_answer", &answer),
        ),
        ("anthropic/claude-opus-5-6", Step::text(&answer)),
    ] {
        let server = MockProvider::new([step]).strict();
        let reader = on(&server, model)
            .output::<Six<Six<Option<u8>>>>()
            .build()
            .unwrap();
        assert_eq!(reader.call("Hi").await.unwrap().f.f, None);
        assert_eq!(
            last_body(&server)["tools"].is_array(),
            model.ends_with("5-5")
        );
    }
}

#[tokio::test]
async fn a_model_that_cannot_be_forced_is_offered_one_tool_and_asked_again() {
    let steps = [Step::text("No need."), adding(), Step::text("3")];
    let server = MockProvider::new(steps).strict();
    let settings = ModelSettings::new().tool_choice(ToolChoice::Tool("add".into()));
    let clerk = on(&server, "anthropic/claude-sonnet-5-6")
        .tool(add)
        .tool(add().name("sum"))
        .settings(settings)
        .build()
        .unwrap();
    let events = Log::new();
    let runner = Runner::agent(&clerk);
    let reply = runner
        .run("s", "1 + 2?")
        .stream()
        .on_event(events.handler())
        .await
        .unwrap();
    assert_eq!((reply.output.as_str(), reply.usage.input_tokens), ("3", 30));
    let offered = server
        .requests()
        .into_iter()
        .map(|request| request.body["tools"].as_array().unwrap().len());
    assert_eq!(Vec::from_iter(offered), [1, 1, 2]);
    assert!(events.kinds().contains(&"retrying".to_owned()));
    assert_eq!(reply.items.len(), 4);
}

#[tokio::test]
async fn requests_have_the_form_that_each_model_needs() {
    let server = MockProvider::from_fn(|_| Step::text("Hello.")).strict();
    let ask = async |model, prompt: Item| {
        on(&server, model)
            .instructions("Be brief.")
            .tool(add)
            .build()?
            .call(prompt)
            .await
    };
    ask("openai/gpt-6.2-sol", "Hi".into()).await.unwrap();
    assert_eq!(
        last_body(&server)["input"][0],
        json!({ "role": "developer", "content": "Be brief." })
    );
    ask("anthropic/claude-sonnet-5-6", "Hi".into())
        .await
        .unwrap();
    assert_eq!(last_body(&server)["max_tokens"], 128_000);
    assert_eq!(last_body(&server)["stream"], true);
    let with = |kind| Item::user("Read this.").with(Media::bytes(kind, "data"));
    ask("mistral/mistral-small-latest", with("application/pdf"))
        .await
        .unwrap();
    assert_eq!(
        last_body(&server)["messages"][1]["content"][1]["type"],
        "document_url"
    );
    refusal(ask("xai/grok-4.3", with("image/gif")).await, "takes no GIF");
    refusal(
        ask("openai-chat/gpt-6-astra", "Hi".into()).await,
        "use the provider `openai`",
    );
}

#[tokio::test]
async fn a_refused_setting_is_logged_once_and_spans_follow_the_conventions() {
    // The subscriber is global, and so is the memory of warnings.
    if !in_environment::<str>(&[]) {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE)
        .with_writer(file.reopen().unwrap())
        .init();
    let server = MockProvider::from_fn(|_| thinking(Step::text("Hello.")));
    for _ in 0..3 {
        let clerk = on(&server, "gemini/gemini-3.8-flash").settings(settings(Some(Effort::None)));
        let traced = RunConfig::new().tracing(callspec::Tracing::WithContent);
        clerk
            .build()
            .unwrap()
            .call("Hi")
            .run_config(traced)
            .await
            .unwrap();
    }
    let logged = std::fs::read_to_string(file.path())
        .unwrap()
        .replace('\\', "");
    assert_eq!(logged.matches("the model refuses this setting").count(), 1);
    for spelling in [
        r#"name="gcp.gemini""#,
        r#"["STOP"]"#,
        r#"{"content":"Hello.","type":"text"}"#,
    ] {
        assert!(logged.contains(spelling), "{spelling} is not in {logged}");
    }
}
