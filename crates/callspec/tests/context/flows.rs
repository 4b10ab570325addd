//! Summaries in phases, parallel calls, handoffs and sub-agents.

use super::*;

#[tokio::test]
async fn scratch_work_never_reaches_the_sessions_summary() -> Result<()> {
    let model = Model::new(6000);
    let runner = flow(&model.informed().build()?, async |reader, message| {
        phase("Research", reader.call("next 6 900 ")).await?;
        phase("Answer", reader.call(message)).persist().await
    });
    chat(&runner, 0..30).await?;
    let checkpoints = checkpoints(&runner).await;
    assert!(!checkpoints.is_empty() && !checkpoints.concat().contains("FACT-file"));
    assert_eq!(recalled(&runner).await?, 30);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn parallel_calls_share_one_summary() -> Result<()> {
    let model = Model::except(6000, |sent| {
        is_summary(sent).then(|| Step::text("<summary>Much.</summary>").after(SECOND))
    });
    let runner = flow(&model.informed().build()?, async |reader, message| {
        try_join_all((0..5).map(|number| reader.call(format!("{number} {message}")).snapshot()))
            .await?;
        reader.call(message).await
    });
    chat(&runner, 0..20).await?;
    assert_eq!(model.summaries().len(), 1);
    assert_eq!(checkpoints(&runner).await.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_handoff_to_a_smaller_window_summarises_in_pieces() -> Result<()> {
    let small = Model::new(3000);
    let large = Model::except(100_000, |sent| {
        (sent.prompt() == "recall").then(|| Step::call("transfer_to_small", "{}"))
    });
    let team = large
        .informed()
        .handoff(&small.agent().name("Small").build()?);
    let runner = Runner::agent(&team.build()?);
    chat(&runner, 0..60).await?;
    runner.run("s", "recall").await?;
    assert_eq!(facts_in(&small.last_sent()).len(), 60);
    assert!(small.summaries().len() >= 6 && small.refused.all().len() == 1);
    assert_eq!(recalled(&runner).await?, 60);
    Ok(())
}

#[tokio::test]
async fn a_sub_agent_and_a_given_history_get_private_summaries() -> Result<()> {
    let inner = Model::new(4000);
    let helper = inner.informed().build()?;
    let (boss, _) = scripted([
        Step::call("helper", json!({ "input": "next 20 500 " })),
        Step::text("Done."),
    ]);
    let boss = boss
        .to_builder()
        .tool(helper.as_tool("helper", "Reads.").max_turns(30))
        .build()?;
    let runner = flow(&(boss, helper), async |(boss, helper), message| {
        let given = History::from_iter((0..40).flat_map(|number| {
            [
                Item::user(format!("FACT-{number} {}", filler(250))),
                Item::assistant("Noted."),
            ]
        }));
        let answer = helper.call("recall").history(given).snapshot().await?;
        assert_eq!(facts_in(&answer).len(), 40);
        boss.call(message).await
    });
    runner.run("s", "Go").await?;
    assert_eq!(facts_in(&stored(&runner).await[2]).len(), 20);
    assert!(checkpoints(&runner).await.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_flow_that_keeps_no_answer_still_commits_the_sessions_summary() -> Result<()> {
    let model = Model::new(4000);
    let runner = flow(&model.informed().build()?, |reader, message| {
        phase("Look", reader.call(message))
    });
    runner
        .import(
            "s",
            (0..30).map(|number| Item::user(format!("FACT-{number} {}", filler(250)))),
        )
        .await?;
    assert_eq!(recalled(&runner).await?, 30);
    let paid = model.summaries().len();
    assert_eq!(recalled(&runner).await?, 30);
    assert_eq!(model.summaries().len(), paid);
    Ok(())
}

#[tokio::test]
async fn what_a_handoffs_filter_hides_does_not_get_through_in_the_sessions_summary() -> Result<()> {
    let target = Model::new(4000);
    let hide = Handoff::to(&target.agent().build()?).filter(|mut items| {
        items.retain(|item| !item.text().contains("FACT-0 "));
        items
    });
    let front = Model::except(4000, |sent| {
        (sent.prompt() == "Go").then(|| Step::call("transfer_to_reader", "{}"))
    });
    let clerk = agent("Clerk").engine(front.clone()).handoff(hide).build()?;
    let events = Log::new();
    let runner = Runner::agent(&clerk).on_event(events.handler());
    chat(&runner, 0..20).await?;
    runner.run("s", "Go").await?;
    assert!(!target.last_sent().contains("FACT-0") && target.last_sent().contains("was left out"));
    assert_eq!(count(&events, "left_out"), 1);
    Ok(())
}

#[tokio::test]
async fn the_model_reads_of_earlier_effects_word_for_word() -> Result<()> {
    let model = Model::except(4000, |sent| match sent.tool_result() {
        Some(_) => Some(Step::fail("overloaded")),
        None => (sent.prompt() == "Pay").then(|| Step::call("read", r#"{"left":77,"tokens":1}"#)),
    });
    let compaction = Compaction::new().window(4000);
    let payer = agent("Payer")
        .engine(model.clone())
        .tool(read())
        .compaction(compaction);
    let runner = Runner::agent(&payer.build()?);
    chat(&runner, 0..8).await?;
    refusal(runner.run("s", "Pay").await, "overloaded");
    runner.run("s", filler(700)).await?;
    assert_eq!(model.summaries().len(), 1);
    assert!(model.last_sent().contains("FACT-file77 next"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_summary_keeps_steering_messages_and_the_round_before_them() -> Result<()> {
    let model = Model::except(4000, |sent| {
        let rounds = facts_in(&sent.transcript().concat()).len();
        let call = Step::call("read", json!({ "left": rounds + 1, "tokens": 900 }));
        (!is_summary(sent)).then(|| {
            if rounds < 8 {
                call.after(millis(100))
            } else {
                Step::text("Done.")
            }
        })
    });
    let runner = model.runner();
    let running = runner.run("s", "Work").detach().await?;
    tokio::time::sleep(millis(50)).await;
    for round in 0..8 {
        runner.steer("s", format!("Rule {round}")).await?;
        tokio::time::sleep(millis(100)).await;
    }
    running.finish().await?;

    assert!(!model.summaries().is_empty());
    let requests = model.script.sent().into_iter().filter(|it| !is_summary(it));
    for (round, request) in requests.skip(1).enumerate() {
        let lines = request.transcript();
        assert!(
            lines[lines.len() - 2].starts_with("result: "),
            "round {round}"
        );
        assert!(lines.contains(&"user: Rule 0".into()), "round {round}");
    }
    Ok(())
}
