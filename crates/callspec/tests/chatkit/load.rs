use std::sync::Arc;

use callspec::http::{Body, http};
use callspec::prelude::*;
use callspec::testkit::Step;
use http_body_util::BodyExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tower::ServiceExt;

use crate::client::{Page, backend, input};
use crate::common::*;

/// Starts a thread with no socket between, so that the clock can be paused.
async fn start(runner: &Runner) -> axum::response::Response {
    let body = Body::from(
        json!({ "type": "threads.create", "params": { "input": input("Hi") } }).to_string(),
    );
    let request = http::Request::post("/")
        .header("x-user", "ana")
        .header("content-type", "application/json")
        .body(body);
    backend(runner).oneshot(request.unwrap()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_holds_the_model_back_and_then_loses_its_turn() {
    if !under_caps() {
        return;
    }
    let events = Log::new();
    let runner =
        Runner::agent(&scripted([Step::text("word ".repeat(99_999))]).0).on_event(events.handler());
    let _unread = start(&runner).await;
    tokio::time::sleep(SECOND * 31).await;
    assert!(events.all().len() < 500);
    assert_eq!(events.kinds().last().unwrap(), "turn_ended stopped");
}

#[tokio::test(start_paused = true)]
async fn a_silent_stream_sends_comments() {
    let reply = start(&Runner::agent(
        &scripted([Step::text("At last").after(SECOND * 50)]).0,
    ))
    .await;
    let body = reply.collect().await.unwrap().to_bytes();
    assert_eq!(
        str::from_utf8(&body)
            .unwrap()
            .matches("\n\n: keep-alive")
            .count(),
        3
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn two_thousand_streams_are_open_at_once_and_none_is_lost() -> Result<()> {
    const STREAMS: usize = 2000;
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
    .unwrap();
    let folder = tempfile::tempdir().unwrap();
    let runner = flow(
        &(Arc::new(tokio::sync::Barrier::new(STREAMS)), echo().0),
        |(all_open, agent), message| async move {
            all_open.wait().await;
            agent.call(message).stream().await
        },
    );
    let page = Page::open(backend(
        &runner.store(SqliteStore::open(folder.path().join("chat.db")).await?),
    ))
    .await;
    let mut pages = tokio::task::JoinSet::new();
    for (mut page, number) in std::iter::repeat_n(page, STREAMS).zip(0..) {
        pages.spawn(async move {
            assert_eq!(
                page.say(&format!("{number}")).await.lines()[1],
                format!("assistant: re {number}")
            )
        });
    }
    assert_eq!(pages.join_all().await.len(), STREAMS);
    Ok(())
}
