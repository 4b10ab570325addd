use callspec::error::Limit;
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

use crate::common::*;

#[tokio::test(start_paused = true)]
async fn a_budget_spans_nested_calls_and_usage_is_reported_for_the_failed_turn() -> Result<()> {
    let restless = ScriptedEngine::from_fn(|_| Step::call("ask", r#"{"input":"more"}"#));
    let runner = Runner::agent(
        &agent("A")
            .engine(restless)
            .tool(echo().0.as_tool("ask", "Ask."))
            .build()?,
    );
    for (budget, limit, requests) in [
        (Budget::new().requests(3), Limit::Requests(3), 3),
        (Budget::new().tokens(50), Limit::Tokens(50), 4),
        (Budget::new().tool_calls(2), Limit::ToolCalls(2), 5),
    ] {
        let events = Log::new();
        let turn = runner
            .run("s", "Hi")
            .budget(budget)
            .on_event(events.handler());
        let handle = turn.handle();
        assert!(matches!(turn.await, Err(Error::Budget(hit)) if hit == limit));
        assert_eq!(handle.usage().requests, requests);
        assert_eq!(json!(events.pop())["usage"], json!(handle.usage()));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn parallel_calls_cannot_overdraw_it() {
    let (agent, engine) = echo();
    let runner = flow(&agent, |agent, _| async move {
        Ok(
            futures_util::future::join_all((0..9).map(|_| agent.call("Hi").into_future()))
                .await
                .len(),
        )
    });
    runner
        .run("s", "Hi")
        .budget(Budget::new().requests(4))
        .await
        .unwrap();
    assert_eq!(engine.sent().len(), 4);
}
