//! Good replies, damaged at random.

use callspec::engine::{
    AnthropicEngine, ChatEngine, Engine, GeminiEngine, Quirks, ResponsesEngine,
};
use callspec::http::{Body, Client, Endpoint, http};
use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse};
use http_body_util::BodyExt;
use tower::ServiceExt;

use crate::adding;
use crate::common::*;

const SPLINTERS: [&[u8]; 12] = [
    b"null",
    b"\"",
    b"{",
    b"}",
    b"[[[[",
    b"\n\n",
    b"\r",
    b"data:",
    b"-1e999",
    b"\xff",
    b"\\ud800",
    b"18446744073709551615",
];

fn engine(path: &str, url: String) -> Result<std::sync::Arc<dyn Engine>> {
    let endpoint = Endpoint::new(url).client(Client::builder().retries(0).build()?);
    Ok(match path {
        "chat/completions" => std::sync::Arc::new(ChatEngine::new(endpoint, Quirks::COMPATIBLE)?),
        "responses" => std::sync::Arc::new(ResponsesEngine::new(endpoint)?),
        "messages" => std::sync::Arc::new(AnthropicEngine::new(endpoint)?),
        _ => std::sync::Arc::new(GeminiEngine::new(endpoint)?),
    })
}

async fn good_reply(path: &str, stream: bool) -> Vec<u8> {
    let server = MockProvider::new([adding().reasoning("Größe")]);
    let request = http::Request::post(format!("{}/{path}", server.url()))
        .body(Body::from(json!({ "stream": stream }).to_string()));
    Client::shared()
        .unwrap()
        .oneshot(request.unwrap())
        .await
        .unwrap()
        .collect()
        .await
        .unwrap()
        .to_bytes()
        .into()
}

#[tokio::test]
async fn a_damaged_reply_reads_the_same_however_it_is_split_and_never_panics() -> Result<()> {
    if !under_caps() {
        return Ok(());
    }
    for (path, stream) in ["chat/completions", "responses", "messages", "gemini"]
        .into_iter()
        .flat_map(|p| [(p, true), (p, false)])
    {
        let good = good_reply(path, stream).await;
        let cue = Log::<MockResponse>::new();
        let cued = cue.clone();
        let server = MockProvider::from_fn(move |_| cued.pop());
        let agent = agent("A")
            .model("m")
            .engine(engine(path, server.url())?)
            .build()?;
        let mut outcomes = std::collections::HashSet::new();
        for seed in 0..120 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut body = good.clone();
            for _ in 0..random.u32(..4) {
                let at = random.usize(..=body.len());
                let end = body.len().min(at + [0, 1, 20, 9999][random.usize(..4)]);
                body.splice(
                    at..end,
                    SPLINTERS[random.usize(..SPLINTERS.len())].iter().copied(),
                );
            }
            let response = MockResponse::new(
                if stream {
                    "text/event-stream"
                } else {
                    "application/json"
                },
                body,
            );
            let mut codes = Vec::new();
            for response in [response.clone(), response.split(seed * 3 + 1)] {
                cue.push(response);
                codes.push(
                    agent
                        .call("Hi")
                        .max_turns(1)
                        .await
                        .map_err(|error| error.code()),
                );
            }
            assert_eq!(codes[0], codes[1], "{path}, seed {seed}");
            outcomes.extend(codes);
        }
        assert!(
            outcomes.contains(&Err("provider")) && outcomes.contains(&Err("max_turns")),
            "{path}: {outcomes:?}"
        );
    }
    Ok(())
}
