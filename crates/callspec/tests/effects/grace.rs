//! Effects that outlive their turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callspec::layer::{Layer, ModelRequest, ModelResponse, Next};
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use callspec::{BoxFuture, EffectOutcome};
use futures_util::TryFutureExt;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep, timeout};

use crate::common::*;
use crate::{Payment, Shop};

#[derive(Debug, Clone, Copy)]
enum Cut {
    Stop,
    Drop,
    Timeout,
}

/// Cuts a turn short after 100 ms, and checks that it returns at once.
async fn cut_short(runner: &Runner, message: &str, cut: Cut) -> Log<Event> {
    let events = Log::new();
    let started = Instant::now();
    let turn = runner.run("s", message).stream().on_event(events.handler());
    match cut {
        Cut::Drop => assert!(timeout(millis(100), turn).await.is_err()),
        Cut::Timeout => assert!(turn.timeout(millis(100)).await.is_err()),
        Cut::Stop => {
            let handle = turn.handle();
            let stop = async {
                sleep(millis(100)).await;
                handle.stop();
            };
            refusal(callspec::join!(turn.into_future(), stop).0, "stopped");
        }
    }
    assert_eq!(started.elapsed(), millis(100), "{cut:?}");
    events
}

#[tokio::test(start_paused = true)]
async fn a_tool_finishes_and_the_next_turn_waits_for_it_in_any_process() -> Result<()> {
    for cut in [Cut::Stop, Cut::Drop, Cut::Timeout] {
        for is_elsewhere in [false, true] {
            let shop = Shop::new();
            let runner = shop.runner().lease_ttl(millis(300));
            cut_short(&runner, "5000", cut).await;
            sleep(millis(1)).await;

            let store = runner.session_store().unwrap().clone();
            let next = if is_elsewhere {
                shop.runner().store(store)
            } else {
                runner
            };
            assert!(
                next.run("s", "5000").await?.output.ends_with("paid 5000"),
                "{cut:?}"
            );
            assert_eq!(shop.ledger.all(), ["debit 5000", "credit 5000"]);
            assert!(shop.notes()[0].contains("paid 5000"));
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn after_ten_seconds_it_is_cancelled_and_counts_as_unknown() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner();
    cut_short(&runner, "60000", Cut::Drop).await;
    let started = Instant::now();
    runner.flush().await;
    assert_eq!(started.elapsed(), 10 * SECOND);
    sleep(60 * SECOND).await;
    assert_eq!(shop.ledger.all(), ["debit 60000"]);
    assert_eq!(
        runner.effects("s").await?[0].outcome,
        EffectOutcome::Unknown
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_read_only_tool_is_cancelled_at_once() {
    let shop = Shop::new();
    let runner = Runner::agent(&shop.clerk(shop.pay().read_only()).build().unwrap());
    cut_short(&runner, "500", Cut::Stop).await;
    sleep(SECOND).await;
    assert_eq!(shop.ledger.all(), ["debit 500"]);
}

#[tokio::test(start_paused = true)]
async fn an_id_gets_the_result_that_came_after_its_timeout() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner();
    runner
        .run("s", "500")
        .id("job")
        .timeout(millis(100))
        .await
        .unwrap_err();
    assert_eq!(runner.run("s", "500").id("job").await?.output, "paid 500");
    assert_eq!(shop.debits(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_step_finishes_while_the_calls_beside_it_end_and_nothing_follows_it() -> Result<()> {
    for cut in [Cut::Stop, Cut::Drop, Cut::Timeout] {
        let shop = Shop::new();
        let (talker, engine) = echo();
        let runner = flow(&(shop.clone(), talker), async |(shop, talker), _| {
            let bank = shop.clone();
            let spawned =
                callspec::spawn(step("other", async move { Ok(bank.transfer(400).await) }));
            let paying = phase("Pay", async {
                step("charge", async { Ok(shop.transfer(500).await) }).await?;
                shop.ledger.push("the flow went on".into());
                talker.call("next").await
            });
            let talking = try_join_all([phase("Talk", talker.call("hang").stream()).persist()]);
            Ok(try_join!(paying, talking, spawned)?.0)
        });
        let events = cut_short(&runner, "Go", cut).await;
        let kinds = events.kinds();
        let count = |word| kinds.iter().filter(|kind| kind.contains(word)).count();
        assert_eq!(count("_started"), count("_ended"), "{kinds:?}");
        assert!(kinds.last().unwrap().starts_with("turn_ended"));

        runner.flush().await;
        assert_eq!(
            shop.ledger.all()[2..],
            ["credit 400", "credit 500"],
            "{cut:?}"
        );
        assert_eq!((engine.sent().len(), events.kinds()), (1, kinds));
        for effect in runner.uncommitted_effects("s").await? {
            assert!(matches!(effect.outcome, EffectOutcome::Finished(_)));
        }
        if let Cut::Stop = cut {
            assert_eq!(stored(&runner).await, ["user: Go", "assistant: so far"]);
        }
    }
    Ok(())
}

/// Agents that pay 5 euros with their tool, and then 500 in a step inside their call.
fn clerks_with_a_step(shop: &Shop) -> Vec<(&'static str, AgentBuilder)> {
    let bank = shop.clone();
    let charge = move || {
        let bank = bank.clone();
        async move {
            step("charge", async { Ok(bank.transfer(500).await) }).await?;
            bank.ledger.push("the call went on".into());
            Ok(())
        }
    };
    let clerk = || shop.clerk(shop.pay());
    let in_layer = clerk().layer(ChargeBesideReply(shop.clone()));
    let in_hook = clerk().hook({
        let charge = charge.clone();
        move |hook| {
            let charging = matches!(hook, Hook::AgentEnd { .. }).then(&charge);
            async { OptionFuture::from(charging).await.unwrap_or(Ok(())) }
        }
    });
    let in_guardrail = clerk().guardrail(Guardrail::output("audit", {
        let charge = charge.clone();
        move |_| charge().map_ok(|()| Verdict::Pass)
    }));
    let lookup = FunctionTool::new("look", "Look.", move |_: Payment| charge().err_into());
    let rounds = [
        Step::call("pay", json!({ "euros": 5 })),
        Step::call("look", json!({ "euros": 0 })),
    ];
    let in_tool = clerk()
        .engine(ScriptedEngine::new(rounds))
        .tool(lookup.read_only());
    vec![
        ("layer", in_layer),
        ("hook", in_hook),
        ("guardrail", in_guardrail),
        ("read-only tool", in_tool),
    ]
}

/// After a tool round it runs a step, and beside that a request that starts 200 ms later.
struct ChargeBesideReply(Shop);

impl Layer for ChargeBesideReply {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        if request.history().len() == 1 {
            return next.run(request);
        }
        Box::pin(async move {
            let charging = step("charge", async { Ok(self.0.transfer(500).await) });
            let asking = async {
                sleep(millis(200)).await;
                next.run(request).await
            };
            Ok(try_join!(charging, asking)?.1)
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_inside_a_call_finishes_while_the_call_ends_at_once() -> Result<()> {
    let cuts = [Cut::Stop, Cut::Drop, Cut::Timeout];
    for (cut, index) in cuts
        .into_iter()
        .flat_map(|cut| (0..4).map(move |it| (cut, it)))
    {
        let shop = Shop::new();
        let (place, clerk) = clerks_with_a_step(&shop).swap_remove(index);
        let runner = Runner::agent(&clerk.build()?);
        let events = cut_short(&runner, "5", cut).await;
        let kinds = events.kinds();
        let count = |word| kinds.iter().filter(|kind| kind.contains(word)).count();
        assert_eq!(count("_started"), count("_ended"), "{place}: {kinds:?}");
        assert!(kinds.last().unwrap().starts_with("turn_ended"));

        let requests = shop.engine.sent().len();
        runner.flush().await;
        let ledger = shop.ledger.all();
        assert_eq!(ledger[2..], ["debit 500", "credit 500"], "{place}, {cut:?}");
        assert_eq!(
            (shop.engine.sent().len(), events.kinds()),
            (requests, kinds)
        );
        let effects = runner.effects("s").await?;
        assert_eq!(
            effects[1].outcome,
            EffectOutcome::Finished(r#""paid 500""#.into())
        );
        if let Cut::Stop = cut {
            assert!(
                stored(&runner).await.contains(&"result: paid 5".into()),
                "{place}"
            );
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_reply_beside_a_step_in_a_layer_ends_with_the_turn() -> Result<()> {
    let shop = Shop::new();
    let replies = [
        Step::call("pay", json!({ "euros": 5 })),
        Step::text("Too late.").after(millis(200)),
    ];
    let clerk = shop.clerk(shop.pay()).engine(ScriptedEngine::new(replies));
    let runner = Runner::agent(&clerk.layer(ChargeBesideReply(shop.clone())).build()?);
    let events = Log::new();
    let turn = runner.run("s", "5").stream().on_event(events.handler());
    assert!(turn.timeout(millis(300)).await.is_err());
    runner.flush().await;
    assert_eq!(shop.ledger.all().last().unwrap(), "credit 500");
    assert!(events.kinds().last().unwrap().starts_with("turn_ended"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_read_only_tool_beside_a_step_is_cancelled_at_once() -> Result<()> {
    let shop = Shop::new();
    let bank = shop.clone();
    let resource = Arc::new(tokio::sync::Mutex::new(()));
    let held = resource.clone();
    let pay = FunctionTool::new("pay", "Pay.", move |Payment { euros }| {
        let bank = bank.clone();
        let held = held.clone();
        async move {
            match euros {
                500 => Ok(step("charge", async { Ok(bank.transfer(euros).await) }).await?),
                _ => {
                    let _held = held.lock().await;
                    Ok(bank.transfer(euros).await)
                }
            }
        }
    });
    let runner = Runner::agent(&shop.clerk(pay.read_only()).build()?);
    cut_short(&runner, "200 500", Cut::Stop).await;
    assert!(resource.try_lock().is_ok());
    runner.flush().await;
    assert_eq!(shop.ledger.all()[2..], ["credit 500"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_step_that_waits_for_a_person_does_not_hold_the_session() -> Result<()> {
    let runner = Runner::flow(async |_| step("confirm", ask::<String>("Sure?")).repeatable().await);
    let started = Instant::now();
    let question = crate::pause(runner.run("s", "Go").await).waiting.remove(0);
    let resumed = runner.resume("s", [Decision::answer(question.id, "Yes")]);
    assert_eq!(resumed.await?.output, "Yes");
    assert!(started.elapsed() < millis(1000));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_tool_can_use_its_turn_until_it_has_finished() -> Result<()> {
    let shop = Shop::new();
    let bank = shop.clone();
    let busy = FunctionTool::new("pay", "Pay.", move |_: Payment| {
        let bank = bank.clone();
        async move {
            callspec::spawn(async {
                sleep(SECOND).await;
                Ok(())
            })
            .await?;
            Scope::current().set_metadata("paid", true)?;
            let memo = echo().0.call("memo").await?;
            Ok(step("send", async { Ok(bank.transfer(1).await) }).await? + " " + &memo)
        }
    });
    let runner = Runner::agent(&shop.clerk(busy).build()?);
    cut_short(&runner, "5", Cut::Stop).await;
    assert!(
        runner
            .run("s", "5")
            .await?
            .output
            .ends_with("paid 1 re memo")
    );
    assert_eq!(shop.debits(), 1);
    let session = runner.session_store().unwrap().session("s").await?.unwrap();
    assert!(session.metadata.contains(r#""paid":true"#) && !session.metadata.contains("$grace"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_sibling_that_fails_does_not_cut_an_effect_in_half() -> Result<()> {
    /// Fail.
    #[tool]
    async fn broken() -> Result<(), ToolError> {
        sleep(millis(10)).await;
        Err("it broke".into())
    }
    let shop = Shop::new();
    let (base, _) = scripted([Step::call("pay", r#"{"euros":500}"#).and_call("broken", "{}")]);
    let runner = Runner::agent(&base.to_builder().tool(shop.pay()).tool(broken).build()?);
    refusal(runner.run("s", "Go").await, "it broke");
    runner.flush().await;
    let outcomes: Vec<_> = runner
        .effects("s")
        .await?
        .into_iter()
        .map(|it| it.outcome)
        .collect();
    assert_eq!(
        outcomes,
        [
            EffectOutcome::Finished("paid 500".into()),
            EffectOutcome::Failed
        ]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_keeps_finished_tools_one_by_one() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner();
    cut_short(&runner, "5 500", Cut::Stop).await;
    let kept = stored(&runner).await;
    assert_eq!(kept[4], "result: paid 5");
    assert!(kept[5].contains("may or may not"));

    runner.run("s", "News?").await?;
    let note = shop.notes().concat();
    assert!(
        note.contains("paid 500") && !note.contains(r#"{"euros":5}"#),
        "{note}"
    );
    Ok(())
}

#[tokio::test]
async fn copies_of_a_blocking_tool_never_run_at_once_and_flush_waits() -> Result<()> {
    let [running, most] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let slow = {
        let running = running.clone();
        let most = most.clone();
        FunctionTool::blocking("pay", "Pay.", move |_: Payment| {
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(millis(1000));
            Ok(running.fetch_sub(1, SeqCst))
        })
    };
    let runner = Runner::agent(&Shop::new().clerk(slow.clone()).build()?).effect_grace(millis(10));
    for message in ["1", "2", "3"] {
        runner
            .run("s", message)
            .timeout(millis(50))
            .await
            .unwrap_err();
    }
    runner.flush().await;
    assert_eq!(running.load(SeqCst), 0);

    // Nor within one turn, after the tool's own timeout.
    let pay = |euros| Step::call("pay", json!({ "euros": euros }));
    let (base, _) = scripted([pay(1), pay(2), pay(3), Step::text("ok")]);
    let runner = Runner::agent(
        &base
            .to_builder()
            .tool(slow.timeout(millis(20)).recoverable())
            .build()?,
    );
    runner.run("s", "Go").await?;
    runner.flush().await;
    assert_eq!((running.load(SeqCst), most.load(SeqCst)), (0, 1));
    Ok(())
}
