//! Long chats and long jobs.

use callspec::engine::Finish;
use callspec::testkit::transcript;

use super::*;

#[tokio::test]
async fn nothing_is_forgotten_below_the_threshold() -> Result<()> {
    let model = Model::new(1_000_000);
    let runner = Runner::agent(&model.agent().build()?);
    chat(&runner, 0..100).await?;
    assert_eq!(recalled(&runner).await?, 100);
    assert!(model.summaries().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_chat_keeps_every_fact_and_its_prefix_changes_only_at_a_summary() -> Result<()> {
    let model = Model::new(8000);
    let events = Log::new();
    let runner = model.runner().on_event(events.handler());
    chat(&runner, 0..100).await?;
    assert_eq!(recalled(&runner).await?, 100);
    assert_eq!(runner.history("s").await?.len(), 202);
    assert!(model.refused.all().is_empty());
    assert!((4..=7).contains(&model.summaries().len()));
    assert_eq!(count(&events, "summarised"), model.summaries().len());

    for pair in model.script.sent().windows(2) {
        let is_extension = pair[1].transcript().starts_with(&pair[0].transcript());
        assert_eq!(is_extension, !is_summary(&pair[0]));
        assert_eq!(pair[0].tools, pair[1].tools);
    }
    Ok(())
}

#[tokio::test]
async fn a_job_keeps_its_message_and_newest_round_word_for_word() -> Result<()> {
    let model = Model::new(8000);
    let runner = model.runner().max_turns(61);
    let reply = runner.run("s", "next 60 700").await?;
    assert_eq!(facts_in(&reply.output).len(), 60);
    assert_eq!(reply.items.len(), 122);
    assert_eq!(reply.usage.requests as usize, 61 + model.summaries().len());
    for sent in model
        .script
        .sent()
        .iter()
        .skip(1)
        .filter(|sent| !is_summary(sent))
    {
        assert!(sent.transcript().contains(&"user: next 60 700".into()));
        assert!(sent.tool_result().unwrap().ends_with(&filler(700)));
    }

    let paid = model.summaries().len();
    let cold = model
        .runner()
        .store(runner.session_store().unwrap().clone());
    assert_eq!(recalled(&cold).await?, 60);
    assert!(model.summaries().len() <= paid + 1);
    Ok(())
}

#[tokio::test]
async fn a_window_is_learned_from_a_refusal_with_or_without_a_number() -> Result<()> {
    for model in [Model::new(8000), Model::new(8000).terse()] {
        let runner = Runner::agent(&model.agent().build()?).max_turns(100);
        chat(&runner, 0..80).await?;
        runner.run("s", "next 40 900").await?;
        assert_eq!(recalled(&runner).await?, 120);
        assert!(
            (1..=2).contains(&model.refused.all().len()),
            "{:?}",
            model.refused.all()
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_call_outside_any_turn_is_summarised_too() -> Result<()> {
    let model = Model::new(4000);
    let answer = model
        .agent()
        .build()?
        .call("next 30 500")
        .max_turns(31)
        .await?;
    assert_eq!(facts_in(&answer).len(), 30);
    assert!(model.summaries().len() < 10);
    Ok(())
}

#[tokio::test]
async fn a_server_that_cuts_replies_off_and_never_refuses_does_not_stick() -> Result<()> {
    let model = Model::except(1_000_000, |sent| {
        let is_full = sent.transcript().concat().len() > 8000;
        is_full.then(|| Step::text("No").finish(Finish::Truncated))
    });
    let runner = Runner::agent(&model.agent().build()?);
    chat(&runner, 0..30).await?;
    assert_eq!(recalled(&runner).await?, 30);
    Ok(())
}

#[tokio::test]
async fn with_a_history_window_it_forgets_and_never_pays() -> Result<()> {
    let model = Model::new(4000);
    let runner = Runner::agent(&model.agent().build()?).history_window(40);
    chat(&runner, 0..30).await?;
    assert!(model.summaries().is_empty());
    assert!(model.last_sent().contains("was left out"));
    assert_eq!(transcript(&runner.history("s").await?).len(), 60);
    Ok(())
}

#[tokio::test]
async fn switched_off_it_passes_the_refusal_on() -> Result<()> {
    let runner = Model::new(1000)
        .runner()
        .run_config(RunConfig::new().compaction(Compaction::off()));
    refusal(chat(&runner, 0..10).await, "too long");
    Ok(())
}

#[tokio::test]
async fn any_mix_of_sizes_processes_and_rewinds_keeps_every_fact() -> Result<()> {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let window = random.u64(3000..9000);
        let model = if random.bool() {
            Model::new(window).terse()
        } else {
            Model::new(window)
        };
        let store = MemoryStore::new();
        let process = || Runner::agent(&model.agent().build().unwrap()).store(store.clone());
        let mut runners = [process(), process()];
        let mut facts = Vec::new();
        for number in 0..40 {
            let runner = &mut runners[random.usize(..2)];
            match random.u32(..10) {
                0 => *runner = process(),
                1 if facts.len() > 3 => {
                    let newest = runner.turns("s", callspec::Page::newest(3)).await?;
                    runner.rewind("s", &newest[2].id).await?;
                    facts.truncate(facts.len() - 2);
                }
                _ => {}
            }
            let size = random.usize(..window as usize / 4);
            let reads = format!("next {} {} ", random.u32(1..5), random.u64(..window * 2));
            let reads = if random.u32(..4) == 0 { &reads } else { "" };
            facts.push(format!("FACT-{number}"));
            let turn = runner.run("s", format!("FACT-{number} {} {reads}", filler(size)));
            turn.await
                .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            let seen = model.last_sent();
            let mut seen = facts_in(&seen);
            seen.retain(|fact| !fact.starts_with("FACT-file"));
            assert_eq!(
                seen,
                facts.iter().map(String::as_str).collect(),
                "seed {seed}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_turn_with_a_history_window_does_not_make_other_runners_forget() -> Result<()> {
    let (model, store) = (Model::new(4000), MemoryStore::new());
    let runner = || model.runner().store(store.clone());
    let warm = runner();
    chat(&warm, 0..30).await?;
    let windowed = runner().history_window(2);
    chat(&windowed, 30..33).await?;
    assert_eq!(recalled(&windowed).await?, 2);
    assert_eq!(
        (recalled(&warm).await?, recalled(&runner()).await?),
        (33, 33)
    );
    Ok(())
}
