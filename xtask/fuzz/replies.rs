//! Any bytes as a provider's reply, to an agent with a tool and a typed answer. The first byte picks
//! the dialect, the framing and the size of the pieces.
#![no_main]

use std::convert::Infallible;

use bytes::Bytes;
use callspec::engine::{AnthropicEngine, ChatEngine, GeminiEngine, Quirks, ResponsesEngine};
use callspec::http::{Client, Endpoint, ResponseBody, http};
use callspec::prelude::*;

#[data]
struct Order {
    item: String,
    count: Option<u32>,
    size: Option<Size>,
    extras: Option<Vec<Order>>,
}

#[data]
enum Size {
    Small,
    Large,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&choice, reply)) = input.split_first() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
        let outcome = runtime.block_on(read(choice, reply));
        assert!(
            !matches!(
                outcome,
                Err(Error::Panicked(_) | Error::Config(_) | Error::Store(_))
            ),
            "{outcome:?}"
        );
    }
});

async fn read(choice: u8, reply: &[u8]) -> Result<()> {
    let pieces = Vec::from_iter(reply.chunks(1 << (choice >> 4)).map(Bytes::copy_from_slice));
    let content_type = if choice & 4 == 0 {
        "text/event-stream"
    } else {
        "application/json"
    };
    let status = if choice & 8 == 0 {
        200
    } else {
        [400, 429][reply.len() % 2]
    };
    let server = tower::service_fn(move |_| {
        let frames = pieces
            .clone()
            .into_iter()
            .map(|piece| Ok::<_, Infallible>(http_body::Frame::data(piece)));
        let body = ResponseBody::new(http_body_util::StreamBody::new(futures_util::stream::iter(
            frames,
        )));
        std::future::ready(
            http::Response::builder()
                .status(status)
                .header("content-type", content_type)
                .body(body),
        )
    });
    let client = Client::builder()
        .retries(0)
        .layer(tower::layer::layer_fn(move |_| server.clone()))
        .build()?;
    let endpoint = Endpoint::new("http://localhost").client(client);
    let order = FunctionTool::new("order", "Order.", async |order: Order| Ok(order.item));
    let builder = agent("A").model("m").tool(order);
    let builder = match choice & 3 {
        0 => builder.engine(ChatEngine::new(endpoint, Quirks::COMPATIBLE)?),
        1 => builder.engine(ResponsesEngine::new(endpoint)?),
        2 => builder.engine(AnthropicEngine::new(endpoint)?),
        _ => builder.engine(GeminiEngine::new(endpoint)?),
    };
    let typed = builder.clone().output::<Order>().build()?;
    let answer = typed
        .call("Hi")
        .max_turns(2)
        .stream()
        .events()
        .finish()
        .await;
    assert!(!matches!(answer, Err(Error::Panicked(_))));
    // What was read is also sent back, stored and loaded again.
    let runner = Runner::agent(&builder.build()?).max_turns(2).cache_bytes(0);
    runner.run("s", "Hi").events().finish().await?;
    runner.run("s", "Again").await.map(drop)
}
