//! Faults that users of other frameworks have reported. The inputs are model-written, in the shape
//! that each report describes.

mod mcp;

use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, Step};
use serde_json::Value;

use crate::on;

const CHAT: &str = "openai-chat/gpt-5.2";
const RESPONSES: &str = "openai/gpt-5.2";
const ANTHROPIC: &str = "anthropic/claude-sonnet-5-6";
const GEMINI: &str = "gemini/gemini-3.5-flash-lite";
const LOCAL: &str = "vllm/qwen3";

/// Fails with every variant of a case that went wrong, not only the first.
#[track_caller]
fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// Every object in `json`, at any depth.
fn objects(json: &Value) -> Vec<&Value> {
    match json {
        Value::Object(fields) => [json]
            .into_iter()
            .chain(fields.values().flat_map(objects))
            .collect(),
        Value::Array(elements) => elements.iter().flat_map(objects).collect(),
        _ => Vec::new(),
    }
}

/// The schema of the first tool of a request in any dialect.
fn tool_schema(body: &Value) -> &Value {
    let tool = &body["tools"][0];
    let gemini = &tool["functionDeclarations"][0]["parametersJsonSchema"];
    let places = [
        &tool["function"]["parameters"],
        &tool["parameters"],
        &tool["input_schema"],
        gemini,
    ];
    places
        .into_iter()
        .find(|schema| schema.is_object())
        .expect("the request has a tool")
}

/// A model that calls `tool` once, and then answers.
fn calls_once(tool: &str, arguments: Value) -> MockProvider {
    MockProvider::new([Step::call(tool, arguments), Step::text("Done.")])
}

