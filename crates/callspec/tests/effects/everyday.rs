//! Turns that do not commit, after a tool has changed the world.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Sent, Step};
use tokio::time::sleep;

type Count = Arc<AtomicUsize>;
type Switch = Arc<AtomicBool>;

#[data]
struct Nothing {}

fn on() -> Switch {
    Arc::new(AtomicBool::new(true))
}

/// A tool that changes the world, takes `millis`, and then says "<name> done".
fn effect(name: &'static str, runs: &Count, millis: u64) -> FunctionTool {
    let runs = runs.clone();
    FunctionTool::new(name, "Does it.", move |Nothing {}| {
        runs.fetch_add(1, SeqCst);
        async move {
            sleep(Duration::from_millis(millis)).await;
            Ok(format!("{name} done"))
        }
    })
}

/// Whether a request mentions `text`, in whatever form.
fn tells(sent: &Sent, text: &str) -> bool {
    sent.instructions.contains(text) || sent.transcript().iter().any(|line| line.contains(text))
}

/// A model that calls each tool that it does not know to be done. While `down`, it fails after a
/// tool's result.
fn careful(tools: &'static [&'static str], down: &Switch) -> ScriptedEngine {
    let down = down.clone();
    ScriptedEngine::from_fn(move |sent| {
        if sent.tool_result().is_some() && down.load(SeqCst) {
            return Step::fail("overloaded");
        }
        match tools
            .iter()
            .find(|tool| !tells(sent, &format!("{tool} done")))
        {
            Some(tool) => Step::call(tool, "{}"),
            None => Step::text("All done."),
        }
    })
}

#[track_caller]
fn waiting(result: Result<Reply>) -> String {
    match result {
        Err(Error::Paused(pause)) => pause.waiting[0].id.clone(),
        other => panic!("no pause: {:?}", other.map(|reply| reply.output)),
    }
}

#[tokio::test]
async fn a_message_sent_again_after_an_outage_does_not_pay_twice() -> Result<()> {
    let (paid, down) = (Count::default(), on());
    let clerk = agent("Clerk")
        .engine(careful(&["refund"], &down))
        .tool(effect("refund", &paid, 0));
    let runner = Runner::agent(&clerk.build()?);
    runner.run("s", "Pay me back.").await.unwrap_err();
    assert_eq!(
        runner.history("s").await?.len(),
        0,
        "the history is still rolled back"
    );
    down.store(false, SeqCst);
    runner.run("s", "Pay me back.").await?;
    assert_eq!(paid.load(SeqCst), 1);
    Ok(())
}

