use std::sync::{Arc, OnceLock};

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use tokio::time::{sleep, timeout};

use crate::common::*;

#[tokio::test]
async fn a_turn_that_errors_times_out_panics_or_is_dropped_leaves_the_file_as_it_was() -> Result<()>
{
    let folder = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(folder.path().join("chat.db")).await?;
    let runner = flow(&echo().0, |agent, message| async move {
        Scope::current().set_metadata("last", &*message)?;
        phase("Early", agent.call("early")).persist().await?;
        assert_ne!(message, "panic");
        agent.call(message).await
    });
    let runner = runner.store(store.clone());
    runner.run("s", "Hi").await?;
    let before = store.export("s").await?;

    assert!(matches!(
        runner.run("s", "fail").await,
        Err(Error::Provider(_))
    ));
    assert!(matches!(
        runner.run("s", "panic").await,
        Err(Error::Panicked(_))
    ));
    assert!(matches!(
        runner.run("s", "hang").timeout(millis(50)).await,
        Err(Error::Timeout(_))
    ));
    timeout(millis(50), runner.run("s", "hang"))
        .await
        .unwrap_err();
    let mut events = runner.run("s", "hang").events();
    while !matches!(
        events.next().await.unwrap().kind,
        EventKind::PhaseEnded { .. }
    ) {}
    drop(events);

    assert_eq!(store.export("s").await?, before);
    runner.run("s", "Again").await?;
    Ok(())
}

#[tokio::test]
async fn a_turn_dropped_at_any_poll_is_whole_or_absent_and_frees_its_session() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let agent = agent("A")
        .engine(ScriptedEngine::from_fn(|_| {
            Step::text("ok").after(millis(1))
        }))
        .build()?;
    let runner =
        Runner::agent(&agent).store(SqliteStore::open(folder.path().join("chat.db")).await?);
    for polls in (0..6).cycle().take(60) {
        let mut turn = runner.run("s", "dropped").into_future();
        let mut left = polls;
        let dropping = std::future::poll_fn(move |cx| {
            left -= 1;
            if left < 0 || turn.as_mut().poll(cx).is_ready() || left == 0 {
                ().into()
            } else {
                std::task::Poll::Pending
            }
        });
        dropping.await;
        runner.run("s", "next").await?;
    }
    let lines = stored(&runner).await;
    assert!(
        lines
            .chunks(2)
            .all(|turn| turn[0].starts_with("user") && turn[1] == "assistant: ok")
    );
    assert_eq!(
        lines.iter().filter(|line| *line == "user: next").count(),
        60
    );
    Ok(())
}

