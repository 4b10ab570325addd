//! Calls through the control plane beside nginx, with the caller, the plane and the node each in
//! its own process.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use callspec::Value;
use callspec::http::{Body, Client, http, server};
use callspec::mesh::{Execution, Node};
use callspec::prelude::*;
use callspec_control::{Config, ControlPlane};
use xtask::services::nginx;

use super::usage::{self, Load};
use super::{growth_row, heading, start_role};
use crate::database::{Database, Kind};

const TOKEN: &str = "bench";
const CALLERS: usize = 64;
const LENGTH: Duration = Duration::from_secs(5);

#[data]
#[derive(PartialEq)]
struct Note {
    text: String,
}

#[data]
struct Fan {
    calls: usize,
}

pub(super) async fn plane(database: String, listen: String) -> Result<()> {
    let mut config = Config::default();
    (config.database, config.listen) = (database, listen);
    let _plane = ControlPlane::start(config).await?;
    std::future::pending().await
}

pub(super) async fn node(plane: String, listen: String) -> Result<()> {
    let _node = echoing("far", &plane)
        .plane_token(TOKEN)
        .listen(listen)
        .start()
        .await?;
    std::future::pending().await
}

fn echoing(id: &str, plane: &str) -> callspec::mesh::NodeBuilder {
    Node::builder(id)
        .plane(plane)
        .skill("echo", async |_, note: Note| Ok(note))
}

async fn fan_out(execution: Execution, Fan { calls }: Fan) -> callspec::Result<String> {
    for _ in 1..calls {
        execution.call::<Note>("near.echo", note(1)).await?;
    }
    Ok(execution.run_id().to_owned())
}

fn note(size: usize) -> Note {
    Note {
        text: "Checkout is down again! ".repeat(8 * size),
    }
}

pub(super) async fn run() -> Result<()> {
    for (name, kind) in [("SQLite", Kind::Sqlite), ("Postgres", Kind::Postgres)] {
        let database = Database::create(kind)?;
        let plane = start_role("plane", &database.location())?;
        let far = start_role("node", &plane.url)?;
        let near = echoing("near", &plane.url)
            .reasoner("fan_out", fan_out)
            .start()
            .await?;
        let proxy = nginx(&[&far.url])?;

        heading(&[
            &format!("{CALLERS} callers, plane on {name}"),
            "calls a second",
            "of nginx",
            "median µs",
            "p99 µs",
        ]);
        for (size, label) in [(1, "200 bytes"), (10, "2 kB")] {
            let url = format!("{}/skills/echo", proxy.url);
            let proxied = usage::under_load(CALLERS, LENGTH, move |_, _| {
                through_proxy(url.clone(), size)
            })
            .await?;
            let yardstick = proxied.per_second;
            row(&format!("nginx, {label}"), proxied, yardstick);
            row(
                &format!("the plane, {label}"),
                calls(&near, &plane.url, size).await?,
                yardstick,
            );
        }

        heading(&[
            &format!("Plane on {name}, µs"),
            "usual",
            "tenfold",
            "growth",
        ]);
        growth_row(
            "the graph of 1,000 / 10,000 executions",
            [
                graph(&near, &plane.url, 1000).await?,
                graph(&near, &plane.url, 10_000).await?,
            ],
        );
        let near = &near;
        let local = |size| {
            usage::thread_micros(async move || {
                Ok(near.call::<Note>("near.echo", note(size)).await.map(drop)?)
            })
        };
        growth_row(
            "CPU for a local call of 200 bytes / 2 kB",
            [local(1).await?, local(10).await?],
        );
    }
    Ok(())
}

fn row(
    name: &str,
    Load {
        per_second,
        mut latencies,
    }: Load,
    yardstick: f64,
) {
    let [median, p99] = [50, 99].map(|percent| usage::percentile_micros(&mut latencies, percent));
    println!(
        "| {name} | {per_second:.0} | {:.2} | {median:.0} | {p99:.0} |",
        per_second / yardstick
    );
}

async fn calls(near: &Node, plane: &str, size: usize) -> Result<Load> {
    let caller = near.clone();
    let call = move |_, _| {
        let call = caller.call::<Note>("far.echo", note(size));
        async move { check_echo(call.await?, size) }
    };
    let started = Instant::now();
    let mut load = usage::under_load(CALLERS, LENGTH, call).await?;
    // A read waits until the records are written, and that time counts.
    fetch(http::Request::get(format!("{plane}/api/ui/v1/overview")).body(Body::default())?).await?;
    load.per_second = load.latencies.len() as f64 / started.elapsed().as_secs_f64();
    Ok(load)
}

async fn through_proxy(url: String, size: usize) -> Result<()> {
    let request = http::Request::post(url).header("authorization", format!("Bearer {TOKEN}"));
    check_echo(
        serde_json::from_slice(
            &fetch(request.body(serde_json::to_vec(&note(size))?.into())?).await?,
        )?,
        size,
    )
}

fn check_echo(echo: Note, size: usize) -> Result<()> {
    ensure!(echo == note(size), "the echo is wrong");
    Ok(())
}

/// The time that it takes to get the graph of a run, once all of it has been reported.
async fn graph(near: &Node, plane: &str, calls: usize) -> Result<f64> {
    let run: String = near.call("near.fan_out", Fan { calls }).await?;
    let mut times = Vec::new();
    let patience = Instant::now() + Duration::from_secs(30);
    while times.len() < 9 {
        ensure!(Instant::now() < patience, "the graph is not complete");
        let request = http::Request::get(format!("{plane}/api/ui/v1/workflows/{run}/dag"));
        let asked = Instant::now();
        let bytes = fetch(request.body(Body::default())?).await?;
        let took = asked.elapsed();
        let graph: Value = serde_json::from_slice(&bytes)?;
        times.extend(
            (graph["total_nodes"] == calls && graph["workflow_status"] == "succeeded")
                .then_some(took),
        );
    }
    Ok(usage::percentile_micros(&mut times, 50))
}

async fn fetch(request: http::Request<Body>) -> Result<Bytes> {
    let reply = Client::shared()?
        .send(request)
        .await
        .map_err(Error::other)?;
    Ok(server::read_body(reply.into_body(), 64 << 20).await?)
}
