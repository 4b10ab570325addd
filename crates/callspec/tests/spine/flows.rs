//! The ways in which users write a flow.

use callspec::prelude::*;

use crate::common::*;

#[tokio::test(start_paused = true)]
async fn a_closure_may_capture_its_agents() -> Result<()> {
    let (clerk, _) = echo();
    let runner = Runner::flow(async move |message| clerk.call(message).await);
    runner.run("s", "a").await?;
    assert_eq!(runner.run("s", "b").await?.output, "re b");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn errors_keep_their_types_on_the_way_through_anyhow() -> Result<()> {
    let (clerk, _) = echo();
    let runner = Runner::try_flow(async move |message: String| -> anyhow::Result<u32> {
        Ok(clerk.call(message).await?.parse()?)
    });
    assert!(refusal(runner.run("s", "fail").await, "overloaded").is_retryable());
    refusal(runner.run("s", "a").await, "invalid digit");
    assert_eq!(stored(&runner).await, NOTHING);
    Ok(())
}
