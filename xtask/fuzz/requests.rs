//! Any bytes as a browser's requests, one on each line. The first byte picks the front end.
#![no_main]

use callspec::ag_ui::AgUi;
use callspec::ai_sdk::AiSdk;
use callspec::chatkit::ChatKit;
use callspec::http::{Body, http};
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use http_body_util::BodyExt;
use tower::ServiceExt;

/// Pay money back.
#[tool]
async fn refund() -> &'static str {
    "paid"
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&choice, bodies)) = input.split_first() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().build().unwrap();
        runtime.block_on(post(choice, bodies));
    }
});

async fn post(choice: u8, bodies: &[u8]) {
    let engine = ScriptedEngine::from_fn(|sent| match sent.tool_result() {
        None if sent.prompt() == "pay" => Step::call("refund", "{}"),
        _ => Step::text("Done."),
    });
    let clerk = agent("Clerk")
        .engine(engine)
        .tool(refund().needs_approval());
    let runner = Runner::agent(&clerk.build().unwrap());
    for body in bodies.split(|byte| *byte == b'\n').take(4) {
        let request = http::Request::post("/")
            .header("host", "localhost")
            .header("content-type", "application/json");
        let request = request.body(Body::from(body.to_vec())).unwrap();
        let Ok(reply) = match choice % 3 {
            0 => AiSdk::single_user(runner.clone()).oneshot(request).await,
            1 => AgUi::single_user(runner.clone()).oneshot(request).await,
            _ => ChatKit::single_user(runner.clone()).oneshot(request).await,
        };
        let status = reply.status();
        assert!(!status.is_server_error() && status != 401, "{status}");
        reply.into_body().collect().await.unwrap();
    }
}
