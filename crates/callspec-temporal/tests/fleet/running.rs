use callspec::engine::Finish;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_sessions_messages_run_in_order_and_each_id_once() -> Result<()> {
    let fleet = fleet!(runner());
    let _workers = [start(fleet.worker()), start(fleet.worker())];
    let submit = |number: u32| {
        fleet
            .submit("s", number.to_string())
            .id(format!("t{number}"))
    };
    for number in [0, 1, 1, 2, 0, 3, 4] {
        submit(number).await?;
    }
    assert_eq!(output(&fleet.turn("s", "t4")).await?, "re 4");
    assert_eq!(output(&submit(2).await?).await?, "re 2");
    assert!(matches!(
        fleet.submit("s", "Other").id("t2").await,
        Err(Error::Input(_))
    ));
    let expected =
        (0..5).flat_map(|number| [format!("user: {number}"), format!("assistant: re {number}")]);
    assert_eq!(stored(&fleet).await?, Vec::from_iter(expected));
    let store = fleet.runner().session_store().unwrap();
    assert!(store.read_all("s", "submissions").await?.is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn temporal_is_told_ids_and_no_content() -> Result<()> {
    let fleet = fleet!(runner());
    let submit = |message| {
        fleet
            .submit("s", message)
            .owner("secret")
            .metadata("note", "secret")
    };
    submit("fail").await?;
    let last = submit("secret").id("visible").await?;
    let _worker = start(fleet.worker().max_attempts(1));
    output(&last).await?;
    let workflow = workflow(&fleet);
    workflow.get_result(Default::default()).await.unwrap();
    let events = workflow
        .fetch_history(Default::default())
        .into_events()
        .await
        .unwrap();
    let bytes = Vec::from_iter(events.iter().flat_map(prost::Message::encode_to_vec));
    let history = String::from_utf8_lossy(&bytes);
    assert!(history.contains("visible") && !history.contains("secret"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retryable_error_is_retried_from_the_journal_and_a_final_one_is_not() -> Result<()> {
    let engine = ScriptedEngine::new([
        Step::text("Plan"),
        Step::fail("overloaded"),
        Step::text("Done"),
        Step::text("No").finish(Finish::Refused),
    ]);
    let clerk = agent("Clerk").engine(engine.clone()).build()?;
    let fleet = fleet!(Runner::flow_with(clerk, async |clerk, message| {
        phase("Plan", clerk.call(&message)).await?;
        clerk.call(message).await
    }));
    let _worker = start(fleet.worker());
    let (first, second) = (
        fleet.submit("s", "One").await?,
        fleet.submit("s", "Two").await?,
    );
    assert_eq!(failure_code(&second).await?, "refused");
    let Status::Committed(reply) = first.status().await? else {
        panic!("it was not committed");
    };
    assert_eq!((&*reply.output, reply.usage.input_tokens), ("Done", 20));
    assert_eq!(engine.sent().len(), 4);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn retries_end_and_the_id_can_then_be_submitted_again() -> Result<()> {
    let (clerk, engine) = clerk();
    let fleet = fleet!(Runner::agent(&clerk.build()?));
    let _worker = start(fleet.worker().max_attempts(2));
    for requests in [2, 4] {
        let turn = fleet.submit("s", "fail").id("t").await?;
        let status = settled(&turn).await?;
        assert!(
            matches!(status, Status::Failed(failure) if failure.message.contains("overloaded"))
        );
        assert_eq!(engine.sent().len(), requests);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn another_worker_carries_on_after_a_shutdown() -> Result<()> {
    let runs = Arc::new(Mutex::new(Vec::new()));
    let fleet = fleet!(Runner::flow_with(
        (clerk().0.build()?, runs.clone()),
        async |(clerk, runs), _| {
            step("pay", async {
                runs.lock().unwrap().push("pay");
                Ok(())
            })
            .await?;
            runs.lock().unwrap().push("run");
            let is_first = runs.lock().unwrap().len() == 2;
            clerk
                .call(if is_first { "hang" } else { "Hi" })
                .stream()
                .await
        }
    ));
    let old = start(fleet.worker().shutdown_grace(Duration::ZERO));
    let turn = fleet.submit("s", "Go").await?;
    first_delta(&fleet).await?;
    old.shut_down().await?;
    let _new = start(fleet.worker());
    assert_eq!(output(&turn).await?, "re Hi");
    assert_eq!(*runs.lock().unwrap(), ["pay", "run", "run"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_outlasts_the_heartbeat_timeout_and_can_be_steered() -> Result<()> {
    let engine = ScriptedEngine::new([
        Step::text("a b c d e f g h i").paced(SECOND),
        Step::text("Yes"),
    ]);
    let fleet = fleet!(Runner::agent(&agent("Clerk").engine(engine).build()?));
    let fleet = fleet.heartbeat_timeout(SECOND * 6);
    let _worker = start(fleet.worker());
    let turn = fleet.submit("s", "Go").await?;
    first_delta(&fleet).await?;
    fleet.runner().steer("s", "And?").await?;
    assert_eq!(output(&turn).await?, "Yes");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_input_is_refused_at_once() -> Result<()> {
    let fleet = fleet!(runner());
    fleet.submit("s", "Hi").id("t").owner("ana").await?;
    let theirs = fleet.turn("s", "t").owner("bo");
    let refusals = [
        fleet.submit("s", "Hi").owner("bo").await.map(drop),
        theirs.status().await.map(drop),
        theirs.cancel().await,
        theirs.decide([]).await,
    ];
    assert!(refusals.iter().all(|it| matches!(it, Err(Error::NotOwner))));
    let refusals = [
        fleet
            .submit("s", "Other")
            .id("t")
            .owner("ana")
            .await
            .map(drop),
        fleet.submit("s", " ").owner("ana").await.map(drop),
        fleet
            .turn("s", "unknown")
            .owner("ana")
            .wait()
            .await
            .map(drop),
    ];
    assert!(refusals.iter().all(|it| matches!(it, Err(Error::Input(_)))));
    assert!(matches!(
        Fleet::connect("localhost:7233", "q", runner()).await,
        Err(Error::Config(_))
    ));
    for rate in [0.0, -1.0, f64::NAN] {
        let worker = fleet.worker().turns_per_second(rate);
        assert!(matches!(
            worker.run_until(sleep(SECOND)).await,
            Err(Error::Config(_))
        ));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_runners_own_shutdown_leaves_a_turn_to_the_next_worker() -> Result<()> {
    let (store, engine) = (
        MemoryStore::new(),
        ScriptedEngine::new([Step::text("so").then_hang(), Step::text("Done")]),
    );
    let clerk = agent("Clerk").engine(engine).build()?;
    let old = fleet!(Runner::agent(&clerk).store(store.clone()));
    let queue = old
        .workflow_id("")
        .replace("callspec/", "")
        .replace('/', "");
    let new = Fleet::new(
        old.client().clone(),
        &queue,
        Runner::agent(&clerk).store(store),
    )?;
    let worker = start(old.worker());
    let turn = new.submit("s", "Go").await?;
    first_delta(&new).await?;
    old.runner().shutdown(Duration::ZERO).await;
    worker.shut_down().await?;
    let _worker = start(new.worker());
    assert_eq!(output(&turn).await?, "Done");
    Ok(())
}
