use super::*;

#[tokio::test(start_paused = true)]
async fn short_turns_finish_long_ones_are_stopped_and_every_session_is_free() -> Result<()> {
    let [own, other] = two(Runner::agent(&talker()));
    let short = own.run("short", "50").detach().await?;
    let long = own.run("long", "5000").detach().await?;
    let attached = tokio::spawn(
        own.run("attached", "5000")
            .stream()
            .on_event(|_| {})
            .into_future(),
    );
    let queued = tokio::spawn(own.run("long", "1").wait_in_line(SECOND * 99).into_future());
    sleep(millis(10)).await;

    let began = Instant::now();
    own.shutdown(SECOND).await;
    assert!(began.elapsed() < SECOND * 2);
    for session in ["short", "long", "attached"] {
        let kept = stored_in(&other, session).await.concat();
        assert!(kept.contains(&words(50)), "{session}: {kept}");
        other.run(session, "1").await?;
    }
    short.finish().await?;
    assert!(matches!(long.finish().await, Err(Error::Stopped)));
    assert!(matches!(attached.await.unwrap(), Err(Error::Stopped)));
    assert!(matches!(queued.await.unwrap(), Err(Error::ShuttingDown)));
    let refused = own.run("new", "1").await.unwrap_err();
    assert!(matches!(refused, Error::ShuttingDown) && refused.is_retryable());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn it_returns_as_soon_as_all_is_done_and_waits_for_effects() -> Result<()> {
    let done = Log::new();
    let runner = flow(&done, async |done, _| {
        step("pay", async move {
            sleep(SECOND * 3).await;
            done.push(());
            Ok(())
        })
        .await
    });
    for (grace, runner) in [SECOND, SECOND * 60].into_iter().zip(two(runner)) {
        runner.run(format!("{grace:?}"), "Go").detach().await?;
        let began = Instant::now();
        runner.shutdown(grace).await;
        assert_eq!(
            (done.take().len(), began.elapsed().as_secs()),
            (1, 3),
            "{grace:?}"
        );
    }
    Ok(())
}
