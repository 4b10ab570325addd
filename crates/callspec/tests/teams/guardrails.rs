use callspec::prelude::*;
use callspec::testkit::Step;

use crate::common::*;
use crate::{cast, logging, transfer};

fn unless(is_bad: bool) -> Result<Verdict> {
    Ok(if is_bad {
        Verdict::reject("not allowed")
    } else {
        Verdict::Pass
    })
}

fn no_secrets() -> Guardrail {
    Guardrail::output("no secrets", async |text| unless(text.contains("hunter2")))
}

#[tokio::test(start_paused = true)]
async fn nothing_runs_or_is_stored_before_a_slow_input_guardrail_has_passed() -> Result<()> {
    let ((agent, engine), judge) = (cast([Step::call("work", "{}")]), echo().0);
    let slow = Guardrail::input("judge", move |prompt| {
        let verdict = judge.call(prompt);
        async { unless(verdict.await? == "re bad") }
    });
    let runner = Runner::agent(&agent("A").tool(logging("work", &Log::new())).build()?);
    let turn = runner
        .run("s", "bad")
        .run_config(RunConfig::new().guardrail(slow));
    assert!(matches!(
        refusal(turn.await, "`judge` rejected the input"),
        Error::Guardrail(_)
    ));
    assert_eq!((engine.sent().len(), stored(&runner).await.len()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_handoff_does_not_get_past_the_targets_input_guardrail() -> Result<()> {
    let (agent, _) = cast([transfer("b"), Step::text("unreached")]);
    let b = agent("B")
        .guardrail(Guardrail::input("closed", async |_| unless(true)))
        .build()?;
    refusal(agent("A").handoff(&b).build()?.call("Hi").await, "`closed`");
    Ok(())
}

#[tokio::test]
async fn rejected_text_is_never_streamed_shown_or_stored() -> Result<()> {
    let (agent, _) = cast([
        Step::text("It is hunter2"),
        Step::call("hunter2", "{}"),
        Step::text("It is safe"),
    ]);
    let guarded = agent("A")
        .guardrail(no_secrets())
        .tool(logging("hunter2", &Log::new()).read_only())
        .after_tools(AfterTools::stop_at_first());
    let runner = flow(&guarded.build()?, |agent, message| async move {
        let answer = phase("P", agent.call(message).stream()).persist().await;
        Ok(answer.unwrap_or_else(|error| format!("{error:?}")))
    });
    for _ in 0..2 {
        let events = Log::new();
        let reply = runner.run("s", "Hi").on_event(events.handler()).await?;
        let shown = Vec::from_iter(
            events
                .all()
                .into_iter()
                .filter(|e| !matches!(e.kind, EventKind::ToolCall { .. })),
        );
        assert!(!format!("{shown:?} {reply:?}").contains("hunter2"));
    }
    let events = Log::new();
    runner.run("s", "Hi").on_event(events.handler()).await?;
    assert_eq!(events.text(), "It is safe");
    assert_eq!(stored(&runner).await, ["user: Hi", "assistant: It is safe"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn stop_keeps_nothing_that_an_output_guardrail_has_not_seen() -> Result<()> {
    let (agent, _) = cast([Step::text("It is hunter2").then_hang()]);
    let runner = Runner::agent(&agent("A").guardrail(no_secrets()).build()?);
    let turn = runner.run("s", "Hi");
    let handle = turn.handle();
    let mut events = turn.events();
    while tokio::time::timeout(SECOND, events.next()).await.is_ok() {}
    handle.stop();
    assert!(matches!(events.finish().await, Err(Error::Stopped)));
    assert_eq!(stored(&runner).await, ["user: Hi"]);
    Ok(())
}

#[tokio::test]
async fn a_rejected_tool_call_is_not_run_and_the_model_is_told() -> Result<()> {
    let ((agent, engine), ran) = (
        cast([
            Step::call("wipe", "{}").and_call("read", "{}"),
            Step::text("ok"),
        ]),
        Log::new(),
    );
    let read_only = Guardrail::tool_call("read only", async |call| unless(call.name == "wipe"));
    agent("A")
        .tools([logging("wipe", &ran), logging("read", &ran)])
        .guardrail(read_only)
        .build()?
        .call("Hi")
        .await?;
    assert_eq!(ran.all(), ["read"]);
    assert_eq!(last_sent(&engine)[3], "result: Not run: not allowed");
    Ok(())
}

#[tokio::test]
async fn a_second_run_config_keeps_the_guardrails_of_the_first() {
    let (agent, _) = echo();
    let strict = || {
        RunConfig::new().guardrail(Guardrail::input("closed", async |_| {
            Ok(Verdict::reject("no"))
        }))
    };
    let other = || RunConfig::new().max_handoffs(1);
    let runner = Runner::agent(&agent);
    for result in [
        agent
            .call("Hi")
            .run_config(strict())
            .run_config(other())
            .detailed()
            .await,
        runner
            .run("s", "Hi")
            .run_config(strict())
            .run_config(other())
            .await,
        runner
            .clone()
            .run_config(strict())
            .run_config(other())
            .run("s", "Hi")
            .await,
    ] {
        assert!(matches!(result, Err(Error::Guardrail(_))), "{result:?}");
    }
}
