use callspec::prelude::*;
use callspec::testkit::{Step, transcript};

use crate::common::*;

#[tokio::test(start_paused = true)]
async fn persisting_stores_the_persons_message_once_and_no_internal_prompt() -> Result<()> {
    let runner = flow(&echo().0, |agent, _| async move {
        phase("Scratch", agent.call("secret draft")).await?;
        phase("First", agent.call("one")).persist().await?;
        phase("Second", agent.call("two"))
            .share_context(false)
            .persist()
            .await
    });
    runner.run("s", "Hi").await?;
    assert_eq!(
        stored(&runner).await,
        ["user: Hi", "assistant: re one", "assistant: re two"]
    );
    Ok(())
}

#[tokio::test]
async fn persisting_verbatim_stores_the_prompt_as_written_and_no_tool_chatter() -> Result<()> {
    let (agent, _) = scripted([
        Step::text("Let me look.").and_call("absent", "{}"),
        Step::text("Done"),
    ]);
    let runner = flow(&agent, |agent, _| {
        phase("P", agent.call("internal")).persist_verbatim()
    });
    runner.run("s", "Hi").await?;
    assert_eq!(stored(&runner).await, ["user: internal", "assistant: Done"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_phase_that_fails_or_is_cancelled_persists_nothing() -> Result<()> {
    let runner = flow(&echo().0, |agent, _| async move {
        for second in ["fail", "hang"] {
            let body = async {
                agent.call("draft").await?;
                agent.call(second).await
            };
            let ended =
                tokio::time::timeout(SECOND, phase("P", body).persist().into_future()).await;
            assert!(!matches!(ended, Ok(Ok(_))));
        }
        Ok(())
    });
    runner.run("s", "Hi").await?;
    assert_eq!(stored(&runner).await, NOTHING);
    Ok(())
}

#[tokio::test]
async fn persisting_with_nothing_to_save_fails_loudly() {
    let runner = flow(&echo().0, |agent, message| {
        phase("Final", agent.call(message).snapshot()).persist()
    });
    refusal(
        runner.run("s", "Hi").await,
        "\"Final\" is persisted but has no answer",
    );
}

#[tokio::test(start_paused = true)]
async fn the_scope_shows_the_phases_label_data_and_both_parts_of_its_history() -> Result<()> {
    let runner = flow(&echo().0, |agent, message| async move {
        agent.call(message).await?;
        let body = async {
            agent.call("own").await?;
            let scope = Scope::current();
            scope.set_phase_data(*scope.phase_data::<u32>().unwrap() + 1)?;
            assert_eq!(
                transcript(&scope.inherited_history()),
                ["user: Hi", "assistant: re Hi"]
            );
            assert_eq!(
                transcript(&scope.phase_items()),
                ["user: own", "assistant: re own"]
            );
            assert_eq!(
                (
                    scope.history().len(),
                    scope.phase_label(),
                    scope.session_id()
                ),
                (4, Some("Outer"), Some("s"))
            );
            assert_eq!(
                phase("Inner", async { Ok(Scope::current().phase_data::<u32>()) }).await?,
                None
            );
            Ok(*scope.phase_data::<u32>().unwrap())
        };
        phase("Outer", body).data(6_u32).await
    });
    assert_eq!(runner.run("s", "Hi").await?.output, 7);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_runner_inside_a_phase_starts_a_fresh_scope() -> Result<()> {
    let (agent, engine) = echo();
    let inner = Runner::agent(&agent);
    let outer = flow(
        &(agent, inner.clone()),
        |(agent, inner), message| async move {
            agent.call(message).await?;
            phase("P", inner.run("s", "inside"))
                .await
                .map(|reply| reply.output)
        },
    );
    assert_eq!(outer.run("s", "Hi").await?.usage.requests, 2);
    assert_eq!(last_sent(&engine), ["user: inside"]);
    assert_eq!(
        stored(&inner).await,
        ["user: inside", "assistant: re inside"]
    );
    assert_eq!(stored(&outer).await, ["user: Hi", "assistant: re Hi"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn outside_a_turn_only_a_phase_remembers() -> Result<()> {
    let (agent, engine) = echo();
    agent.call("a").await?;
    phase("P", async {
        agent.call("b").await.and(agent.call("c").await)
    })
    .persist()
    .await?;
    assert_eq!(
        last_sent(&engine),
        ["user: b", "assistant: re b", "user: c"]
    );
    agent.call("d").await?;
    assert_eq!(last_sent(&engine), ["user: d"]);
    Ok(())
}

#[tokio::test]
async fn attachments_follow_the_message_through_a_flow() -> Result<()> {
    let (agent, engine) = echo();
    let runner = flow(&agent, |agent, message| {
        phase("P", agent.call(message)).persist()
    });
    runner
        .run("s", Item::user("Look").with(Media::bytes("image/png", [1])))
        .await?;
    assert_eq!(last_sent(&engine), ["user: Look", "media: image/png"]);
    assert_eq!(
        stored(&runner).await,
        ["user: Look", "media: image/png", "assistant: re Look"]
    );
    Ok(())
}
