//! More to summarise than one turn can pay for.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::*;

fn has_repeated_a_summary(model: &Model) -> bool {
    let asked = Vec::from_iter(model.summaries().iter().map(Sent::transcript));
    BTreeSet::from_iter(&asked).len() < asked.len()
}

#[tokio::test]
async fn each_turn_goes_on_where_the_last_ran_out_of_budget() -> Result<()> {
    for (turns, requests) in [(12, 1), (60, 1), (60, 2)] {
        let (model, store) = (Model::new(4000), MemoryStore::new());
        let process = || model.runner().store(store.clone());
        process().import("s", earlier_turns(turns)).await?;
        let mut failures = 0;
        while let Err(error) = process()
            .budget(Budget::new().requests(requests))
            .run("s", "Hi")
            .watchable()
            .await
        {
            assert!(matches!(error, Error::Budget(_)) && failures < 10);
            assert!(checkpoints(&process()).await.is_empty());
            failures += 1;
        }
        assert!(failures > 0 && !has_repeated_a_summary(&model));
        assert_eq!(recalled(&process()).await?, turns as usize);
        assert!(store.read_all("s", "draft").await?.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn a_provider_that_fails_every_other_request_gets_through_it() -> Result<()> {
    let requests = AtomicU32::new(0);
    let model = Model::except(4000, move |_| {
        (requests.fetch_add(1, SeqCst) % 2 == 1).then(|| Step::fail("slow down"))
    });
    let runner = model.runner();
    runner.import("s", earlier_turns(60)).await?;
    for _ in 0..10 {
        if let Ok(facts) = recalled(&runner).await {
            assert_eq!(facts, 60);
            return Ok(());
        }
    }
    panic!("it is stuck");
}

#[tokio::test]
async fn a_long_one_is_read_once_whatever_fails_on_the_way() -> Result<()> {
    let requests = AtomicU32::new(0);
    let model = Model::except(4000, move |_| {
        (requests.fetch_add(1, SeqCst) == 5).then(|| Step::fail("overloaded"))
    });
    let runner = model.runner();
    runner.import("s", earlier_turns(200)).await?;
    refusal(recalled(&runner).await, "overloaded");
    assert_eq!(recalled(&runner).await?, 200);
    let quotes_first = |sent: &&Sent| sent.prompt().contains("FACT-0 abc");
    assert_eq!(model.summaries().iter().filter(quotes_first).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_turn_that_wraps_up_answers_at_once_and_forgets_nothing_for_good() -> Result<()> {
    let model = Model::new(4000);
    let runner = model.runner();
    runner.import("s", earlier_turns(60)).await?;
    let turn = runner.run("s", "Hi").budget(Budget::new().tokens(1));
    assert!(
        turn.run_config(RunConfig::new().wrap_up())
            .await?
            .is_wrapped_up
    );
    assert_eq!(model.script.sent().len(), 2);
    assert!(model.last_sent().contains("was left out"));
    assert_eq!(recalled(&runner).await?, 60);
    Ok(())
}

#[tokio::test]
async fn the_pieces_of_a_transcript_are_paid_for_once() -> Result<()> {
    let requests = AtomicU32::new(0);
    let scribe = Model::except(2000, move |_| {
        (requests.fetch_add(1, SeqCst) == 6).then(|| Step::fail("overloaded"))
    });
    let own = Model::new(100_000);
    let compaction = Compaction::new().threshold(3000).engine(scribe.clone());
    let runner = Runner::agent(&own.agent().compaction(compaction).build()?);
    runner.import("s", earlier_turns(60)).await?;
    let turn = || runner.run("s", "recall").id("t");
    refusal(turn().await, "overloaded");
    assert_eq!(facts_in(&turn().await?.output).len(), 60);
    let quotes_first = |sent: &&Sent| sent.prompt().contains("FACT-0 abc");
    assert_eq!(scribe.summaries().iter().filter(quotes_first).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_piece_that_the_model_declines_costs_none_of_the_others() -> Result<()> {
    let model = Model::except(4000, |sent| {
        let is_declined = is_summary(sent) && sent.transcript().concat().contains("FACT-30 abc");
        is_declined.then(|| Step::text("I cannot help with that."))
    });
    let runner = model.runner();
    runner.import("s", earlier_turns(200)).await?;
    let facts = recalled(&runner).await?;
    assert!((160..200).contains(&facts), "{facts}");
    Ok(())
}
