//! Summaries through a pause, a crash and a rollback.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use callspec::store::IntoStore;

use super::*;

/// A process that has learned nothing yet. The last file of a job needs approval.
fn process(model: &Model, store: impl IntoStore) -> Runner {
    let guarded = read()
        .read_only()
        .needs_approval_if(|arguments: callspec::Value| arguments["left"] == 1);
    let reader = model.agent().tool(guarded).build().unwrap();
    Runner::agent(&reader).store(store).max_turns(100)
}

async fn approve(runner: &Runner) -> Result<Reply> {
    let pause = runner.paused("s").await?.unwrap();
    runner
        .resume("s", [Decision::approve(&pause.waiting[0].id)])
        .await
}

#[tokio::test]
async fn a_resumed_turn_pays_for_no_summary_twice() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let open = async || SqliteStore::open(folder.path().join("chat.db")).await;
    let model = Model::new(6000);
    process(&model, open().await?)
        .run("s", "next 30 700")
        .or_pause()
        .await?;
    let (sent, summaries) = (model.script.sent().len(), model.summaries().len());
    assert!(summaries >= 4);

    let runner = process(&model, open().await?);
    assert!(checkpoints(&runner).await.is_empty());
    assert_eq!(facts_in(&approve(&runner).await?.output).len(), 30);
    assert!(model.summaries().len() <= summaries + 1);
    assert_eq!(
        model.script.sent().len() - sent,
        1 + model.summaries().len() - summaries
    );
    let usage = runner.turns("s", callspec::Page::newest(1)).await?[0]
        .usage
        .unwrap();
    assert_eq!(
        usage.requests as usize,
        model.script.sent().len() + model.refused.all().len()
    );
    Ok(())
}

#[tokio::test]
async fn a_new_message_keeps_the_summaries_of_the_turn_whose_pause_it_ends() -> Result<()> {
    let (model, store) = (Model::new(6000), MemoryStore::new());
    process(&model, store.clone())
        .run("s", "next 30 700")
        .or_pause()
        .await?;
    let summaries = model.summaries().len();
    for _ in 0..2 {
        assert_eq!(recalled(&process(&model, store.clone())).await?, 29);
    }
    assert!(model.summaries().len() <= summaries + 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_is_cut_short_at_any_moment_carries_on_in_another_process() -> Result<()> {
    let slow = || {
        Model::except(4000, |sent| {
            let lines = sent.transcript();
            Some(reply_to(&lines.join(" "), lines.last()?).after(millis(10)))
        })
    };
    let run = |model: &Model, store: &MemoryStore| {
        let runner = Runner::agent(&model.agent().build().unwrap()).store(store.clone());
        runner.run("s", "next 12 700").id("job").max_turns(20)
    };
    for moment in (5..170).step_by(10) {
        let (model, store) = (slow(), MemoryStore::new());
        let _ = tokio::time::timeout(millis(moment), run(&model, &store).into_future()).await;
        let reply = run(&model, &store).wait_in_line(SECOND).await?;
        assert_eq!(facts_in(&reply.output).len(), 12, "{moment}");
        // The request that was under way is the only one to be made again.
        let asked = Vec::from_iter(model.summaries().iter().map(Sent::transcript));
        let distinct = std::collections::BTreeSet::from_iter(&asked);
        assert!(asked.len() - distinct.len() <= 1, "{moment}");
        assert!(model.script.sent().len() - asked.len() <= 14, "{moment}");
    }
    Ok(())
}

#[tokio::test]
async fn a_turn_that_rolls_back_leaves_no_checkpoint() -> Result<()> {
    static IS_DOWN: AtomicBool = AtomicBool::new(true);
    let model = Model::except(4000, |sent| {
        let is_last = sent
            .tool_result()
            .is_some_and(|text| text.contains("next 0"));
        (is_last && IS_DOWN.load(SeqCst)).then(|| Step::fail("overloaded"))
    });
    let runner = model.runner();
    chat(&runner, 0..2).await?;
    refusal(runner.run("s", "next 9 900").await, "overloaded");
    assert!(!model.summaries().is_empty() && checkpoints(&runner).await.is_empty());
    assert_eq!(recalled(&runner).await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_flow_that_caught_a_message_too_large_takes_the_same_path_again() -> Result<()> {
    let model = Model::new(4000);
    for reader in [model.agent(), model.informed()] {
        let store = MemoryStore::new();
        let process = || {
            let runner = flow(&reader.clone().build().unwrap(), async |reader, _| {
                let first = reader.call(filler(20_000)).isolated().await;
                let second = reader.call("Hi").await?;
                ask::<bool>("Go on?").await?;
                Ok(format!("{} {second}", first.is_err()))
            });
            runner.store(store.clone())
        };
        process().run("s", "Go").or_pause().await?;
        let id = process().paused("s").await?.unwrap().waiting.remove(0).id;
        let reply = process().resume("s", [Decision::answer(id, true)]).await?;
        assert_eq!(reply.output, "true Noted.");
    }
    Ok(())
}

#[tokio::test]
async fn a_layer_that_calls_an_agent_for_every_request_does_not_diverge() -> Result<()> {
    let (model, store) = (Model::new(6000), MemoryStore::new());
    let judge = echo().0;
    let checked = RunConfig::new()
        .before_model(async move |_, _| judge.call("Fine?").isolated().await.map(drop));
    let process = || process(&model, store.clone()).run_config(checked.clone());
    process().run("s", "next 12 900").or_pause().await?;
    assert_eq!(facts_in(&approve(&process()).await?.output).len(), 12);
    Ok(())
}
