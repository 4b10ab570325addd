//! What a resumed turn keeps of its earlier runs besides their results.

use callspec::engine::Finish;
use callspec::error::Limit;
use callspec::mesh::MeshError;
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use callspec::{Prices, Turn, join};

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
async fn replies_that_are_asked_for_again_still_count() -> Result<()> {
    let (clerk, engine) = scripted((0..9).map(|_| Step::text("No number.")));
    let counter = clerk.to_builder().output::<u32>().max_attempts(1).build()?;
    let runner = Runner::agent(&counter).budget(Budget::new().tokens(40));
    let mut codes = Vec::new();
    for _ in 0..5 {
        codes.push(runner.run("s", "Count").id("t").await.unwrap_err().code());
    }
    assert_eq!(codes[2..], ["invalid_output", "budget", "budget"]);
    assert_eq!(engine.sent().len(), 3, "each has 15 tokens");
    Ok(())
}

#[tokio::test]
async fn a_pause_and_the_history_have_the_usage_of_all_runs() -> Result<()> {
    let cut_off = Step::text("Hal").finish(Finish::Truncated);
    let (clerk, _) = scripted([Step::text("One."), cut_off, Step::text("Two.")]);
    let runner = flow(&clerk, async |clerk, _| {
        clerk.call("One").await?;
        clerk.call("Two").await?;
        ask::<bool>("Go on?").await.map(|yes| yes.to_string())
    });
    refusal(runner.run("s", "Go").id("t").await, "cut off");
    let question = waiting(runner.run("s", "Go").id("t")).await.remove(0);
    let usage = runner.paused("s").await?.unwrap().usage;
    assert_eq!((usage.requests, usage.total_tokens()), (3, 45));

    runner
        .resume("s", [Decision::answer(question.id, true)])
        .await?;
    assert_eq!(runner.reply("s", "t").await?.unwrap().usage, usage);
    Ok(())
}

#[tokio::test]
async fn a_call_that_the_budget_refused_is_refused_again() -> Result<()> {
    let (clerk, engine) = echo();
    let side_by_side = flow(&clerk, async |clerk, _| {
        let (_, second) = join!(clerk.call("a").into_future(), clerk.call("b").into_future());
        ask::<bool>("Go on?").await?;
        second
    });
    let runner = side_by_side.budget(Budget::new().requests(1));
    refusal(answer_yes(&runner, runner.run("s", "Go")).await, "budget");
    assert_eq!(engine.sent().len(), 1);

    let (clerk, engine) = echo();
    let too_many = flow(&clerk, async |clerk, _| {
        let prompts = ["a", "b", "fail", "d", "e", "f"];
        let calls = prompts.map(|prompt| clerk.call(prompt).into_future());
        futures_util::future::join_all(calls).await;
        ask::<bool>("Go on?").await.map(|yes| yes.to_string())
    });
    let runner = too_many
        .budget(Budget::new().requests(1))
        .run_config(RunConfig::new().wrap_up());
    answer_yes(&runner, runner.run("s", "Go")).await?;
    assert_eq!(
        engine.sent().len(),
        5,
        "one within the budget, and four late ones"
    );
    Ok(())
}

