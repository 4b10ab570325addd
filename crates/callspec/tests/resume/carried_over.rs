//! What a resumed turn keeps of its earlier runs besides their results.

use callspec::error::Limit;
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use callspec::{Prices, Turn};

use crate::common::*;
use crate::waiting;

/// Runs `turn` until it pauses, and resumes it with a yes.
async fn answer_yes(runner: &Runner, turn: Turn<String>) -> Result<Reply> {
    let question = waiting(turn).await.remove(0);
    runner
        .resume("s", [Decision::answer(question.id, true)])
        .await
}

#[tokio::test]
async fn a_budget_covers_all_the_runs_of_a_turn() -> Result<()> {
    let engine = ScriptedEngine::from_fn(|_| Step::text("Done.")).priced(Prices::new(1e6, 1e6));
    let clerk = agent("Clerk").engine(engine).build()?;
    let runner = flow(&clerk, async |clerk, _| {
        step("draft", clerk.call("Draft.")).read_only().await?;
        ask::<bool>("Go on?").await?;
        clerk.call("Finish.").await
    });
    for budget in [
        Budget::new().requests(1),
        Budget::new().tokens(1),
        Budget::new().dollars(0.5),
    ] {
        let limited = runner.clone().budget(budget);
        let result = answer_yes(&limited, limited.run("s", "Go")).await;
        assert!(matches!(result, Err(Error::Budget(_))), "{result:?}");
    }
    let enough = runner.budget(Budget::new().requests(2));
    answer_yes(&enough, enough.run("s", "Go")).await?;
    Ok(())
}

#[tokio::test]
async fn a_caught_error_comes_back_with_its_type() -> Result<()> {
    let engine = ScriptedEngine::from_fn(|_| Step::call("missing", "{}"));
    let refuse = Guardrail::input("never", async |prompt: Item| {
        Ok(match &*prompt.text() {
            "rude" => Verdict::reject("rude"),
            _ => Verdict::Pass,
        })
    });
    let clerk = agent("Clerk").engine(engine).guardrail(refuse).build()?;
    let runner = flow(&clerk, async |clerk, _| {
        let frugal = clerk.call("Hi").budget(Budget::new().requests(0));
        let errors = [
            step("loop", clerk.call("Hi").max_turns(1)).await,
            step("guard", clerk.call("rude")).await,
            step("spend", frugal).await,
            step("nest", async { Err(Error::SessionBusy) }).await,
        ];
        ask::<bool>("Go on?").await?;
        match errors {
            [
                Err(Error::MaxTurns(partial)),
                Err(Error::Guardrail(rejection)),
                Err(Error::Budget(Limit::Requests(0))),
                Err(Error::SessionBusy),
            ] => Ok(format!("{} {}", partial.items.len(), rejection.stage)),
            others => Ok(format!("{others:?}")),
        }
    });
    let reply = answer_yes(&runner, runner.run("s", "Go")).await?;
    assert_eq!(reply.output, "3 input");
    Ok(())
}

#[tokio::test]
async fn phase_data_that_a_replay_lacks_is_never_read_as_missing() -> Result<()> {
    let set = |count: u32| Scope::current().set_phase_data(count);
    let read = || format!("{:?}", Scope::current().phase_data::<u32>());
    let runner = Runner::flow(async move |message: String| {
        phase("Count", async {
            set(1)?;
            match &*message {
                "inner phase" => step("count", phase("Inner", async { set(2) })).await?,
                _ => step("count", async { set(2) }).await?,
            }
            ask::<bool>("Go on?").await?;
            match &*message {
                "set anew" => set(3)?,
                "other phase" => return phase("Other", async { Ok(read()) }).await,
                _ => {}
            }
            Ok(read())
        })
        .await
    });
    for (message, expected) in [
        ("inner phase", "Some(1)"),
        ("set anew", "Some(3)"),
        ("other phase", "None"),
    ] {
        let reply = answer_yes(&runner, runner.run("s", message)).await?;
        assert_eq!(reply.output, expected);
    }
    let lost = answer_yes(&runner, runner.run("s", "read it")).await;
    refusal(lost, r#"step "count" #1 had set phase data of type u32"#);
    Ok(())
}
