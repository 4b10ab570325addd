//! Oversized, nested and slow requests to every server, under a cap on memory and time.

mod common;

use std::future::pending;

use callspec::ag_ui::AgUi;
use callspec::ai_sdk::AiSdk;
use callspec::chatkit::ChatKit;
use callspec::mesh::Node;
use callspec::prelude::*;
use callspec_control::{Config, ControlPlane};
use callspec_inspect::Inspector;
use common::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const MEBIBYTE: usize = 1 << 20;

/// A route that takes JSON.
struct Route {
    address: String,
    path: &'static str,
    /// A body with `VALUE` where the client may put anything.
    template: &'static str,
    /// The size of the largest body that it takes.
    max_bytes: usize,
}

impl Route {
    async fn begin(&self, headers: &str) -> TcpStream {
        let Self { address, path, .. } = self;
        let mut tcp = TcpStream::connect(address).await.unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: {address}\r\ncontent-type: application/json\r\n{headers}\r\n\r\n"
        );
        let _ = tcp.write_all(head.as_bytes()).await;
        tcp
    }

    /// The status, or `None` if the server hangs up first.
    async fn send(&self, headers: &str, pieces: impl Iterator<Item = &[u8]>) -> Option<u16> {
        let (reader, mut writer) = self.begin(headers).await.into_split();
        let writing = async {
            for piece in pieces {
                if writer.write_all(piece).await.is_err() {
                    break;
                }
            }
            pending().await
        };
        let mut lines = BufReader::new(reader).lines();
        tokio::select! {
            line = lines.next_line() => line.ok()??.split(' ').nth(1)?.parse().ok(),
            never = writing => never,
        }
    }

    async fn post(&self, value: &str) -> Option<u16> {
        let body = self.template.replace("VALUE", value);
        let length = format!("content-length: {}", body.len());
        self.send(&length, [body.as_bytes()].into_iter()).await
    }

    async fn withstands_everything(&self) {
        let usual = self.post("0").await;
        assert!(usual.is_some_and(|status| status < 500), "{usual:?}");
        let is_refusal = |status: Option<u16>| status.is_none_or(|it| (400..500).contains(&it));

        let filler = " ".repeat(MEBIBYTE);
        let chunk = format!("{MEBIBYTE:x}\r\n{filler}\r\n");
        for (headers, piece) in [
            ("content-length: 10000000000", &filler),
            ("transfer-encoding: chunked", &chunk),
            (&format!("x-filler: x{filler}x"), &filler),
        ] {
            let status = self
                .send(headers, std::iter::repeat(piece.as_bytes()))
                .await;
            assert!(is_refusal(status), "{headers:.40}: {status:?}");
        }

        // As a tree, the last two would take 16 and 90 times their size.
        let room = self.max_bytes - self.template.len() - 10;
        let nested = "[".repeat(room / 2) + &"]".repeat(room / 2);
        let numbers = format!("[{}0]", "0,".repeat(room / 2));
        let objects = format!("[{}0]", r#"{"":0},"#.repeat(room / 7));
        for value in [nested, numbers, objects] {
            let status = self.post(&value).await;
            assert!(status.is_some(), "{value:.20}");
        }

        let mut slow = Vec::new();
        for _ in 0..100 {
            slow.push(
                self.begin(&format!("content-length: {}", self.max_bytes))
                    .await,
            );
        }
        assert!(self.post("0").await.is_some_and(|status| status < 500));
    }
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn check(address: &str, path: &'static str, max_bytes: usize, templates: &[&'static str]) {
    for template in templates {
        let address = address.trim_start_matches("http://").to_owned();
        let route = Route {
            address,
            path,
            template,
            max_bytes,
        };
        route.withstands_everything().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn chatkit() {
    if under_caps() {
        let (listener, address) = listen().await;
        tokio::spawn(ChatKit::single_user(Runner::agent(&echo().0)).serve_on(listener));
        let templates = [
            r#"{"type":"threads.list","params":{},"metadata":{"x":VALUE}}"#,
            r#"{"type":"threads.create","params":{"input":{"content":VALUE}}}"#,
        ];
        check(&address, "/", MEBIBYTE, &templates).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ai_sdk() {
    if under_caps() {
        let (listener, address) = listen().await;
        tokio::spawn(AiSdk::single_user(Runner::agent(&echo().0)).serve_on(listener));
        let templates = [
            r#"{"id":"t","messages":VALUE}"#,
            r#"{"id":"t","messages":[{"id":"m","role":"user","parts":VALUE}]}"#,
            r#"{"id":"t","messages":[],"x":VALUE}"#,
        ];
        check(&address, "/api/chat", 68 * MEBIBYTE, &templates).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ag_ui() {
    if under_caps() {
        let (listener, address) = listen().await;
        tokio::spawn(AgUi::single_user(Runner::agent(&echo().0)).serve_on(listener));
        let templates = [
            r#"{"threadId":"t","runId":"r","messages":VALUE}"#,
            r#"{"threadId":"t","runId":"r","messages":[{"id":"m","role":"user","content":VALUE}]}"#,
            r#"{"threadId":"t","runId":"r","messages":[],"resume":VALUE}"#,
        ];
        check(&address, "/ag-ui", 68 * MEBIBYTE, &templates).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn inspector() {
    if under_caps() {
        let (listener, address) = listen().await;
        tokio::spawn(Inspector::local(MemoryStore::new()).serve_on(listener, pending()));
        check(&address, "/api/turns", 1000, &["VALUE"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn plane_and_node() -> Result<()> {
    if under_caps() {
        let folder = tempfile::tempdir()?;
        let mut config = Config::default();
        config.listen = "127.0.0.1:0".into();
        config.database = folder.path().join("plane.db").display().to_string();
        let plane = ControlPlane::start(config).await?;
        let node = Node::builder("a")
            .plane(plane.url())
            .skill("count", async |_, count: u32| Ok(count));
        let node = node.start().await?;
        check(
            plane.url(),
            "/api/v1/execute/a.count",
            8 * MEBIBYTE,
            &[r#"{"input":{"x":VALUE}}"#],
        )
        .await;
        check(
            plane.url(),
            "/api/v1/nodes/register",
            8 * MEBIBYTE,
            &[r#"{"id":"b","reasoners":VALUE}"#],
        )
        .await;
        check(
            plane.url(),
            "/api/v1/workflow/executions/events",
            8 * MEBIBYTE,
            &[r#"{"execution_id":"e","result":VALUE}"#],
        )
        .await;
        check(
            node.url(),
            "/skills/count",
            8 * MEBIBYTE,
            &[r#"{"x":VALUE}"#],
        )
        .await;
    }
    Ok(())
}
