use callspec::prelude::*;

use crate::common::*;

#[tokio::test(start_paused = true)]
async fn a_task_that_lost_its_scope_is_told_the_remedies() -> Result<()> {
    let (agent, engine) = echo();
    let runner = flow(&agent, |agent, message| async move {
        agent.call(message).await?;
        let lost = tokio::spawn(agent.call("lost").into_future())
            .await
            .unwrap()
            .unwrap_err()
            .to_string();
        assert!(
            ["callspec::spawn", ".isolated()", "callspec::standalone"]
                .iter()
                .all(|remedy| lost.contains(remedy))
        );
        assert!(
            tokio::spawn(phase("P", async { Ok(()) }).into_future())
                .await
                .unwrap()
                .is_err()
        );
        tokio::spawn(agent.call("alone").isolated().into_future())
            .await
            .unwrap()?;
        tokio::spawn(callspec::standalone(agent.call("apart")))
            .await
            .unwrap()?;
        callspec::spawn(agent.call("carried")).await
    });
    runner.run("s", "Hi").await?;
    assert_eq!(
        Vec::from_iter(engine.sent().iter().map(|sent| sent.history.len())),
        [1, 1, 1, 3]
    );
    assert_eq!(
        stored(&runner).await.last().unwrap(),
        "assistant: re carried"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_turn_aborts_its_tasks_before_it_is_reported() -> Result<()> {
    let events = Log::new();
    let runner = flow(&echo().0, |agent, _| async move {
        drop(callspec::spawn(agent.call("late")));
        tokio::time::sleep(millis(1)).await;
        Ok(())
    });
    runner.run("s", "Hi").on_event(events.handler()).await?;
    tokio::time::sleep(SECOND).await;
    assert_eq!(stored(&runner).await, NOTHING);
    assert_eq!(
        events.kinds(),
        [
            "turn_started",
            "call_started",
            "call_ended cancelled",
            "turn_ended ok"
        ]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_are_stored_whole_and_a_failure_cancels_its_sibling() -> Result<()> {
    let (agent, engine) = echo();
    let runner = flow(&agent, |agent, message| async move {
        try_join!(agent.call("a"), agent.call(message))
    });
    runner.run("s", "b").await?;
    assert!(engine.sent().iter().all(|sent| sent.history.len() == 1));
    let mut exchanges = Vec::from_iter(stored(&runner).await.chunks(2).map(|pair| pair.join(", ")));
    exchanges.sort();
    assert_eq!(
        exchanges,
        ["user: a, assistant: re a", "user: b, assistant: re b"]
    );

    runner.run("s", "fail").await.unwrap_err();
    tokio::time::sleep(SECOND).await;
    assert_eq!(stored(&runner).await.len(), 4);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn many_at_once_keep_their_order_and_the_first_error_ends_them() -> Result<()> {
    let after = async |seconds: u64| {
        tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
        if seconds == 0 {
            Err(Error::other("boom"))
        } else {
            Ok(seconds)
        }
    };
    assert_eq!(
        try_join_all((1..100).rev().map(after)).await?,
        Vec::from_iter((1..100).rev())
    );
    let started = tokio::time::Instant::now();
    assert_eq!(
        try_join_all((0..100).rev().map(after))
            .await
            .unwrap_err()
            .to_string(),
        "boom"
    );
    assert_eq!(started.elapsed().as_secs(), 0);
    Ok(())
}
