//! Earlier images and files.

use callspec::testkit::{MockProvider, MockResponse};

use super::common::mock::{last_body, on};
use super::*;

fn photo(number: u8, bytes: usize) -> Item {
    Item::user(format!("FACT-{number}")).with(Media::bytes("image/png", vec![number; bytes]))
}

fn photos_in(model: &Model) -> usize {
    model.last_sent().matches("media: image/png").count()
}

#[tokio::test]
async fn the_oldest_give_way_to_a_note_and_are_not_read_again() -> Result<()> {
    let (model, store) = (Model::new(1_000_000), MemoryStore::new());
    let runner = model.runner().store(store.clone());
    for number in 0..3 {
        runner.run("s", photo(number, 10 << 20)).await?;
    }
    assert_eq!(recalled(&model.runner().store(store)).await?, 3);
    assert_eq!(photos_in(&model), 1);
    assert_eq!(
        model.last_sent().matches("An attachment was here").count(),
        2
    );
    assert!(model.summaries().is_empty());
    assert!(checkpoints(&runner).await.concat().len() < 10_000);
    assert!(runner.history("s").await?.attachment_bytes() > 30 << 20);
    Ok(())
}

#[tokio::test]
async fn they_count_towards_the_threshold_where_the_provider_gives_no_count() -> Result<()> {
    let (clerk, engine) = echo();
    let runner = Runner::agent(
        &clerk
            .to_builder()
            .compaction(Compaction::new().threshold(5000))
            .build()?,
    );
    for number in 0..4 {
        runner.run("s", photo(number, 10)).await?;
    }
    assert!(last_sent(&engine)[0].starts_with("user: [Summary"));
    Ok(())
}

#[tokio::test]
async fn a_request_refused_for_its_bytes_is_not_uploaded_again() -> Result<()> {
    const LIMIT: usize = 1_000_000;
    let server = MockProvider::from_fn(|request| match request.body.to_string().len() {
        ..LIMIT => Step::text("Nice.").into(),
        _ => MockResponse::new("text/html", "<h1>Too large</h1>").status(413),
    });
    let runner = Runner::agent(&on(&server, "anthropic/claude-haiku-4-5").build()?);
    for number in 0..2 {
        runner.run("s", photo(number, 500_000)).await?;
    }
    runner.run("s", "Hi").await?;
    runner.run("s", "Hi").await?;
    let sizes = server
        .requests()
        .into_iter()
        .map(|request| request.body.to_string().len());
    assert_eq!(sizes.filter(|size| *size >= LIMIT).count(), 1);
    assert_eq!(
        last_body(&server).to_string().matches("image/png").count(),
        1
    );
    refusal(
        runner.run("s", photo(9, LIMIT)).await,
        "the message is too large",
    );
    Ok(())
}

#[tokio::test]
async fn only_a_refusal_that_names_them_drops_them() -> Result<()> {
    for (message, drops) in [
        ("Unsupported parameter: top_k", false),
        ("Could not process image", true),
    ] {
        let refused = MockResponse::json(json!({ "error": { "message": message } })).status(400);
        let server = MockProvider::new([
            Step::text("Nice.").into(),
            refused,
            Step::text("Hm.").into(),
        ]);
        let runner = Runner::agent(&on(&server, "openai-chat/a").build()?);
        runner.run("s", photo(1, 10)).await?;
        assert_eq!(runner.run("s", "Hi").await.is_ok(), drops);
        assert_eq!(last_body(&server).to_string().contains("image/png"), !drops);
    }
    Ok(())
}

#[tokio::test]
async fn a_runner_with_a_history_window_learns_from_a_refusal_too() -> Result<()> {
    let server = MockProvider::from_fn(|request| match request.body.to_string().len() {
        ..1_000_000 => Step::text("Nice.").into(),
        _ => MockResponse::new("text/html", "<h1>Too large</h1>").status(413),
    });
    let runner = Runner::agent(&on(&server, "openai-chat/windowed").build()?).history_window(40);
    for number in 0..3 {
        runner.run("s", photo(number, 300_000)).await?;
    }
    let before = server.requests().len();
    runner.run("s", "Hi").await?;
    assert_eq!(server.requests().len(), before + 1);
    assert_eq!(
        last_body(&server).to_string().matches("image/png").count(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_document_of_very_many_tokens_gives_way_to_later_messages() -> Result<()> {
    for (window, tokens) in [(32_000, 1), (200_000, 60_000)] {
        let store = MemoryStore::new();
        let usage = json!({ "prompt_tokens": 150_000, "completion_tokens": 5 });
        let choice = json!({ "message": { "content": "Read." }, "finish_reason": "stop" });
        let server = MockProvider::new([MockResponse::json(
            json!({ "choices": [choice], "usage": usage }),
        )]);
        let reader = Runner::agent(&on(&server, "openai-chat/a").build()?);
        reader.store(store.clone()).run("s", photo(1, 10)).await?;

        let model = Model::new(window);
        let runner = Runner::agent(&model.informed().instructions(filler(2000)).build()?);
        let reply = runner
            .store(store)
            .run("s", format!("recall {}", filler(tokens)))
            .await?;
        assert_eq!(reply.output, "FACT-1");
        assert!(model.summaries().len() <= 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_for_bytes_with_the_status_400_costs_no_summary() -> Result<()> {
    let server = MockProvider::from_fn(|request| match request.body.to_string().len() {
        ..1_000_000 => Step::text("Nice.").into(),
        _ => {
            let message = "Request payload size exceeds the limit: 1000000 bytes.";
            MockResponse::json(json!({ "error": { "message": message } })).status(400)
        }
    });
    let runner = Runner::agent(&on(&server, "gemini/gemini-2.5-flash").build()?);
    chat(&runner, 0..20).await?;
    for number in 20..22 {
        runner.run("s", photo(number, 500_000)).await?;
    }
    let sent = last_body(&server).to_string();
    assert_eq!(sent.matches("image/png").count(), 1);
    assert_eq!(facts_in(&sent).len(), 22);
    assert_eq!(server.requests().len(), 23);
    Ok(())
}
