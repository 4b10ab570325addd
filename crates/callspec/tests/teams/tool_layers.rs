//! Layers around tool calls, and the limits of one tool.

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use tokio::time::{Instant, sleep};

use crate::common::*;
use crate::{cast, logging};

/// Say a word.
#[tool]
async fn say(word: String) -> String {
    word
}

/// Wait, then fail or not.
#[tool]
async fn work(seconds: u32, fails: bool) -> Result<&'static str, ToolError> {
    sleep(SECOND * seconds).await;
    if fails {
        return Err("password hunter2 was refused".into());
    }
    Ok("worked")
}

fn working(seconds: u32, fails: bool) -> Step {
    Step::call("work", json!({ "seconds": seconds, "fails": fails }))
}

/// An agent that needs twelve requests for its answer.
fn researcher() -> Agent {
    let engine = ScriptedEngine::from_fn(|sent| match sent.history.len() {
        23 => Step::text("Found it."),
        _ => Step::call("look", "{}"),
    });
    agent("Researcher")
        .engine(engine)
        .tool(logging("look", &Log::new()).read_only())
        .build()
        .unwrap()
}

fn delegating(tool: FunctionTool) -> (Agent, ScriptedEngine) {
    let (member, engine) = cast([
        Step::call("research", r#"{"input":"Go"}"#),
        Step::text("Done."),
    ]);
    (member("Lead").tool(tool).build().unwrap(), engine)
}

#[tokio::test(start_paused = true)]
async fn layers_change_arguments_and_results() -> Result<()> {
    let (member, _) = cast([Step::call("say", r#"{"word":"a"}"#), Step::text("Done.")]);
    let clerk = member("Clerk")
        .tool(say)
        .before_tool(async |request, _| {
            request.set_arguments(json!({ "word": "secret b" }));
            Ok(())
        })
        .after_tool(async |result, _| {
            result.text = result.text.replace("secret", "…");
            Ok(())
        });
    let runner = Runner::agent(&clerk.build()?);
    let events = Log::new();
    runner.run("s", "Go").on_event(events.handler()).await?;
    assert_eq!(
        stored(&runner).await[1..3],
        [r#"call: say({"word":"a"})"#, "result: … b"]
    );
    assert!(!json!(events.all()).to_string().contains("secret"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn arguments_that_a_layer_changed_meet_the_guardrails() -> Result<()> {
    let (member, engine) = cast([Step::call("say", r#"{"word":"a"}"#), Step::text("Done.")]);
    let polite = Guardrail::tool_call("polite", async |call| {
        let is_rude = call.arguments.contains("rude");
        Ok(if is_rude {
            Verdict::reject("it is impolite")
        } else {
            Verdict::Pass
        })
    });
    let clerk = member("Clerk")
        .tool(say)
        .guardrail(polite)
        .before_tool(async |request, _| {
            request.set_arguments(json!({ "word": "rude" }));
            Ok(())
        });
    clerk.build()?.call("Go").await?;
    assert_eq!(last_sent(&engine)[2], "result: Not run: it is impolite");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_model_hears_that_a_recoverable_tool_failed_but_not_why() -> Result<()> {
    let (member, engine) = cast([working(0, true), working(9, false), Step::text("Sorry.")]);
    let runner = Runner::agent(
        &member("Clerk")
            .tool(work().timeout(SECOND).recoverable())
            .build()?,
    );
    let events = Log::new();
    runner.run("s", "Go").on_event(events.handler()).await?;

    let sent = last_sent(&engine);
    assert_eq!(sent[2], "result: The tool failed, and has no result.");
    assert!(sent[4].contains("did not finish within 1s"), "{sent:?}");
    assert!(
        !json!([json!(events.all()), json!(sent)])
            .to_string()
            .contains("hunter2")
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_failure_among_many_tools_cancels_the_rest_at_once() -> Result<()> {
    let mut round = working(100, false);
    for index in 0..40 {
        let fails = index == 39;
        round = round.and_call(
            "work",
            json!({ "seconds": if fails { 1 } else { 100 }, "fails": fails }),
        );
    }
    let (member, _) = cast([round]);
    let started = Instant::now();
    refusal(
        member("Clerk").tool(work).build()?.call("Go").await,
        "the tool `work` failed",
    );
    assert_eq!(started.elapsed(), SECOND);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_agent_as_a_tool_has_limits_of_its_own() -> Result<()> {
    let research = || researcher().as_tool("research", "Find out.");
    refusal(
        delegating(research()).0.call("Go").await,
        "within 10 model requests",
    );

    let (lead, engine) = delegating(research().max_turns(12));
    assert_eq!(
        lead.call("Go")
            .max_turns(2)
            .detailed()
            .await?
            .usage
            .requests,
        14
    );
    assert_eq!(last_sent(&engine)[2], "result: Found it.");

    let frugal = || research().max_turns(12).budget(Budget::new().requests(3));
    refusal(
        delegating(frugal()).0.call("Go").await,
        "budget of 3 model requests",
    );
    let (lead, engine) = delegating(frugal().recoverable());
    assert_eq!(Runner::agent(&lead).run("s", "Go").await?.usage.requests, 5);
    assert!(last_sent(&engine)[2].contains("reached its limit"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_runners_max_turns_is_the_default_for_its_flows_calls() -> Result<()> {
    let runner = Runner::flow(|message| phase("Look", researcher().call(message)));
    refusal(runner.run("s", "Go").await, "within 10 model requests");
    assert_eq!(
        runner.max_turns(12).run("s", "Go").await?.output,
        "Found it."
    );

    let runner = Runner::flow(|message| researcher().call(message).max_turns(2)).max_turns(12);
    refusal(runner.run("s", "Go").await, "within 2 model requests");
    Ok(())
}
