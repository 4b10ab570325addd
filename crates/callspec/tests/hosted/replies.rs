//! Replies that are no answer, or nearly one.

use callspec::testkit::ScriptedEngine;

use super::common::{refusal, scripted};
use super::*;

#[tokio::test]
async fn a_think_block_is_split_off_however_it_arrives() {
    let mut random = fastrand::Rng::with_seed(15);
    let cases = [
        (
            "\n<think>a < b </thin é</think>\n\nFour <think>.",
            "a < b </thin é",
            "Four <think>.",
        ),
        (" <thing> first", "", " <thing> first"),
        ("<thi", "", "<thi"),
    ];
    for (content, reasoning, answer) in cases {
        for _ in 0..20 {
            let pieces = content.split_inclusive(|_| random.bool());
            let deltas = pieces
                .map(|text| json!({ "choices": [{ "delta": { "content": text } }] }).to_string());
            let server = MockProvider::new([MockResponse::events(deltas.chain(["[DONE]".into()]))]);
            let reply = on(&server, "vllm/qwen3")
                .build()
                .unwrap()
                .call("Hi")
                .stream()
                .detailed()
                .await
                .unwrap();
            assert_eq!(reply.output, answer);
            assert_eq!(reply.items.last().unwrap().reasoning(), reasoning);
        }
    }
}

#[tokio::test]
async fn an_empty_answer_fails_in_the_end_unless_tools_have_done_the_work() {
    let (clerk, _) = scripted(std::iter::repeat_n(Step::text(" ").reasoning("Hm."), 5));
    refusal(clerk.call("Hi").await, "it is empty");
    let (clerk, _) = scripted([adding(), Step::text("")]);
    assert_eq!(
        clerk
            .to_builder()
            .tool(add)
            .build()
            .unwrap()
            .call("Hi")
            .await
            .unwrap(),
        ""
    );
}

#[tokio::test]
async fn an_unknown_finish_reason_is_no_answer() {
    let gemini = |reason| {
        let content = json!({ "parts": [{ "text": "So" }] });
        MockResponse::json(
            json!({ "candidates": [{ "content": content, "finishReason": reason }] }),
        )
    };
    let chat =
        json!({ "choices": [{ "message": { "content": "So" }, "finish_reason": "timeout" }] });
    for (model, reply, code) in [
        ("gemini/gemini-4-neon", gemini("CONTINUATION"), "truncated"),
        ("gemini/gemini-4-neon", gemini("ESCALATION"), "refused"),
        (
            "gemini/gemini-4-neon",
            gemini("PUP_LIMITED_DISABLED"),
            "provider",
        ),
        ("vllm/qwen3", MockResponse::json(chat), "truncated"),
        (
            "openai/gpt-5.2",
            MockResponse::json(json!({ "status": "suspended", "output": [] })),
            "truncated",
        ),
        (
            "anthropic/claude-opus-5",
            message(json!([]), "compaction", json!({})),
            "truncated",
        ),
    ] {
        let server = MockProvider::new([reply]);
        let error = on(&server, model)
            .build()
            .unwrap()
            .call("Hi")
            .await
            .unwrap_err();
        assert_eq!(error.code(), code, "{model}");
    }
}

#[tokio::test]
async fn a_lasting_refusal_is_not_retried() {
    let spent = json!({ "type": "rate_limit_error", "details": { "error_code": "enforced_spend_limit_reached" } });
    let daily = json!({ "code": 429, "details": [{ "violations": [{ "quotaId": "RequestsPerDayPerProject" }] }] });
    let limited = |error| MockResponse::json(json!({ "error": error })).status(429);
    for (model, reply) in [
        ("anthropic/claude-opus-5", limited(spent)),
        ("gemini/gemini-4-neon", limited(daily)),
        (
            "openai/gpt-5.2",
            MockResponse::events([json!({ "type": "error", "code": "bio_policy" })]),
        ),
    ] {
        let server = MockProvider::from_fn(move |_| reply.clone());
        let error = on(&server, model)
            .build()
            .unwrap()
            .call("Hi")
            .await
            .unwrap_err();
        assert_eq!(
            (server.requests().len(), error.is_retryable()),
            (1, false),
            "{model}"
        );
    }
}

