use callspec::Pause;

use super::*;

/// Pay the bill.
#[tool]
async fn pay() -> &'static str {
    "paid"
}

fn cashier() -> Runner {
    Runner::agent(&clerk().0.tool(pay().needs_approval()).build().unwrap())
}

async fn pause_of(turn: &Submitted) -> Result<(Pause, Option<String>)> {
    match settled(turn).await? {
        Status::Paused { pause, refusal, .. } => Ok((pause, refusal)),
        other => panic!("it has not paused: {other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_holds_no_worker_and_later_messages_wait_for_it() -> Result<()> {
    let fleet = fleet!(cashier());
    let worker = start(fleet.worker().turns_at_once(1));
    let (first, second) = (
        fleet.submit("s", "pay").await?,
        fleet.submit("s", "Hi").await?,
    );
    let (pause, _) = pause_of(&first).await?;
    output(&fleet.submit("other", "Hi").await?).await?;
    assert!(matches!(second.status().await?, Status::Pending));
    worker.shut_down().await?;

    let id = &pause.waiting[0].id;
    assert!(matches!(
        first.decide([Decision::approve("x")]).await,
        Err(Error::BadDecision(_))
    ));
    assert!(matches!(
        second.decide([Decision::approve(id)]).await,
        Err(Error::NotResumable(_))
    ));
    for _ in 0..2 {
        fleet
            .turn("s", &pause.turn)
            .decide([Decision::approve(id).by("sam")])
            .await?;
    }
    assert!(matches!(
        first.decide([Decision::reject(id, "")]).await,
        Err(Error::BadDecision(_))
    ));
    let _worker = start(fleet.worker());
    assert_eq!(
        (output(&first).await?, output(&second).await?),
        ("paid".into(), "re Hi".into())
    );
    assert_eq!(
        fleet.runner().decisions("s").await?[0].by.as_deref(),
        Some("sam")
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_does_not_fit_leaves_it_paused_and_says_why() -> Result<()> {
    let fleet = fleet!(Runner::flow(async |_| {
        Ok((ask::<u32>("How many?").await? + ask::<u32>("And?").await?).to_string())
    }));
    let _worker = start(fleet.worker());
    let turn = fleet.submit("s", "Go").await?;
    for (answer, was_refused) in [(json!("two"), false), (json!(2), true), (json!(3), false)] {
        let (pause, refusal) = pause_of(&turn).await?;
        assert_eq!(refusal.is_some(), was_refused);
        turn.decide([Decision::answer(&pause.waiting[0].id, answer)])
            .await?;
    }
    assert_eq!(output(&turn).await?, "5");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn at_its_deadline_a_pause_ends_and_the_next_message_runs() -> Result<()> {
    let fleet = fleet!(cashier());
    let _worker = start(fleet.worker().decision_timeout(SECOND));
    let (first, second) = (
        fleet.submit("s", "pay").await?,
        fleet.submit("s", "Hi").await?,
    );
    output(&second).await?;
    assert_eq!(failure_code(&first).await?, "lapsed");
    let history = stored(&fleet).await?;
    assert!(history[0] == "user: pay" && !history.contains(&"result: paid".into()));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_ends_a_pause() -> Result<()> {
    for is_of_workflow in [false, true] {
        let fleet = fleet!(cashier());
        let _worker = start(fleet.worker());
        let turn = fleet.submit("s", "pay").await?;
        pause_of(&turn).await?;
        if is_of_workflow {
            workflow(&fleet).cancel(Default::default()).await.unwrap();
            workflow(&fleet)
                .get_result(Default::default())
                .await
                .unwrap_err();
        } else {
            turn.cancel().await?;
        }
        assert!(matches!(settled(&turn).await?, Status::Stopped));
        assert!(fleet.runner().paused("s").await?.is_none());
        assert_eq!(stored(&fleet).await?[0], "user: pay");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_that_was_ended_outside_the_fleet_holds_nothing_up() -> Result<()> {
    let fleet = fleet!(cashier());
    let _worker = start(fleet.worker());
    let paused = fleet.submit("s", "pay").await?;
    pause_of(&paused).await?;
    fleet.runner().run("s", "Never mind").await?;
    output(&fleet.submit("s", "Hi").await?).await?;
    assert_eq!(failure_code(&paused).await?, "not_resumable");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_behind_a_pause_runs_once_a_supervisor_has_decided_through_the_runner()
-> Result<()> {
    let fleet = fleet!(cashier());
    let _worker = start(fleet.worker());
    let paused = fleet.submit("s", "pay").await?;
    let behind = fleet.submit("s", "Hi").await?;
    pause_of(&paused).await?;
    // By then the workflow has looked at the pause for the second message.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let pause = fleet.runner().paused("s").await?.unwrap();
    let approval = [Decision::approve(&pause.waiting[0].id)];
    fleet
        .runner()
        .resume("s", approval)
        .wait_in_line(Duration::from_secs(5))
        .await?;
    output(&behind).await?;
    assert!(matches!(paused.status().await?, Status::Committed(_)));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_turn_that_a_rewind_took_away_does_not_run_again() -> Result<()> {
    let fleet = fleet!(cashier());
    let _worker = start(fleet.worker());
    output(&fleet.submit("s", "Hi").id("a").await?).await?;
    let paused = fleet.submit("s", "pay").await?;
    pause_of(&paused).await?;
    fleet.runner().rewind("s", "a").await?;
    assert_eq!(failure_code(&paused).await?, "not_resumable");
    assert!(fleet.runner().paused("s").await?.is_none());
    Ok(())
}
