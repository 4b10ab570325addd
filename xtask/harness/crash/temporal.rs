//! Turns are submitted to Temporal while its workers are killed and its server restarts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use callspec::prelude::*;
use callspec::testkit::transcript;
use callspec_temporal::{Fleet, Status};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};
use xtask::services::{Postgres, Temporal};

use super::Worker;
use super::resume::{LEASE_TTL, answers_for, check_log, flow};
use crate::{Tally, database};

const WORKERS: usize = 3;
/// In lower case, which tells the audit that no effect is safe to repeat.
const SESSIONS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
/// So many of a session's turns are queued at once.
const QUEUED: usize = 3;
const KILLS_PER_RESTART: usize = 20;
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const LONGEST_TURN: Duration = Duration::from_mins(5);

async fn connect(database: &str, temporal: &str) -> callspec::Result<Fleet> {
    let runner = flow::runner(Arc::new(|line| println!("{line}")), false)?;
    let runner = runner
        .store(database::open(database).await?)
        .lease_ttl(LEASE_TTL);
    let fleet = Fleet::connect(temporal, "crash", runner).await?;
    Ok(fleet.heartbeat_timeout(HEARTBEAT_TIMEOUT))
}

/// Works until it is killed.
pub(crate) async fn work(database: &str, temporal: &str) -> Result<()> {
    loop {
        // It may start while Temporal is down.
        let work = async {
            let worker = connect(database, temporal).await?.worker();
            worker.run_until(std::future::pending()).await
        };
        if work.await.is_err() {
            sleep(PAUSE_AFTER_ERROR).await;
        }
    }
}

pub(super) async fn run(kills: usize, seed: u64) -> Result<Tally> {
    let postgres = Postgres::start()?;
    let mut temporal = Temporal::start()?;
    let reports = tempfile::NamedTempFile::new()?;
    let urls = [postgres.service.url.clone(), temporal.service.url.clone()];
    let fleet = connect(&urls[0], &urls[1]).await?;
    let is_over = Arc::new(AtomicBool::new(false));

    let (path, over) = (reports.path().to_owned(), is_over.clone());
    let disturbing = tokio::task::spawn_blocking(move || {
        let start = || Worker::spawn(&["temporal-worker", &urls[0], &urls[1]], &path);
        let workers = disturb(start, &mut temporal, kills, seed);
        over.store(true, SeqCst);
        workers.map(|workers| (workers, temporal))
    });
    let submitting =
        try_join_all(SESSIONS.map(|session| keep_submitting(&fleet, session, &is_over)));
    let (counts, _still_running) = tokio::try_join!(submitting, async { disturbing.await? })?;

    let mut tally = Tally::default();
    for (session, count) in SESSIONS.into_iter().zip(&counts) {
        let name = format!("session {session} has each submitted turn once, in order");
        tally.record(name, check_history(fleet.runner(), session, *count).await);
    }
    let checked = check_log(&std::fs::read_to_string(reports)?).map(|(steps, replays, _)| {
        let turns: usize = counts.iter().sum();
        println!("{turns} turns, {steps} steps, {replays} replays");
    });
    tally.record(
        "no effect was repeated, and nothing journalled paid for again",
        checked,
    );
    Ok(tally)
}

/// Returns the workers that are left.
fn disturb(
    start: impl Fn() -> Result<Worker>,
    temporal: &mut Temporal,
    kills: usize,
    seed: u64,
) -> Result<Vec<Worker>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut workers = (0..WORKERS).map(|_| start()).collect::<Result<Vec<_>>>()?;
    let mut restarts = 0;
    for kill in 0..kills {
        std::thread::sleep(Duration::from_millis(random.u64(300..1500)));
        let worker = &mut workers[random.usize(..WORKERS)];
        if let Some(status) = worker.process.try_wait()? {
            bail!("a worker exited by itself ({status}), with seed {seed}");
        }
        *worker = start()?;
        if kill % KILLS_PER_RESTART == KILLS_PER_RESTART / 2 {
            temporal.crash_and_restart()?;
            restarts += 1;
        }
    }
    println!("Temporal, seed {seed}: {kills} kills, {restarts} server restarts");
    Ok(workers)
}

/// Returns how many turns it has submitted, once all are committed.
async fn keep_submitting(fleet: &Fleet, session: &str, is_over: &AtomicBool) -> Result<usize> {
    let id = |number| format!("{session}{number}");
    let (mut submitted, mut committed) = (0, 0);
    loop {
        while submitted < committed + QUEUED && !is_over.load(SeqCst) {
            match fleet.submit(session, id(submitted)).id(id(submitted)).await {
                Ok(_) => submitted += 1,
                Err(_) => sleep(PAUSE_AFTER_ERROR).await,
            }
        }
        if committed == submitted {
            return Ok(submitted);
        }
        let id = id(committed);
        let ended = timeout(LONGEST_TURN, see_committed(fleet, session, &id)).await;
        ended.with_context(|| format!("the turn {id} is stuck"))??;
        committed += 1;
    }
}

/// Plays the person who is asked about what a kill has interrupted.
async fn see_committed(fleet: &Fleet, session: &str, id: &str) -> Result<()> {
    let turn = fleet.turn(session, id);
    loop {
        let pause = match turn.wait().await? {
            Status::Committed(_) => return Ok(()),
            Status::Paused { pause, .. } => pause,
            other => bail!("the turn {id} has ended as {other:?}"),
        };
        // Temporal's failures are of this kind. The others mean that the turn has moved on.
        while let Err(Error::Other(_)) = turn.decide(answers_for(&pause)).await {
            sleep(PAUSE_AFTER_ERROR).await;
        }
    }
}

async fn check_history(runner: &Runner, session: &str, turns: usize) -> Result<()> {
    let undisturbed = flow::runner(Arc::new(drop), true)?;
    for number in 0..turns {
        undisturbed
            .run(session, format!("{session}{number}"))
            .await?;
    }
    let expected = transcript(&undisturbed.history(session).await?);
    ensure!(
        turns > 0 && transcript(&runner.history(session).await?) == expected,
        "it differs from an undisturbed run's"
    );
    Ok(())
}
