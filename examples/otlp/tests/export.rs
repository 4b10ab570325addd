//! The example against a stand-in collector.

use callspec::testkit::{MockProvider, MockResponse};

#[tokio::test]
async fn the_spans_of_a_turn_arrive_as_one_trace_without_its_text() {
    let collector = MockProvider::from_fn(|_| MockResponse::json("{}"));
    let mut example = tokio::process::Command::new(env!("CARGO_BIN_EXE_otlp"));
    example.env(
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
        format!("{}/traces", collector.url()),
    );
    assert!(example.status().await.unwrap().success());

    let body = &collector.requests()[0].body;
    let spans = body["resourceSpans"][0]["scopeSpans"][0]["spans"]
        .as_array()
        .unwrap();
    let names = Vec::from_iter(spans.iter().map(|span| &span["name"]));
    assert_eq!(
        names,
        [
            "chat script",
            "execute_tool track",
            "chat script",
            "invoke_agent Clerk",
            "phase Answer",
            "turn"
        ]
    );
    assert!(
        spans
            .iter()
            .all(|span| span["traceId"] == spans[0]["traceId"])
    );
    assert!(
        body.to_string().contains("gen_ai.usage.input_tokens")
            && !body.to_string().contains("Lyon")
    );
}
