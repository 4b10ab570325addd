use callspec::Call;
use callspec::engine::Finish;
use callspec::error::Fault;
use callspec::prelude::*;
use callspec::testkit::{Step, transcript};

use crate::common::*;

#[tokio::test]
async fn nothing_runs_until_it_is_awaited() -> Result<()> {
    let (agent, engine) = echo();
    let call = agent.call("a").stream();
    let runner = Runner::agent(&agent);
    drop((
        phase("p", agent.call("b")).into_future(),
        runner.run("s", "c").events(),
        call.clone().into_future(),
    ));
    tokio::task::yield_now().await;
    assert!(engine.sent().is_empty());
    assert_eq!(call.await?, "re a");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_order_of_modifiers_does_not_matter() -> Result<()> {
    let mut modifiers: [fn(Call) -> Call; 6] = [
        Call::stream,
        Call::silent,
        Call::isolated,
        Call::snapshot,
        |call| call.max_turns(1),
        |call| call.run_config(RunConfig::new().model("other")),
    ];
    for seed in 0..20 {
        fastrand::Rng::with_seed(seed).shuffle(&mut modifiers);
        let ((agent, engine), events) = (echo(), Log::new());
        let runner = flow(&agent, move |agent, message| async move {
            agent.call(message).silent().await?;
            modifiers
                .iter()
                .fold(agent.call("aside"), |call, modify| modify(call))
                .await
        });
        runner.run("s", "Hi").on_event(events.handler()).await?;
        let sent = engine.sent().pop().unwrap();
        assert_eq!(
            (sent.transcript(), &*sent.model, sent.stream),
            (vec!["user: aside".into()], "other", true)
        );
        assert_eq!(stored(&runner).await, ["user: Hi", "assistant: re Hi"]);
        assert_eq!(events.text(), "");
    }
    Ok(())
}

#[tokio::test]
async fn configuration_merges_from_agent_to_runner_to_turn_to_call() -> Result<()> {
    let (base, engine) = echo();
    let settings = |settings| RunConfig::new().settings(settings);
    let own = ModelSettings::new()
        .temperature(0.1)
        .effort(Effort::Low)
        .extra("x", json!({ "a": 1 }));
    let agent = base.to_builder().model("own").settings(own).build()?;
    let runner = flow(&agent, move |agent, message| {
        agent
            .call(message)
            .run_config(settings(ModelSettings::new().temperature(0.9)))
    });
    let runner = runner.run_config(
        settings(ModelSettings::new().max_output_tokens(5).temperature(0.5)).model("runner"),
    );
    runner
        .run("s", "Hi")
        .run_config(settings(ModelSettings::new().extra("x", json!({ "b": 2 }))))
        .await?;

    let merged = ModelSettings::new()
        .temperature(0.9)
        .effort(Effort::Low)
        .max_output_tokens(5);
    assert_eq!(
        engine.sent()[0].settings,
        merged.extra("x", json!({ "a": 1, "b": 2 }))
    );
    assert_eq!(engine.sent()[0].model, "runner");
    Ok(())
}

#[tokio::test]
async fn a_given_history_is_sent_whole_and_details_come_with_the_output() -> Result<()> {
    let (agent, engine) = echo();
    let past: History = (0..100)
        .flat_map(|n| [Item::user(format!("q{n}")), Item::assistant("a")])
        .collect();
    let reply = agent.call("Hi").history(&past).detailed().await?;
    assert_eq!(engine.sent()[0].history.len(), 201);
    assert_eq!(transcript(&reply.items), ["user: Hi", "assistant: re Hi"]);
    assert_eq!(
        (
            reply.agent.as_deref(),
            reply.usage.requests,
            reply.usage.total_tokens()
        ),
        (Some("Echo"), 1, 15)
    );
    Ok(())
}

#[tokio::test]
async fn a_cut_refused_or_endless_reply_is_an_error_that_carries_what_arrived() {
    if !under_caps() {
        return;
    }
    let (agent, _) =
        scripted([Finish::Truncated, Finish::Refused].map(|end| Step::text("Half").finish(end)));
    assert!(
        matches!(agent.call("a").await, Err(Error::Truncated(partial)) if partial.text == "Half")
    );
    assert!(
        matches!(agent.call("a").await, Err(Error::Refused(partial)) if partial.text == "Half")
    );

    let (agent, engine) = scripted((0..99).map(|_| Step::call("absent", "{}")));
    let error = agent.call("a").await.unwrap_err();
    assert!(
        matches!(error, Error::MaxTurns(_))
            && error.fault() == Fault::Limit
            && !error.is_retryable()
    );
    assert_eq!(
        (engine.sent().len(), error.partial().unwrap().items.len()),
        (10, 21)
    );
}

#[tokio::test]
async fn errors_say_whose_fault_they_are_and_give_the_applications_own_back() {
    let (agent, engine) = echo();
    let overloaded = agent.call("fail").await.unwrap_err();
    assert!(overloaded.fault() == Fault::Provider && overloaded.is_retryable());
    assert_eq!(
        refusal(agent.call(" \n").await, "empty").fault(),
        Fault::Caller
    );
    assert_eq!(engine.sent().len(), 1);

    let runner = Runner::<()>::flow(|_| phase("p", async { Err(Error::other(std::fmt::Error)) }));
    assert!(
        runner
            .run("s", "Hi")
            .await
            .unwrap_err()
            .downcast_ref::<std::fmt::Error>()
            .is_some()
    );
}

#[test]
fn calls_and_turns_block_without_a_runtime() -> Result<()> {
    let (agent, engine) = echo();
    assert_eq!(agent.call("a").blocking()?, "re a");
    let runner = Runner::agent(&agent);
    runner.run("s", "b").blocking()?;
    runner.run("s", "c").blocking()?;
    assert_eq!(
        last_sent(&engine),
        ["user: b", "assistant: re b", "user: c"]
    );
    Ok(())
}
