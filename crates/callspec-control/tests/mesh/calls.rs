use std::time::Duration;

use callspec::mesh::{Execution, MeshError};
use callspec::prelude::*;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::rig::*;

#[tokio::test]
async fn context_travels_through_local_and_remote_calls_into_one_graph() -> Result<()> {
    let mesh = Mesh::start().await;
    let describe = async |execution: Execution, _: Value| {
        execution.note("Größe\0", ["a", "b"]);
        Ok(json!([
            execution.run_id(),
            execution.session_id(),
            execution.actor_id(),
            execution.caller_did()
        ]))
    };
    let _nodes = try_join!(
        mesh.node("a").start(),
        mesh.node("b").reasoner("describe", describe).start()
    )?;
    let input =
        json!({ "input": relay("a.relay", relay("b.relay", relay("b.describe", json!({})))) });
    let headers = [
        ("x-session-id", "sesión"),
        ("x-actor-id", "ana"),
        ("x-caller-did", "did:key:z6"),
    ];
    let (_, reply) = mesh
        .api
        .send("/api/v1/execute/a.relay", Some(input.to_string()), &headers)
        .await;
    assert_eq!(
        reply["result"],
        json!([reply["run_id"], "sesión", "ana", "did:key:z6"])
    );

    let tree = "a.relay succeeded (a.relay succeeded (b.relay succeeded (b.describe succeeded)))";
    mesh.api.expect_tree(&reply["run_id"], tree).await;
    let leaf = mesh.api.graph(&reply["run_id"]).await["timeline"][3].take();
    assert_eq!(
        [&leaf["notes"][0]["message"], &leaf["workflow_depth"]],
        [&json!("Größe\0"), &json!(3)]
    );
    assert!(
        mesh.api
            .send("/metrics", None, &[])
            .await
            .1
            .as_str()
            .unwrap()
            .contains("total{status=\"succeeded\"} 2\n")
    );
    Ok(())
}

#[tokio::test]
async fn errors_are_typed_alike_for_local_and_remote_calls() -> Result<()> {
    let mesh = Mesh::start().await;
    let fail = async |_, how: Value| {
        if how["panic"] == true {
            panic!("secret")
        } else {
            Err::<(), _>(Error::other("the crm is offline"))
        }
    };
    let (near, far) = try_join!(
        hanging(mesh.node("a").skill("fail", fail), &Counter::default()).start(),
        mesh.node("b").start()
    )?;
    for node in [&near, &far] {
        assert_eq!(
            node.call::<String>("a.repeat", json!({ "arg_0": "ab", "arg_1": 2 }))
                .await?,
            "abab"
        );
        assert!(
            matches!(kind(node.call("a.repeat", json!({ "text": 1 })).await), MeshError::InvalidInput(why) if why.contains("expected a string"))
        );
        assert_eq!(
            kind(node.call("a.fail", ()).await),
            MeshError::Remote("the crm is offline".into())
        );
        assert_eq!(
            kind(node.call("a.fail", json!({ "panic": true })).await),
            MeshError::Remote("the function panicked".into())
        );
        assert_eq!(
            kind(
                node.call("a.hang", ())
                    .timeout(Duration::from_millis(50))
                    .await
            ),
            MeshError::Timeout
        );
        for target in ["a.absent", "absent.repeat", "a", "a.repeat/../x"] {
            assert_eq!(
                kind(node.call(target, ()).await),
                MeshError::UnknownTarget(target.into())
            );
        }
        let misfit = node
            .call::<u8>(
                "a.repeat",
                Words {
                    text: "x".into(),
                    times: 1,
                },
            )
            .await
            .unwrap_err();
        assert!(matches!(
            misfit.downcast_ref(),
            Some(MeshError::InvalidOutput(_))
        ));
    }
    near.shutdown().await;
    assert_eq!(
        kind(far.call("a.fail", ()).await),
        MeshError::Unavailable("the node a is down".into())
    );
    Ok(())
}