#[tokio::test]
async fn a_new_message_keeps_what_the_paused_turn_said_and_did() -> Result<()> {
    let (paid, mailed) = (Count::default(), Count::default());
    let engine = careful(&["refund", "mail"], &Switch::default());
    let mail = effect("mail", &mailed, 0).needs_approval();
    let clerk = agent("Clerk")
        .engine(engine.clone())
        .tool(effect("refund", &paid, 0))
        .tool(mail);
    let runner = Runner::agent(&clerk.build()?);
    waiting(
        runner
            .run("s", "Pay order 4711 back, and write to me.")
            .await,
    );
    let before = engine.sent().len();
    waiting(runner.run("s", "Any news?").await);
    assert!(tells(&engine.sent()[before], "order 4711"));
    assert_eq!((paid.load(SeqCst), mailed.load(SeqCst)), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_rejected_message_leaves_the_pause_alone() -> Result<()> {
    let paid = Count::default();
    let no_spam = Guardrail::input("no spam", |item: Item| async move {
        Ok(if item.text().contains("spam") {
            Verdict::reject("it is spam")
        } else {
            Verdict::Pass
        })
    });
    let clerk = agent("Clerk")
        .engine(careful(&["refund"], &Switch::default()))
        .guardrail(no_spam);
    let runner = Runner::agent(
        &clerk
            .tool(effect("refund", &paid, 0).needs_approval())
            .build()?,
    );
    let id = waiting(runner.run("s", "Pay me back.").await);
    runner.run("s", "spam").await.unwrap_err();
    runner.resume("s", [Decision::approve(id)]).await?;
    assert_eq!(paid.load(SeqCst), 1);
    Ok(())
}

#[tokio::test]
async fn an_approval_that_met_an_outage_can_be_sent_again() -> Result<()> {
    let (paid, down) = (Count::default(), on());
    let clerk = agent("Clerk").engine(careful(&["refund"], &down));
    let runner = Runner::agent(
        &clerk
            .tool(effect("refund", &paid, 0).needs_approval())
            .build()?,
    );
    let id = waiting(runner.run("s", "Pay me back.").await);
    assert!(
        runner
            .resume("s", [Decision::approve(&id)])
            .await
            .unwrap_err()
            .is_retryable()
    );
    down.store(false, SeqCst);
    runner.resume("s", [Decision::approve(&id)]).await?;
    assert_eq!(paid.load(SeqCst), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_keeps_a_finished_tool_whose_sibling_still_runs() -> Result<()> {
    let paid = Count::default();
    let engine = ScriptedEngine::from_fn(|sent| match tells(sent, "refund done") {
        true => Step::text("All done."),
        false => Step::call("refund", "{}").and_call("look_up", "{}"),
    });
    let clerk = agent("Clerk")
        .engine(engine)
        .tool(effect("refund", &paid, 0));
    let runner = Runner::agent(
        &clerk
            .tool(effect("look_up", &Count::default(), 400))
            .build()?,
    );
    let turn = runner.run("s", "Pay me back.");
    let handle = turn.handle();
    tokio::spawn(async move {
        sleep(Duration::from_millis(100)).await;
        handle.stop();
    });
    turn.await.unwrap_err();
    runner.run("s", "Go on.").await?;
    assert_eq!(paid.load(SeqCst), 1);
    Ok(())
}

#[tokio::test]
async fn a_flow_that_caught_one_failure_resumes_after_another() -> Result<()> {
    let (paid, down) = (Count::default(), on());
    let primary = agent("Primary")
        .engine(ScriptedEngine::from_fn(|_| Step::fail("overloaded")))
        .build()?;
    let backup = agent("Backup")
        .engine(ScriptedEngine::from_fn(|_| Step::text("Notes.")))
        .build()?;
    let team = (primary, backup, paid.clone(), down.clone());
    let runner = Runner::flow_with(
        team,
        |(primary, backup, paid, down), message: String| async move {
            let notes = match primary.call(&message).await {
                Ok(notes) => notes,
                Err(_) => backup.call(&message).await?,
            };
            step("pay", async { Ok(paid.fetch_add(1, SeqCst)) }).await?;
            if down.load(SeqCst) {
                Err(Error::other("the shop's database is away"))
            } else {
                Ok(notes)
            }
        },
    );
    runner.run("s", "Go.").id("job").await.unwrap_err();
    down.store(false, SeqCst);
    runner.run("s", "Go.").id("job").await?;
    assert_eq!(paid.load(SeqCst), 1);
    Ok(())
}

#[tokio::test]
async fn an_id_asks_again_for_the_reply_that_ended_its_last_run() -> Result<()> {
    let engine = ScriptedEngine::new([
        Step::text("Half").finish(callspec::engine::Finish::Truncated),
        Step::text("Whole."),
    ]);
    let runner = Runner::agent(&agent("Writer").engine(engine).build()?);
    runner.run("s", "Write.").id("job").await.unwrap_err();
    assert_eq!(runner.run("s", "Write.").id("job").await?.output, "Whole.");
    Ok(())
}

#[tokio::test]
async fn webhooks_that_failed_in_an_outage_are_all_answered_when_they_come_again() -> Result<()> {
    let down = on();
    let is_down = down.clone();
    let engine = ScriptedEngine::from_fn(move |_| match is_down.load(SeqCst) {
        true => Step::fail("overloaded"),
        false => Step::text("Noted."),
    });
    let runner = Runner::agent(&agent("Clerk").engine(engine).build()?);
    for id in ["a", "b", "c"] {
        runner.run("s", id).id(id).await.unwrap_err();
    }
    down.store(false, SeqCst);
    for id in ["a", "b", "c"] {
        runner.run("s", id).id(id).await?;
    }
    assert_eq!(runner.history("s").await?.len(), 6);
    Ok(())
}
