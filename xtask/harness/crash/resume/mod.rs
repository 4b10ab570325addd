//! Workers take numbered turns by id, so that whoever comes next finishes what a killed one began.

pub(super) mod flow;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use callspec::prelude::*;
use callspec::testkit::transcript;

use crate::{Tally, database};

/// Long enough that a busy machine does not pass for a dead worker.
pub(super) const LEASE_TTL: Duration = Duration::from_millis(600);
/// A letter each. The tools and steps of those in upper case are safe to repeat.
const SESSIONS: &str = "ABCDEFGHIJabcdefghij";

fn is_repeatable(session: &str) -> bool {
    session.starts_with(char::is_uppercase)
}

fn runners(store: &Arc<dyn SessionStore>, report: flow::Report) -> Result<[Runner; 2]> {
    let runner = |repeatable| {
        Ok::<_, Error>(
            flow::runner(report.clone(), repeatable)?
                .store(store.clone())
                .lease_ttl(LEASE_TTL),
        )
    };
    Ok([runner(false)?, runner(true)?])
}

/// Runs the session's next turn to its end. What was interrupted is answered for, and never run
/// again.
async fn next_turn(runner: &Runner, session: &str) -> callspec::Result<()> {
    let id = format!("{session}{}", runner.history(session).await?.len() / 2);
    let mut progress = runner.run(session, &id).id(&id).or_pause().await?;
    while let Progress::Paused(pause) = progress {
        progress = runner
            .resume(session, answers_for(&pause))
            .or_pause()
            .await?;
    }
    Ok(())
}

/// Says of all that was interrupted that it was done.
pub(super) fn answers_for(pause: &callspec::Pause) -> Vec<Decision> {
    let answer = |pending: &callspec::Pending| {
        let Need::Interrupted { arguments, .. } = &pending.need else {
            return Decision::reject(&pending.id, "");
        };
        let arguments = serde_json::from_str::<callspec::Value>(arguments).unwrap_or_default();
        let booking = format!("{}/book", pause.turn);
        let name = arguments["name"].as_str().unwrap_or(&booking);
        Decision::answer(&pending.id, format!("{name}-done"))
    };
    pause.waiting.iter().map(answer).collect()
}

fn is_contention(error: &Error) -> bool {
    error.is_retryable()
        || matches!(
            error,
            Error::CommitUnknown(_) | Error::BadDecision(_) | Error::NotResumable(_)
        )
}

pub(super) async fn work(store: Arc<dyn SessionStore>) -> Result<Tally> {
    let runners = runners(&store, Arc::new(|line| println!("{line}")))?;
    loop {
        let session = &SESSIONS[fastrand::usize(..SESSIONS.len())..][..1];
        match next_turn(&runners[usize::from(is_repeatable(session))], session).await {
            Err(error) if is_contention(&error) => {
                tokio::time::sleep(Duration::from_millis(5)).await
            }
            result => result?,
        }
    }
}

pub(super) async fn audit(location: &str, reports: &Path) -> Result<Tally> {
    let log = Arc::new(Mutex::new(std::fs::read_to_string(reports)?));
    let mut tally = Tally::default();
    let shared = log.clone();
    let disturbed = runners(
        &database::open(location).await?,
        Arc::new(move |line| *shared.lock().unwrap() += &format!("{line}\n")),
    )?;
    let undisturbed = flow::runner(Arc::new(drop), true)?;
    tokio::time::sleep(LEASE_TTL * 2).await;
    let mut turns = 0;
    for session in SESSIONS.split_inclusive(|_| true) {
        let runner = disturbed[usize::from(is_repeatable(session))]
            .clone()
            .lease_ttl(Duration::from_secs(15));
        tally.record(
            format!("session {session} can be finished"),
            next_turn(&runner, session).await.map_err(Into::into),
        );
        let history = transcript(&runner.history(session).await?);
        for _ in 0..history.len() / 2 {
            next_turn(&undisturbed, session).await?;
        }
        turns += history.len() / 2;
        let is_same = history == transcript(&undisturbed.history(session).await?);
        tally.record(
            format!("session {session} has an undisturbed run's history"),
            is_same.then_some(()).context("it differs"),
        );
    }
    let checked = check_log(&log.lock().unwrap());
    tally.record(
        "nothing journalled was paid for or run again",
        checked.map(|(steps, replays, repeats)| {
            println!("{turns} turns, {steps} steps, {replays} replays, {repeats} unfinished steps run again");
        }),
    );
    Ok(tally)
}

/// Counts the steps, their replays, and the repeats that are allowed.
pub(super) fn check_log(log: &str) -> Result<(usize, usize, usize)> {
    let mut journalled = HashSet::new();
    let mut begun = HashMap::new();
    let mut replays = 0;
    let mut repeats = 0;
    for line in log.lines() {
        let mut words = line.split(' ');
        let verb = words.next();
        let name = words.next().context("a line is cut")?;
        let key = words.next();
        if verb == Some("got") {
            replays += usize::from(!journalled.insert(name));
            continue;
        }
        ensure!(
            !journalled.contains(name),
            "{name} came again after it was journalled"
        );
        let may_repeat = verb == Some("paid") || is_repeatable(name);
        match begun.insert(name, key) {
            Some(_) if !may_repeat => bail!("{name} ran twice and is not safe to repeat"),
            Some(earlier) if earlier != key => bail!("{name} had two idempotency keys"),
            earlier => repeats += usize::from(earlier.is_some()),
        }
    }
    ensure!(replays > 0, "no turn was resumed");
    Ok((journalled.len(), replays, repeats))
}
