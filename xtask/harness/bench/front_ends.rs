//! The front ends, and the official Python server of ChatKit: each in a process of its own, with its
//! threads in memory.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use callspec::Value;
use callspec::ag_ui::AgUi;
use callspec::ai_sdk::AiSdk;
use callspec::chatkit::ChatKit;
use callspec::http::{Client, ResponseBody, http};
use callspec::prelude::*;
use callspec::testkit::Step;
use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use xtask::services::Service;

use super::provider::{Provider, Wire};
use super::{Role, heading, start_role, start_server, usage};

const OPEN_STREAMS: usize = 1000;

#[derive(Clone, Copy)]
enum Server {
    Ours(Role),
    OfficialChatKit,
}

pub(super) async fn serve(role: Role, provider: String, address: String) -> Result<()> {
    let clerk = agent("Clerk").model("bench").base_url(provider).build()?;
    let runner = Runner::agent(&clerk);
    match role {
        Role::AiSdk => AiSdk::single_user(runner).serve(address).await?,
        Role::AgUi => AgUi::single_user(runner).serve(address).await?,
        _ => ChatKit::single_user(runner).serve(address).await?,
    }
    Ok(())
}

impl Server {
    fn start(self, provider: &str) -> Result<Service> {
        match self {
            Self::Ours(Role::AiSdk) => start_role("ai-sdk", provider),
            Self::Ours(Role::AgUi) => start_role("ag-ui", provider),
            Self::Ours(_) => start_role("chatkit", provider),
            Self::OfficialChatKit => {
                let mut python = Command::new(xtask::programs::checks_python()?);
                python.arg(xtask::root().join("xtask/bench/chatkit_server.py"));
                start_server(python, provider)
            }
        }
    }

    /// The path and the body of a request that starts a thread.
    fn first_message(self) -> (&'static str, Value) {
        let thread = fastrand::u64(..).to_string();
        match self {
            Self::Ours(Role::AiSdk) => {
                let message = json!({ "id": "m", "role": "user", "parts": [{ "type": "text", "text": "Well?" }] });
                ("/api/chat", json!({ "id": thread, "messages": [message] }))
            }
            Self::Ours(Role::AgUi) => {
                let message = json!({ "id": "m", "role": "user", "content": "Well?" });
                (
                    "/ag-ui",
                    json!({ "threadId": thread, "runId": "r", "messages": [message] }),
                )
            }
            _ => {
                let content = json!([{ "type": "input_text", "text": "Well?" }]);
                let input =
                    json!({ "content": content, "attachments": [], "inference_options": {} });
                (
                    "",
                    json!({ "type": "threads.create", "params": { "input": input } }),
                )
            }
        }
    }

    /// The type of its events that carry more text.
    fn delta(self) -> &'static str {
        match self {
            Self::Ours(Role::AiSdk) => "text-delta",
            Self::Ours(Role::AgUi) => "TEXT_MESSAGE_CONTENT",
            _ => "assistant_message.content_part.text_delta",
        }
    }
}

pub(super) async fn run() -> Result<()> {
    let servers = [
        Server::Ours(Role::AiSdk),
        Server::Ours(Role::AgUi),
        Server::Ours(Role::Chatkit),
        Server::OfficialChatKit,
    ];
    heading(&[
        "Front ends",
        "AI SDK",
        "AG-UI",
        "ChatKit",
        "its official server",
    ]);
    for (name, deltas, pace) in [
        ("CPU µs for a delta, of 500", 500, 0),
        ("CPU µs for a delta, of 5,000", 5000, 0),
        ("CPU µs for a delta, 20 ms apart", 100, 20),
    ] {
        print!("| {name} |");
        for server in servers {
            print!(" {:.1} |", cpu_for_delta(server, deltas, pace).await?);
        }
        println!();
    }
    print!("| KiB for an open stream, of 1,000 |");
    for server in servers {
        print!(" {:.0} |", memory_for_stream(server).await?);
    }
    println!();
    Ok(())
}

fn provider(deltas: usize, pace_millis: u64) -> Result<Provider> {
    let wire = Wire {
        pace: Duration::from_millis(pace_millis),
        secure: false,
    };
    Provider::start(vec![Step::text("parcel ".repeat(deltas))], wire)
}

async fn cpu_for_delta(kind: Server, deltas: usize, pace_millis: u64) -> Result<f64> {
    let provider = provider(deltas, pace_millis)?;
    let server = kind.start(&provider.url)?;
    let url = server.url.clone();
    let converse = move |_, _| {
        let opened = open(kind, url.clone());
        async move {
            let stream = opened
                .await?
                .collect()
                .await
                .map_err(Error::other)?
                .to_bytes();
            let shown = str::from_utf8(&stream)?
                .lines()
                .filter(|event| event.contains(kind.delta()));
            ensure!(
                shown
                    .map(|event| event.matches("parcel").count())
                    .sum::<usize>()
                    == deltas,
                "deltas are missing"
            );
            Ok(())
        }
    };
    converse(0, 0).await?;
    let (before, _) = usage::of_process(server.pid())?;
    let load = usage::under_load(
        if pace_millis > 0 { 50 } else { 8 },
        Duration::from_secs(4),
        converse,
    )
    .await?;
    Ok((usage::of_process(server.pid())?.0 - before) / (load.latencies.len() * deltas) as f64)
}

async fn memory_for_stream(kind: Server) -> Result<f64> {
    let provider = provider(100, 2000)?;
    let server = kind.start(&provider.url)?;
    let until_first_delta = async || {
        let mut body = open(kind, server.url.clone()).await?;
        while let Some(frame) = body.frame().await.transpose().map_err(Error::other)? {
            if frame
                .data_ref()
                .is_some_and(|data| String::from_utf8_lossy(data).contains("parcel"))
            {
                return Ok(body);
            }
        }
        anyhow::bail!("a stream ended with no delta")
    };
    let _first = until_first_delta().await?;
    let (_, before) = usage::of_process(server.pid())?;
    let _open = try_join_all((0..OPEN_STREAMS).map(|_| until_first_delta())).await?;
    Ok((usage::of_process(server.pid())?.1 - before) / OPEN_STREAMS as f64)
}

async fn open(kind: Server, url: String) -> Result<ResponseBody> {
    let (path, body) = kind.first_message();
    let request = http::Request::post(url + path)
        .header("content-type", "application/json")
        .body(body.to_string().into())?;
    Ok(Client::shared()?
        .send(request)
        .await
        .map_err(Error::other)?
        .into_body())
}
