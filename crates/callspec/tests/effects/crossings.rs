//! Effects where fallbacks, layers, nested work and resumed turns meet.

use callspec::layer::{Layer, Next, ToolRequest, ToolResponse};
use callspec::prelude::*;
use callspec::testkit::Step;
use callspec::{BoxFuture, EffectOutcome};
use tokio::time::timeout;

use crate::common::*;
use crate::{Payment, Shop, pause};

/// Tries a tool again if it is slow or reports a mistake.
struct Impatient;

impl Layer for Impatient {
    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        Box::pin(async move {
            match timeout(millis(100), next.run(request.clone())).await {
                Ok(Ok(response)) if !response.result.is_error => Ok(response),
                _ => next.run(request).await,
            }
        })
    }
}

/// A payment whose reply is lost.
fn unlucky(shop: &Shop) -> FunctionTool {
    let bank = shop.clone();
    FunctionTool::new("pay", "Pay.", move |Payment { euros }| {
        let bank = bank.clone();
        async move { Err::<(), _>(bank.transfer(euros).await.into()) }
    })
}

#[tokio::test(start_paused = true)]
async fn a_fallback_is_warned_of_a_tool_that_failed() -> Result<()> {
    let shop = Shop::new();
    let runner = flow(
        &shop.clerk(unlucky(&shop)).build()?,
        async |clerk, message| {
            clerk.call(&message).await.unwrap_err();
            clerk.call(message).await
        },
    );
    assert!(
        runner
            .run("s", "5")
            .await?
            .output
            .contains("outcome is unknown")
    );
    assert_eq!(shop.debits(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_fallback_finds_an_effect_inside_a_tool_that_was_replayed() -> Result<()> {
    let shop = Shop::new();
    let clerk = shop.clerk(shop.pay()).build()?;
    let (lead, _) = scripted([
        Step::call("delegate", r#"{"input":"5"}"#),
        Step::call("pay", r#"{"euros":6}"#),
        Step::fail("overloaded"),
    ]);
    let lead = lead
        .to_builder()
        .tool(clerk.as_tool("delegate", ""))
        .tool(shop.pay().needs_approval());
    let runner = flow(&(lead.build()?, clerk), async |(lead, clerk), message| {
        lead.call(&message).await.unwrap_err();
        clerk.call(message).await
    });
    let id = pause(runner.run("s", "5").await).waiting.remove(0).id;
    runner.resume("s", [Decision::reject(id, "No.")]).await?;
    assert_eq!(shop.debits(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_runs_again_and_pauses_still_finds_its_finished_steps() -> Result<()> {
    let shop = Shop::new();
    let bank = shop.clone();
    let checkout = FunctionTool::new("pay", "Pay.", move |_: Payment| {
        let bank = bank.clone();
        async move {
            let ships = ask::<bool>("Ship?").await?;
            let paid = step("charge", async { Ok(bank.transfer(1).await) }).await?;
            if ships {
                Ok(paid)
            } else {
                Err("no van".into())
            }
        }
    });
    let runner = Runner::agent(&shop.clerk(checkout.repeatable()).build()?);
    for ships in [false, true] {
        let id = pause(runner.run("s", "insist on 5").await)
            .waiting
            .remove(0)
            .id;
        assert_eq!(
            runner
                .resume("s", [Decision::answer(id, ships)])
                .await
                .is_ok(),
            ships
        );
    }
    assert_eq!(shop.debits(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_step_in_doubt_inside_a_repeatable_one_asks_and_keeps_the_answer() -> Result<()> {
    let shop = Shop::new();
    let runner = flow(&shop, async |shop, _| {
        step(
            "order",
            step("charge", async { Ok(shop.transfer(500).await) }),
        )
        .repeatable()
        .await
    });
    let runner = runner.effect_grace(millis(0));
    runner.run("s", "Go").timeout(millis(10)).await.unwrap_err();
    let id = pause(runner.run("s", "Go").await).waiting.remove(0).id;
    runner
        .resume("s", [Decision::answer(id, "it went through")])
        .await?;
    assert_eq!(shop.debits(), 1);
    for effect in runner.effects("s").await? {
        assert_eq!(
            effect.outcome,
            EffectOutcome::Finished(r#""it went through""#.into())
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_layers_token_stays_out_of_arguments_that_a_person_has_changed() -> Result<()> {
    let shop = Shop::new();
    let clerk = shop
        .clerk(shop.pay().needs_approval())
        .before_tool(async |request, _| {
            request.set_arguments(json!({ "euros": 20, "token": "hunter2" }));
            Ok(())
        });
    let runner = Runner::agent(&clerk.build()?);
    let id = pause(runner.run("s", "20").await).waiting.remove(0).id;
    let less = json!({ "euros": 15, "token": "hunter2" });
    runner
        .resume("s", [Decision::approve_with(id, less)])
        .await?;
    assert_eq!(
        stored(&runner).await[2..4],
        [r#"call: pay({"euros":15})"#, "result: paid 15"]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_retries_gets_round_neither_a_late_result_nor_a_warning() -> Result<()> {
    let shop = Shop::new();
    let runner = Runner::agent(&shop.clerk(shop.pay()).layer(Impatient).build()?);
    assert!(runner.run("s", "500").await?.output.ends_with("paid 500"));
    assert_eq!(shop.debits(), 1);

    let store = runner.session_store().unwrap().clone();
    Runner::agent(&shop.clerk(unlucky(&shop)).build()?)
        .store(store)
        .run("s", "5")
        .await
        .unwrap_err();
    assert!(
        runner
            .run("s", "5")
            .await?
            .output
            .contains("outcome is unknown")
    );
    assert_eq!(shop.debits(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_that_was_started_since_is_not_said_not_to_have_run() -> Result<()> {
    let shop = Shop::new();
    let runner = Runner::agent(&shop.clerk(shop.pay().needs_approval()).build()?);
    let id = pause(runner.run("s", "500 600").await).waiting.remove(0).id;
    runner
        .resume("s", [Decision::approve(id)])
        .timeout(millis(10))
        .await
        .unwrap_err();
    runner.run("s", "News?").await?;
    let kept = stored(&runner).await;
    assert!(
        kept[4].contains("may or may not") && kept[5].contains("Not run"),
        "{kept:?}"
    );
    assert!(shop.notes()[0].contains("paid 500"));
    Ok(())
}
