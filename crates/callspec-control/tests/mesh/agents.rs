use std::time::Duration;

use callspec::mesh::{Execution, Function};
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step, transcript};
use serde_json::Value;

use crate::rig::*;

#[tokio::test]
async fn a_served_runner_keeps_its_sessions_apart_and_shows_its_phases_tools_and_usage()
-> Result<()> {
    let mesh = Mesh::start().await;
    let shout = Function::skill("shout", async |_, words: Words| {
        Ok(words.text.to_uppercase())
    })
    .tags(["text-tools"])
    .description("Louder.");
    let (_worker, seeker) = try_join!(
        mesh.node("w").serve(shout).start(),
        mesh.node("seeker").start()
    )?;
    let tools = seeker.tools_tagged("t*-*s").await?;
    let engine = ScriptedEngine::new([
        Step::call("w_shout", "{}"),
        Step::call("w_shout", r#"{"text":"hi","times":1}"#),
        Step::text("Done"),
    ]);
    let clerk = agent("Clerk").engine(engine.clone()).tools(tools).build()?;
    assert_eq!(
        (clerk.tools().len(), &*clerk.tools()[0].description),
        (1, "Louder.")
    );
    assert!(seeker.tool("w.repeat").await.is_ok() && seeker.tool("w.absent").await.is_err());

    let runner = Runner::flow(move |message| phase("Answer", clerk.call(message)).persist());
    let _desk = mesh
        .node("desk")
        .serve(Function::runner("chat", runner.clone()))
        .start()
        .await?;
    let body = Some(json!({ "input": { "message": "Hi" } }).to_string());
    let (_, reply) = mesh
        .api
        .send(
            "/api/v1/execute/desk.chat",
            body.clone(),
            &[("x-session-id", "chatkit:t"), ("x-actor-id", "ana")],
        )
        .await;
    let told = engine.sent()[2].transcript();
    assert!(
        told[2].contains("missing field `text`") && told[4] == "result: HI",
        "{told:?}"
    );
    assert_eq!(
        transcript(&runner.history("mesh:chatkit:t").owner("ana").await?),
        ["user: Hi", "assistant: Done"]
    );

    let tree = "desk.chat succeeded (desk.Answer succeeded (desk.Clerk succeeded), w.shout failed, w.shout succeeded)";
    mesh.api.expect_tree(&reply["run_id"], tree).await;
    assert_eq!(
        mesh.api.graph(&reply["run_id"]).await["dag"]["children"][0]["children"][0]["usage"]["input_tokens"],
        30
    );
    let (_, foreign) = mesh
        .api
        .send(
            "/api/v1/execute/desk.chat",
            body,
            &[("x-session-id", "chatkit:t")],
        )
        .await;
    assert_eq!(foreign["error"], "the session belongs to another owner");
    Ok(())
}

#[tokio::test]
async fn a_resumed_turn_gets_the_result_of_a_call_that_was_under_way_and_retries_one_that_failed()
-> Result<()> {
    let mesh = Mesh::start().await;
    let runs = Counter::default();
    let counter = runs.clone();
    let pay = move |_: Execution, _: Value| {
        let run = counter.add();
        async move {
            tokio::time::sleep(Duration::from_millis(400)).await;
            if run == 0 {
                Err(Error::other("the bank is down"))
            } else {
                Ok(run)
            }
        }
    };
    let (_bank, shop) = try_join!(
        mesh.node("bank").skill("pay", pay).start(),
        mesh.node("shop").start()
    )?;
    let runner = Runner::flow(move |_| {
        let paying = shop.call::<usize>("bank.pay", ());
        async { Ok((paying.await?, ask::<bool>("A receipt?").await?)) }
    });
    assert_eq!(
        runner
            .run("s", "Pay")
            .id("t")
            .await
            .unwrap_err()
            .to_string(),
        "the bank is down"
    );
    tokio::select! {
        ended = runner.resume("s", []) => panic!("{ended:?}"),
        () = soon(|| runs.get(), 2) => {}
    }
    let Progress::Paused(pause) = runner.resume("s", []).or_pause().await? else {
        panic!("it did not pause")
    };
    drop(mesh);
    assert_eq!(
        runner
            .resume("s", [Decision::answer(&pause.waiting[0].id, true)])
            .await?
            .output,
        (1, true)
    );
    assert_eq!(runs.get().await, 2);
    Ok(())
}
