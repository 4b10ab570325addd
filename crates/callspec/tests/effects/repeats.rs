//! A model that ignores the note does no harm, and neither does a flow that runs again.

use callspec::prelude::*;
use callspec::testkit::Step;

use crate::common::*;
use crate::{Shop, pause, rewind};

#[tokio::test(start_paused = true)]
async fn the_first_same_call_gets_the_recorded_result_and_a_second_runs_anew() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner();
    shop.fail(&runner, "5 5").await;
    shop.fail(&runner, "5 5").await;
    assert_eq!(shop.debits(), 2);

    let answer = runner.run("s", "5 5 6").await?.output;
    assert_eq!(answer.matches("already ran on").count(), 2, "{answer}");
    assert_eq!(shop.debits(), 3);

    shop.fail(&runner, "7").await;
    assert_eq!(runner.run("s", "insist on 7").await?.output, "paid 7");
    let keys = shop.keys.all();
    assert!(keys.len() == 5 && keys[3] != keys[4]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn arguments_match_however_they_are_spelled_and_need_no_second_approval() -> Result<()> {
    let shop = Shop::new();
    let (base, _) = scripted([
        Step::call("pay", r#"{"euros":5}"#),
        Step::fail("overloaded"),
        Step::call("pay", r#"{ "memo": null, "euros": 5.0 }"#),
    ]);
    let clerk = base
        .to_builder()
        .tool(shop.pay().needs_approval())
        .after_tools(AfterTools::ask_again());
    let runner = Runner::agent(&clerk.clone().build()?);
    let id = pause(runner.run("s", "Pay").await).waiting.remove(0).id;
    refusal(
        runner.resume("s", [Decision::approve(id)]).await,
        "overloaded",
    );

    // The marker is for the model, and stays out of an answer that a tool gives.
    let store = runner.session_store().unwrap().clone();
    let direct =
        Runner::agent(&clerk.after_tools(AfterTools::stop_at_first()).build()?).store(store);
    assert_eq!(direct.run("s", "Pay").await?.output, "paid 5");
    assert_eq!(shop.debits(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn after_an_unknown_outcome_the_model_is_warned_and_a_second_call_has_the_same_key()
-> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner().effect_grace(millis(10));
    refusal(
        runner.run("s", "500").timeout(millis(20)).await,
        "did not finish",
    );
    assert_eq!(runner.run("s", "insist on 500").await?.output, "paid 500");
    assert!(
        last_sent(&shop.engine)
            .concat()
            .contains("its outcome is unknown")
    );
    assert!(shop.notes()[0].contains("did not finish"));
    let keys = shop.keys.all();
    assert!(keys.len() == 2 && keys[0] == keys[1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stopped_turn_in_between_does_not_use_up_the_protection() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner();
    shop.fail(&runner, "5").await;
    let turn = runner.run("s", "Never mind");
    turn.handle().stop();
    refusal(turn.await, "stopped");
    runner.run("s", "5").await?;
    assert_eq!((shop.debits(), shop.notes().len()), (1, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_flow_that_falls_back_on_another_agent_does_not_pay_twice() -> Result<()> {
    let shop = Shop::new();
    let runner = flow(&shop, async |shop, message| {
        let clerk = shop.clerk(shop.pay()).build()?;
        shop.set_down(true);
        clerk.call("5 6").await.unwrap_err();
        shop.set_down(false);
        clerk.call(message).await
    });
    runner.run("s", "5").await?;
    assert_eq!(shop.debits(), 2);
    // No conversation has heard of the other payment yet.
    let open = runner.uncommitted_effects("s").await?;
    assert!(open.len() == 1 && open[0].input.contains('6'), "{open:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_tool_inside_an_agent_inside_a_tool_is_covered() -> Result<()> {
    let shop = Shop::new();
    let delegate = || Step::call("delegate", r#"{"input":"5"}"#);
    let (lead, _) = scripted([
        delegate(),
        Step::fail("overloaded"),
        delegate(),
        Step::text("ok"),
    ]);
    let expert = shop
        .clerk(shop.pay())
        .build()?
        .as_tool("delegate", "Delegate.");
    let runner = Runner::agent(&lead.to_builder().tool(expert).build()?);
    runner.run("s", "Go").await.unwrap_err();
    runner.run("s", "Go").await?;
    assert_eq!(shop.debits(), 1);
    assert_eq!(runner.effects("s").await?.len(), 1);
    Ok(())
}

fn charging(shop: &Shop) -> Runner {
    flow(shop, async |shop, message| {
        let euros = message.len() as u32;
        let paid = step("charge", async { Ok(shop.transfer(euros).await) }).await?;
        if shop.is_down.load(std::sync::atomic::Ordering::SeqCst) {
            let earlier = Scope::current().earlier_effects().len();
            return Err(Error::other(format!("overloaded, after {earlier}")));
        }
        Ok(paid)
    })
}

#[tokio::test(start_paused = true)]
async fn a_step_gives_its_recorded_result_when_the_same_message_comes_again() -> Result<()> {
    let shop = Shop::new();
    let runner = charging(&shop);
    shop.fail(&runner, "a").await;
    shop.set_down(true);
    refusal(runner.run("s", "b").await, "after 1");
    shop.set_down(false);
    assert_eq!(shop.debits(), 2, "another message is another order");

    runner.run("s", "a").await?;
    rewind(&runner, 0).await;
    runner.run("s", "a").await?;
    assert_eq!(shop.debits(), 2);
    runner.run("s", "a").await?;
    assert_eq!(shop.debits(), 3, "after a commit it is a new order");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_step_waits_for_its_message_while_other_turns_succeed() -> Result<()> {
    let shop = Shop::new();
    let runner = charging(&shop);
    let times_paid = |euros: u32| {
        let debits = shop.ledger.all().into_iter();
        debits.filter(|it| *it == format!("debit {euros}")).count()
    };
    shop.fail(&runner, "a").await;
    shop.fail(&runner, "bb").await;
    runner.run("s", "news?").await?;
    runner.run("s", "news?").await?;
    assert!(runner.uncommitted_effects("s").await?.is_empty());

    shop.fail(&runner, "a").await;
    runner.run("s", "news?").await?;
    assert_eq!(runner.run("s", "a").await?.output, "paid 1");
    rewind(&runner, 3).await;
    runner.run("s", "a").await?;
    assert_eq!(times_paid(1), 1);
    runner.run("s", "a").await?;
    assert_eq!(times_paid(1), 2, "after a commit it is a new order");

    // The rewind finds it set aside.
    rewind(&runner, 0).await;
    runner.run("s", "bb").await?;
    assert_eq!(times_paid(2), 1);
    runner.run("s", "bb").await?;
    assert_eq!(times_paid(2), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_step_in_a_step_waits_for_its_message_too() -> Result<()> {
    let shop = Shop::new();
    let runner = flow(&shop, async |shop, message| {
        if message == "news?" {
            return Ok("None.".into());
        }
        step("order", async {
            let paid = step("charge", async { Ok(shop.transfer(1).await) }).await?;
            if shop.is_down.load(std::sync::atomic::Ordering::SeqCst) {
                return Err(Error::other("overloaded"));
            }
            Ok(paid)
        })
        .await
    });
    shop.fail(&runner, "a").await;
    runner.run("s", "news?").await?;
    runner.run("s", "a").await?;
    assert_eq!(shop.debits(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_step_waits_for_its_message_only_as_long_as_a_journal_is_kept() -> Result<()> {
    let shop = Shop::new();
    let runner = charging(&shop).journal_ttl(millis(1));
    shop.fail(&runner, "a").await;
    runner.run("s", "news?").await?;
    // Records have the time of day, which tokio does not pause.
    std::thread::sleep(millis(5));
    runner.run("s", "a").await?;
    assert_eq!(shop.debits(), 3);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_step_with_an_unknown_outcome_asks_a_person() -> Result<()> {
    let shop = Shop::new();
    let runner = charging(&shop).effect_grace(millis(0));
    runner
        .run("s", "long enough")
        .timeout(millis(2))
        .await
        .unwrap_err();
    let pending = pause(runner.run("s", "long enough").await)
        .waiting
        .remove(0);
    assert!(matches!(pending.need, Need::Interrupted { .. }));
    runner.resume("s", [Decision::approve(pending.id)]).await?;
    let keys = shop.keys.all();
    assert!(keys.len() == 2 && keys[0] == keys[1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_runs_again_finds_its_finished_steps() -> Result<()> {
    let shop = Shop::new();
    let bank = shop.clone();
    let in_steps = FunctionTool::new("pay", "Pay.", move |_: crate::Payment| {
        let bank = bank.clone();
        async move {
            step("fee", async { Ok(bank.transfer(1).await) }).await?;
            Ok(step("rest", async { Ok(bank.transfer(500).await) }).await?)
        }
    });
    let runner = Runner::agent(&shop.clerk(in_steps).build()?).effect_grace(millis(10));
    runner.run("s", "5").timeout(millis(20)).await.unwrap_err();
    runner.run("s", "insist on 5").await?;
    assert_eq!(
        shop.ledger.all(),
        [
            "debit 1",
            "credit 1",
            "debit 500",
            "debit 500",
            "credit 500"
        ]
    );
    assert_eq!(shop.keys.all()[1], shop.keys.all()[2]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_retry_carries_on_the_turn_that_failed() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner();
    shop.fail(&runner, "5").await;
    let reply = runner.run("s", "5").retry().await?;
    assert_eq!((&*reply.output, reply.usage.requests), ("paid 5", 1));
    assert_eq!(stored(&runner).await.len(), 5);
    assert!(shop.notes().is_empty());

    runner.run("s", "5").retry().await?;
    assert_eq!(shop.debits(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_effect_is_stored_before_it_runs_and_a_read_only_tool_costs_no_write() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner();
    let running = tokio::spawn(runner.run("s", "500").into_future());
    tokio::time::sleep(millis(100)).await;
    assert_eq!(
        runner.effects("s").await?[0].idempotency_key,
        shop.keys.all()[0]
    );
    running.await??;

    let reader = Runner::agent(&shop.clerk(shop.pay().read_only()).build()?);
    reader.run("s", "1 2").await?;
    for (runner, writes) in [(runner, 3), (reader, 1)] {
        let session = runner.session_store().unwrap().session("s").await?.unwrap();
        assert_eq!(session.version.writes, writes);
    }

    let full = shop.runner().store(MemoryStore::bounded(100));
    refusal(full.run("s", "7").await, "full");
    assert!(!shop.ledger.all().contains(&"debit 7".into()));
    Ok(())
}
