use callspec::prelude::*;
use callspec::testkit::Step;

use crate::common::*;
use crate::{cast, transfer};

fn recorder(log: &Log<String>) -> impl Fn(Hook) -> std::future::Ready<Result<()>> + use<> {
    let log = log.clone();
    move |hook| {
        log.push(format!("{hook:?}").split(' ').next().unwrap().to_owned());
        std::future::ready(Ok(()))
    }
}

#[tokio::test]
async fn a_runs_hooks_see_every_point_and_an_agents_only_its_own() -> Result<()> {
    let ((agent, _), of_run, of_b) = (
        cast([transfer("b"), Step::text("ok")]),
        Log::new(),
        Log::new(),
    );
    let a = agent("A")
        .handoff(&agent("B").hook(recorder(&of_b)).build()?)
        .build()?;
    a.call("Hi")
        .run_config(RunConfig::new().hook(recorder(&of_run)))
        .await?;
    let of_a = "AgentStart ModelStart ModelEnd ToolStart ToolEnd";
    assert_eq!(
        of_b.all().join(" "),
        "Handoff AgentStart ModelStart ModelEnd AgentEnd"
    );
    assert_eq!(
        of_run.all().join(" "),
        format!("{of_a} {}", of_b.all().join(" "))
    );
    Ok(())
}

#[tokio::test]
async fn a_hook_may_call_an_agent_in_isolation_and_its_error_fails_the_turn() -> Result<()> {
    let (helper, engine) = echo();
    let config = RunConfig::new().hook(move |hook| {
        let call = helper.call(if matches!(hook, Hook::AgentEnd { .. }) {
            "fail"
        } else {
            "note"
        });
        async { call.await.map(drop) }
    });
    let runner = Runner::agent(&echo().0).run_config(config);
    refusal(runner.run("s", "Hi").await, "overloaded");
    assert_eq!(
        Vec::from_iter(engine.sent().iter().map(|sent| sent.history.len())),
        [1; 4]
    );
    assert_eq!(stored(&runner).await, NOTHING);
    Ok(())
}