/// What a Chat request's last message says.
fn last_message(server: &MockProvider) -> String {
    let body = server.requests().pop().unwrap().body;
    body["messages"].as_array().unwrap().last().unwrap()["content"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[data]
#[derive(Debug, PartialEq)]
struct Slot {
    day: String,
    hour: u32,
}

/// Book a slot.
#[tool]
fn book(slot: Slot, guests: Vec<String>) -> String {
    format!("{} at {} for {}", slot.day, slot.hour, guests.len())
}

/// Multiply two numbers.
#[tool]
fn multiply(a: i64, b: i64) -> i64 {
    a * b
}

#[tokio::test]
async fn a_leading_think_block_is_reasoning_and_not_the_answer() {
    let pieces = ["<th", "ink>They want a sum.</thi", "nk>\n\n", "Four."];
    let deltas = pieces.map(|text| {
        json!({ "choices": [{ "index": 0, "delta": { "content": text } }] }).to_string()
    });
    let server = MockProvider::new([MockResponse::events(
        deltas.into_iter().chain(["[DONE]".into()]),
    )]);
    let mut events = on(&server, LOCAL)
        .build()
        .unwrap()
        .call("2 + 2?")
        .stream()
        .events();
    let mut shown = String::new();
    while let Some(event) = events.next().await {
        if let EventKind::TextDelta { text, .. } = event.kind {
            shown += &text;
        }
    }
    let answer = events.finish().await.unwrap().output;
    assert_eq!((shown.trim(), answer.trim()), ("Four.", "Four."));
}

#[tokio::test]
async fn a_nested_argument_sent_as_json_text_is_decoded() {
    let (slot, guests) = (json!({ "day": "Monday", "hour": 9 }), json!(["a", "b"]));
    let mut faults = Vec::new();
    for arguments in [
        json!({ "slot": slot.to_string(), "guests": guests }),
        json!({ "slot": slot, "guests": guests.to_string() }),
    ] {
        let server = calls_once("book", arguments.clone());
        on(&server, LOCAL)
            .tool(book)
            .build()
            .unwrap()
            .call("Book it.")
            .await
            .unwrap();
        if last_message(&server) != "Monday at 9 for 2" {
            faults.push(format!("{arguments}: {}", last_message(&server)));
        }
    }
    assert_none(faults);
}

#[tokio::test]
async fn a_typed_answer_is_read_from_a_fence_that_is_closed_or_not() {
    let mut faults = Vec::new();
    for end in ["\n```", ""] {
        let text = format!("```json\n{{\"day\":\"Monday\",\"hour\":9}}{end}");
        let server = MockProvider::from_fn({
            let text = text.clone();
            move |_| Step::text(&text)
        });
        match on(&server, GEMINI)
            .output::<Slot>()
            .build()
            .unwrap()
            .call("When?")
            .await
        {
            Ok(slot) => assert_eq!(
                slot,
                Slot {
                    day: "Monday".into(),
                    hour: 9
                }
            ),
            Err(error) => faults.push(format!(
                "{text:?}, after {} requests: {error}",
                server.requests().len()
            )),
        }
    }
    assert_none(faults);
}

#[tokio::test]
async fn a_reply_with_nothing_in_it_is_not_a_successful_turn() {
    let nothing =
        json!({ "candidates": [{ "content": { "role": "model" }, "finishReason": "STOP" }] });
    let server = MockProvider::new([
        MockResponse::events([nothing]),
        Step::text("Tea and cake.").into(),
    ]);
    let runner = Runner::agent(&on(&server, GEMINI).build().unwrap());
    // Asking again and failing are both right.
    if let Ok(reply) = runner.run("s", "What is on the menu?").stream().await {
        let saved = runner.history("s").await.unwrap().iter().count();
        assert_eq!(
            reply.output,
            "Tea and cake.",
            "after {} request, {saved} items saved",
            server.requests().len()
        );
    }
}

#[tokio::test]
async fn an_invented_tool_name_is_replayed_in_a_form_that_providers_accept() {
    let is_legal = |name: &str| {
        (1..=64).contains(&name.len())
            && name
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
    };
    let mut faults = Vec::new();
    for dialect in [CHAT, RESPONSES, ANTHROPIC] {
        for invented in ["maths.multiply", "multiply<|channel|>commentary", ""] {
            let server = calls_once(invented, json!({ "a": 6, "b": 7 }));
            let ended = on(&server, dialect)
                .tool(multiply)
                .build()
                .unwrap()
                .call("6 times 7?")
                .await;
            let body = server.requests().pop().unwrap().body;
            let history = body.get("messages").unwrap_or(&body["input"]);
            let names = objects(history)
                .into_iter()
                .filter_map(|object| object["name"].as_str());
            faults.extend(
                names
                    .filter(|name| !is_legal(name))
                    .map(|name| format!("{}: replays {name:?}", dialect)),
            );
            faults.extend(
                ended
                    .err()
                    .map(|error| format!("{}, {invented:?}: {error}", dialect)),
            );
        }
    }
    assert_none(faults);
}

#[tokio::test]
async fn a_local_servers_address_without_v1_works_or_names_the_fix() {
    let ollama = MockResponse::new("text/plain", "404 page not found").status(404);
    let lm_studio = MockResponse::json(
        json!({ "error": "Unexpected endpoint or method. (POST /chat/completions)" }),
    );
    let mut faults = Vec::new();
    for (provider, wrong_path) in [(Some("ollama"), ollama), (None, lm_studio)] {
        let server = MockProvider::from_fn(move |request| match request.path.as_str() {
            "/v1/chat/completions" => Step::text("Hello.").into(),
            _ => wrong_path.clone(),
        });
        let builder = agent("Clerk")
            .base_url(server.url().trim_end_matches("/v1"))
            .model("qwen3");
        let builder = provider
            .into_iter()
            .fold(builder, |builder, name| builder.provider(name));
        match builder.build().unwrap().call("Hi").await {
            Ok(answer) => assert_eq!(answer, "Hello."),
            Err(error) if error.to_string().contains("/v1") && !error.is_retryable() => {}
            Err(error) => faults.push(format!(
                "{provider:?}, {} requests, retryable {}: {error}",
                server.requests().len(),
                error.is_retryable()
            )),
        }
    }
    assert_none(faults);
}