#[tokio::test]
async fn a_step_that_passes_on_a_timeout_is_tried_again() -> Result<()> {
    let attempts = Log::new();
    let runner = flow(&attempts, async |attempts, _| {
        step("nest", async {
            attempts.push(());
            match attempts.all().len() {
                1 => Err(Error::Timeout(millis(5))),
                _ => Ok("Done.".to_owned()),
            }
        })
        .await
    });
    refusal(runner.run("s", "Go").id("t").await, "did not finish");
    assert_eq!(runner.run("s", "Go").id("t").await?.output, "Done.");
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
async fn a_flow_never_takes_another_branch_for_an_error_that_has_lost_its_type() -> Result<()> {
    let runner = Runner::flow(async |message: String| {
        let read = step("read", async { Ok(std::fs::read_to_string("")?) }).read_only();
        let error = read.await.unwrap_err();
        let is_known = || match &*message {
            "another type" => error.downcast_ref::<std::fmt::Error>().is_some(),
            _ => error.downcast_ref::<std::io::Error>().is_some(),
        };
        let was_known = message != "only afterwards" && is_known();
        ask::<bool>("Go on?").await?;
        Ok((was_known || is_known()).to_string())
    });
    let reply = answer_yes(&runner, runner.run("s", "another type")).await?;
    assert_eq!(reply.output, "false");
    for message in ["its type", "only afterwards"] {
        let lost = answer_yes(&runner, runner.run("s", message)).await;
        refusal(lost, r#"step "read" #1 may have failed with a"#);
    }
    Ok(())
}

#[tokio::test]
async fn an_error_type_that_a_step_names_comes_back_whole() -> Result<()> {
    let runner = Runner::flow(async |_| {
        let refuse = async { Err::<(), _>(MeshError::Refused("too deep".into()).into()) };
        let error = step("call", refuse)
            .error_type::<MeshError>()
            .await
            .unwrap_err();
        let found = format!("{:?}", error.downcast_ref::<MeshError>());
        ask::<bool>("Go on?").await.map(|_| found)
    });
    let reply = answer_yes(&runner, runner.run("s", "Go")).await?;
    assert_eq!(reply.output, r#"Some(Refused("too deep"))"#);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_calls_of_a_step_that_ends_in_its_grace_period_count() -> Result<()> {
    let (clerk, _) = scripted([Step::text("Done.").after(millis(50))]);
    let runner = flow(&clerk, async |clerk, _| {
        step("draft", clerk.call("Draft.")).await
    });
    let cut_short = runner.run("s", "Go").id("t").timeout(millis(10));
    refusal(cut_short.await, "did not finish");
    runner.run("s", "Go").id("t").await?;
    let usage = runner.reply("s", "t").await?.unwrap().usage;
    assert_eq!((usage.requests, usage.total_tokens()), (1, 15));
    Ok(())
}

/// Read a page.
#[tool]
async fn read_page(number: usize) -> String {
    format!("page {number} ").repeat(1000)
}

#[tokio::test]
async fn large_results_from_before_a_pause_come_back_as_they_were() -> Result<()> {
    let page = |number: usize| json!({ "number": number });
    let (base, _) = scripted([
        Step::call("read_page", page(1))
            .and_call("read_page", page(2))
            .and_call("read_page", page(1)),
        Step::call("read_page", page(2)),
        Step::text("Read."),
    ]);
    let reader = base.to_builder().tool(read_page().read_only()).build()?;
    let runner = flow(&reader, async |reader, message| {
        let answer = reader.call(message).await?;
        ask::<bool>("Go on?").await?;
        Ok(answer)
    });
    let reply = answer_yes(&runner, runner.run("s", "Read")).await?;
    let results = reply.items.iter().flat_map(Item::tool_results);
    let expected = [1, 2, 1, 2].map(|number| format!("page {number} ").repeat(1000));
    assert!(results.map(|result| &result.text).eq(&expected));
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

#[tokio::test(start_paused = true)]
async fn no_effect_goes_on_without_the_phase_data_of_one_that_is_not_run_again() {
    let paid = Log::new();
    let runner = flow(&paid, async |paid, _| {
        phase("Pay", async {
            step("quote", async {
                tokio::time::sleep(millis(50)).await;
                Scope::current().set_phase_data(7_u32)
            })
            .await?;
            step("pay", async {
                paid.push(Scope::current().phase_data::<u32>());
                Ok("Paid.".to_owned())
            })
            .await
        })
        .await
    });
    // The quote ends in its grace period, so only the record of effects has it.
    let cut_short = runner.run("s", "Go").id("t").timeout(millis(10));
    refusal(cut_short.await, "did not finish");
    refusal(runner.run("s", "Go").id("t").await, "had set phase data");
    assert_eq!(paid.all(), []);
}
