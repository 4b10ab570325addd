use callspec::mesh::Execution;
use callspec::prelude::*;
use serde_json::Value;

use crate::rig::*;

#[tokio::test]
async fn rust_calls_a_real_python_node_which_calls_back_in_one_graph() -> Result<()> {
    let Some(python) = callspec::testkit::service("CALLSPEC_TEST_PYTHON") else {
        return Ok(());
    };
    let mesh = Mesh::start().await;
    let home = tempfile::tempdir().unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let mut bridge = tokio::process::Command::new(python);
    bridge.args([
        concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../xtask/checks/mesh_bridge.py"
        ),
        &port.to_string(),
        &mesh.api.0,
    ]);
    bridge
        .env_clear()
        .env("HOME", home.path())
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null());
    let _bridge = bridge.kill_on_drop(true).spawn().unwrap();

    let begin = async |execution: Execution, text: Value| {
        Ok((
            execution.call::<Value>("python.relay", text).await?,
            execution.run_id().to_owned(),
        ))
    };
    let rust = mesh.node("rust").reasoner("begin", begin).start().await?;
    soon(async || rust.tool("python.relay").await.is_ok(), true).await;
    let (answer, run): (Value, Value) = rust
        .call("rust.begin", json!({ "text": "żó" }))
        .session("s1")
        .await?;
    assert_eq!(answer, json!({ "echoed": "żóżó", "session": "s1" }));
    mesh.api
        .expect_tree(
            &run,
            "rust.begin succeeded (python.relay succeeded (rust.repeat succeeded))",
        )
        .await;
    Ok(())
}
