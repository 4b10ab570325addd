//! The many ways in which servers stream Chat Completions.

use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, transcript};
use serde_json::Value;

use crate::common::*;
use crate::{add, first_then_ok, on, through};

fn chunk(delta: Value, finish: Option<&str>) -> String {
    json!({ "choices": [{ "delta": delta, "finish_reason": finish }] }).to_string()
}

fn text(text: &str) -> String {
    chunk(json!({ "content": text }), None)
}

async fn read(response: MockResponse) -> Result<String> {
    let server = MockProvider::new([response]);
    through(callspec::http::Client::builder().retries(0), &server.url())
        .call("Hi")
        .stream()
        .await
}

/// The tool round that a stream of these call fragments leads to.
async fn round(fragments: Value, finish: &str) -> Vec<String> {
    let chunks = fragments
        .as_array()
        .unwrap()
        .iter()
        .map(|call| chunk(json!({ "tool_calls": [call] }), None));
    let server = first_then_ok(MockResponse::events(
        chunks.chain([chunk(json!({}), Some(finish))]),
    ));
    let reply = on(&server, "vllm")
        .tool(add)
        .build()
        .unwrap()
        .call("Hi")
        .stream()
        .detailed()
        .await
        .unwrap();
    transcript(&reply.items)
        .into_iter()
        .filter(|line| line.starts_with("call") || line.starts_with("result"))
        .collect()
}

#[tokio::test]
async fn a_character_may_straddle_reads() -> Result<()> {
    let response = MockResponse::events([text("żółć 🦀"), "[DONE]".into()]);
    assert_eq!(read(response.split(0)).await?, "żółć 🦀");
    Ok(())
}

#[tokio::test]
async fn comments_and_any_line_ends_are_skipped() -> Result<()> {
    for (end, seed) in ["\n", "\r\n", "\r"]
        .into_iter()
        .flat_map(|end| (0..9).map(move |seed| (end, seed)))
    {
        let body = format!(
            "\u{feff}: waiting\n\ndata:{}\n\n:\nevent: ping\ndata: \n\ndata: {}\n\ndata: [DONE]",
            text("a"),
            text("b")
        );
        assert_eq!(
            read(MockResponse::new("text/event-stream", body.replace('\n', end)).split(seed))
                .await?,
            "ab"
        );
    }
    Ok(())
}

#[tokio::test]
async fn either_end_marker_completes_a_stream_and_none_is_an_error() -> Result<()> {
    assert_eq!(
        read(MockResponse::events([text("a"), "[DONE]".into()])).await?,
        "a"
    );
    assert_eq!(
        read(MockResponse::events([
            text("a"),
            chunk(json!({}), Some("stop"))
        ]))
        .await?,
        "a"
    );
    refusal(read(MockResponse::events([text("a")])).await, "broke off");
    refusal(
        read(MockResponse::events([text("a")]).then_cut()).await,
        "connection failed",
    );
    Ok(())
}

#[tokio::test]
async fn parallel_calls_are_told_apart_by_id_when_the_index_is_no_help() {
    for index in [json!(0), Value::Null] {
        let start = |id, a| json!({ "index": index, "id": id, "function": { "name": "add", "arguments": format!("{{\"a\":{a},") } });
        let rest = json!({ "index": index, "function": { "arguments": "\"b\":1}" } });
        let lines = round(
            json!([start("x", 1), rest, start("y", 5), rest]),
            "tool_calls",
        )
        .await;
        assert_eq!(lines[2..], ["result: 2", "result: 6"]);
    }
}

#[tokio::test]
async fn calls_run_whatever_the_finish_reason() {
    let call = json!([{ "index": 0, "id": "x", "function": { "name": "add", "arguments": { "a": 2, "b": 2 } } }]);
    assert_eq!(round(call, "stop").await[1], "result: 4");
}

#[tokio::test]
async fn a_call_without_arguments_has_an_empty_object() {
    let call = json!([{ "index": 0, "id": "x", "function": { "name": "add", "arguments": "" } }]);
    assert_eq!(round(call, "tool_calls").await[0], "call: add({})");
}

#[tokio::test]
async fn the_fields_before_choices_may_repeat_change_or_hold_an_error() {
    let after = |fields: &str, words| format!("{{{fields},{}", &text(words)[1..]);
    let same = r#""id":"a","model":"m""#;
    let decoy = r#""id":"a","x":{"y":1,"choices":[]}"#;
    let events = [
        after(same, "1"),
        after(same, "2"),
        after(r#""id":"b""#, "3"),
        after(decoy, "4"),
        after(decoy, "5"),
        text("6"),
    ];
    assert_eq!(
        read(MockResponse::events(
            events.iter().map(String::as_str).chain(["[DONE]"])
        ))
        .await
        .unwrap(),
        "123456"
    );

    let failed = after(&format!(r#"{same},"error":{{"message":"boom"}}"#), "2");
    let error = read(MockResponse::events([
        after(same, "1"),
        failed,
        "[DONE]".into(),
    ]))
    .await
    .unwrap_err();
    assert!(error.to_string().contains("boom"), "{error}");
}
