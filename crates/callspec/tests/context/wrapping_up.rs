//! Calls that reach a limit, and keep their work.

use super::*;

fn wrapping_up(model: &Model) -> Runner {
    model.runner().run_config(RunConfig::new().wrap_up())
}

#[tokio::test]
async fn at_any_limit_there_is_one_last_request_with_no_tools_and_a_commit() -> Result<()> {
    let budget = Budget::new();
    for (max_turns, budget, rounds) in [
        (3, budget, 3),
        (99, budget.requests(3), 3),
        (99, budget.tool_calls(3), 3),
        (99, budget.tokens(1000), 4),
    ] {
        let model = Model::new(100_000);
        let events = Log::new();
        let runner = wrapping_up(&model)
            .max_turns(max_turns)
            .budget(budget)
            .on_event(events.handler());
        let turn = || runner.run("s", "next 9 100").id("job");
        let reply = turn().await?;
        assert!(reply.is_wrapped_up && turn().await?.is_wrapped_up);
        assert_eq!(
            facts_in(&stored(&runner).await.concat()).len(),
            rounds,
            "{budget:?}"
        );
        let sent = model.script.sent();
        let bare = Vec::from_iter(sent.iter().filter(|sent| sent.tools.is_empty()));
        assert!(bare.len() == 1 && bare[0].prompt().contains("reached its limit"));
        assert_eq!(count(&events, "wrapping_up"), 1);
        assert!(
            !stored(&runner)
                .await
                .concat()
                .contains("Note from the application")
        );
        assert!(!runner.run("s", "Hi").await?.is_wrapped_up);
    }
    Ok(())
}

#[tokio::test]
async fn a_last_reply_that_calls_a_tool_all_the_same_runs_none() -> Result<()> {
    let model = Model::except(100_000, |_| {
        Some(Step::text("More.").and_call("read", r#"{"left":1,"tokens":1}"#))
    });
    let reply = wrapping_up(&model).max_turns(2).run("s", "Go").await?;
    assert_eq!((&*reply.output, reply.usage.tool_calls), ("More.", 2));
    Ok(())
}

#[tokio::test]
async fn a_flow_gets_to_its_answer_and_a_resumed_one_to_the_same() -> Result<()> {
    let model = Model::new(4000);
    let runner = flow(&model.informed().build()?, async |reader, message| {
        phase("Research", reader.call("next 50 500 ")).await?;
        ask::<bool>("Enough?").await?;
        phase("Answer", reader.call(message)).persist().await
    });
    let runner = runner
        .max_turns(99)
        .budget(Budget::new().tokens(20_000))
        .run_config(RunConfig::new().wrap_up());
    runner.run("s", "Go").or_pause().await?;
    let asked = model.script.sent().len();
    let id = runner.paused("s").await?.unwrap().waiting.remove(0).id;
    assert!(
        runner
            .resume("s", [Decision::answer(id, true)])
            .await?
            .is_wrapped_up
    );
    assert_eq!(model.script.sent().len(), asked + 1);
    Ok(())
}

#[tokio::test]
async fn a_flow_that_loops_cannot_outrun_its_budget() -> Result<()> {
    let model = Model::new(100_000);
    let runner: Runner = flow(&model.informed().build()?, async |reader, _| {
        loop {
            reader.call("Again").isolated().await?;
        }
    });
    let turn = runner.run("s", "Go").budget(Budget::new().requests(3));
    assert!(matches!(
        turn.run_config(RunConfig::new().wrap_up()).await,
        Err(Error::Budget(_))
    ));
    assert_eq!(model.script.sent().len(), 7);
    Ok(())
}

#[tokio::test]
async fn sub_agents_that_find_the_budget_spent_do_not_cost_the_turn() -> Result<()> {
    let ask = json!({ "input": "Hi" });
    let many = (0..9).fold(Step::text(""), |step, _| step.and_call("helper", &ask));
    let (boss, _) = scripted([many, Step::text("So far."), Step::text("Sorry.")]);
    let boss = boss
        .to_builder()
        .tool(echo().0.as_tool("helper", "Helps."))
        .build()?;
    let runner = flow(&boss, async |boss, message| {
        phase("Work", boss.call(&message)).await?;
        phase("Answer", boss.call(message)).persist().await
    });
    let turn = runner.run("s", "Go").budget(Budget::new().tokens(10));
    assert_eq!(
        turn.run_config(RunConfig::new().wrap_up()).await?.output,
        "Sorry."
    );
    Ok(())
}

#[tokio::test]
async fn a_last_reply_that_is_cut_off_still_commits_the_work() -> Result<()> {
    let half = Step::text("So f").finish(callspec::engine::Finish::Truncated);
    let model = Model::except(100_000, move |sent| {
        sent.tools.is_empty().then(|| half.clone())
    });
    let runner = wrapping_up(&model).max_turns(3);
    assert_eq!(runner.run("s", "next 9 100").await?.output, "So f");
    assert_eq!(facts_in(&stored(&runner).await.concat()).len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_budget_may_run_out_at_any_point_of_a_summary() -> Result<()> {
    for requests in 1..20 {
        let compaction = Compaction::new().window(8000).engine(Model::new(1500));
        let reader = Model::new(8000).agent().compaction(compaction).build()?;
        let runner = Runner::agent(&reader)
            .max_turns(99)
            .run_config(RunConfig::new().wrap_up());
        let reply = runner
            .run("s", "next 50 900")
            .budget(Budget::new().requests(requests))
            .await?;
        assert!(reply.is_wrapped_up && reply.usage.requests == requests + 1);
    }
    Ok(())
}
