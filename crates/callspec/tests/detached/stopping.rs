use super::*;

#[tokio::test(start_paused = true)]
async fn a_stop_from_any_process_keeps_what_was_shown_and_frees_the_session() -> Result<()> {
    for process in 0..2 {
        let runners = two(Runner::agent(&talker()));
        let running = runners[0].run("s", "500").detach().await?;
        sleep(millis(300)).await;
        assert!(runners[process].stop("s").await?);
        let seen = Seen::of(runners[1].watch("s")).await?;
        assert_eq!(seen.end(), "turn_ended stopped");
        assert_eq!(
            stored(&runners[1]).await[1],
            format!("assistant: {}", seen.events().text())
        );
        assert!(!runners[process].stop("s").await?);
        assert_eq!(
            runners[1]
                .run("s", "9")
                .detach()
                .await?
                .finish()
                .await?
                .output,
            words(9)
        );
        assert!(matches!(running.finish().await, Err(Error::Stopped)));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_effect_that_is_under_way_finishes() -> Result<()> {
    let (clerk, engine) = scripted([Step::call("work", "{}"), Step::text("Yes.")]);
    let [own, other] = two(Runner::agent(&clerk.to_builder().tool(work()).build()?));
    own.run("s", "Go").detach().await?;
    sleep(millis(100)).await;
    other.stop("s").await?;
    other.run("s", "Did it?").await?;
    assert!(last_sent(&engine).concat().contains("worked"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_nobody_watches_is_stopped_in_the_end() -> Result<()> {
    let [own, other] = two(Runner::agent(&talker()).unwatched_timeout(SECOND * 2));
    let alone = own.run("a", "1000").detach().await?;
    let watched = own.run("b", "1000").detach().await?;
    Seen::of(other.watch("b")).await?;
    assert!(matches!(alone.finish().await, Err(Error::Stopped)));
    assert_eq!(watched.finish().await?.output, words(1000));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_turn_whose_session_is_deleted_ends_and_brings_nothing_back() -> Result<()> {
    let [own, other] = two(Runner::agent(&talker()));
    let running = own.run("s", "5000").owner("ana").detach().await?;
    let seen = tokio::spawn(Seen::of(other.watch("s").owner("ana")));
    sleep(SECOND).await;
    assert_eq!(other.delete_owner("ana").await?, 1);
    assert!(matches!(running.finish().await, Err(Error::LeaseLost)));
    assert_eq!(seen.await.unwrap()?.0.last(), Some(&Watched::Lost));
    sleep(SECOND * 100).await;
    assert!(own.session_store().unwrap().session("s").await?.is_none());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_rewind_takes_the_id_of_a_turn_that_was_stopped() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    runner.run("s", "Hi").await?;
    let running = runner.run("s", "hang").id("b").stream().detach().await?;
    sleep(SECOND).await;
    runner.stop("s").await?;
    assert!(matches!(running.finish().await, Err(Error::Stopped)));
    runner.run("s", "Later").await?;

    runner.rewind_before("s", "b").await?;
    assert_eq!(stored(&runner).await, ["user: Hi", "assistant: re Hi"]);
    Ok(())
}
