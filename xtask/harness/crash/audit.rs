use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use callspec::testkit::transcript;

use super::{SESSIONS, worker};
use crate::{Tally, database};

/// What a worker printed of one turn.
struct Report<'a> {
    verdict: &'a str,
    session: &'a str,
    message: &'a str,
    detail: &'a str,
}

pub(super) async fn audit(location: &str, reports: &str, kills: usize) -> Result<Tally> {
    let reports = Vec::from_iter(reports.lines().filter_map(|line| {
        let mut words = line.splitn(4, ' ');
        Some(Report {
            verdict: words.next()?,
            session: words.next()?,
            message: words.next()?,
            detail: words.next().unwrap_or(""),
        })
    }));
    let runner = worker::runner(database::open(location).await?)?;
    let mut tally = Tally::default();
    let mut stored = 0;
    for session in SESSIONS {
        // Its answer also shows that the metadata has kept step with the history.
        let last = runner
            .run(session, "the last")
            .wait_in_line(Duration::from_secs(10))
            .await;
        tally.record(
            format!("session {session} is not locked"),
            last.map(drop).map_err(Into::into),
        );

        let lines = transcript(&runner.history(session).await?);
        let turns = whole_turns(&lines);
        let answers = turns.as_ref().cloned().unwrap_or_default();
        stored += answers.len();
        tally.record(
            format!("session {session} has whole turns, each built on the one before"),
            turns.map(drop),
        );

        let mut own = reports.iter().filter(|report| report.session == session);
        let saved = own
            .clone()
            .filter(|report| report.verdict == "saved")
            .try_for_each(|report| {
                ensure!(
                    answers.get(report.message) == Some(&report.detail),
                    "{} is missing or misplaced",
                    report.message
                );
                Ok(())
            });
        tally.record(
            format!("session {session} has every acknowledged turn, in its place"),
            saved,
        );
        let ghost =
            own.find(|report| report.verdict == "failed" && answers.contains_key(report.message));
        let rolled_back = ghost.map_or(Ok(()), |ghost| {
            Err(anyhow::anyhow!("{} is there", ghost.message))
        });
        tally.record(
            format!("session {session} has no turn that was reported as failed"),
            rolled_back,
        );
    }
    let count =
        |is: &dyn Fn(&Report<'_>) -> bool| reports.iter().filter(|report| is(report)).count();
    let [saved, failed, unknown] =
        ["saved", "failed", "unknown"].map(|verdict| count(&|report| report.verdict == verdict));
    let fenced = count(&|report| report.detail == "lease_lost");
    println!(
        "{stored} turns stored, {saved} acknowledged, {failed} failed ({fenced} lost their lease), {unknown} unknown"
    );
    tally.record(
        "the workers got work done",
        (saved >= kills / 2)
            .then_some(())
            .context("too few turns to judge by"),
    );
    Ok(tally)
}

/// Each message with its answer.
fn whole_turns(lines: &[String]) -> Result<HashMap<&str, &str>> {
    let mut answers = HashMap::new();
    let mut previous = "";
    for (turn, number) in lines.chunks(4).zip(1..) {
        let message = turn[0].trim_start_matches("user: ");
        let whole = [
            format!("user: {message}"),
            "call: count({})".into(),
            format!("result: {number}"),
            format!("assistant: {number} after {previous}"),
        ];
        ensure!(turn == whole, "turn {number} is {turn:?}");
        ensure!(
            answers
                .insert(message, turn[3].trim_start_matches("assistant: "))
                .is_none(),
            "{message} is there twice"
        );
        previous = message;
    }
    Ok(answers)
}
