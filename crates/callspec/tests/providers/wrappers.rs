use callspec::engine::{Fallback, Throttle};
use callspec::prelude::*;
use callspec::testkit::{MockResponse, ScriptedEngine, Step};
use futures_util::future::try_join_all;

use crate::common::*;
use crate::{first_then_ok, last_body, on};

#[tokio::test]
async fn a_fallback_crosses_providers_unless_text_was_shown() -> Result<()> {
    let spare = first_then_ok(Step::text("ok"));
    let chain = |first: &Agent| {
        let engine = Fallback::new(first.engine()).or(
            on(&spare, "anthropic").build()?.engine(),
            "claude-haiku-4-5",
        );
        first.to_builder().engine(engine).build()
    };
    let down = first_then_ok(MockResponse::json("{}").status(403));
    assert_eq!(
        chain(&on(&down, "gemini").build()?)?.call("Hi").await?,
        "ok"
    );
    assert_eq!(last_body(&spare)["model"], "claude-haiku-4-5");

    let (halting, _) = scripted([Step::text("Half").then_fail("overloaded")]);
    refusal(
        chain(&halting)?.call("Hi").stream().events().finish().await,
        "overloaded",
    );
    assert_eq!(spare.requests().len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_throttle_limits_concurrency_and_rate() -> Result<()> {
    let slow = || Throttle::new(ScriptedEngine::from_fn(|_| Step::text("ok").after(SECOND)));
    for (engine, seconds) in [
        (slow(), 1),
        (slow().concurrency(2), 3),
        (slow().rate(2, SECOND * 60), 121),
    ] {
        let agent = agent("A").engine(engine).build()?;
        let started = tokio::time::Instant::now();
        try_join_all((0..6).map(|_| agent.call("Hi").into_future())).await?;
        assert_eq!(started.elapsed(), SECOND * seconds);
    }
    Ok(())
}
