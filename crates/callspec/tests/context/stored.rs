//! What a turn reads of its session, and sessions that 0.1 stored.

use callspec::store::{Change, HISTORY, Write};

use super::*;

/// A session of `turns` turns, in the first format.
async fn old_session(turns: u32, tokens: usize) -> MemoryStore {
    let turn = |number: u32| {
        let items = [
            Item::user(format!("FACT-{number} {}", filler(tokens))),
            Item::assistant("Noted."),
        ];
        Change::put(
            HISTORY,
            number.to_string(),
            json!({ "format": 1, "items": items }).to_string(),
        )
    };
    let store = MemoryStore::new();
    store
        .write(&Write::new("s", (0..turns).map(turn).collect()))
        .await
        .unwrap();
    store
}

#[tokio::test]
async fn an_old_session_starts_from_what_was_sent_before_and_forgets_no_more() -> Result<()> {
    let model = Model::new(100_000);
    let store = old_session(10_003, 10).await;
    assert_eq!(recalled(&model.runner().store(store.clone())).await?, 33);
    assert!(model.last_sent().starts_with("user: FACT-9970 "));
    for number in 0..60 {
        chat(&model.runner().store(store.clone()), number..number + 1).await?;
    }
    assert_eq!(recalled(&model.runner().store(store)).await?, 93);
    assert!(model.summaries().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_old_session_that_is_stuck_answers_again() -> Result<()> {
    for (turns, tokens) in [(40, 500), (3, 20_000)] {
        let model = Model::new(4000).terse();
        let runner = Runner::agent(&model.agent().build()?).store(old_session(turns, tokens).await);
        assert_eq!(recalled(&runner).await?, turns as usize);
        let asked = model.script.sent().len();
        runner.run("s", "Hi").await?;
        assert!(model.script.sent().len() <= asked + 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_cold_start_reads_only_the_checkpoint_and_what_follows() -> Result<()> {
    let (model, store) = (Model::new(4000), MemoryStore::new());
    let runner = model.runner().store(store.clone());
    chat(&runner, 0..25).await?;
    let older = runner.turns("s", callspec::Page::oldest(15)).await?;
    let damage = older
        .iter()
        .map(|turn| Change::put(HISTORY, &turn.id, "unreadable"));
    store.write(&Write::new("s", damage.collect())).await?;
    assert_eq!(recalled(&model.runner().store(store)).await?, 25);
    Ok(())
}

#[tokio::test]
async fn a_session_keeps_its_summary_when_it_moves_or_is_cut_by_hand() -> Result<()> {
    let (model, from, to) = (Model::new(4000), MemoryStore::new(), MemoryStore::new());
    chat(&model.runner().store(from.clone()), 0..25).await?;
    from.move_to("s", &to).await?;
    let runner = model.runner().store(to.clone());
    let paid = model.summaries().len();
    assert_eq!(recalled(&runner).await?, 25);
    for turns in [14, 5] {
        let cut = Change::Cut {
            log: HISTORY.into(),
            after: turns,
        };
        to.write(&Write::new("s", vec![cut])).await?;
        assert_eq!(recalled(&runner).await?, turns as usize);
    }
    assert_eq!(model.summaries().len(), paid);
    Ok(())
}
