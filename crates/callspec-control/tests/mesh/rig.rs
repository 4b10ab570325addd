use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use callspec::http::{Body, Client, http};
use callspec::mesh::{Execution, MeshError, Node, NodeBuilder};
use callspec::prelude::*;
use callspec_control::{Config, ControlPlane};
use http_body_util::BodyExt;
use serde_json::Value;

pub(crate) struct Mesh {
    pub(crate) api: Api,
    pub(crate) _plane: ControlPlane,
    _folder: tempfile::TempDir,
}

/// A plane, as an outside client sees it.
#[derive(Clone)]
pub(crate) struct Api(pub(crate) String);

#[data]
pub(crate) struct Words {
    pub(crate) text: String,
    pub(crate) times: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Counter(Arc<AtomicUsize>);

impl Mesh {
    pub(crate) async fn start() -> Self {
        Self::with(|_| ()).await
    }

    pub(crate) async fn with(change: impl FnOnce(&mut Config)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        (config.listen, config.database) = (
            "127.0.0.1:0".into(),
            folder.path().join("名前 ?%20.db").display().to_string(),
        );
        change(&mut config);
        let plane = ControlPlane::start(config).await.unwrap();
        assert!(folder.path().join("名前 ?%20.db").is_file());
        Self {
            api: Api(plane.url().to_owned()),
            _plane: plane,
            _folder: folder,
        }
    }

    /// A node with `repeat`, and `relay`, which passes its `input` on to its `target`.
    pub(crate) fn node(&self, id: &str) -> NodeBuilder {
        Node::builder(id)
            .plane(format!(" {}/\n", self.api.0))
            .skill("repeat", async |_, Words { text, times }| {
                Ok(text.repeat(times))
            })
            .reasoner("relay", async |execution: Execution, order: Value| {
                execution
                    .call::<Value>(order["target"].as_str().unwrap(), &order["input"])
                    .await
            })
    }
}

impl Api {
    pub(crate) async fn send(
        &self,
        path: &str,
        body: Option<String>,
        headers: &[(&str, &str)],
    ) -> (u16, Value) {
        let head = http::Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!("{}{path}", self.0));
        let request = headers.iter().fold(head, |head, (name, value)| {
            head.header(*name, value.as_bytes())
        });
        let Ok(reply) = Client::shared()
            .unwrap()
            .send(request.body(Body::from(body.unwrap_or_default())).unwrap())
            .await
        else {
            return (0, Value::Null);
        };
        let status = reply.status().as_u16();
        let body = reply
            .collect()
            .await
            .map(|body| body.to_bytes())
            .unwrap_or_default();
        (
            status,
            serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()),
        )
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        self.send(&format!("/api/{path}"), None, &[]).await.1
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.send(&format!("/api/v1/{path}"), Some(body.to_string()), &[])
            .await
    }

    pub(crate) async fn status(&self, execution: &Value) -> Value {
        self.get(&format!(
            "v1/executions/{}",
            execution["execution_id"].as_str().unwrap()
        ))
        .await["status"]
            .take()
    }

    pub(crate) async fn graph(&self, run: &Value) -> Value {
        self.get(&format!("ui/v1/workflows/{}/dag", run.as_str().unwrap()))
            .await
    }

    /// Waits until the run's tree reads as `expected`: `target status (children)`.
    pub(crate) async fn expect_tree(&self, run: &Value, expected: &str) {
        fn draw(entry: &Value) -> String {
            let below = entry["children"]
                .as_array()
                .map(|below| format!(" ({})", Vec::from_iter(below.iter().map(draw)).join(", ")));
            format!(
                "{} {}{}",
                entry["target"],
                entry["status"],
                below.unwrap_or_default()
            )
            .replace('"', "")
        }
        soon(async || draw(&self.graph(run).await["dag"]), expected).await;
    }
}

impl Counter {
    pub(crate) fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    pub(crate) async fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// Adds `hang`, which counts its start and its being dropped.
pub(crate) fn hanging(node: NodeBuilder, counter: &Counter) -> NodeBuilder {
    struct Dropped(Counter);
    impl Drop for Dropped {
        fn drop(&mut self) {
            self.0.add();
        }
    }
    let counter = counter.clone();
    node.reasoner("hang", move |_, _: Value| {
        counter.add();
        let dropped = Dropped(counter.clone());
        async move {
            let _dropped = dropped;
            std::future::pending::<Result<()>>().await
        }
    })
}

pub(crate) fn relay(target: &str, input: Value) -> Value {
    json!({ "target": target, "input": input })
}

#[track_caller]
pub(crate) fn kind(result: Result<Value>) -> MeshError {
    result
        .unwrap_err()
        .downcast_ref::<MeshError>()
        .unwrap()
        .clone()
}

/// Waits up to 40 s for `probe` to give `expected`.
pub(crate) async fn soon<T: PartialEq<U> + std::fmt::Debug, U: std::fmt::Debug>(
    probe: impl AsyncFn() -> T,
    expected: U,
) {
    let started = std::time::Instant::now();
    while probe().await != expected {
        if started.elapsed() > Duration::from_secs(40) {
            return assert_eq!(probe().await, expected);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
