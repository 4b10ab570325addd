//! What recording costs, and how quickly the inspector finds a turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use callspec::Value;
use callspec::http::{Body, http};
use callspec::prelude::*;
use callspec::store::{Change, IntoStore, Write};
use callspec::testkit::{ScriptedEngine, Step};
use callspec_inspect::Inspector;
use http_body_util::BodyExt;
use tower::ServiceExt;

use super::instant::{QUESTION, clerk};
use super::{growth_row, heading, usage};
use crate::database::{self, Database, Kind};

const SESSIONS: usize = 20;
const TURNS_PER_SESSION: usize = 20;
const SEARCHED_TURNS: usize = 100_000;
const WRITERS: usize = 50;
const DATABASES: [(&str, Kind); 2] = [("SQLite", Kind::Sqlite), ("Postgres", Kind::Postgres)];

pub(super) async fn run() -> Result<()> {
    heading(&["Median µs for a turn", "plain", "recorded"]);
    compare("memory", MemoryStore::new().into_store()).await?;
    for (name, kind) in DATABASES {
        let database = Database::create(kind)?;
        compare(name, database::open(&database.location()).await?).await?;
    }

    heading(&[
        "A turn of tool rounds with 5 KB results",
        "15",
        "150",
        "ratio",
    ]);
    let [usual, tenfold] = [long_turn(15).await?, long_turn(150).await?];
    growth_row("µs that recording adds", [usual.0, tenfold.0]);
    growth_row("KB on record", [usual.1, tenfold.1]);

    heading(&[
        "ms to find a turn among 100,000",
        "by its session, at once",
        "until all are read",
        "slowest search after that",
    ]);
    for (name, kind) in DATABASES {
        let database = Database::create(kind)?;
        search(name, database::open(&database.location()).await?).await?;
    }
    Ok(())
}

async fn compare(name: &str, store: Arc<dyn SessionStore>) -> Result<()> {
    let plain = Runner::agent(&clerk()?).store(store);
    let runners = [plain.clone(), plain.observer(Recorder::new())];
    let mut times = [Vec::new(), Vec::new()];
    for turn in 0..SESSIONS * TURNS_PER_SESSION {
        for (way, runner) in runners.iter().enumerate() {
            let started = Instant::now();
            runner
                .run(
                    format!("{way}-{}", turn % SESSIONS),
                    format!("{QUESTION} {turn}"),
                )
                .await?;
            times[way].push(started.elapsed());
        }
    }
    let [plain, recorded] = times.map(|mut times| usage::percentile_micros(&mut times, 50));
    println!("| {name} | {plain:.0} | {recorded:.0} |");
    Ok(())
}

/// The CPU µs that recording adds, and the KB that it stores.
async fn long_turn(rounds: usize) -> Result<(f64, f64)> {
    let run = async |is_recorded| {
        let engine = ScriptedEngine::from_fn(move |sent| match sent.history.len() / 2 {
            round if round < rounds => Step::call("read", json!({ "page": round })),
            _ => Step::text("Done."),
        });
        let read = FunctionTool::new("read", "Read.", async |page: Value| {
            Ok(format!("{page:>50}", page = page.to_string()).repeat(100))
        });
        let reader = agent("Reader")
            .engine(engine)
            .tool(read.read_only())
            .compaction(Compaction::off());
        let store = MemoryStore::new();
        let mut runner = Runner::agent(&reader.build()?)
            .store(store.clone())
            .max_turns(1000);
        if is_recorded {
            runner = runner.observer(Recorder::new());
        }
        runner.run("s", QUESTION).await?;
        anyhow::Ok(store)
    };
    let plain = usage::thread_micros(async || run(false).await.map(drop)).await?;
    let recorded = usage::thread_micros(async || run(true).await.map(drop)).await?;
    let changes = copy_of(&run(true).await?).await?;
    let bytes = changes.iter().map(|change| match change {
        Change::Put { log, key, data } if log.starts_with("record.") => key.len() + data.len(),
        _ => 0,
    });
    Ok((recorded - plain, bytes.sum::<usize>() as f64 / 1000.0))
}

/// The writes that give another session all the entries of the session `s`.
async fn copy_of(store: &MemoryStore) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for log in store.logs("s").await? {
        let entries = store.read_all("s", &log).await?.into_iter();
        changes.extend(entries.map(|entry| Change::put(&log, entry.key, entry.data)));
    }
    Ok(changes)
}

/// Each turn has a session of its own, which is the most work for the inspector.
async fn search(name: &str, store: Arc<dyn SessionStore>) -> Result<()> {
    let sample = MemoryStore::new();
    Runner::agent(&clerk()?)
        .store(sample.clone())
        .observer(Recorder::new())
        .run("s", QUESTION)
        .await?;
    let changes = copy_of(&sample).await?;
    let fill = async |writer| {
        for number in (writer..SEARCHED_TURNS).step_by(WRITERS) {
            let owner = Some(format!("user-{}.", number % 1000));
            store
                .write(&Write {
                    owner,
                    ..Write::new(format!("chat-{number}."), changes.clone())
                })
                .await?;
        }
        Ok(())
    };
    try_join_all((0..WRITERS).map(fill)).await?;

    let inspector = Inspector::unguarded(store.clone());
    let find = async |query: &str| {
        let request = http::Request::get(format!("/api/turns?{query}")).body(Body::default())?;
        let body = inspector
            .clone()
            .oneshot(request)
            .await?
            .into_body()
            .collect()
            .await?
            .to_bytes();
        anyhow::Ok(serde_json::from_slice::<Value>(&body)?)
    };
    let started = Instant::now();
    ensure!(find("session=chat-99999.").await?["found"]["total"] == 1);
    let named = started.elapsed();
    while find("").await?["is_whole"] != true {}
    let first = started.elapsed();

    let mut slowest = Duration::ZERO;
    let queries = [
        ("", SEARCHED_TURNS),
        ("owner=user-7.", 100),
        ("session=chat-777.", 1),
        ("outcome=failed", 0),
        ("order=cost&from=1", SEARCHED_TURNS),
    ];
    for (query, expected) in queries {
        // Long enough for the search to look for changes first.
        tokio::time::sleep(first.max(Duration::from_secs(2))).await;
        let started = Instant::now();
        let total = find(query).await?["found"]["total"]
            .as_u64()
            .context("the search has failed")?;
        slowest = slowest.max(started.elapsed());
        ensure!(total == expected as u64, "{query:?} finds {total} turns");
    }
    println!(
        "| {name} | {} | {} | {} |",
        named.as_millis(),
        first.as_millis(),
        slowest.as_millis()
    );
    Ok(())
}
