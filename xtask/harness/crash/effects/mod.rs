//! Workers pay orders through every interface while everything goes wrong that can. The audit then
//! compares the bank's ledger with what each session knows.

mod person;
mod shop;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use callspec::prelude::*;
use callspec::testkit::transcript;
use futures_util::future::try_join_all;

use super::LEASE_TTL;
use crate::{Tally, database};

const PEOPLE_PER_WORKER: usize = 4;
/// New sessions are begun this often, so that none grows long.
const SECONDS_PER_SESSION: u64 = 4;
/// Shorter than some payments take.
const EFFECT_GRACE: Duration = Duration::from_millis(12);

pub(super) async fn work(store: Arc<dyn SessionStore>, is_unrecorded: bool) -> Result<Tally> {
    let runner = |reads_notes| {
        let runner = Runner::agent(&shop::clerk(reads_notes, is_unrecorded)?)
            .store(store.clone())
            .lease_ttl(LEASE_TTL)
            .effect_grace(EFFECT_GRACE)
            .history_window(u32::MAX)
            .max_turns(100)
            .on_event(report_fault);
        Ok::<_, Error>(runner)
    };
    let runners = [runner(true)?, runner(false)?];
    try_join_all((0..PEOPLE_PER_WORKER).map(|_| keep_acting(&runners))).await?;
    anyhow::bail!("nobody was there")
}

async fn keep_acting([careful, careless]: &[Runner; 2]) -> Result<()> {
    loop {
        let (model, runner) = if fastrand::bool() {
            ("careful", careful)
        } else {
            ("careless", careless)
        };
        let way = ["plain", "ids", "chatkit"][fastrand::usize(..3)];
        let period = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() / SECONDS_PER_SESSION;
        let name = format!("{way}-{model}-{period}");
        let result = match way {
            "chatkit" => person::use_chatkit(runner, &name).await,
            _ => person::use_runner(runner, &name, way == "ids")
                .await
                .map_err(Into::into),
        };
        if let Err(error) = result
            && !error.downcast_ref().is_some_and(is_expected)
        {
            return Err(error.context(name));
        }
        tokio::time::sleep(shop::jitter(12)).await;
    }
}

fn is_expected(error: &Error) -> bool {
    use Error::{BadDecision, CommitUnknown, NotResumable, Paused, Stopped};
    error.is_retryable()
        || matches!(
            error,
            Paused(_) | Stopped | CommitUnknown(_) | BadDecision(_) | NotResumable(_)
        )
}

/// Prints `fault KIND` for a turn that went wrong.
fn report_fault(event: &Event) {
    let EventKind::TurnEnded {
        outcome, elapsed, ..
    } = &event.kind
    else {
        return;
    };
    let kind = match outcome {
        // It was refused.
        _ if elapsed.is_zero() => return,
        Outcome::Stopped => "stops",
        Outcome::Cancelled => "drops",
        Outcome::Failed(why) if *why == Error::LeaseLost.to_string() => "fenced",
        Outcome::Failed(why) if why.contains("overloaded") => "outages",
        Outcome::Failed(why) if why.contains("did not finish") => "timeouts",
        Outcome::Failed(why) if why.contains("diverged") || why.contains("panicked") => "defects",
        _ => return,
    };
    println!("fault {kind}");
}

/// The ways of going wrong that a run must have met.
const FAULTS: [&str; 5] = ["stops", "drops", "outages", "timeouts", "fenced"];

pub(super) fn has_met_every_fault(reports: &str) -> bool {
    FAULTS
        .iter()
        .all(|kind| reports.contains(&format!("fault {kind}")))
}

pub(super) async fn audit(location: &str, reports: &str) -> Result<Tally> {
    let mut ledger: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
    let mut faults: BTreeMap<&str, usize> = BTreeMap::new();
    for line in reports.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["paid", session, order] => ledger.entry(session).or_default().push(order.parse()?),
            ["fault", kind] => *faults.entry(kind).or_default() += 1,
            _ => anyhow::bail!("a line is cut: {line}"),
        }
    }
    let store = database::open(location).await?;
    let mut twice = Vec::new();
    let mut forgotten = Vec::new();
    for (session, orders) in &ledger {
        let known = known_to_next_turn(&store, session).await?;
        let mut paid = BTreeSet::new();
        for order in orders {
            if !paid.insert(order) {
                twice.push(format!("{order} of {session}"));
            } else if !known.contains(order) {
                forgotten.push(format!("{order} of {session}"));
            }
        }
    }
    let payments: usize = ledger.values().map(Vec::len).sum();
    println!(
        "{payments} payments in {} sessions; turns that went wrong: {faults:?}",
        ledger.len()
    );

    let mut tally = Tally::default();
    tally.record("nothing is paid twice", none_of(&twice));
    tally.record("every payment is known to its session", none_of(&forgotten));
    for kind in FAULTS {
        tally.record(
            format!("there were {kind}"),
            faults.get(kind).map(drop).context("none"),
        );
    }
    let defects = Vec::from_iter(faults.get("defects").map(|count| format!("{count} turns")));
    tally.record("no turn diverged or panicked", none_of(&defects));
    Ok(tally)
}

/// The orders of which a model would now be told.
async fn known_to_next_turn(store: &Arc<dyn SessionStore>, session: &str) -> Result<BTreeSet<u32>> {
    let look = async |_| {
        Ok(shop::known_orders(
            &transcript(&Scope::current().history()),
            true,
        ))
    };
    let runner = Runner::flow(look)
        .store(store.clone())
        .history_window(u32::MAX);
    let mut turn = runner
        .run(session, "Audit")
        .wait_in_line(Duration::from_secs(10));
    if let Some(owner) = store
        .session(session)
        .await?
        .and_then(|session| session.owner)
    {
        turn = turn.owner(owner);
    }
    Ok(turn.await?.output)
}

fn none_of(orders: &[String]) -> Result<()> {
    ensure!(
        orders.is_empty(),
        "{} cases, such as {}",
        orders.len(),
        orders[0]
    );
    Ok(())
}
