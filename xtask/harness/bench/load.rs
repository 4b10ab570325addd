//! Whether throughput grows with threads, and memory stays flat.

use std::time::Duration;

use anyhow::{Result, anyhow};
use callspec::prelude::*;

use super::instant::{QUESTION, clerk};
use super::{heading, usage};
use crate::database::{self, Database, Kind};

const CALLERS: usize = 100;
const SESSIONS: usize = 100_000;

pub(super) fn threads() -> Result<()> {
    heading(&[
        "A second, on the memory store",
        "one thread",
        "two",
        "ratio",
    ]);
    for (name, sessions) in [
        ("calls", 0),
        ("turns on 100 sessions", 1),
        ("turns on 1,000, more than the cache holds", 10),
    ] {
        let mut best = [0.0_f64; 2];
        for _ in 0..3 {
            for (threads, best) in (1..).zip(&mut best) {
                let measured = std::thread::spawn(move || throughput(threads, sessions)).join();
                *best = best.max(measured.map_err(|_| anyhow!("the load panicked"))??);
            }
        }
        println!(
            "| {name} | {:.0} | {:.0} | {:.2} |",
            best[0],
            best[1],
            best[1] / best[0]
        );
    }
    Ok(())
}

fn throughput(threads: usize, sessions_for_each: usize) -> Result<f64> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?;
    let clerk = clerk()?;
    let team = std::sync::Arc::new((Runner::agent(&clerk), clerk));
    let work = move |caller, count| {
        let (runner, clerk) = &*team;
        let work = match usize::checked_rem(count, sessions_for_each) {
            Some(session) => runner
                .run(format!("{caller}-{session}"), QUESTION)
                .into_future(),
            None => clerk.call(QUESTION).detailed(),
        };
        async { Ok(work.await.map(drop)?) }
    };
    Ok(runtime
        .block_on(usage::under_load(CALLERS, Duration::from_secs(2), work))?
        .per_second)
}

pub(super) async fn soak() -> Result<()> {
    let database = Database::create(Kind::Sqlite)?;
    let runner = Runner::agent(&clerk()?).store(database::open(&database.location()).await?);
    let mut resident = Vec::new();
    for _ in 0..10 {
        let runner = &runner;
        let share = |caller| async move {
            for session in (caller..SESSIONS).step_by(CALLERS) {
                runner.run(session.to_string(), QUESTION).await?;
            }
            Ok(())
        };
        try_join_all((0..CALLERS).map(share)).await?;
        resident.push(format!(
            "{:.0}",
            usage::of_process(std::process::id())?.1 / 1024.0
        ));
    }
    println!(
        "\nMiB after each turn on all of {SESSIONS} sessions in SQLite: {}",
        resident.join(", ")
    );
    Ok(())
}
