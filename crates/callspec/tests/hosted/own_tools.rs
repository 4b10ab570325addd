//! The providers' own tools. The replies are model-written, in the shapes of the SDKs' types.

use super::common::{Log, refusal};
use super::*;

const ANSWER: &str = "Café: it opens at nine.";
const CITED: &str = "it opens at nine.";
const URL: &str = "https://cafe.example/hours";

fn search_blocks() -> [Value; 2] {
    [
        json!({
            "type": "server_tool_use", "id": "srv_1",
            "name": "web_search", "input": { "query": "hours" },
        }),
        json!({
            "type": "web_search_tool_result", "tool_use_id": "srv_1",
            "content": [{ "encrypted_content": "origin-only" }],
        }),
    ]
}

fn citation() -> Value {
    json!({ "type": "web_search_result_location", "url": URL, "title": "Hours", "cited_text": "9-17" })
}

fn anthropic() -> MockResponse {
    let [mut call, result] = search_blocks();
    let input = call["input"].take().to_string();
    let start = |index: u32, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |index: u32, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    MockResponse::events([
        start(0, call),
        delta(
            0,
            json!({ "type": "input_json_delta", "partial_json": input }),
        ),
        json!({ "type": "content_block_stop", "index": 0 }),
        start(1, result),
        start(2, json!({ "type": "text", "text": "Café: " })),
        start(3, json!({ "type": "text", "text": "", "citations": [] })),
        delta(
            3,
            json!({ "type": "citations_delta", "citation": citation() }),
        ),
        delta(3, json!({ "type": "text_delta", "text": CITED })),
        json!({ "type": "message_stop" }),
    ])
}

fn responses() -> MockResponse {
    let note = json!({ "type": "url_citation", "url": URL, "start_index": 6, "end_index": 23 });
    let content = json!([{ "type": "output_text", "text": ANSWER, "annotations": [note] }]);
    let action = json!({ "type": "search", "query": "hours" });
    MockResponse::json(json!({ "status": "completed", "output": [
        { "type": "web_search_call", "id": "origin-only", "action": action },
        { "type": "message", "id": "msg_1", "content": content },
    ] }))
}

fn gemini() -> MockResponse {
    let call = json!({ "toolType": "GOOGLE_SEARCH_WEB", "args": { "queries": ["hours"] } });
    let parts =
        json!([{ "toolCall": call, "thoughtSignature": "origin-only" }, { "text": ANSWER }]);
    let segment = json!({ "startIndex": 7, "endIndex": 24, "text": CITED });
    let grounding = json!({
        "webSearchQueries": ["hours"],
        "groundingChunks": [{ "web": { "uri": URL } }],
        "groundingSupports": [{ "segment": segment, "groundingChunkIndices": [0, 9] }],
    });
    MockResponse::events([
        json!({ "candidates": [{ "content": { "parts": parts } }] }),
        json!({ "candidates": [{ "finishReason": "STOP", "groundingMetadata": grounding }] }),
    ])
}

