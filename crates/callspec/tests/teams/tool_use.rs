use callspec::prelude::*;
use callspec::testkit::Step;
use tokio::time::Instant;

use crate::common::*;
use crate::{cast, logging};

fn three_calls() -> [Step; 2] {
    [
        Step::call("a", "{}")
            .and_call("b", "{}")
            .and_call("c", "{}"),
        Step::text("model"),
    ]
}

fn tools(change_b: impl Fn(FunctionTool) -> FunctionTool) -> [FunctionTool; 3] {
    let log = Log::new();
    [
        logging("a", &log),
        change_b(logging("b", &log)),
        logging("c", &log),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_tools_result_can_be_the_answer() -> Result<()> {
    for (behaviour, answer) in [
        (AfterTools::ask_again(), "model"),
        (AfterTools::stop_at_first(), "a"),
        (AfterTools::stop_at(["c"]), "c"),
        (AfterTools::stop_at(["absent"]), "model"),
        (
            AfterTools::decide(|results| Some(results.len().to_string())),
            "3",
        ),
    ] {
        let agent = cast(three_calls()).0("A")
            .tools(tools(|b| b))
            .after_tools(behaviour)
            .build()?;
        assert_eq!(agent.call("Hi").await?, answer);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_tool_can_run_alone_time_out_or_be_cut() -> Result<()> {
    let started = Instant::now();
    cast(three_calls()).0("A")
        .tools(tools(FunctionTool::run_alone))
        .build()?
        .call("Hi")
        .await?;
    assert_eq!(started.elapsed(), millis(30));

    let hasty = cast(three_calls()).0("A")
        .tools(tools(|b| b.timeout(millis(5))))
        .build()?;
    refusal(
        hasty.call("Hi").await,
        "`b` failed: it did not finish within 5ms",
    );

    let (agent, engine) = cast(three_calls());
    agent("A")
        .tools(tools(|b| b.max_result_bytes(0)))
        .build()?
        .call("Hi")
        .await?;
    assert!(last_sent(&engine)[5].contains("the first 0 of its 1 bytes"));
    Ok(())
}

#[tokio::test]
async fn blocking_tools_do_not_stall_the_runtime() -> Result<()> {
    /// Wait for the other caller.
    #[tool]
    fn meet(#[context] barrier: &std::sync::Barrier) {
        barrier.wait();
    }
    let agent = cast([
        Step::call("meet", "{}").and_call("meet", "{}"),
        Step::text("met"),
    ])
    .0("A")
    .tool(meet)
    .build()?;
    assert_eq!(
        agent.call("Hi").context(std::sync::Barrier::new(2)).await?,
        "met"
    );
    Ok(())
}
