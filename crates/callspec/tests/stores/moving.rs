use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

use crate::common::*;

#[tokio::test(flavor = "multi_thread")]
async fn sessions_move_while_turns_arrive_and_none_is_lost() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let from = SqliteStore::open(folder.path().join("old.db")).await?;
    let to = SqliteStore::open(folder.path().join("new.db")).await?;
    let clerk = agent("Clerk")
        .engine(ScriptedEngine::from_fn(|_| Step::text("ok")))
        .build()?;
    let old = Runner::agent(&clerk).store(from.clone());

    let talk = async |session: String| {
        let mut committed = 0;
        loop {
            match old.run(&session, "Hi").await {
                Ok(_) => committed += 1,
                Err(Error::SessionBusy) => {}
                Err(Error::SessionMoved) => return Ok(committed),
                Err(error) => return Err(error),
            }
            tokio::time::sleep(millis(3)).await;
        }
    };
    let sessions: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    let mover = async {
        for session in &sessions {
            loop {
                match from.move_to(session, &to).await {
                    Ok(true) => break,
                    Ok(false) | Err(Error::SessionBusy) => tokio::time::sleep(millis(1)).await,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    };
    let (counts, ()) = try_join!(try_join_all(sessions.iter().cloned().map(talk)), mover)?;

    let new = Runner::agent(&clerk).store(to.clone());
    for (session, committed) in sessions.iter().zip(counts) {
        assert_eq!(new.history(session).await?.len(), 2 * committed);
        assert!(!from.move_to(session, &to).await?);
        refusal(old.history(session).await, "has moved");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_move_can_be_repeated_or_reversed_and_overwrites_nothing() -> Result<()> {
    let [from, to] = [MemoryStore::new(), MemoryStore::new()];
    let old = Runner::agent(&echo().0).store(from.clone());
    old.run("s", "Hi").await?;

    // An earlier attempt has got as far as the copy.
    to.import(&from.export("s").await?.unwrap()).await?;
    assert!(from.move_to("s", &to).await?);
    assert!(to.move_to("s", &from).await?);
    assert_eq!(stored(&old).await.len(), 2);

    old.run("t", "Mine").await?;
    old.clone().store(to.clone()).run("t", "Theirs").await?;
    assert!(matches!(from.move_to("t", &to).await, Err(Error::Conflict)));
    assert_eq!(stored_in(&old, "t").await[0], "user: Mine");
    Ok(())
}

#[tokio::test]
async fn a_move_to_the_same_store_is_refused_for_good() -> Result<()> {
    let store = MemoryStore::new();
    let runner = Runner::agent(&echo().0).store(store.clone());
    runner.run("s", "Hi").await?;
    refusal(
        store.move_to("s", &store.clone()).await,
        "the store that it is in",
    );
    runner.run("s", "Hi").await.map(drop)
}
