//! What detaching a turn costs, and how far behind a watcher in another process is.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use callspec::prelude::*;
use callspec::testkit::{MockProvider, ScriptedEngine, Step};
use callspec::{Watch, Watched};
use xtask::services::Postgres;

use super::instant::QUESTION;
use super::{heading, usage};
use crate::database::{self, Database, Kind};

const PACE: Duration = Duration::from_millis(20);
const ROUNDS: usize = 9;
const TURNS_AT_ONCE: usize = 2000;

pub(super) async fn run() -> Result<()> {
    memory().await?;
    heading(&[
        "CPU µs for a streamed turn",
        "attached",
        "detached and watched",
        "ratio",
    ]);
    cost("500 deltas at once", 500, Duration::ZERO, 1).await?;
    cost("5,000 deltas at once", 5000, Duration::ZERO, 1).await?;
    cost("50 deltas 20 ms apart, in 100 turns at once", 50, PACE, 100).await?;

    heading(&[
        "A watcher in another process",
        "median ms behind",
        "p99",
        "writes a second",
    ]);
    let sqlite = Database::create(Kind::Sqlite)?;
    let postgres = Postgres::start()?;
    let pooler = postgres.pooler()?;
    for (name, location) in [
        ("SQLite", &sqlite.location()),
        ("Postgres", &postgres.service.url),
        ("PgBouncer", &pooler.url),
    ] {
        for (deltas, pace) in [(200, PACE), (2000, PACE / 10)] {
            lag(
                &format!("{name}, a delta every {pace:?}"),
                location,
                deltas,
                pace,
            )
            .await?;
        }
    }
    Ok(())
}

fn words(count: usize, pace: Duration) -> Step {
    Step::text("word ".repeat(count)).paced(pace)
}

fn is_delta(event: &Event) -> bool {
    matches!(event.kind, EventKind::TextDelta { .. })
}

/// Calls `on_delta` for each, and counts them.
async fn read(mut watch: Watch, mut on_delta: impl FnMut(usize)) -> Result<usize> {
    let mut count = 0;
    while let Some(watched) = watch.next().await {
        if matches!(watched?, Watched::Event { event, .. } if is_delta(&event)) {
            on_delta(count);
            count += 1;
        }
    }
    Ok(count)
}

/// Over HTTP, from a mock on another thread.
async fn cost(name: &str, deltas: usize, pace: Duration, at_once: usize) -> Result<()> {
    let elsewhere = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let provider = elsewhere
        .spawn(async move { MockProvider::from_fn(move |_| words(deltas, pace)) })
        .await?;
    let clerk = agent("Clerk")
        .model("openai-chat/mock")
        .base_url(provider.url())
        .build()?;
    let runner = Runner::agent(&clerk).history_window(2);
    let attached = async |session: String| {
        let mut events = runner.run(session, QUESTION).events();
        let mut count = 0;
        while let Some(event) = events.next().await {
            count += usize::from(is_delta(&event));
        }
        ensure!(count == deltas, "{count} deltas have come");
        Ok(())
    };
    let detached = async |session: String| {
        runner.run(&session, QUESTION).detach().await?;
        let count = read(runner.watch(session), drop).await?;
        ensure!(count == deltas, "{count} deltas have come");
        Ok(())
    };
    // In turns, since the machine's speed drifts.
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push((
            micros_each(at_once, &attached).await?,
            micros_each(at_once, &detached).await?,
        ));
    }
    rounds.sort_by(|one, other| f64::total_cmp(&(one.1 / one.0), &(other.1 / other.0)));
    let (attached, detached) = rounds[ROUNDS / 2];
    println!(
        "| {name} | {attached:.0} | {detached:.0} | {:.2} |",
        detached / attached
    );
    elsewhere.shutdown_background();
    Ok(())
}

async fn micros_each(at_once: usize, turn: impl AsyncFn(String) -> Result<()>) -> Result<f64> {
    let all = async || {
        let turns = (0..at_once).map(|number| turn(number.to_string()));
        futures_util::future::try_join_all(turns).await.map(drop)
    };
    Ok(usage::thread_micros(all).await? / at_once as f64)
}

async fn lag(name: &str, location: &str, deltas: usize, pace: Duration) -> Result<()> {
    let clerk = agent("Clerk")
        .engine(ScriptedEngine::new([words(deltas, pace)]))
        .build()?;
    let store = database::open(location).await?;
    let own = Runner::agent(&clerk).store(store.clone());
    let other = own.clone().store(database::open(location).await?);
    let sent_at = Arc::new(Mutex::new(Vec::new()));
    let times = sent_at.clone();
    let began = Instant::now();
    let turn = own.run(name, QUESTION).on_event(move |event| {
        if is_delta(event) {
            times.lock().unwrap().push(Instant::now());
        }
    });
    turn.detach().await?;
    let mut lags = Vec::new();
    let count = read(other.watch(name), |index| {
        lags.push(sent_at.lock().unwrap()[index].elapsed())
    });
    ensure!(count.await? == deltas, "deltas are missing");
    let writes = store
        .session(name)
        .await?
        .map_or(0, |session| session.version.writes);
    println!(
        "| {name} | {:.0} | {:.0} | {:.0} |",
        usage::percentile_micros(&mut lags, 50) / 1000.0,
        usage::percentile_micros(&mut lags, 99) / 1000.0,
        writes as f64 / began.elapsed().as_secs_f64()
    );
    Ok(())
}

/// Each turn has 40 KB of events a second, and every other one a watcher that has stopped reading.
async fn memory() -> Result<()> {
    let database = Database::create(Kind::Sqlite)?;
    let noisy = Runner::flow(async |_| {
        loop {
            Scope::current().emit("progress", "x".repeat(20_000));
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    });
    let runner: Runner<()> = noisy.store(database::open(&database.location()).await?);
    let mut stalled = Vec::new();
    for number in 0..TURNS_AT_ONCE {
        runner.run(number.to_string(), QUESTION).detach().await?;
        if number % 2 == 0 {
            let mut watch = runner.watch(number.to_string());
            watch.next().await.transpose()?;
            stalled.push(watch);
        }
    }
    let mut resident = Vec::new();
    for _ in 0..8 {
        tokio::time::sleep(Duration::from_secs(10)).await;
        resident.push(format!(
            "{:.0}",
            usage::of_process(std::process::id())?.1 / 1024.0
        ));
    }
    runner.shutdown(Duration::ZERO).await;
    println!(
        "\nMiB every 10 s, with {TURNS_AT_ONCE} turns that nobody reads: {}",
        resident.join(", ")
    );
    Ok(())
}
