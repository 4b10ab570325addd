//! ChatKit beside the official Python server: each in a process of its own, with its threads in
//! memory.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use callspec::chatkit::ChatKit;
use callspec::http::{Client, ResponseBody, http};
use callspec::prelude::*;
use callspec::testkit::Step;
use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use xtask::services::Service;

use super::provider::{Provider, Wire};
use super::{heading, start_role, start_server, usage};

const DELTA: &str = "assistant_message.content_part.text_delta";
const OPEN_STREAMS: usize = 1000;

type Start = fn(&str) -> Result<Service>;

pub(super) async fn serve(provider: String, address: String) -> Result<()> {
    let clerk = agent("Clerk").model("bench").base_url(provider).build()?;
    Ok(ChatKit::single_user(Runner::agent(&clerk))
        .serve(address)
        .await?)
}

fn official(provider: &str) -> Result<Service> {
    let mut python = Command::new(xtask::programs::checks_python()?);
    python.arg(xtask::root().join("xtask/bench/chatkit_server.py"));
    start_server(python, provider)
}

pub(super) async fn run() -> Result<()> {
    let ours: Start = |provider| start_role("chatkit", provider);
    let row = |name, ours: f64, theirs: f64| {
        println!(
            "| {name} | {ours:.1} | {theirs:.0} | {:.0} |",
            theirs / ours
        )
    };
    heading(&["ChatKit", "callspec", "official server", "lead"]);
    for (name, deltas, pace) in [
        ("CPU µs for a delta, of 500", 500, 0),
        ("CPU µs for a delta, of 5,000", 5000, 0),
        ("CPU µs for a delta, 20 ms apart", 100, 20),
    ] {
        row(
            name,
            cpu_for_delta(ours, deltas, pace).await?,
            cpu_for_delta(official, deltas, pace).await?,
        );
    }
    row(
        "KiB for an open stream, of 1,000",
        memory_for_stream(ours).await?,
        memory_for_stream(official).await?,
    );
    Ok(())
}

fn provider(deltas: usize, pace_millis: u64) -> Result<Provider> {
    let wire = Wire {
        pace: Duration::from_millis(pace_millis),
        secure: false,
    };
    Provider::start(vec![Step::text("parcel ".repeat(deltas))], wire)
}

async fn cpu_for_delta(start: Start, deltas: usize, pace_millis: u64) -> Result<f64> {
    let provider = provider(deltas, pace_millis)?;
    let server = start(&provider.url)?;
    let url = server.url.clone();
    let converse = move |_, _| {
        let opened = open(url.clone());
        async move {
            let stream = opened
                .await?
                .collect()
                .await
                .map_err(Error::other)?
                .to_bytes();
            let shown = str::from_utf8(&stream)?
                .lines()
                .filter(|event| event.contains(DELTA));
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

async fn memory_for_stream(start: Start) -> Result<f64> {
    let provider = provider(100, 2000)?;
    let server = start(&provider.url)?;
    let until_first_delta = async || {
        let mut body = open(server.url.clone()).await?;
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

async fn open(url: String) -> Result<ResponseBody> {
    let input = json!({ "content": [{ "type": "input_text", "text": "Well?" }], "attachments": [], "inference_options": {} });
    let body = json!({ "type": "threads.create", "params": { "input": input } }).to_string();
    let request = http::Request::post(url)
        .header("content-type", "application/json")
        .body(body.into())?;
    Ok(Client::shared()?
        .send(request)
        .await
        .map_err(Error::other)?
        .into_body())
}