fn providers() -> [(&'static str, MockResponse); 3] {
    [
        ("anthropic/claude-sonnet-5-6", anthropic()),
        ("openai/gpt-6-luna", responses()),
        ("gemini/gemini-3.8-flash", gemini()),
    ]
}

fn searcher(server: &MockProvider, model: &str) -> Agent {
    on(server, model)
        .tool(add)
        .hosted_tool(HostedTool::WebSearch)
        .build()
        .unwrap()
}

#[track_caller]
fn assert_cited(answer: &Item) {
    let [citation] = Vec::from_iter(answer.citations())[..] else {
        panic!("not one citation: {answer:?}")
    };
    assert_eq!(citation.url.as_deref(), Some(URL));
    assert_eq!(&answer.text()[citation.span.clone().unwrap()], CITED);
}

#[tokio::test]
async fn a_search_is_an_event_is_counted_and_goes_back_only_to_its_origin() {
    for (model, searched) in providers() {
        let server = MockProvider::new([searched, Step::text("Yes.").into()]).strict();
        let store = MemoryStore::new();
        let runner = Runner::agent(&searcher(&server, model)).store(store.clone());
        let events = Log::new();
        let reply = runner
            .run("s", "When?")
            .stream()
            .on_event(events.handler())
            .await
            .unwrap();
        assert_eq!(
            (
                reply.output.as_str(),
                reply.usage.web_searches,
                reply.citations().count()
            ),
            (ANSWER, 1, 1)
        );
        assert_eq!(last_body(&server)["tools"].as_array().unwrap().len(), 2);
        let calls = events
            .all()
            .into_iter()
            .filter_map(|event| match event.kind {
                EventKind::HostedCall {
                    name, arguments, ..
                } => Some((name, arguments.contains("hours"))),
                _ => None,
            });
        assert_eq!(
            Vec::from_iter(calls),
            [("web_search".to_owned(), true)],
            "{model}"
        );

        runner.run("s", "Sure?").await.unwrap();
        assert!(
            last_body(&server).to_string().contains("origin-only"),
            "{model}"
        );
        for (other, _) in providers() {
            let elsewhere = MockProvider::new([Step::text("Yes.")]).strict();
            let runner = Runner::agent(&searcher(&elsewhere, other)).store(store.clone());
            runner.run("s", "Really?").await.unwrap();
            let sent = last_body(&elsewhere).to_string();
            assert!(
                sent.contains(CITED) && !sent.contains("origin-only"),
                "{sent}"
            );
        }
    }
}

#[tokio::test]
async fn citations_survive_a_persisted_phase() {
    for (model, searched) in providers() {
        let server = MockProvider::new([searched]);
        let searcher = searcher(&server, model);
        let runner = Runner::flow(async move |message| {
            phase("Search", searcher.call(message)).persist().await
        });
        runner.run("s", "When?").await.unwrap();
        assert_cited(runner.history("s").await.unwrap().last().unwrap());
    }
}

#[tokio::test]
async fn a_reply_that_the_provider_paused_goes_on() {
    let usage = json!({ "input_tokens": 1000, "output_tokens": 100 });
    let [call, result] = search_blocks();
    let start = json!([{ "type": "text", "text": "Café: " }, call]);
    let rest = json!([result, { "type": "text", "text": CITED, "citations": [citation()] }]);
    let paused = MockResponse::json(json!({
        "content": start, "stop_reason": "pause_turn", "usage": usage, "container": { "id": "box" },
    }));
    let server = MockProvider::new([paused.clone(), message(rest, "end_turn", usage)]).strict();
    let reply = searcher(&server, "anthropic/claude-haiku-4-5")
        .call("When?")
        .detailed()
        .await
        .unwrap();
    assert_eq!(last_body(&server)["messages"][1]["content"], start);
    assert_eq!(last_body(&server)["container"], "box");
    assert_eq!(
        (reply.output.as_str(), reply.usage.cost()),
        ("Café: \n\nit opens at nine.", Some(0.013))
    );
    assert_cited(reply.items.last().unwrap());

    let endless = MockProvider::from_fn(move |_| paused.clone());
    refusal(
        searcher(&endless, "anthropic/claude-haiku-4-5")
            .call("When?")
            .await,
        "pause_turn",
    );
    assert_eq!(endless.requests().len(), 9);
}

#[tokio::test]
async fn a_deferred_search_is_sent_only_together_with_its_result() -> Result<()> {
    let [call, result] = search_blocks();
    let own_call =
        json!({ "type": "tool_use", "id": "t1", "name": "add", "input": { "a": 1, "b": 2 } });
    let text = json!({ "type": "text", "text": ANSWER, "citations": [citation()] });
    let server = MockProvider::new([
        message(json!([call, own_call]), "tool_use", json!({})),
        message(json!([result, text]), "end_turn", json!({})),
        Step::text("A").into(),
        Step::text("B").into(),
        Step::text("C").into(),
    ]);
    let model = "anthropic/claude-haiku-4-5";
    let reply = searcher(&server, model).call("When?").detailed().await?;
    assert_eq!(last_body(&server)["messages"][1]["content"][0], call);

    let items = Vec::from_iter(reply.items.iter().cloned());
    let after_stop = items[..3].to_vec();
    let after_summary = vec![Item::user("A summary"), items[3].clone()];
    for (history, hosted_blocks) in [(items, 2), (after_stop, 0), (after_summary, 0)] {
        searcher(&server, model)
            .call("And?")
            .history(history)
            .await?;
        let sent = last_body(&server)["messages"].to_string();
        assert!(sent.contains("And?"));
        assert_eq!(sent.matches("srv_1").count(), hosted_blocks, "{sent}");
        assert_eq!(sent.contains("citations"), hosted_blocks > 0, "{sent}");
    }
    Ok(())
}

#[tokio::test]
async fn a_deferred_call_of_a_tool_that_was_declared_by_hand_is_sent() -> Result<()> {
    let [call, _] = search_blocks();
    let own_call =
        json!({ "type": "tool_use", "id": "t1", "name": "add", "input": { "a": 1, "b": 2 } });
    let server = MockProvider::new([
        message(json!([call, own_call]), "tool_use", json!({})),
        Step::text("Done.").into(),
    ]);
    let search = json!([{ "type": "web_search_20250305", "name": "web_search" }]);
    let searcher = on(&server, "anthropic/claude-haiku-4-5")
        .tool(add)
        .settings(ModelSettings::new().extra("tools", search));
    searcher.build()?.call("When?").await?;
    assert_eq!(last_body(&server)["messages"][1]["content"][0], call);
    Ok(())
}

#[tokio::test]
async fn an_mcp_server_takes_only_the_deferred_calls_of_mcp_tools() -> Result<()> {
    let [search, _] = search_blocks();
    let lookup = json!({
        "type": "mcp_tool_use", "id": "mcp_1", "name": "lookup", "server_name": "docs", "input": {},
    });
    let own_call =
        json!({ "type": "tool_use", "id": "t1", "name": "add", "input": { "a": 1, "b": 2 } });
    let server = MockProvider::new([
        message(json!([search, lookup, own_call]), "tool_use", json!({})),
        Step::text("Done.").into(),
    ]);
    let servers = json!([{ "type": "url", "url": "https://example.com/mcp", "name": "docs" }]);
    let reader = on(&server, "anthropic/claude-haiku-4-5")
        .tool(add)
        .settings(ModelSettings::new().extra("mcp_servers", servers));
    reader.build()?.call("When?").await?;
    let sent = &last_body(&server)["messages"][1]["content"];
    assert_eq!(*sent, json!([lookup, own_call]));
    Ok(())
}

#[tokio::test]
async fn a_search_is_one_event_even_if_the_words_before_a_typed_answer_are_taken_back() -> Result<()>
{
    let [call, result] = search_blocks();
    let words = json!({ "type": "text", "text": "I will search." });
    let answer = json!({ "type": "tool_use", "id": "t", "name": "submit_final_answer", "input": { "response": 9 } });
    let start = |(index, block)| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let mut events = Vec::from_iter(
        [words, call, result, answer]
            .into_iter()
            .enumerate()
            .map(start),
    );
    events.insert(2, json!({ "type": "content_block_stop", "index": 1 }));
    events.push(json!({ "type": "message_stop" }));
    let server = MockProvider::new([MockResponse::events(events)]);
    let searcher = on(&server, "anthropic/claude-sonnet-5-6")
        .hosted_tool(HostedTool::WebSearch)
        .output::<u32>();
    let mut events = searcher.build()?.call("When?").stream().events();
    let mut seen = Vec::new();
    while let Some(event) = events.next().await {
        match event.kind {
            EventKind::TextDelta { text, .. } => seen.push(text),
            EventKind::HostedCall { name, .. } => seen.push(name),
            EventKind::Retrying => seen.push("taken back".into()),
            _ => {}
        }
    }
    assert_eq!(
        seen,
        [
            "I will search.",
            "web_search",
            "taken back",
            r#"{"response":9}"#
        ]
    );
    Ok(())
}

#[tokio::test]
async fn extra_tools_go_beside_the_agents_own() {
    let server = MockProvider::new([Step::text("Hello.")]);
    let with = |tools| {
        let settings = ModelSettings::new().extra("tools", tools);
        on(&server, "openai/gpt-5.2")
            .tool(add)
            .settings(settings)
            .build()
            .unwrap()
    };
    let files = json!({ "type": "file_search" });
    with(json!([files])).call("Hi").await.unwrap();
    let tools = &last_body(&server)["tools"];
    assert_eq!((&tools[0]["name"], &tools[1]), (&json!("add"), &files));
    refusal(with(files).call("Hi").await, "must be a list");
    refusal(
        searcher(&server, "vllm/qwen3").call("Hi").await,
        "has no hosted tool web_search",
    );
}

#[tokio::test]
async fn hosted_tools_obey_the_tool_choice_and_may_be_declared_by_hand() {
    let server = MockProvider::from_fn(|_| Step::text("Hello.")).strict();
    for (model, _) in providers() {
        let toolless = ModelSettings::new().tool_choice(ToolChoice::None);
        let clerk = on(&server, model)
            .hosted_tool(HostedTool::WebSearch)
            .settings(toolless);
        clerk.build().unwrap().call("Hi").await.unwrap();
        assert_eq!(last_body(&server)["tools"], Value::Null, "{model}");
    }
    let by_hand = ModelSettings::new().extra("tools", json!([{ "googleSearch": {} }]));
    let clerk = on(&server, "gemini/gemini-3.8-flash")
        .tool(add)
        .settings(by_hand);
    assert_eq!(clerk.build().unwrap().call("Hi").await.unwrap(), "Hello.");
}

#[tokio::test]
async fn the_texts_around_a_search_are_paragraphs_and_go_back_as_they_came() {
    let [call, result] = search_blocks();
    let blocks = [
        json!({ "type": "text", "text": "I will look." }),
        call,
        result,
        json!({ "type": "text", "text": CITED, "citations": [citation()] }),
    ];
    let starts = blocks.iter().enumerate().map(
        |(index, block)| json!({ "type": "content_block_start", "index": index, "content_block": block }),
    );
    let searched = MockResponse::events(starts.chain([json!({ "type": "message_stop" })]));
    let server = MockProvider::new([searched, Step::text("Yes.").into()]).strict();
    let runner = Runner::agent(&searcher(&server, "anthropic/claude-sonnet-5-6"));

    let mut events = runner.run("s", "When?").stream().events();
    let mut shown = String::new();
    while let Some(event) = events.next().await {
        if let EventKind::TextDelta { text, .. } = event.kind {
            shown += &text;
        }
    }
    let reply = events.finish().await.unwrap();
    assert_eq!(reply.output, format!("I will look.\n\n{CITED}"));
    assert_eq!(shown, reply.output);
    assert_cited(reply.items.last().unwrap());

    runner.run("s", "Sure?").await.unwrap();
    assert_eq!(last_body(&server)["messages"][1]["content"], json!(blocks));
}
