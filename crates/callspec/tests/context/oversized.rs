//! One item that is too large by itself.

use super::*;

#[tokio::test]
async fn a_result_too_large_for_the_window_is_cut_and_marked_but_stored_whole() -> Result<()> {
    let model = Model::new(4000);
    for reader in [model.informed(), model.agent()] {
        let events = Log::new();
        let runner = Runner::agent(&reader.build()?).on_event(events.handler());
        let reply = runner.run("s", "next 3 30000").await?;
        assert_eq!(facts_in(&reply.output).len(), 3);
        assert!(
            model
                .last_sent()
                .contains("[The result was cut: this is the first")
        );
        assert!(count(&events, "left_out") >= 3);
        assert!(stored(&runner).await[2].ends_with(&filler(30_000)));
        assert_eq!(recalled(&runner).await?, 3);
    }
    Ok(())
}

#[tokio::test]
async fn a_message_too_large_is_a_clear_error_and_leaves_nothing() -> Result<()> {
    if !under_caps() {
        return Ok(());
    }
    for (model, is_informed) in [
        (Model::new(4000), true),
        (Model::new(4000), false),
        (Model::new(4000).terse(), false),
    ] {
        for tokens in [4500, 400_000] {
            let reader = if is_informed {
                model.informed()
            } else {
                model.agent()
            };
            let runner = Runner::agent(&reader.build()?);
            chat(&runner, 0..3).await?;
            let error = refusal(
                runner.run("s", filler(tokens)).await,
                "the message is too large",
            );
            assert!(matches!(error, Error::Input(_)));
            assert_eq!(stored(&runner).await.len(), 6);
            assert!(checkpoints(&runner).await.is_empty());
            assert_eq!(recalled(&runner).await?, 3);
            assert!(!model.last_sent().contains("[Summary"));
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_store_a_message_that_no_model_has_taken() -> Result<()> {
    let engine = ScriptedEngine::from_fn(|_| Step::text("Late.").after(SECOND));
    let window = |tokens| Compaction::new().window(tokens);
    for (compaction, tokens, kept) in [
        (Compaction::new(), 50_000, 0),
        (Compaction::new(), 50, 1),
        (window(2048), 3750, 0),
        (window(200_000), 50_000, 1),
    ] {
        let slow = agent("Slow").engine(engine.clone()).compaction(compaction);
        let runner = Runner::agent(&slow.build()?);
        let turn = runner.run("s", filler(tokens));
        let handle = turn.handle();
        tokio::spawn(async move {
            tokio::time::sleep(millis(10)).await;
            handle.stop();
        });
        assert!(matches!(turn.await, Err(Error::Stopped)));
        assert_eq!(stored(&runner).await.len(), kept);
    }
    Ok(())
}

#[tokio::test]
async fn a_message_that_fits_only_alone_does_not_cost_the_summary() -> Result<()> {
    let model = Model::except(4000, |sent| {
        let facts = Vec::from_iter(facts_in(&sent.transcript().concat())).join(" ");
        is_summary(sent).then(|| Step::text(format!("{facts} {}", filler(600))))
    });
    let runner = model.runner();
    chat(&runner, 0..12).await?;
    runner.run("s", filler(3200)).await?;
    assert!(model.last_sent().contains("was left out"));
    assert_eq!(recalled(&runner).await?, 12);
    Ok(())
}

#[tokio::test]
async fn a_call_with_arguments_too_large_to_send_back_goes_on() -> Result<()> {
    let model = Model::except(4000, |sent| {
        let arguments = format!(r#"{{"left":1,{}"tokens":1}}"#, " ".repeat(36_000));
        (sent.transcript() == ["user: Write"]).then(|| Step::call("read", arguments))
    });
    model.runner().run("s", "Write").await?;
    assert!(model.last_sent().contains("FACT-file1"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nor_does_it_after_a_reply_to_something_else() -> Result<()> {
    let engine = ScriptedEngine::from_fn(|_| Step::text("Late.").after(SECOND));
    let slow = agent("Slow").engine(engine).build()?;
    let runner = flow(&slow, async |slow, message| {
        slow.call("Warm up.").isolated().await?;
        slow.call(message).await
    });
    let turn = runner.run("s", filler(50_000));
    let handle = turn.handle();
    tokio::spawn(async move {
        tokio::time::sleep(millis(1500)).await;
        handle.stop();
    });
    assert!(matches!(turn.await, Err(Error::Stopped)));
    assert!(stored(&runner).await.is_empty());
    Ok(())
}
