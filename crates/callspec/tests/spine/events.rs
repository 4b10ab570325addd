use callspec::prelude::*;
use callspec::testkit::Step;

use crate::common::*;

/// Report progress.
#[tool]
async fn report(scope: &Scope) -> &'static str {
    scope.emit("progress", json!({ "done": 1 }));
    "sent"
}

#[tokio::test]
async fn a_turn_reports_everything_with_ids_and_survives_json() -> Result<()> {
    let (base, _) = scripted([
        Step::call("report", "{}").reasoning("Hm"),
        Step::text("All done"),
    ]);
    let agent = base.to_builder().tool(report).build()?;
    let runner = flow(&agent, |agent, message| {
        phase("Work", agent.call(message).stream()).persist()
    });
    let by_handler = Log::new();
    let by_stream = Log::new();
    let mut events = runner
        .on_event(by_handler.handler())
        .run("s", "Hi")
        .events();
    while let Some(event) = events.next().await {
        by_stream.push(event);
    }
    assert_eq!(events.finish().await?.output, "All done");

    let kinds = "turn_started, phase_started, call_started, reasoning_delta, usage, tool_call, custom, tool_result, \
                 text_delta, text_delta, usage, agent_result, call_ended ok, phase_ended ok, turn_ended ok";
    assert_eq!(by_stream.kinds().join(", "), kinds);
    let all = by_stream.all();
    assert_eq!(all, by_handler.all());
    assert!(all[2].call.is_some() && all[2].phase.is_some() && all[2].turn.is_some());
    assert!(
        all[2..13]
            .iter()
            .all(|e| (e.turn, e.phase, e.call) == (all[0].turn, all[1].phase, all[2].call))
    );
    assert_eq!(
        serde_json::from_str::<Vec<Event>>(&json!(all).to_string()).unwrap(),
        all
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn every_start_has_its_end_on_error_panic_and_cancellation() {
    let runner = flow(&echo().0, |agent, message| {
        phase("P", async move {
            assert_ne!(message, "panic");
            agent.call(message).await
        })
    });
    for (message, ends) in [
        (
            "fail",
            [
                "call_ended failed",
                "phase_ended failed",
                "turn_ended failed",
            ],
        ),
        (
            "panic",
            [
                "phase_started",
                "phase_ended panicked",
                "turn_ended panicked",
            ],
        ),
        (
            "hang",
            [
                "call_ended cancelled",
                "phase_ended cancelled",
                "turn_ended cancelled",
            ],
        ),
    ] {
        let events = Log::new();
        let _ =
            tokio::time::timeout(SECOND, runner.run("s", message).on_event(events.handler())).await;
        assert!(
            events.kinds().ends_with(&ends.map(String::from)),
            "{:?}",
            events.kinds()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn deltas_come_early_and_concurrent_streams_are_told_apart() -> Result<()> {
    let (agent, _) = scripted(["a a a", "b b b"].map(|text| Step::text(text).paced(SECOND)));
    let runner = flow(&agent, |agent, _| async move {
        try_join!(agent.call("1").stream(), agent.call("2").stream())
    });
    let mut events = runner.run("s", "Hi").events();
    let started = tokio::time::Instant::now();
    let mut texts = std::collections::BTreeMap::<_, String>::new();
    while let Some(Event { call, kind, .. }) = events.next().await {
        if let EventKind::TextDelta { text, .. } = kind {
            assert!(!texts.is_empty() || started.elapsed().is_zero());
            texts.entry(call).or_default().push_str(&text);
        }
    }
    assert_eq!(Vec::from_iter(texts.into_values()), ["a a a", "b b b"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_holds_the_model_back() -> Result<()> {
    let ((agent, _), produced) = (scripted([Step::text("word ".repeat(10_000))]), Log::new());
    let mut events = Runner::agent(&agent)
        .run("s", "Hi")
        .on_event(produced.handler())
        .events();
    for _ in 0..100 {
        events.next().await;
        tokio::time::sleep(millis(1)).await;
    }
    assert!(produced.all().len() < 200);
    assert_eq!(events.finish().await?.output.len(), 50_000);
    Ok(())
}

#[tokio::test]
async fn a_handler_that_panics_does_not_fail_the_turn() -> Result<()> {
    let runner = Runner::agent(&echo().0).on_event(|_| panic!("a bug in a handler"));
    assert_eq!(runner.run("s", "Hi").await?.output, "re Hi");
    Ok(())
}

#[tokio::test]
async fn a_stream_can_tell_a_refusal_before_its_first_event() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    let mut first = runner.run("s", "fail").events().started().await?;
    assert!(matches!(
        runner.run("s", "Hi").events().started().await,
        Err(Error::SessionBusy)
    ));
    refusal(
        echo().0.call(" ").events().started().await,
        "the prompt is empty",
    );
    assert!(matches!(
        first.next().await.unwrap().kind,
        EventKind::TurnStarted { .. }
    ));
    refusal(first.finish().await, "overloaded");
    Ok(())
}