#[tokio::test]
async fn a_person_approves_the_mended_arguments_that_the_tool_gets() {
    let (clerk, _) = scripted([
        Step::call("add", r#"{"a":"5000","b":2.0}"#),
        Step::text("Done."),
    ]);
    let runner = Runner::agent(
        &clerk
            .to_builder()
            .tool(add().needs_approval())
            .build()
            .unwrap(),
    );
    let Err(Error::Paused(pause)) = runner.run("s", "Add.").await else {
        panic!("it did not pause")
    };
    assert!(
        format!("{:?}", pause.waiting).contains(r#"{\"a\":5000,\"b\":2}"#),
        "{pause:?}"
    );
    let reply = runner
        .resume("s", [Decision::approve(&pause.waiting[0].id)])
        .await
        .unwrap();
    assert!(callspec::testkit::transcript(&reply.items).contains(&"result: 5002".to_owned()));
}

#[tokio::test]
async fn a_typed_answer_is_mended_only_where_it_can_mean_one_thing() {
    #[data]
    struct Count {
        count: u32,
    }
    let read = async |text: &'static str| {
        let counter = agent("Counter").engine(ScriptedEngine::from_fn(move |_| Step::text(text)));
        let counted = counter
            .output::<Count>()
            .build()
            .unwrap()
            .call("How many?")
            .await;
        counted.map(|counted| counted.count).ok()
    };
    for text in [
        r#"{"count":"3"}"#,
        r#"{"count":3.0}"#,
        r#""{\"count\":3}""#,
        "Here:\r\n```JSON\r\n{\"count\":3}\r\n```\r\nEnjoy.",
        "```json\n{\"count\":3}\n```\nEnjoy.",
    ] {
        assert_eq!(read(text).await, Some(3), "{text}");
    }
    for text in [
        r#"{"count":3.5}"#,
        r#"{"count":"3 or 4"}"#,
        "```json\n{\"count\":3}\n```\nor\n```json\n{\"count\":4}\n```",
    ] {
        assert_eq!(read(text).await, None, "{text}");
    }
}

/// A streamed reply of OpenAI's, with `commentary` before its `answer`.
fn commented(commentary: &str, answer: &str) -> MockResponse {
    let mut events = Vec::new();
    for (index, (phase, text)) in [("commentary", commentary), ("final_answer", answer)]
        .iter()
        .enumerate()
    {
        let item = json!({ "type": "message", "id": format!("m{index}"), "phase": phase });
        events.extend([
            json!({ "type": "response.output_item.added", "output_index": index, "item": item }),
            json!({ "type": "response.output_text.delta", "output_index": index, "delta": text }),
        ]);
    }
    events.push(json!({ "type": "response.completed" }));
    MockResponse::events(events)
}

/// The text that a watcher ends up with, and the output.
async fn watch<T: Send + 'static>(call: callspec::Call<T>) -> Result<(String, Reply<T>)> {
    let mut events = call.stream().events();
    let mut shown = String::new();
    while let Some(event) = events.next().await {
        match event.kind {
            EventKind::TextDelta { text, .. } => shown += &text,
            EventKind::Retrying => shown.clear(),
            _ => {}
        }
    }
    Ok((shown, events.finish().await?))
}

#[tokio::test]
async fn commentary_is_a_paragraph_of_a_text_unless_the_answer_repeats_it() -> Result<()> {
    let server = MockProvider::new([
        commented("I will check.", "At 9."),
        commented("At 9.", "At 9."),
    ]);
    let clerk = on(&server, "openai/gpt-6-luna").build()?;
    let (shown, reply) = watch(clerk.call("When?")).await?;
    assert_eq!([&shown, &reply.output], ["I will check.\n\nAt 9."; 2]);
    assert_eq!(watch(clerk.call("When?")).await?.1.output, "At 9.");
    Ok(())
}

#[tokio::test]
async fn commentary_is_no_part_of_a_typed_answer_but_goes_back_to_the_model() -> Result<()> {
    let answer = r#"{"response":3}"#;
    let server = MockProvider::from_fn(move |_| commented("I will check.", answer));
    let counter = on(&server, "openai/gpt-6-luna").output::<u32>().build()?;
    let (shown, reply) = watch(counter.call("How many?")).await?;
    assert_eq!((&*shown, reply.output), (answer, 3));
    assert_eq!(server.requests().len(), 1);

    counter.call("Sure?").history(&reply.items).stream().await?;
    let commentary = &last_body(&server)["input"][1];
    assert_eq!(commentary["phase"], "commentary");
    assert_eq!(commentary["content"][0]["text"], "I will check.");
    Ok(())
}

#[tokio::test]
async fn broken_json_is_not_taken_for_the_string_that_was_asked_for() -> Result<()> {
    let replies = [r#"{"response":"He said "hi""}"#, r#"{"response":null}"#];
    let engine = ScriptedEngine::new(replies.map(Step::text));
    let reader = agent("Reader").engine(engine).output::<Option<String>>();
    assert_eq!(reader.build()?.call("Read").await?, None);
    Ok(())
}
