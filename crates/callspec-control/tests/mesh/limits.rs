use callspec::mesh::{Execution, MeshError};
use callspec::prelude::*;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

#[tokio::test]
async fn endless_recursion_and_an_endless_run_get_a_clear_error() -> Result<()> {
    let mesh = Mesh::with(|config| config.max_run_size = 100).await;
    let bounce = |to: &'static str| {
        move |execution: Execution, _: Value| execution.call::<Value>(to, ()).into_future()
    };
    let flood = async |execution: Execution, _: Value| -> Result<()> {
        loop {
            execution
                .call::<String>(
                    "b.repeat",
                    Words {
                        text: "".into(),
                        times: 0,
                    },
                )
                .await?;
        }
    };
    let a = mesh
        .node("a")
        .reasoner("near", bounce("a.near"))
        .reasoner("far", bounce("b.far"))
        .reasoner("flood", flood);
    let _nodes = try_join!(
        a.start(),
        mesh.node("b").reasoner("far", bounce("a.far")).start()
    )?;
    for (function, words) in [
        ("near", "more than 32 deep"),
        ("far", "more than 32 deep"),
        ("flood", "limit of 100 executions"),
    ] {
        let (status, reply) = mesh
            .api
            .post(&format!("execute/a.{function}"), json!({}))
            .await;
        assert!(
            status == 502 && reply["error"].as_str().unwrap().contains(words),
            "{reply}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_queue_waits_its_turn_and_refuses_past_its_length() -> Result<()> {
    let mesh = Mesh::with(|config| (config.max_running, config.max_queue) = (1, 2)).await;
    let count = Counter::default();
    let _node = hanging(mesh.node("a"), &count).start().await?;
    let submit = async || mesh.api.post("execute/async/a.hang", json!({})).await;
    let [(_, first), (_, second), (status, third)] =
        [submit().await, submit().await, submit().await];
    assert_eq!(
        (&first["status"], &second["status"]),
        (&json!("running"), &json!("queued"))
    );
    assert_eq!(
        (status, &third["error_category"]),
        (503, &json!("concurrency_limit"))
    );
    mesh.api
        .post(
            &format!(
                "workflows/{}/cancel-tree",
                first["run_id"].as_str().unwrap()
            ),
            json!({}),
        )
        .await;
    soon(|| mesh.api.status(&second), "running").await;
    Ok(())
}

#[tokio::test]
async fn a_node_that_hangs_with_a_full_queue_holds_up_no_other() -> Result<()> {
    let mesh = Mesh::with(|config| (config.max_running, config.max_queue) = (1, 2)).await;
    let count = Counter::default();
    let _stuck = hanging(mesh.node("a"), &count).start().await?;
    let well = mesh
        .node("b")
        .skill("echo", async |_, input: Value| Ok(input));
    let _well = well.start().await?;
    for expected in [202, 202, 503] {
        assert_eq!(
            mesh.api.post("execute/async/a.hang", json!({})).await.0,
            expected
        );
    }

    let (_, accepted) = mesh.api.post("execute/async/b.echo", json!({})).await;
    soon(|| mesh.api.status(&accepted), "succeeded").await;
    assert_eq!(mesh.api.post("execute/b.echo", json!({})).await.0, 200);
    Ok(())
}

#[tokio::test]
async fn bad_input_is_refused_or_carried_and_the_plane_goes_on() -> Result<()> {
    let mesh = Mesh::start().await;
    let node = mesh.node("a").start().await?;
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    let event = |fields: &str| {
        format!(r#"{{"execution_id":"e","run_id":"r","agent_node_id":"n",{fields}}}"#)
    };
    for (path, body, status) in [
        ("execute/a.repeat", r#"{"input":{"te"#.to_owned(), 400),
        ("execute/a.repeat", r#"{"input":[1]}"#.into(), 400),
        (
            "execute/a.relay",
            format!(r#"{{"input":{{"x":{deep}}}}}"#),
            422,
        ),
        (
            "execute/a.repeat",
            "\u{feff}{\"input\":{\"text\":\"x\",\"times\":9000000}}\r\n".into(),
            502,
        ),
        (
            "nodes/register",
            r#"{"id":"a.b","base_url":"http://127.0.0.1:1"}"#.into(),
            400,
        ),
        (
            "nodes/a/shutdown",
            r#"{"instance_id":"\u0000"}"#.into(),
            400,
        ),
        (
            "workflow/executions/events",
            event(r#""status":"sideways""#),
            400,
        ),
        (
            "workflow/executions/events",
            event(&format!(
                r#""status":"Done","parent_execution_id":"e","duration_ms":1e308,"result":{deep}"#
            )),
            200,
        ),
    ] {
        assert_eq!(
            mesh.api
                .send(&format!("/api/v1/{path}"), Some(body), &[])
                .await
                .0,
            status,
            "{path}"
        );
    }
    // The refusal comes before the body does.
    let mut socket = TcpStream::connect(mesh.api.0.trim_start_matches("http://"))
        .await
        .unwrap();
    socket
        .write_all(b"POST /api/v1/execute/a.repeat HTTP/1.1\r\ncontent-length: 9000000\r\n\r\n")
        .await
        .unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
    let refused = node
        .call::<Value>(
            "b.repeat",
            Words {
                text: "x".repeat(9 << 20),
                times: 1,
            },
        )
        .await
        .unwrap_err();
    assert!(
        matches!(refused.downcast_ref(), Some(MeshError::Refused(why)) if why.contains("8 MiB")),
        "{refused}"
    );
    mesh.api.expect_tree(&json!("r"), "n. succeeded").await;
    assert_eq!(
        mesh.api.send("/api/v1/executions/e", None, &[]).await.0,
        200
    );
    node.shutdown().await;
    Ok(())
}

#[tokio::test]
async fn an_oversized_result_that_would_go_by_callback_fails_its_call() -> Result<()> {
    let mesh = Mesh::start().await;
    let slow = async |_, _: Value| {
        tokio::time::sleep(std::time::Duration::from_secs(21)).await;
        Ok("x".repeat(9 << 20))
    };
    let (caller, _worker) = try_join!(
        mesh.node("caller").start(),
        mesh.node("w").skill("slow", slow).start()
    )?;
    let ended = caller
        .call("w.slow", ())
        .timeout(std::time::Duration::from_secs(40))
        .await;
    assert_eq!(
        kind(ended),
        MeshError::Remote("the result is over the limit of 8 MiB".into())
    );
    Ok(())
}
