//! Stopping a turn while it replays what it had done before a pause.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_stop_at_any_moment_of_a_replay_keeps_the_work_before_the_pause() -> Result<()> {
    let slow = Guardrail::input("slow", async |_| {
        sleep(millis(10)).await;
        Ok(Verdict::Pass)
    });
    let engine = ScriptedEngine::from_fn(|sent| match sent.transcript().len() {
        1 => Step::call("work", "{}"),
        _ => Step::call("confirm", "{}"),
    });
    let confirm = FunctionTool::new("confirm", "Confirm.", async |_: serde_json::Map<_, _>| {
        std::future::pending::<()>().await;
        Ok("confirmed")
    });
    let worker = agent("Worker")
        .engine(engine)
        .guardrail(slow)
        .before_model(async |_, _| {
            sleep(millis(10)).await;
            Ok(())
        })
        .tool(work().read_only())
        .tool(confirm.read_only().needs_approval());
    let runner = Runner::agent(&worker.build()?);
    for moment in 0..60 {
        let session = moment.to_string();
        let running = runner.run(&session, "Go").detach().await?;
        sleep(millis(500)).await;
        runner.steer(&session, "Use staging").await?;
        let approval = approval(running.finish().await);

        stop_after(moment, runner.resume(&session, [approval])).await;
        let kept = stored_in(&runner, &session).await;
        let before_pause = [
            "user: Go",
            "call: work({})",
            "result: worked",
            "user: Use staging",
        ];
        assert_eq!(kept[..kept.len().min(4)], before_pause, "at {moment} ms");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_while_a_replayed_answer_is_checked_keeps_that_answer() -> Result<()> {
    let slow = Guardrail::output("slow", async |_| {
        sleep(millis(100)).await;
        Ok(Verdict::Pass)
    });
    let clerk = agent("Clerk").engine(echo().1).guardrail(slow).build()?;
    let runner = flow(&clerk, async |clerk, message| {
        let answer = clerk.call(message).await?;
        ask::<bool>("Send?").await?;
        Ok(answer)
    });
    let answer = Decision::answer(waiting_id(runner.run("s", "Hi").await), true);
    stop_after(50, runner.resume("s", [answer])).await;
    assert_eq!(stored(&runner).await, ["user: Hi", "assistant: re Hi"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_say_that_an_approved_call_which_has_started_was_not_run() -> Result<()> {
    let alone = Step::call("work", "{}");
    let in_company = Step::call("unknown", "{}").and_call("work", "{}");
    for reply in [alone, in_company] {
        let worker = agent("Worker")
            .engine(ScriptedEngine::new([reply]))
            .tool(work().read_only().needs_approval());
        let runner = Runner::agent(&worker.build()?);
        let approval = approval(runner.run("s", "Go").await);
        stop_after(500, runner.resume("s", [approval])).await;
        let kept = stored(&runner).await.concat();
        assert!(
            kept.starts_with("user: Go") && !kept.contains("Not run"),
            "{kept}"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_keeps_the_furthest_result_of_each_call_in_the_paused_round() -> Result<()> {
    let named = |name: &'static str, time| {
        FunctionTool::new(name, "Work.", move |_: serde_json::Map<_, _>| async move {
            sleep(time).await;
            Ok(name)
        })
        .read_only()
    };
    // Like any layer, it also runs around a result that is replayed.
    let slow_for_b = async |request: &mut callspec::layer::ToolRequest, _: &Scope| {
        if request.call().name == "b" {
            sleep(SECOND).await;
        }
        Ok(())
    };
    let reply = Step::call("a", "{}")
        .and_call("b", "{}")
        .and_call("c", "{}");
    let worker = agent("Worker")
        .engine(ScriptedEngine::new([reply]))
        .tool(named("a", millis(0)))
        .tool(named("b", millis(0)))
        .tool(named("c", SECOND).needs_approval())
        .before_tool(slow_for_b);
    let runner = Runner::agent(&worker.build()?);
    let approval = approval(runner.run("s", "Go").await);
    stop_after(500, runner.resume("s", [approval])).await;
    assert_eq!(stored(&runner).await[4..6], ["result: a", "result: b"]);
    Ok(())
}

fn waiting_id(result: Result<Reply>) -> String {
    let Err(Error::Paused(pause)) = result else {
        panic!("the turn has not paused");
    };
    pause.waiting[0].id.clone()
}

fn approval(result: Result<Reply>) -> Decision {
    Decision::approve(waiting_id(result))
}

async fn stop_after(milliseconds: u64, turn: callspec::Turn) {
    let handle = turn.handle();
    tokio::spawn(async move {
        sleep(millis(milliseconds)).await;
        handle.stop();
    });
    assert!(matches!(turn.await, Err(Error::Stopped)));
}