#[tokio::test]
async fn a_busy_session_refuses_at_once_also_through_another_connection() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, (agent, engine)) = (folder.path().join("chat.db"), echo());
    let one = Runner::agent(&agent).store(SqliteStore::open(&path).await?);
    let other = Runner::agent(&agent).store(SqliteStore::open(&path).await?);
    other.run("s", "First").await?;
    let holder = tokio::spawn(one.run("s", "hang").into_future());
    eventually(|| engine.sent().len() == 2).await;
    for runner in [&one, &other] {
        assert!(matches!(
            runner.run("s", "Me too").await,
            Err(Error::SessionBusy)
        ));
        runner.run("elsewhere", "Hi").await?;
    }
    holder.abort();
    holder.await.unwrap_err();
    one.flush().await;
    other.run("s", "Second").await?;
    assert_eq!(
        stored(&one).await,
        [
            "user: First",
            "assistant: re First",
            "user: Second",
            "assistant: re Second"
        ]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_enters_its_own_session_fails_even_if_it_would_wait() {
    let itself = Arc::new(OnceLock::<Runner>::new());
    let runner = flow(&itself, |itself, _| async move {
        Ok(itself.get().unwrap().run("s", "Again").await?.output)
    });
    let runner = itself.get_or_init(|| runner.wait_in_line(SECOND * 3600));
    assert!(matches!(
        runner.run("s", "Hi").await,
        Err(Error::ReentrantTurn)
    ));
}

#[tokio::test(start_paused = true)]
async fn a_long_turn_keeps_its_lease_and_one_that_nobody_polls_is_given_up() -> Result<()> {
    let (store, (agent, _)) = (
        MemoryStore::new(),
        scripted([
            Step::text("slow").after(SECOND * 600),
            Step::text("").then_hang(),
        ]),
    );
    let runner = Runner::agent(&agent).store(store.clone());
    let rival = Runner::agent(&echo().0).store(store);
    let slow = tokio::spawn(runner.run("s", "Hi").into_future());
    sleep(SECOND * 500).await;
    assert!(matches!(
        rival.run("s", "Hi").await,
        Err(Error::SessionBusy)
    ));
    slow.await.unwrap()?;

    let mut forgotten = runner.run("s", "Hi").events();
    forgotten.next().await;
    sleep(SECOND * 70).await;
    rival.run("s", "Mine").await?;
    assert!(matches!(forgotten.finish().await, Err(Error::LeaseLost)));
    Ok(())
}

#[tokio::test]
async fn a_session_opens_only_for_its_owner_and_bad_ids_are_named() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    runner.run("s", "Hi").owner("ana").await?;
    assert!(matches!(
        runner.run("s", "Hi").owner("bo").await,
        Err(Error::NotOwner)
    ));
    assert!(matches!(
        runner.history("s").owner("bo").await,
        Err(Error::NotOwner)
    ));
    assert!(matches!(runner.history("s").await, Err(Error::NotOwner)));
    assert_eq!(runner.history("s").owner("ana").await?.len(), 2);
    assert!(matches!(runner.run("s", "Hi").await, Err(Error::NotOwner)));
    runner.run("s", "Hi").owner("ana").await?;
    refusal(runner.run("", "Hi").await, "session id is empty");
    refusal(runner.run("x".repeat(513), "Hi").await, "the limit is 512");
    refusal(runner.run("t", " ").await, "message is empty");
    Ok(())
}

#[tokio::test]
async fn the_window_moves_in_blocks_of_whole_turns_and_the_store_keeps_all() -> Result<()> {
    let engine = ScriptedEngine::from_fn(|sent| {
        sent.tool_result()
            .map_or(Step::call("t", "{}"), |_| Step::text("ok"))
    });
    let warm = Runner::agent(&agent("A").engine(engine.clone()).build()?).history_window(8);
    let cold = warm.clone().cache_bytes(0);
    for (runner, session) in [(&warm, "s"), (&cold, "t")] {
        let mut first_lines = Vec::new();
        for number in 1..=14 {
            runner.run(session, number.to_string()).await?;
            first_lines.push(last_sent(&engine)[0].replace("user: ", ""));
        }
        assert_eq!(first_lines.join(" "), "1 1 1 1 1 1 1 1 1 3 3 5 5 7");
    }
    assert_eq!(stored(&warm).await.len(), 14 * 4);
    Ok(())
}

#[tokio::test]
async fn a_runner_with_no_store_remembers_nothing() -> Result<()> {
    let (agent, engine) = echo();
    let runner = Runner::storeless_agent(&agent);
    try_join!(runner.run("s", "a"), runner.run("s", "b"))?;
    runner.run("s", "c").await?;
    assert_eq!(last_sent(&engine), ["user: c"]);
    Ok(())
}

#[tokio::test]
async fn a_turn_s_context_wins_over_its_runner_s() -> Result<()> {
    let read = async |_| {
        Ok((
            Scope::current().context::<u8>().copied(),
            Scope::current().context::<char>().copied(),
        ))
    };
    let runner = Runner::flow(read).context(1_u8).context('a');
    assert_eq!(
        runner.run("s", "Hi").context(2_u8).await?.output,
        (Some(2), Some('a'))
    );
    assert_eq!(runner.run("s", "Hi").await?.output, (Some(1), Some('a')));
    Ok(())
}
