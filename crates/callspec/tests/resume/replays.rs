use callspec::prelude::*;
use callspec::testkit::Step;

use crate::common::*;
use crate::{amounts, pay, payer};

#[tokio::test(start_paused = true)]
async fn an_id_carries_on_at_the_first_unfinished_step_and_then_gives_the_stored_reply()
-> Result<()> {
    let paid = Log::new();
    let clocks = Log::new();
    let (base, engine) = scripted([
        Step::call("pay", r#"{"euros":5}"#),
        Step::fail("down"),
        Step::text("Paid"),
    ]);
    let runner = flow(
        &(base.to_builder().tool(pay(&paid)).build()?, clocks.clone()),
        |(agent, clocks), message| async move {
            clocks.push(step("clock", async { Ok(fastrand::u64(..)) }).await?);
            agent.call(message).stream().await
        },
    );
    refusal(runner.run("s", "Pay").id("t1").await, "down");
    assert_eq!(stored(&runner).await, NOTHING);

    let events = Log::new();
    let reply = runner
        .run("s", "Pay")
        .id("t1")
        .on_event(events.handler())
        .await?;
    assert_eq!(
        (reply.usage.requests, clocks.all()[0]),
        (1, clocks.all()[1])
    );
    let live = events
        .all()
        .into_iter()
        .zip(events.kinds())
        .filter(|(event, _)| !event.replayed)
        .map(|(_, kind)| kind);
    assert_eq!(
        Vec::from_iter(live).join(", "),
        "turn_started, text_delta, usage, agent_result, call_ended ok, turn_ended ok"
    );

    let again = runner.run("s", "Pay").id("t1").await?;
    assert_eq!(
        (again.output, again.items, again.agent),
        (reply.output, reply.items, reply.agent)
    );
    assert_eq!(
        (
            engine.sent().len(),
            amounts(&paid),
            stored(&runner).await.len()
        ),
        (3, vec![5], 4)
    );
    refusal(
        runner.run("s", "Pay more").id("t1").await,
        "another message",
    );

    let store = runner.session_store().unwrap();
    assert_eq!(store.logs("s").await?, ["effects", "history", "receipts"]);
    assert_eq!(
        store.session("s").await?.unwrap().metadata,
        r#"{"$effects":0}"#
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn other_instructions_are_fine_and_another_prompt_or_path_diverges_uncaught() -> Result<()> {
    let paid = Log::new();
    let store = MemoryStore::new();
    let version =
        |label: &'static str, prompt: &'static str, instructions: &str, succeeds: bool| {
            let agent = payer(pay(&paid))
                .0
                .to_builder()
                .instructions(instructions)
                .build()
                .unwrap();
            let runner = flow(&agent, move |agent, _| async move {
                let answer = phase(label, agent.call(prompt)).await.unwrap_or_default();
                if succeeds {
                    Ok(answer)
                } else {
                    Err(Error::other("a bug"))
                }
            });
            runner.store(store.clone()).run("s", "Go").id("t")
        };
    refusal(version("Pay", "5", "Old", false).await, "a bug");
    refusal(
        version("Pay", "6", "Old", true).await,
        r#"diverged from its journal: phase "Pay" #1 > call "Payer" #1"#,
    );
    assert!(matches!(
        version("Renamed", "5", "Old", true).await,
        Err(Error::Diverged(_))
    ));
    assert_eq!(version("Pay", "5", "New", true).await?.output, "paid 5");
    assert_eq!(amounts(&paid), [5]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_overtaken_or_expired_turn_that_has_acted_is_not_run_afresh() -> Result<()> {
    let (agent, engine) = echo();
    let runner = flow(&agent, async |agent, message| {
        step("send", async { Ok(()) }).await?;
        agent.call(message).await
    });
    for (session, later) in [
        ("a", runner.run("a", "Hi")),
        ("b", runner.run("b", "Hi").id("other")),
    ] {
        runner.run(session, "fail").id("t").await.unwrap_err();
        later.await?;
        refusal(runner.run(session, "fail").id("t").await, "overtaken");
    }
    let runner = runner.journal_ttl(millis(0));
    runner.run("c", "fail").id("t").await.unwrap_err();
    refusal(runner.run("c", "fail").id("t").await, "expired");
    assert_eq!(engine.sent().len(), 5);
    refusal(
        Runner::storeless_agent(&agent).run("s", "Hi").id("d").await,
        "needs a runner with a store",
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn metadata_that_a_step_set_and_a_failure_that_was_caught_are_replayed() -> Result<()> {
    let (agent, engine) = scripted([
        Step::fail("primary down"),
        Step::text("spare"),
        Step::fail("later"),
        Step::text("end"),
    ]);
    let runner = flow(&agent, |agent, _| async move {
        step("tag", async { Scope::current().set_metadata("tag", 1) }).await?;
        let first = match agent.call("primary").await {
            Err(error) if error.is_retryable() => agent.call("spare").await?,
            answer => answer?,
        };
        Ok(format!(
            "{first} {} {}",
            agent.call("last").await?,
            json!(Scope::current().metadata())
        ))
    });
    refusal(
        runner.run("s", "Go").id("t").metadata("given", 2).await,
        "later",
    );
    assert_eq!(
        runner.resume("s", []).await?.output,
        r#"spare end {"given":2,"tag":1}"#
    );
    assert_eq!(engine.sent().len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_journal_of_format_1_resumes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for store in database::every_store(&folder).await? {
        check_journal_of_format_1(store).await?;
    }
    Ok(())
}

async fn check_journal_of_format_1(store: std::sync::Arc<dyn SessionStore>) -> Result<()> {
    let paid = Log::new();
    store.import(include_str!("paused-1.json")).await?;
    let (agent, engine) =
        payer(pay(&paid).needs_approval_if(|crate::Payment { euros }| euros > 10));
    let runner = Runner::agent(&agent).store(store);
    let pending = &runner.paused("s").await?.unwrap().waiting[0];
    assert_eq!(
        runner
            .resume("s", [Decision::approve(&pending.id)])
            .await?
            .output,
        "paid 1, paid 20"
    );
    assert_eq!((amounts(&paid), engine.sent().len()), (vec![20], 1));
    Ok(())
}
