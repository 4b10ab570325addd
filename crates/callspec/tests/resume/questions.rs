use callspec::prelude::*;

use crate::common::*;
use crate::waiting;

#[tokio::test]
async fn a_question_takes_only_an_answer_of_its_type_and_may_be_declined() -> Result<()> {
    let runner = Runner::flow(async |_| {
        Ok((
            ask::<u8>("How many?").await?,
            ask::<bool>("Gift?").await.map_err(|e| e.to_string()),
        ))
    });
    let pending = waiting(runner.run("s", "Order")).await.remove(0);
    assert!(
        matches!(&pending.need, Need::Question { text, schema, .. } if text == "How many?" && schema["type"] == "integer")
    );

    refusal(
        runner
            .resume("s", [Decision::answer(&pending.id, "many")])
            .await,
        "expected u8",
    );
    refusal(
        runner.resume("s", [Decision::approve(&pending.id)]).await,
        "answered or rejected",
    );
    let pending = waiting(runner.resume("s", [Decision::answer(pending.id, 3)]))
        .await
        .remove(0);
    let reply = runner
        .resume("s", [Decision::reject(pending.id, "no idea")])
        .await?;
    assert_eq!(
        reply.output,
        (3, Err("the person declined: no idea".into()))
    );
    Ok(())
}

#[tokio::test]
async fn a_nested_turns_pause_is_not_taken_for_the_outer_ones() {
    let inner = Runner::flow(|_| ask::<String>("Well?"));
    let outer = flow(&inner, async |inner, message| {
        Ok(inner.run("t", message).await?.output)
    });
    assert!(matches!(
        outer.run("s", "Hi").or_pause().await,
        Err(Error::Other(_))
    ));
}

#[tokio::test]
async fn a_step_may_need_approval_and_a_failed_turn_is_not_paused() -> Result<()> {
    let posted = Log::new();
    let runner = flow(&posted, async |posted, text| {
        let post = async {
            posted.push(text.clone());
            Ok(text.clone())
        };
        step("post", post).input(&text).needs_approval().await
    });
    let asked = waiting(runner.run("s", "No")).await;
    assert_eq!(asked[0].need.to_string(), r#"Run post with "No"?"#);
    assert!(matches!(
        runner
            .resume("s", [Decision::reject(&asked[0].id, "")])
            .await,
        Err(Error::Declined(_))
    ));
    assert_eq!(runner.paused("s").await?, None);

    let asked = waiting(runner.run("s", "Yes")).await;
    runner
        .resume("s", [Decision::approve(&asked[0].id)])
        .await?;
    assert_eq!(posted.all(), ["Yes"]);
    Ok(())
}
