//! The events that front ends draw from, in every dialect.

use callspec::testkit::MockProvider;

use super::common::mock::on;
use super::*;

#[data]
struct Order {
    city: String,
    lines: Vec<Line>,
}

#[data]
struct Line {
    name: String,
    count: u32,
}

fn fields(events: &Log<Event>) -> Vec<(String, Value)> {
    let field = |event: Event| match event.kind {
        EventKind::AnswerField { path, value, .. } => Some((path, value)),
        _ => None,
    };
    events.all().into_iter().filter_map(field).collect()
}

#[tokio::test]
async fn a_tools_arguments_come_as_they_are_written() -> Result<()> {
    for provider in ["openai/a", "openai-chat/a", "anthropic/claude-haiku-4-5"] {
        let server = MockProvider::new([
            Step::call("refund", r#"{ "euros": 7 }"#),
            Step::text("Paid."),
        ]);
        let events = Log::new();
        let clerk = on(&server, provider).tool(refund()).build()?;
        Runner::agent(&clerk)
            .run("s", "Pay")
            .stream()
            .on_event(events.handler())
            .await?;
        let (mut written, mut ids) = (String::new(), Vec::new());
        for event in events.all() {
            match event.kind {
                EventKind::ToolArgumentsDelta { id, text, .. } => {
                    written += &text;
                    ids.push(id);
                }
                EventKind::ToolCallStarted { id, .. }
                | EventKind::ToolCall { id, .. }
                | EventKind::ToolProgress { id, .. } => ids.push(id),
                _ => {}
            }
        }
        assert_eq!(written, r#"{ "euros": 7 }"#, "{provider}");
        assert!(
            ids.len() > 4 && ids.iter().all(|id| *id == ids[0]),
            "{provider}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_typed_answer_comes_field_by_field_also_through_a_tool() -> Result<()> {
    let json = r#"{"city": "Porto", "lines": [{"count": 2, "name": "a kettle"}]}"#;
    let by_tool = || Step::call(callspec::engine::ANSWER_TOOL, json);
    let plain = [
        "openai/a",
        "openai-chat/a",
        "anthropic/claude-haiku-4-5",
        "gemini/gemini-3.5-flash-lite",
    ]
    .map(|provider| (provider, Step::text(json)));
    for (provider, step) in plain.into_iter().chain([
        ("groq/a", by_tool()),
        ("gemini/gemini-3.5-flash-lite", by_tool()),
    ]) {
        let server = MockProvider::new([step]);
        let events = Log::new();
        let clerk = on(&server, provider)
            .tool(refund())
            .output::<Order>()
            .build()?;
        Runner::agent(&clerk)
            .run("s", "Order")
            .stream()
            .on_event(events.handler())
            .await?;
        let expected = json!([
            ["", {}],
            ["/city", "Porto"],
            ["/lines", []],
            ["/lines/0", {}],
            ["/lines/0/count", 2],
            ["/lines/0/name", "a kettle"],
        ]);
        assert_eq!(json!(fields(&events)), expected, "{provider}");
        assert!(!events.kinds().contains(&"tool_call_started".into()));
    }
    Ok(())
}

fn random_json(random: &mut fastrand::Rng, depth: u32) -> Value {
    let text = |random: &mut fastrand::Rng| {
        String::from_iter((0..4).map(|_| {
            random
                .choice("a \"\\/~{],:é😀\n".chars().collect::<Vec<_>>())
                .unwrap()
        }))
    };
    match random.u32(..if depth == 0 { 3 } else { 5 }) {
        0 => json!(text(random)),
        1 => json!(random.i32(..)),
        2 => json!(random.bool().then_some(true)),
        3 => (0..random.u32(..4))
            .map(|_| random_json(random, depth - 1))
            .collect(),
        _ => (0..random.u32(..4))
            .map(|_| (text(random), random_json(random, depth - 1)))
            .collect(),
    }
}

#[tokio::test]
async fn the_fields_of_any_answer_add_up_to_it() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        let answer = Vec::from_iter((0..5).map(|_| random_json(&mut random, 3)));
        let (clerk, _) = scripted([Step::text(format!(
            "```json\n{:#}\n```",
            json!({ "response": answer })
        ))]);
        let runner = Runner::agent(&clerk.to_builder().output::<Vec<Value>>().build()?);
        let chunks = Page::of(&runner).await.say("1", "Go").await;
        assert_eq!(chunks.last("data-answer")["data"], json!(answer));
    }
    Ok(())
}

#[tokio::test]
async fn a_source_is_cited_once() -> Result<()> {
    let cite = |step: Step| step.cite("https://example.org/", "Example");
    let (clerk, _) = scripted([cite(cite(Step::text("So.")))]);
    let chunks = Page::of(&Runner::agent(&clerk)).await.say("1", "Hi").await;
    assert!(matches!(chunks.all("source-url")[..], [source] if source["title"] == "Example"));
    Ok(())
}

#[tokio::test]
async fn a_steering_message_has_its_place_in_the_thread() -> Result<()> {
    let (clerk, engine) = scripted([Step::call("wait", "{}"), Step::text("To Porto.")]);
    let steered = std::sync::Arc::new(tokio::sync::Notify::new());
    let gate = steered.clone();
    let wait = FunctionTool::new("wait", "Wait.", move |_: Value| {
        let gate = gate.clone();
        async move {
            gate.notified().await;
            Ok("done")
        }
    });
    let runner = Runner::agent(&clerk.to_builder().tool(wait).build()?);
    let page = Page::of(&runner).await;
    let stream = page.post(message("1", "Ship it")).await;
    eventually(|| !engine.sent().is_empty()).await;
    runner
        .steer(session_id("ana", "t"), "To Porto")
        .owner("ana")
        .await?;
    steered.notify_one();

    let chunks = Chunks::of(stream).await;
    assert_eq!(chunks.last("data-steering")["data"]["text"], "To Porto");
    let stored = page.get("/t/messages").await;
    let parts = stored["messages"][1]["parts"].as_array().unwrap();
    let kinds = Vec::from_iter(parts.iter().map(|part| &part["type"]));
    assert_eq!(kinds, ["step-start", "tool-wait", "data-steering", "text"]);
    Ok(())
}