#[tokio::test]
async fn a_deadline_a_cancel_and_a_dropped_call_reach_every_descendant() -> Result<()> {
    let mesh = Mesh::start().await;
    let count = Counter::default();
    let (a, _b, _c) = try_join!(
        mesh.node("a").start(),
        mesh.node("b").start(),
        hanging(mesh.node("c"), &count).start()
    )?;
    let chain = relay("c.relay", relay("c.hang", json!({})));

    assert_eq!(
        kind(
            a.call("b.relay", &chain)
                .timeout(Duration::from_secs(5))
                .await
        ),
        MeshError::Timeout
    );
    soon(|| count.get(), 2).await;

    let (_, job) = mesh
        .api
        .post("execute/async/b.relay", json!({ "input": chain }))
        .await;
    soon(|| count.get(), 3).await;
    let cancel = format!(
        "executions/{}/cancel",
        job["execution_id"].as_str().unwrap()
    );
    assert_eq!(
        [
            mesh.api.post(&cancel, json!({})).await.0,
            mesh.api.post(&cancel, json!({})).await.0
        ],
        [200, 409]
    );
    soon(|| count.get(), 4).await;
    mesh.api
        .expect_tree(
            &job["run_id"],
            "b.relay cancelled (c.relay cancelled (c.hang cancelled))",
        )
        .await;

    tokio::select! {
        ended = a.call::<Value>("b.relay", &chain) => panic!("{ended:?}"),
        () = soon(|| count.get(), 5) => soon(|| count.get(), 6).await,
    }
    Ok(())
}

#[tokio::test]
async fn a_repeated_submission_runs_once() -> Result<()> {
    let mesh = Mesh::start().await;
    let runs = Counter::default();
    let counter = runs.clone();
    let _node = mesh
        .node("a")
        .skill("count", move |_, _: Value| {
            std::future::ready(Ok(counter.add()))
        })
        .start()
        .await?;
    let submit = |path, input: &str| {
        mesh.api.send(
            path,
            Some(format!(r#"{{"input":{input}}}"#)),
            &[("idempotency-key", "order 7")],
        )
    };
    let paths = ["/api/v1/execute/a.count", "/api/v1/execute/async/a.count"];
    let replies = futures_util::future::join_all(
        paths
            .into_iter()
            .cycle()
            .take(10)
            .map(|path| submit(path, "{}")),
    )
    .await;
    assert!(
        replies
            .iter()
            .all(|(_, reply)| reply["execution_id"] == replies[0].1["execution_id"])
    );
    assert_eq!(
        (
            submit(paths[0], "{}").await.1["result"].take(),
            runs.get().await
        ),
        (json!(0), 1)
    );
    assert_eq!(submit(paths[0], r#"{"other":1}"#).await.0, 409);
    Ok(())
}

#[tokio::test]
async fn events_stream_and_a_batch_of_statuses_names_what_is_unknown() -> Result<()> {
    let mesh = Mesh::start().await;
    let _node = mesh.node("a").start().await?;
    let request =
        callspec::http::http::Request::get(format!("{}/api/ui/v1/executions/events", mesh.api.0))
            .body("".into());
    let mut events = callspec::http::Client::shared()?
        .send(request.unwrap())
        .await
        .unwrap()
        .into_body();
    let (_, job) = mesh
        .api
        .post(
            "execute/async/a.repeat",
            json!({ "input": { "text": "", "times": 0 } }),
        )
        .await;
    let id = job["execution_id"].as_str().unwrap();
    let mut heard = String::new();
    while !heard.contains("execution_completed") {
        heard +=
            str::from_utf8(&events.frame().await.unwrap().unwrap().into_data().unwrap()).unwrap();
    }
    assert_eq!(heard.matches(id).count(), 2);
    let (_, states) = mesh
        .api
        .post(
            "executions/batch-status",
            json!({ "execution_ids": [id, "x\0"] }),
        )
        .await;
    assert_eq!(
        [&states[id]["status"], &states["x\0"]["status"]],
        ["succeeded", "not_found"]
    );
    Ok(())
}
