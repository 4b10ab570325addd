//! Pauses that meet a new message, and approvals as a supervisor needs them.

use callspec::DecisionKind;
use callspec::prelude::*;
use callspec::store::List;
use callspec::testkit::Step;

use crate::common::*;
use crate::{Payment, Shop, pause, rewind};

/// Payments of more than 10 euros need approval.
fn desk(shop: &Shop) -> AgentBuilder {
    shop.clerk(shop.pay().needs_approval_if(|Payment { euros }| euros > 10))
}

#[tokio::test(start_paused = true)]
async fn a_new_message_ends_the_pause_as_a_stop_would() -> Result<()> {
    for next in ["News?", "1", "30"] {
        let shop = Shop::new();
        let runner = Runner::agent(&desk(&shop).build()?);
        let paused = pause(runner.run("s", "5 20").await);
        assert_eq!(runner.paused("s").await?.as_ref(), Some(&paused));
        assert_eq!(
            (&*paused.message.text(), paused.usage.requests),
            ("5 20", 1)
        );

        // The turn commits, fails after an effect, or pauses.
        shop.set_down(true);
        let _ = runner.run("s", next).await;
        let kept = stored(&runner).await;
        assert_eq!(kept[..6], callspec::testkit::transcript(&paused.items));
        assert_eq!(
            kept[4..6],
            ["result: paid 5", "result: Not run: the turn ended first."]
        );
        assert_eq!(last_sent(&shop.engine)[..6], kept[..6]);
        assert!(shop.notes().is_empty());
        assert!(
            runner
                .resume("s", [Decision::approve(&paused.waiting[0].id)])
                .await
                .is_err()
        );
        assert!(!shop.ledger.all().contains(&"debit 20".into()));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_scratch_phase_leaves_only_its_effects() -> Result<()> {
    let shop = Shop::new();
    let runner = flow(&desk(&shop).build()?, |clerk, text| {
        phase("Work", clerk.call(text))
    });
    pause(runner.run("s", "5 20").await);
    runner.run("s", "News?").await?;
    assert_eq!(last_sent(&shop.engine)[0], "user: 5 20");
    assert!(shop.notes()[0].contains("paid 5"));
    assert_eq!(last_sent(&shop.engine).len(), 3);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn after_an_earlier_failure_the_pause_stands_with_or_without_an_id() -> Result<()> {
    let shop = Shop::new();
    let runner = flow(
        &(desk(&shop).build()?, echo().0),
        async |(clerk, echo), text| if text == "fail" { echo } else { clerk }.call(text).await,
    );
    let id = pause(runner.run("s", "20").await).waiting.remove(0).id;
    runner.run("s", "fail").await.unwrap_err();
    runner.run("s", "fail").id("job").await.unwrap_err();
    assert_eq!(stored(&runner).await, NOTHING);
    runner.resume("s", [Decision::approve(id)]).await?;
    assert_eq!(stored(&runner).await.len(), 5);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_tool_is_never_said_not_to_have_run() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner().effect_grace(millis(0));
    runner
        .run("s", "500")
        .timeout(millis(10))
        .await
        .unwrap_err();
    pause(runner.resume("s", []).await);
    runner.run("s", "News?").await?;
    assert!(!last_sent(&shop.engine).concat().contains("Not run"));
    assert!(shop.notes()[0].contains("did not finish"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_runner_can_keep_the_pause_and_refuse_the_message() -> Result<()> {
    let shop = Shop::new();
    let runner = Runner::agent(&desk(&shop).build()?).keep_pause();
    runner.run("s", "1").id("done").await?;
    let id = pause(runner.run("s", "20").id("job").await)
        .waiting
        .remove(0)
        .id;
    for turn in [runner.run("s", "News?"), runner.run("s", "News?").id("new")] {
        assert!(matches!(turn.await, Err(Error::SessionPaused)));
    }
    runner.run("s", "1").id("done").await?;
    pause(runner.run("s", "20").id("job").await);
    runner.resume("s", [Decision::approve(id)]).await?;
    runner.run("s", "News?").await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_supervisor_lists_changes_and_is_on_record() -> Result<()> {
    let shop = Shop::new();
    let runner = Runner::agent(&desk(&shop).build()?);
    let events = Log::new();
    for (session, message) in [("a", "1"), ("b", "20"), ("c", "30"), ("d", "40")] {
        let _ = runner
            .run(session, message)
            .owner(session)
            .on_event(events.handler())
            .await;
    }
    assert!(
        events
            .kinds()
            .ends_with(&["paused".into(), "turn_ended paused".into()])
    );
    let _ = runner
        .clone()
        .journal_ttl(millis(0))
        .run("a", "50")
        .owner("a")
        .await;

    let inbox = runner.waiting(List::first(2)).await?;
    assert_eq!(Vec::from_iter(inbox.iter().map(|it| &it.id)), ["b", "c"]);
    let less =
        Decision::approve_with(&inbox[0].pause.waiting[0].id, json!({ "euros": 15 })).by("sam");
    let resume = || {
        runner
            .resume("b", [less.clone()])
            .owner("b")
            .on_event(events.handler())
    };
    shop.set_down(true);
    refusal(resume().await, "overloaded");
    refusal(
        runner
            .resume("b", [Decision::reject(&inbox[0].pause.waiting[0].id, "")])
            .owner("b")
            .await,
        "already decided",
    );
    shop.set_down(false);
    resume().await?;

    assert_eq!(
        stored_in(&runner, "b").await[2..4],
        [r#"call: pay({"euros":15})"#, "result: paid 15"]
    );
    let decisions = runner.decisions("b").owner("b").await?;
    assert_eq!(decisions.len(), 1);
    assert_eq!(decisions[0].by.as_deref(), Some("sam"));
    assert_eq!(
        decisions[0].kind,
        DecisionKind::ApprovedWith(r#"{"euros":15}"#.into())
    );
    assert_eq!(
        events
            .kinds()
            .iter()
            .filter(|kind| *kind == "decided")
            .count(),
        1
    );
    assert_eq!(runner.waiting(List::first(9)).await?.len(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn changed_arguments_meet_the_guardrails_and_a_step_has_none() -> Result<()> {
    let shop = Shop::new();
    let cap = Guardrail::tool_call("cap", async |call| {
        Ok(if call.arguments.contains("999") {
            Verdict::reject("too much")
        } else {
            Verdict::Pass
        })
    });
    let runner = Runner::agent(&desk(&shop).guardrail(cap).build()?);
    let id = pause(runner.run("s", "20").await).waiting.remove(0).id;
    refusal(
        runner.resume("s", [Decision::approve_with(&id, 7)]).await,
        "a JSON object",
    );
    let reply = runner
        .resume("s", [Decision::approve_with(id, json!({ "euros": 999 }))])
        .await?;
    assert_eq!((&*reply.output, shop.debits()), ("Not run: too much", 0));

    let runner = Runner::flow(|_| step("send", async { Ok(()) }).needs_approval());
    let id = pause(runner.run("s", "Go").await).waiting.remove(0).id;
    refusal(
        runner
            .resume("s", [Decision::approve_with(&id, json!({}))])
            .await,
        "cannot be changed",
    );
    runner.resume("s", [Decision::approve(id)]).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn the_agent_that_paused_answers_the_next_message() -> Result<()> {
    let shop = Shop::new();
    let (front, _) = scripted([Step::call("transfer_to_clerk", "{}")]);
    let clerk = scripted([
        Step::call("pay", r#"{"euros":20}"#),
        Step::text("Still here."),
    ])
    .0;
    let clerk = clerk
        .to_builder()
        .name("Clerk")
        .tool(shop.pay().needs_approval())
        .build()?;

    let runner = Runner::agent(&front.to_builder().handoff(&clerk).build()?);
    pause(runner.run("s", "Pay").await);
    assert_eq!(runner.run("s", "News?").await?.output, "Still here.");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_rewind_takes_a_pause_along() -> Result<()> {
    let shop = Shop::new();
    let runner = Runner::agent(&desk(&shop).build()?);
    runner.run("s", "Hello").await?;
    pause(runner.run("s", "20").await);
    rewind(&runner, 0).await;
    assert_eq!(runner.paused("s").await?, None);
    runner.run("s", "News?").await?;
    assert_eq!(stored(&runner).await.len(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_tool_that_is_rejected_stays_in_doubt() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner().effect_grace(millis(0));
    runner
        .run("s", "500")
        .timeout(millis(10))
        .await
        .unwrap_err();
    let id = pause(runner.resume("s", []).await).waiting.remove(0).id;
    runner.resume("s", [Decision::reject(id, "")]).await?;
    assert_eq!(runner.uncommitted_effects("s").await?.len(), 1);

    let reply = runner.run("s", "500").await?;
    assert!(reply.output.contains("outcome is unknown"), "{reply:?}");
    assert_eq!(shop.debits(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn changed_arguments_that_the_tool_cannot_take_leave_the_pause_standing() -> Result<()> {
    let shop = Shop::new();
    let runner = Runner::agent(&desk(&shop).build()?);
    let id = pause(runner.run("s", "20").await).waiting.remove(0).id;
    let approve = |arguments| runner.resume("s", [Decision::approve_with(&id, arguments)]);
    for misfit in [json!({ "euro": 15 }), json!({ "euros": -15 })] {
        let error = refusal(approve(misfit).await, "do not fit the tool");
        assert!(matches!(error, Error::BadDecision(_)));
    }
    assert_eq!(approve(json!({ "euros": 15 })).await?.output, "paid 15");
    Ok(())
}

#[tokio::test]
async fn ending_a_pause_leaves_its_effects_for_the_next_turn() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner();
    shop.fail(&runner, "Pay 5").await;
    runner.end_pause("s").await?;
    runner.run("s", "Pay 5").await?;
    assert_eq!((shop.debits(), shop.notes().len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn the_id_of_a_paused_turn_runs_afresh_after_a_rewind() -> Result<()> {
    let shop = Shop::new();
    let runner = Runner::agent(&shop.clerk(shop.pay().needs_approval()).build()?);
    runner.run("s", "Hello").await?;
    pause(runner.run("s", "Pay 5").id("t").await);
    let first = runner.turns("s", callspec::Page::oldest(1)).await?;
    runner.rewind("s", &first[0].id).await?;
    pause(runner.run("s", "Pay 6").id("t").await);
    Ok(())
}
