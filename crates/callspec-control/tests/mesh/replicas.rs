use std::collections::HashSet;
use std::time::Duration;

use callspec::mesh::{MeshError, Node};
use callspec::prelude::*;
use futures_util::future::try_join_all;
use serde_json::Value;

use crate::rig::*;

#[tokio::test]
async fn replicas_share_the_load_fail_over_and_drain() -> Result<()> {
    let mesh = Mesh::start().await;
    let begun = Counter::default();
    let replica = |number: u8| {
        let begun = begun.clone();
        let who = move |_, _: Value| {
            begun.add();
            async move {
                tokio::time::sleep(Duration::from_millis(200)).await;
                Ok(number)
            }
        };
        mesh.node("w").skill("who", who).start()
    };
    let (caller, one, two, _three) = try_join!(
        mesh.node("caller").start(),
        replica(1),
        replica(2),
        replica(3)
    )?;
    let who_answers = async |caller: &Node| {
        Ok::<_, Error>(HashSet::<u8>::from_iter(
            try_join_all((0..60).map(|_| caller.call("w.who", ()).into_future())).await?,
        ))
    };

    let draining = async {
        soon(|| begun.get(), 60).await;
        one.shutdown().await;
    };
    assert_eq!(
        tokio::join!(who_answers(&caller), draining).0?,
        [1, 2, 3].into()
    );
    // It has no time to say so.
    drop(two);
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(who_answers(&caller).await?, [3].into());
    Ok(())
}

#[tokio::test]
async fn the_work_of_a_node_that_dies_ends_at_once_and_is_not_run_again() -> Result<()> {
    let mesh = Mesh::start().await;
    let count = Counter::default();
    let (caller, worker) = try_join!(
        mesh.node("caller").start(),
        hanging(mesh.node("w"), &count).start()
    )?;
    let dying = async {
        soon(|| count.get(), 1).await;
        let spare = hanging(mesh.node("w"), &count).start().await;
        drop(worker);
        spare
    };
    let (ended, _spare) = tokio::join!(
        caller.call("w.hang", ()).timeout(Duration::from_secs(10)),
        dying
    );
    assert!(matches!(
        kind(ended),
        MeshError::Unavailable(_) | MeshError::Remote(_)
    ));
    assert_eq!(count.get().await, 2);
    Ok(())
}

#[tokio::test]
async fn a_node_registers_again_with_a_plane_that_has_forgotten_it() -> Result<()> {
    let first = Mesh::start().await;
    let _node = first.node("a").start().await?;
    let address = first.api.0.replace("http://", "");
    first._plane.shutdown().await;
    let second = Mesh::with(|config| config.listen = address).await;
    soon(
        async || second.api.get("v1/nodes/a").await["lifecycle_status"].take(),
        "ready",
    )
    .await;
    Ok(())
}

#[tokio::test]
async fn long_work_comes_back_by_callback() -> Result<()> {
    let mesh = Mesh::start().await;
    let slow = async |_, _: Value| {
        tokio::time::sleep(Duration::from_secs(21)).await;
        Ok([1, 2])
    };
    let (caller, _worker) = try_join!(
        mesh.node("caller").start(),
        mesh.node("w").reasoner("slow", slow).start()
    )?;
    assert_eq!(caller.call::<Value>("w.slow", ()).await?, json!([1, 2]));
    Ok(())
}

#[tokio::test]
async fn a_node_passes_over_a_plane_that_is_frozen() -> Result<()> {
    let mesh = Mesh::start().await;
    let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let node = Node::builder("w")
        .plane(format!("http://{}", frozen.local_addr().unwrap()))
        .plane(&mesh.api.0);
    let _node = node.start().await?;
    assert_eq!(mesh.api.get("v1/nodes/w").await["health_status"], "active");
    Ok(())
}
