use callspec::mesh::MeshError;
use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse};
use callspec_control::{Config, ControlPlane};

use crate::rig::*;

#[tokio::test]
async fn any_address_but_loopback_needs_a_key_that_is_not_blank() {
    for (listen, key, words) in [
        ("0.0.0.0:0", None, "needs an API key"),
        ("127.0.0.1:0", Some(" \n".to_owned()), "is empty"),
    ] {
        let mut config = Config::default();
        (config.listen, config.api_key) = (listen.into(), key);
        assert!(
            ControlPlane::start(config)
                .await
                .unwrap_err()
                .to_string()
                .contains(words)
        );
    }
}

#[tokio::test]
async fn keys_go_in_headers_and_a_nodes_own_speaks_only_for_it() -> Result<()> {
    let mesh = Mesh::with(|config| {
        (config.api_key, config.node_keys) = (Some("master\r\n".into()), vec!["a=own".into()])
    })
    .await;
    let refused = |started: Result<_>| {
        matches!(
            started.err().unwrap().downcast_ref(),
            Some(MeshError::Refused(_))
        )
    };
    assert!(
        refused(mesh.node("a").start().await)
            && refused(mesh.node("b").api_key("own").start().await)
    );
    let (a, _b) = try_join!(
        mesh.node("a").api_key("own").start(),
        hanging(mesh.node("b"), &Counter::default())
            .api_key("master")
            .start()
    )?;
    assert_eq!(
        mesh.api
            .send("/api/v1/nodes/a?api_key=master", None, &[])
            .await
            .0,
        401
    );

    let own = [("authorization", "Bearer own")];
    let post = |body: &str| Some(body.to_owned());
    let (_, job) = mesh
        .api
        .send("/api/v1/execute/async/b.hang", post(""), &own)
        .await;
    let callback = format!(
        "/api/v1/executions/{}/status",
        job["execution_id"].as_str().unwrap()
    );
    assert_eq!(
        mesh.api
            .send(&callback, post(r#"{"status":"succeeded"}"#), &own)
            .await
            .0,
        403
    );
    assert!(
        !mesh
            .api
            .send("/api/v1/nodes/b", None, &own)
            .await
            .1
            .to_string()
            .contains("token")
    );

    let node = Api(a.url().to_owned());
    assert_eq!(
        [
            node.send("/skills/repeat", post("{}"), &own).await.0,
            node.send("/status", None, &[]).await.0
        ],
        [401, 200]
    );
    Ok(())
}

#[tokio::test]
async fn a_page_of_another_origin_cannot_drive_a_keyless_plane() {
    let mesh = Mesh::start().await;
    for (header, status) in [
        (("origin", &*mesh.api.0), 200),
        (("origin", "https://other.example"), 403),
        (("origin", "http://127.0.0.1:1"), 403),
        (("origin", "null"), 403),
        (("host", "rebound.example"), 403),
        (("sec-fetch-site", "cross-site"), 403),
    ] {
        assert_eq!(
            mesh.api
                .send("/api/v1/discovery/capabilities", None, &[header])
                .await
                .0,
            status,
            "{header:?}"
        );
    }
}

#[tokio::test]
async fn the_plane_follows_no_redirect_and_checks_a_name_when_it_connects() {
    let elsewhere = MockProvider::from_fn(|_| MockResponse::json("1"));
    let target = elsewhere.url();
    let node = MockProvider::from_fn(move |_| {
        MockResponse::json("")
            .status(307)
            .header("location", &target)
    });
    let call = async |mesh: &Mesh, url: String| {
        let (status, _) = mesh
            .api
            .post(
                "nodes/register",
                json!({ "id": "n", "base_url": url, "skills": [{ "id": "f" }] }),
            )
            .await;
        (
            status,
            mesh.api.post("execute/n.f", json!({})).await.1["error"].take(),
        )
    };
    assert_eq!(
        call(&Mesh::start().await, node.url()).await.1,
        "the node redirects, which is not followed"
    );

    let strict = Mesh::with(|config| config.allow_hosts = vec!["node.example".into()]).await;
    assert_eq!(call(&strict, elsewhere.url()).await.0, 400);
    assert_eq!(
        call(&strict, elsewhere.url().replace("127.0.0.1", "localhost"))
            .await
            .1,
        "localhost is not an allowed address"
    );
    assert_eq!(elsewhere.connections(), 0);
}
