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

/// Version 0.1.0 wrote the fixture, with one question answered and two waiting.
#[tokio::test]
async fn questions_that_were_paused_in_journal_format_1_can_be_answered() -> Result<()> {
    #[tool]
    async fn look() -> &'static str {
        "seen"
    }
    let (auditor, _) = scripted([]);
    let auditor = auditor.to_builder().name("Auditor").build()?;
    let audit = move |point| {
        let auditor = auditor.clone();
        async move {
            if let Hook::ToolEnd { result, .. } = point {
                auditor.call(result.text).await?;
            }
            Ok(())
        }
    };
    let clerk = scripted([])
        .0
        .to_builder()
        .name("Clerk")
        .tool(look)
        .hook(audit);
    let runner = flow(&clerk.build()?, async |clerk, message| {
        let found = clerk.call(message).await?;
        let ruler = json!({ "unit": "cm", "range": { "min": 1, "max": 9 } });
        let size = ask::<u8>("Size?").data(ruler).await?;
        let colour = ask::<String>("Colour?").data(json!({ "widget": "swatch", "default": "red" }));
        let count = ask::<u8>("How many?").data(json!({ "widget": "dial", "default": 1 }));
        let (colour, count) = try_join!(colour, count)?;
        Ok(format!("{found} {size} {colour} {count}"))
    });
    // It would expire otherwise.
    let mut export: callspec::Value = serde_json::from_str(include_str!("questions-1.json"))?;
    for entry in export["logs"]["journal"].as_array_mut().unwrap() {
        let data = entry["data"].as_str().unwrap();
        entry["data"] = data
            .replace(r#""secs_since_epoch":"#, r#""secs_since_epoch":1"#)
            .into();
    }
    runner
        .session_store()
        .unwrap()
        .import(&export.to_string())
        .await?;

    let asked = runner.paused("s").await?.unwrap().waiting;
    let left = waiting(runner.resume("s", [Decision::answer(&asked[0].id, "blue")])).await;
    assert_eq!(left[0].id, asked[1].id);
    let reply = runner
        .resume("s", [Decision::answer(&asked[1].id, 2)])
        .await?;
    assert_eq!(reply.output, "found 7 blue 2");
    Ok(())
}
