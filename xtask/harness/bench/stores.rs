//! What a turn costs on each store.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use callspec::prelude::*;
use callspec::store::{Change, HISTORY, IntoStore, Write};
use xtask::services::Postgres;

use super::instant::{QUESTION, clerk, stepping};
use super::{heading, usage};
use crate::database::{self, Database, Kind};

const LENGTHS: [u32; 2] = [50, 10_000];
/// The window moves every ten turns, so ten in a row see each size of it once.
const TURNS_PER_ROUND: u32 = 10;
const ROUNDS: usize = 60;
const CALLERS: usize = 10;
const LOAD_SECONDS: u64 = 5;

pub(super) async fn run() -> Result<()> {
    heading(&["Median µs for a turn", "50 turns", "10,000 turns", "ratio"]);
    compare("memory", MemoryStore::new().into_store()).await?;
    for (name, kind) in [("SQLite", Kind::Sqlite), ("Postgres", Kind::Postgres)] {
        let database = Database::create(kind)?;
        compare(name, database::open(&database.location()).await?).await?;
    }
    rates().await?;
    beside_pgbench().await
}

async fn rates() -> Result<()> {
    heading(&[
        "Turns a second, 10 callers",
        "read-only",
        "with an effect",
        "ratio",
    ]);
    for (name, kind) in [("SQLite", Kind::Sqlite), ("Postgres", Kind::Postgres)] {
        let database = Database::create(kind)?;
        let store = database::open(&database.location()).await?;
        let pure = rate(stepping(false)?.store(store.clone())).await?;
        let with_effect = rate(stepping(true)?.store(store)).await?;
        println!(
            "| {name} | {pure:.0} | {with_effect:.0} | {:.2} |",
            with_effect / pure
        );
    }
    Ok(())
}

async fn rate(runner: Runner) -> Result<f64> {
    let turn = move |caller, count| {
        let turn = runner.run(format!("{caller}-{}", count % 50), QUESTION);
        async { Ok(turn.await.map(drop)?) }
    };
    let load = usage::under_load(CALLERS, Duration::from_secs(LOAD_SECONDS), turn).await?;
    Ok(load.per_second)
}

async fn compare(name: &str, store: Arc<dyn SessionStore>) -> Result<()> {
    let warm = Runner::agent(&clerk()?).store(store.clone());
    for length in LENGTHS {
        for _ in 0..length {
            warm.run(length.to_string(), QUESTION).await?;
        }
    }
    let cold = warm.clone().cache_bytes(0);
    let with_effect = stepping(true)?.store(store.clone());
    for (way, runner, has_id) in [
        ("warm", &warm, false),
        ("cold", &cold, false),
        ("warm, with an id", &warm, true),
        ("warm, with an effect", &with_effect, false),
    ] {
        let turn = |length: u32| {
            let turn = runner.run(length.to_string(), QUESTION);
            if has_id {
                turn.id(fastrand::u64(..).to_string())
            } else {
                turn
            }
        };
        let mut times = LENGTHS.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (length, times) in LENGTHS.into_iter().zip(&mut times) {
                let rewind = [(HISTORY, length), ("effects", 0)].map(|(log, after)| Change::Cut {
                    log: log.into(),
                    after,
                });
                store
                    .write(&Write::new(length.to_string(), rewind.into()))
                    .await?;
                turn(length).await?;
                for _ in 0..TURNS_PER_ROUND {
                    let started = Instant::now();
                    turn(length).await?;
                    times.push(started.elapsed());
                }
            }
        }
        let [short, long] = times.map(|mut times| usage::percentile_micros(&mut times, 50));
        println!(
            "| {name}, {way} | {short:.0} | {long:.0} | {:.2} |",
            long / short
        );
    }
    Ok(())
}

async fn beside_pgbench() -> Result<()> {
    let postgres = Postgres::start()?;
    let runner =
        Runner::agent(&clerk()?).store(PostgresStore::connect(&postgres.service.url).await?);
    let ours = rate(runner).await?;

    let mut pgbench = Command::new(postgres.program("pgbench"));
    pgbench.args(format!("-n -c {CALLERS} -T {LOAD_SECONDS} -f").split(' '));
    let report = xtask::output(
        pgbench
            .arg(xtask::root().join("xtask/bench/turn.sql"))
            .arg(&postgres.service.url),
    )?;
    let printed = report.lines().find_map(|line| {
        line.strip_prefix("tps = ")?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    });
    let theirs = printed.context("pgbench printed no rate")?;
    heading(&["Postgres, 10 connections", "callspec", "pgbench", "ratio"]);
    println!(
        "| turns a second | {ours:.0} | {theirs:.0} | {:.2} |",
        ours / theirs
    );
    Ok(())
}
