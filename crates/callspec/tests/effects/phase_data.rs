//! An effect on record has its result, but not the phase data that it had set.

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

use crate::common::*;
use crate::rewind;

fn set_price(runs: &Log<String>) -> Result<()> {
    let scope = Scope::current();
    runs.push(scope.idempotency_key().unwrap());
    scope.set_phase_data(7_u32)
}

fn price() -> Result<String> {
    Ok(format!("{:?}", Scope::current().phase_data::<u32>()))
}

/// An agent that calls a tool which sets the price. Then it answers, or with `fail` fails.
fn quoter(runs: &Log<String>) -> Agent {
    let runs = runs.clone();
    let quote = FunctionTool::new(
        "quote",
        "Quote.",
        move |_: serde_json::Map<String, serde_json::Value>| {
            std::future::ready(set_price(&runs).map(|()| "Quoted.").map_err(Into::into))
        },
    );
    let engine = ScriptedEngine::from_fn(|sent| match sent.tool_result() {
        None => Step::call("quote", "{}"),
        Some(_) if sent.prompt() == "fail" => Step::fail("overloaded"),
        Some(result) => Step::text(result),
    });
    agent("Quoter").engine(engine).tool(quote).build().unwrap()
}

#[tokio::test]
async fn a_regenerated_turn_neither_repeats_the_effect_nor_reads_its_data_as_missing() -> Result<()>
{
    for message in ["step", "tool"] {
        let runs = Log::new();
        let runner = flow(&runs, async |runs, message| {
            echo().0.call(&*message).await?;
            phase("Quote", async {
                match &*message {
                    "step" => step("quote", async { set_price(&runs) }).await?,
                    _ => drop(quoter(&runs).call("Quote").await?),
                }
                price()
            })
            .await
        });
        assert_eq!(runner.run("s", message).await?.output, "Some(7)");
        rewind(&runner, 0).await;
        refusal(runner.run("s", message).await, "had set phase data");
        assert_eq!(runs.all().len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_read_only_step_sets_its_data_again() -> Result<()> {
    let runner = flow(&echo().0, async |echo, message| {
        echo.call(message).await?;
        phase("Quote", async {
            let quote = async { Scope::current().set_phase_data(7_u32) };
            step("quote", quote).read_only().await?;
            price()
        })
        .await
    });
    runner.run("s", "Go").await?;
    rewind(&runner, 0).await;
    assert_eq!(runner.run("s", "Go").await?.output, "Some(7)");
    Ok(())
}

#[tokio::test]
async fn a_fallback_in_the_same_phase_finds_the_data_of_the_call_that_failed() -> Result<()> {
    let runs = Log::new();
    let runner = flow(&quoter(&runs), async |quoter, _| {
        phase("Quote", async {
            refusal(quoter.call("fail").await, "overloaded");
            quoter.call("Quote").await?;
            price()
        })
        .await
    });
    assert_eq!(runner.run("s", "Go").await?.output, "Some(7)");
    assert_eq!(runs.all().len(), 1);
    Ok(())
}
