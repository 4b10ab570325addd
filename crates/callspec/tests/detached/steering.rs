use super::common::tampered::Tampered;
use super::*;

/// An agent that works in two rounds, and then answers in half a second.
fn worker() -> (AgentBuilder, ScriptedEngine) {
    let engine = ScriptedEngine::from_fn(|sent| {
        match sent
            .transcript()
            .iter()
            .filter(|line| *line == "result: worked")
            .count()
        {
            0 | 1 => Step::call("work", "{}"),
            _ => Step::text("Done.").after(millis(500)),
        }
    });
    let worker = agent("Worker")
        .engine(engine.clone())
        .tool(work().read_only());
    (worker, engine)
}

#[tokio::test(start_paused = true)]
async fn a_message_is_in_the_next_request_and_in_the_commit() -> Result<()> {
    for process in 0..2 {
        let (worker, engine) = worker();
        let runners = two(Runner::agent(&worker.build()?));
        runners[0].run("s", "Go").detach().await?;
        sleep(millis(999)).await;
        let id = runners[process].steer("s", "Use staging").await?;
        let seen = Seen::of(runners[process].watch("s")).await?;
        let expected = [
            "user: Go",
            "call: work({})",
            "result: worked",
            "user: Use staging",
        ];
        assert_eq!(engine.sent()[1].transcript(), expected);
        assert_eq!(stored(&runners[1]).await[..4], expected);
        let is_it =
            |event: &Event| matches!(&event.kind, EventKind::Steered { id: it, .. } if *it == id);
        assert!(seen.events().all().iter().any(is_it));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn one_that_comes_during_the_answer_gets_another() -> Result<()> {
    let [own, other] = two(Runner::agent(&worker().0.build()?));
    let running = own.run("s", "Go").detach().await?;
    sleep(millis(2200)).await;
    other.steer("s", "Shorter").await?;
    running.finish().await?;
    assert_eq!(
        stored(&own).await[5..],
        ["assistant: Done.", "user: Shorter", "assistant: Done."]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn one_that_a_guardrail_rejects_is_reported_and_costs_no_work() -> Result<()> {
    let polite = Guardrail::input("polite", async |item| match item.text().contains("fool") {
        true => Ok(Verdict::reject("rude")),
        false => Ok(Verdict::Pass),
    });
    let (worker, engine) = worker();
    let [own, other] = two(Runner::agent(&worker.guardrail(polite).build()?));
    own.run("s", "Go").detach().await?;
    other.steer("s", "Hurry, fool").await?;
    let seen = Seen::of(other.watch("s")).await?;
    let is_rejection = |event: &Event| matches!(&event.kind, EventKind::SteeringMissed { rejection: Some(why), .. } if why == "rude");
    assert!(seen.events().all().iter().any(is_rejection));
    assert!(!last_sent(&engine).concat().contains("fool"));
    assert_eq!(stored(&own).await.len(), 6);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn at_any_moment_one_is_refused_or_committed_or_reported() -> Result<()> {
    let runner = flow(&echo().0, async |echo, message| {
        sleep(millis(10)).await;
        let answer = echo.call(message).await;
        sleep(millis(10)).await;
        answer
    });
    // Every read and write takes a while, so that those of the two processes cross.
    let random = std::sync::Arc::new(std::sync::Mutex::new(fastrand::Rng::with_seed(1)));
    let delay = move || millis(random.lock().unwrap().u64(..4));
    let write_delay = delay.clone();
    let store = Tampered::new(move |store, write| {
        let delay = write_delay();
        async move {
            sleep(delay).await;
            store.write(&write).await
        }
    });
    let store = store.slow_reads(delay);
    let own = runner.clone().store(store.clone());
    let other = runner.store(store);
    let mut fates = std::collections::BTreeSet::new();
    for moment in 0..400 {
        let session = moment.to_string();
        let running = own.run(&session, "Go").detach().await?;
        sleep(millis(moment / 10)).await;
        let sent = other.steer(&session, "More").await;
        running.finish().await?;
        let seen = Seen::of(other.watch(&session)).await?;
        let is_stored = stored_in(&own, &session)
            .await
            .contains(&"user: More".into());
        let fate = (
            seen.count("steered"),
            seen.count("steering_missed"),
            is_stored,
        );
        match sent {
            Ok(_) => assert!(matches!(fate, (1, 0, true) | (0, 1, false)), "{fate:?}"),
            Err(error) => assert!(matches!((error, fate), (Error::NotRunning, (0, 0, false)))),
        }
        fates.insert(fate);
    }
    assert_eq!(fates.len(), 3);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn it_survives_a_replay_wherever_the_turn_was_cut_short() -> Result<()> {
    for moment in [600, 1100, 2100] {
        let (worker, engine) = worker();
        let [own, other] = two(Runner::agent(&worker.build()?));
        let first = own.run("s", "Go").id("t").watchable().into_future();
        let steer = async {
            sleep(millis(500)).await;
            other.steer("s", "Use staging").await
        };
        tokio::join!(tokio::time::timeout(millis(moment), first), steer).1?;
        other
            .run("s", "Go")
            .id("t")
            .wait_in_line(SECOND * 60)
            .watchable()
            .await?;
        for lines in [last_sent(&engine), stored(&own).await] {
            assert_eq!(lines[3], "user: Use staging", "{moment}");
            assert_eq!(lines.concat().matches("staging").count(), 1);
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn one_that_waits_at_a_crash_is_taken_by_a_plain_rerun() -> Result<()> {
    let [own, other] = two(Runner::agent(&worker().0.build()?));
    own.run("s", "Go").id("t").detach().await?;
    sleep(millis(500)).await;
    other.steer("s", "Use staging").await?;
    let remains = own.session_store().unwrap().export("s").await?.unwrap();

    let restarted = Runner::agent(&worker().0.build()?);
    restarted.session_store().unwrap().import(&remains).await?;
    restarted.run("s", "Go").id("t").await?;
    assert_eq!(stored(&restarted).await[3], "user: Use staging");
    let seen = Seen::of(restarted.watch("s")).await?;
    assert_eq!((seen.count("steered"), &*seen.end()), (1, "turn_ended ok"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_a_pause_though_the_turn_is_resumed_attached() -> Result<()> {
    let (worker, engine) = worker();
    let runner = flow(&worker.build()?, async |worker, message| {
        worker.call(message).await?;
        ask::<bool>("Enough?").await?;
        worker.call("And?").await
    });
    let [own, other] = two(runner);
    let running = own.run("s", "Go").detach().await?;
    sleep(millis(500)).await;
    other.steer("s", "Use staging").await?;
    assert!(matches!(running.finish().await, Err(Error::Paused(_))));
    assert!(matches!(
        other.steer("s", "Hm").await,
        Err(Error::NotRunning)
    ));
    let id = other.paused("s").await?.unwrap().waiting.remove(0).id;
    other.resume("s", [Decision::answer(id, true)]).await?;
    assert_eq!(engine.sent().len(), 4);
    assert_eq!(stored(&own).await[3], "user: Use staging");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn in_a_flow_it_reaches_the_phase_at_work_and_those_that_follow() -> Result<()> {
    let ((worker, engine), (writer, writers)) = (worker(), echo());
    let runner = flow(
        &(worker.build()?, writer),
        async |(worker, writer), message| {
            phase("Research", worker.call(&message)).await?;
            phase("Answer", writer.call(message)).persist().await
        },
    );
    let running = runner.run("s", "Go").detach().await?;
    sleep(millis(500)).await;
    runner.steer("s", "In French").await?;
    running.finish().await?;
    for lines in [
        last_sent(&engine),
        last_sent(&writers),
        stored(&runner).await,
    ] {
        assert_eq!(lines.concat().matches("In French").count(), 1, "{lines:?}");
    }
    assert_eq!(
        stored(&runner).await,
        ["user: Go", "user: In French", "assistant: re Go"]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_keeps_one_that_the_model_was_given() -> Result<()> {
    let [own, other] = two(Runner::agent(&worker().0.build()?));
    own.run("s", "Go").detach().await?;
    sleep(millis(500)).await;
    other.steer("s", "Use staging").await?;
    sleep(SECOND).await;
    other.steer("s", "Too late").await?;
    other.stop("s").await?;
    let history = stored(&own).await.concat();
    assert!(history.contains("staging") && !history.contains("Too late"));
    assert_eq!(Seen::of(own.watch("s")).await?.count("steering_missed"), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_delivered_is_refused() -> Result<()> {
    let runner = Runner::agent(&worker().0.build()?);
    assert!(matches!(
        runner.steer("s", "Hm").await,
        Err(Error::NotRunning)
    ));
    runner.run("s", "Go").detach().await?;
    refusal(runner.steer("s", " ").await, "empty");
    refusal(
        runner.steer("s", Item::assistant("I agree.")).await,
        "not a person's",
    );
    let mut sent = Vec::new();
    for _ in 0..200 {
        sent.push(runner.steer("s", "Hm").await);
    }
    refusal(sent.pop().unwrap(), "at most 100");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn looking_for_messages_does_not_change_the_order_of_parallel_calls() -> Result<()> {
    for seed in 0..40 {
        let random = std::sync::Mutex::new(fastrand::Rng::with_seed(seed));
        let store = Tampered::new(async |store, write| store.write(&write).await)
            .slow_reads(move || millis(random.lock().unwrap().u64(..30)));
        let runner = flow(&echo().0, async |echo, _| {
            let branch = async |name| echo.call(echo.call(name).await?).await;
            phase("Work", async { try_join!(branch("a"), branch("b")) }).await?;
            ask::<bool>("Enough?").await.map(|it| it.to_string())
        });
        let runner = runner.store(store);
        runner.run("s", "Go").watchable().or_pause().await?;
        let id = runner.paused("s").await?.unwrap().waiting.remove(0).id;
        let reply = runner
            .resume("s", [Decision::answer(id, true)])
            .watchable()
            .await?;
        assert_eq!(reply.output, "true", "seed {seed}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_fallback_gets_the_message_that_a_failed_call_had_taken() -> Result<()> {
    for place in ["no phase", "one phase", "two phases"] {
        let engine = ScriptedEngine::new([
            Step::call("work", "{}"),
            Step::fail("overloaded"),
            Step::text("Done."),
        ]);
        let worker = agent("Worker")
            .engine(engine.clone())
            .tool(work().read_only())
            .build()?;
        let runner = flow(&(worker, place), async |(worker, place), message| {
            let attempt = async || match place {
                "two phases" => phase("Try", async { worker.call(&message).await }).await,
                _ => worker.call(&message).await,
            };
            let with_fallback = async {
                match attempt().await {
                    Err(_) => attempt().await,
                    answer => answer,
                }
            };
            match place {
                "one phase" => phase("Work", with_fallback).await,
                _ => with_fallback.await,
            }
        });
        let running = runner.run("s", "Go").detach().await?;
        sleep(millis(500)).await;
        runner.steer("s", "Use staging").await?;
        running.finish().await?;
        for lines in [last_sent(&engine), stored(&runner).await] {
            assert_eq!(
                lines.concat().matches("staging").count(),
                1,
                "{place}: {lines:?}"
            );
        }
        assert_eq!(Seen::of(runner.watch("s")).await?.count("steered"), 1);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stopped_phase_stores_its_message_once() -> Result<()> {
    let runner = flow(&worker().0.build()?, async |worker, message| {
        phase("Work", async { worker.call(message).await })
            .persist()
            .await
    });
    let running = runner.run("s", "Go").detach().await?;
    sleep(millis(500)).await;
    runner.steer("s", "Use staging").await?;
    sleep(millis(1700)).await;
    runner.stop("s").await?;
    assert!(matches!(running.finish().await, Err(Error::Stopped)));
    assert_eq!(stored(&runner).await.concat().matches("staging").count(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_between_two_messages_keeps_the_answer_once() -> Result<()> {
    let slow = Guardrail::input("slow", async |item| {
        if item.text() == "Second" {
            std::future::pending::<()>().await;
        }
        Ok(Verdict::Pass)
    });
    let engine = ScriptedEngine::new([Step::text("Done.").after(millis(500))]);
    let runner = Runner::agent(&agent("Worker").engine(engine).guardrail(slow).build()?);
    let running = runner.run("s", "Go").stream().detach().await?;
    sleep(millis(100)).await;
    runner.steer("s", "First").await?;
    runner.steer("s", "Second").await?;
    sleep(millis(1000)).await;
    runner.stop("s").await?;
    assert!(matches!(running.finish().await, Err(Error::Stopped)));
    assert_eq!(
        stored(&runner).await,
        ["user: Go", "assistant: Done.", "user: First"]
    );
    Ok(())
}
