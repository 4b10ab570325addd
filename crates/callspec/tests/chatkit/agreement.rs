//! What the person sees and what the model remembers.

use callspec::prelude::*;
use callspec::testkit::{MockProvider, Step};

use crate::client::{Page, backend, input};
use crate::common::*;

#[tokio::test]
async fn a_failure_keeps_the_message_offers_a_retry_and_tells_nothing() {
    let (agent, _) = scripted([
        Step::text("Half an").then_fail("password=hunter2"),
        Step::text("Whole"),
    ]);
    let runner = flow(&agent, |agent, message| {
        phase("Answer", agent.call(message).stream()).persist()
    });
    let mut page = Page::open(backend(&runner)).await;
    assert_eq!(
        page.say("Hi").await.lines(),
        ["user: Hi", "Answer[Scripted!]", "task"]
    );
    assert_eq!(
        *page.events.last().unwrap(),
        json!({ "type": "error", "code": "stream.error", "allow_retry": true })
    );
    assert!(!json!(page.events).to_string().contains("hunter2"));
    assert_eq!(page.remembered(&runner).await, NOTHING);

    page.retry(0).await;
    assert_eq!(
        page.lines(),
        ["user: Hi", "Answer[Scripted]", "assistant: Whole"]
    );
    assert_eq!(
        page.remembered(&runner).await,
        ["user: Hi", "assistant: Whole"]
    );
}

#[tokio::test]
async fn a_commit_that_fails_takes_the_answer_off_the_screen() {
    let runner = Runner::agent(&scripted([Step::text("x".repeat(9000))]).0)
        .store(MemoryStore::bounded(9000));
    let mut page = Page::open(backend(&runner)).await;
    assert_eq!(page.say("Hi").await.lines(), ["user: Hi", "task"]);
    assert_eq!(page.events.last().unwrap()["type"], "error");
}

#[tokio::test]
async fn a_disconnect_cancels_the_model_and_keeps_the_partial_answer_in_both() -> Result<()> {
    let server = MockProvider::new([Step::text("Once upon").then_hang()]);
    let ends = Log::new();
    let runner =
        Runner::agent(&agent("A").base_url(server.url()).build()?).on_event(ends.handler());
    let mut page = Page::open(backend(&runner)).await;
    let shown = ["user: Hi", "assistant: Once upon"];
    let open = page
        .stream_until("threads.create", json!({ "input": input("Hi") }), |page| {
            page.lines() == shown
        })
        .await;

    assert_eq!(
        page.call(
            "threads.add_user_message",
            json!({ "input": input("Me too") })
        )
        .await
        .0,
        409
    );
    assert_eq!(
        page.as_user("bo")
            .call(
                "threads.add_user_message",
                json!({ "input": input("Me too") })
            )
            .await
            .0,
        404
    );
    assert_eq!(
        page.call("threads.update", json!({ "title": "Renamed" }))
            .await
            .0,
        200
    );
    drop(open);
    eventually(|| {
        server.closed_connections() == 1 && ends.kinds().contains(&"turn_ended stopped".into())
    })
    .await;
    assert_eq!(page.reload().await.lines(), shown);
    assert_eq!(page.remembered(&runner).await, shown);
    assert_eq!(
        page.call("threads.get_by_id", json!({})).await.1["title"],
        "Renamed"
    );
    Ok(())
}

#[tokio::test]
async fn a_retry_rewinds_the_history_and_the_active_agent() -> Result<()> {
    let steps = [Step::text("1"), Step::call("transfer_to_b", "{}")]
        .into_iter()
        .chain(["2", "3", "again"].map(Step::text));
    let (a, engine) = scripted(steps);
    let runner = Runner::agent(
        &a.to_builder()
            .handoff(&a.to_builder().name("B").build()?)
            .build()?,
    );
    let mut page = Page::open(backend(&runner)).await;
    page.say("First")
        .await
        .say("Second")
        .await
        .say("Third")
        .await
        .retry(2)
        .await;
    assert_eq!(
        page.lines(),
        [
            "user: First",
            "assistant: 1",
            "user: Second",
            "assistant: again"
        ]
    );
    assert_eq!(page.remembered(&runner).await, page.lines());
    assert_eq!(
        (last_sent(&engine).len(), &*engine.sent()[4].tools[0]),
        (3, "transfer_to_b")
    );
    Ok(())
}

#[tokio::test]
async fn a_thread_of_format_1_opens() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for store in database::every_store(&folder).await? {
        check_thread_of_format_1(store).await?;
    }
    Ok(())
}

async fn check_thread_of_format_1(store: std::sync::Arc<dyn SessionStore>) -> Result<()> {
    let session = store.import(include_str!("thread-1.json")).await?;
    let runner = Runner::agent(&echo().0).store(store);
    let mut page = Page::open(backend(&runner)).await;
    page.thread = session.trim_start_matches("chatkit:").into();
    assert_eq!(
        page.reload().await.lines(),
        ["user: Look", "assistant: re Look"]
    );
    page.retry(0).await;
    assert_eq!(
        page.remembered(&runner).await,
        ["user: Look", "media: image/png", "assistant: re Look"]
    );
    Ok(())
}
