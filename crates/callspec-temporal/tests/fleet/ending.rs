use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_stops_a_running_turn_and_takes_a_queued_one_out() -> Result<()> {
    let fleet = fleet!(runner());
    let _worker = start(fleet.worker());
    let running = fleet.submit("s", "hang").await?;
    let (queued, last) = (
        fleet.submit("s", "Never").await?,
        fleet.submit("s", "Hi").await?,
    );
    first_delta(&fleet).await?;
    queued.cancel().await?;
    let again = fleet.submit("s", "Never").id(queued.id()).await?;
    assert!(matches!(again.status().await?, Status::Stopped));
    running.cancel().await?;
    output(&last).await?;
    assert!(matches!(running.status().await?, Status::Stopped));
    last.cancel().await?;
    assert_eq!(output(&last).await?, "re Hi");
    assert_eq!(
        stored(&fleet).await?,
        [
            "user: hang",
            "assistant: so far",
            "user: Hi",
            "assistant: re Hi"
        ]
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_the_workflow_stops_all_of_the_sessions_turns() -> Result<()> {
    let fleet = fleet!(runner());
    let _worker = start(fleet.worker());
    let turns = [
        fleet.submit("s", "hang").await?,
        fleet.submit("s", "Never").await?,
    ];
    first_delta(&fleet).await?;
    workflow(&fleet).cancel(Default::default()).await.unwrap();
    workflow(&fleet)
        .get_result(Default::default())
        .await
        .unwrap_err();
    for turn in &turns {
        assert!(matches!(turn.status().await?, Status::Stopped));
    }
    assert_eq!(stored(&fleet).await?, ["user: hang", "assistant: so far"]);
    assert_eq!(output(&fleet.submit("s", "Hi").await?).await?, "re Hi");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_can_be_cancelled_between_two_attempts_or_stopped_through_the_runner() -> Result<()>
{
    let (clerk, engine) = clerk();
    let fleet = fleet!(Runner::agent(&clerk.build()?));
    let _worker = start(fleet.worker());
    let failing = fleet.submit("s", "fail").await?;
    while engine.sent().len() < 2 {
        sleep(SECOND / 5).await;
    }
    failing.cancel().await?;
    assert!(matches!(settled(&failing).await?, Status::Stopped));

    let hanging = fleet.submit("s", "hang").await?;
    first_delta(&fleet).await?;
    assert!(fleet.runner().stop("s").await?);
    assert!(matches!(settled(&hanging).await?, Status::Stopped));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_terminated_workflow_is_reported_and_loses_no_message() -> Result<()> {
    let fleet = fleet!(runner());
    let submit = || fleet.submit("s", "Hi").id("t");
    let turn = submit().await?;
    workflow(&fleet)
        .terminate(Default::default())
        .await
        .unwrap();
    assert!(matches!(settled(&turn).await, Err(Error::NotRunning)));
    let _worker = start(fleet.worker());
    assert_eq!(output(&submit().await?).await?, "re Hi");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owners_queued_messages_go_with_the_rest_of_their_data() -> Result<()> {
    let fleet = fleet!(runner());
    fleet.submit("s", "Hi").owner("ana").await?;
    assert_eq!(fleet.runner().delete_owner("ana").await?, 1);
    let _worker = start(fleet.worker());
    workflow(&fleet)
        .get_result(Default::default())
        .await
        .unwrap();
    assert!(
        fleet
            .runner()
            .session_store()
            .unwrap()
            .session("s")
            .await?
            .is_none()
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_worker_lets_go_of_its_turn_and_another_carries_it_on() -> Result<()> {
    let engine = ScriptedEngine::new([Step::text("so far").then_hang(), Step::text("Done.")]);
    let (ended, mut endings) = tokio::sync::mpsc::unbounded_channel();
    let runner = Runner::agent(&agent("Clerk").engine(engine).build()?).on_event(move |event| {
        if let EventKind::TurnEnded { outcome, .. } = &event.kind {
            let _ = ended.send(outcome.clone());
        }
    });
    let fleet = fleet!(runner).heartbeat_timeout(SECOND * 4);
    let doomed = start(fleet.worker());
    let turn = fleet.submit("s", "Go").await?;
    first_delta(&fleet).await?;

    doomed.1.abort();
    let ending = tokio::time::timeout(SECOND * 30, endings.recv()).await;
    assert_eq!(ending, Ok(Some(Outcome::Cancelled)));
    let _worker = start(fleet.worker());
    assert_eq!(output(&turn).await?, "Done.");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_that_waits_for_its_session_does_not_bring_a_deleted_owner_back() -> Result<()> {
    let (clerk, engine) = clerk();
    let fleet = fleet!(Runner::agent(&clerk.build()?));
    let runner = fleet.runner();
    let _worker = start(fleet.worker());
    runner.run("s", "Hi").owner("ana").await?;
    let blocking = runner.run("s", "hang").owner("ana");
    let blocking = blocking.events().started().await?;
    fleet.submit("s", "private").owner("ana").await?;
    // By then a worker has read the message, and waits in line.
    sleep(SECOND * 3).await;

    assert_eq!(runner.delete_owner("ana").await?, 1);
    drop(blocking);
    let ended = workflow(&fleet).get_result(Default::default()).await;
    ended.unwrap();
    assert!(
        runner
            .session_store()
            .unwrap()
            .session("s")
            .await?
            .is_none()
    );
    assert!(engine.sent().iter().all(|sent| sent.prompt() != "private"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_turn_that_was_carried_on_outside_the_fleet_is_committed() -> Result<()> {
    let engine = ScriptedEngine::new([Step::fail("overloaded"), Step::text("Done.")]);
    let fleet = fleet!(Runner::agent(&agent("Clerk").engine(engine).build()?));
    let _worker = start(fleet.worker().max_attempts(1));
    let turn = fleet.submit("s", "Go").id("x").await?;
    failure_code(&turn).await?;
    fleet.runner().run("s", "Go").id("x").await?;
    assert_eq!(output(&turn).await?, "Done.");
    Ok(())
}
