//! One attempt at a submitted turn: run it, and write down what came of that.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use callspec_core::store::{Change, Session, SessionStore};
use callspec_core::{BoxFuture, Error, Metadata, Result, Usage};
use callspec_runner::{Companion, Decision, Lookup, Turn};
use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_sdk::activities::ActivityContext;

use crate::Worker;
use crate::activity::{Next, Ran, RunTurn};
use crate::submission::{EarlyEnd, Place, Stage, Submission};

/// For the lease of a worker that has died, or a turn from outside the fleet.
const WAIT_FOR_SESSION: Duration = Duration::from_mins(1);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
/// For errors that are no fault of the turn, which then waits 16 s at most.
const MAX_UNCOUNTED_DOUBLINGS: u32 = 5;
const LONGEST_RETRY_DELAY: Duration = Duration::from_mins(5);

impl<T: Serialize + DeserializeOwned + Send + 'static> RunTurn for Worker<T> {
    fn run<'a>(
        &'a self,
        place: Place,
        has_lapsed: bool,
        ctx: &'a ActivityContext,
    ) -> BoxFuture<'a, Result<Ran>> {
        Box::pin(async move {
            let started = place.update(|submission| {
                if submission.stage == Stage::Queued {
                    submission.stage = Stage::Started;
                }
                if has_lapsed && submission.decisions.is_empty() {
                    submission.early_end.get_or_insert(EarlyEnd::Lapsed);
                }
            });
            let Some(submission) = started.await? else {
                return Ok(Ran::Well(Next::Nothing));
            };
            let attempt = Attempt {
                worker: self,
                ctx,
                place,
                submission,
                usage: Usage::default(),
                refusal: None,
            };
            attempt.make().await
        })
    }
}

struct Attempt<'a, T> {
    worker: &'a Worker<T>,
    ctx: &'a ActivityContext,
    place: Place,
    /// As it was when the attempt began.
    submission: Submission,
    usage: Usage,
    /// Why the decisions were not taken.
    refusal: Option<String>,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Attempt<'_, T> {
    async fn make(mut self) -> Result<Ran> {
        if let Some(early_end) = self.submission.early_end {
            return self.end_early(early_end).await;
        }
        let pause = self.worker.fleet.pause_of(&self.place).await?;
        let mut decisions = self.submission.decisions.clone();
        if let Some(pause) = pause {
            // A worker may have died between the turn's next pause and its note of that.
            decisions.retain(|it| pause.waiting.iter().any(|pending| pending.id == it.id()));
            if decisions.is_empty() {
                return self.note_pause().await;
            }
        }
        match self.run_or_resume(decisions).await {
            None => Ok(Ran::Abandoned),
            Some(Ok(())) => self.note_commit().await,
            Some(Err(Error::Paused(_))) => self.note_pause().await,
            Some(Err(Error::Stopped)) => self.end(Stage::Stopped, Ran::Well(Next::Nothing)).await,
            Some(Err(error)) => self.note_failure(error).await,
        }
    }

    async fn run_or_resume(&mut self, decisions: Vec<Decision>) -> Option<Result<()>> {
        let runner = &self.worker.fleet.runner;
        if !decisions.is_empty() {
            let turn = runner.resume(&self.place.session, decisions);
            // Either way, a run by its id shows how the turn stands.
            match self.drive(turn).await? {
                Err(Error::BadDecision(why)) => self.refusal = Some(why),
                Err(Error::NotResumable(_)) => {}
                result => return Some(result),
            }
        }
        let mut turn = runner.run(&self.place.session, self.submission.message.clone());
        for (key, value) in &self.submission.metadata {
            turn = turn.metadata(key, value.clone());
        }
        if self.submission.paused_at.is_some() {
            // A rewind may have taken it away since.
            turn = turn.only_resume();
        }
        self.drive(turn.id(&self.place.turn)).await
    }

    /// `None` if the worker has lost the turn: to its shutdown, or because it was taken for dead.
    /// The turn is then dropped and not stopped, so that the next attempt can carry it on.
    async fn drive(&mut self, turn: Turn<T>) -> Option<Result<()>> {
        let turn = self.place.as_owner(turn, Turn::owner);
        let turn = turn
            .companion(Arc::new(StillSubmitted(self.place.clone())))
            .wait_in_line(WAIT_FOR_SESSION)
            .watchable()
            .fail_at_shutdown();
        let handle = turn.handle();
        let mut running = pin!(async { turn.await.map(drop) });
        let mut result = tokio::select! {
            result = &mut running => Some(result),
            () = self.ctx.cancelled() => None,
        };
        if result.is_none() && is_cancelled(&self.place).await {
            handle.stop();
            result = Some(running.await);
        }
        self.usage += handle.usage();
        result
    }

    /// For a turn that is not running.
    async fn end_early(&self, early_end: EarlyEnd) -> Result<Ran> {
        let Self { place, worker, .. } = self;
        let output = worker.fleet.runner.output(&place.session, &place.turn);
        if place.as_owner(output, Lookup::owner).await?.is_some() {
            return self.note_commit().await;
        }
        if worker.fleet.pause_of(place).await?.is_some() {
            let ending = worker
                .fleet
                .runner
                .end_pause(&place.session)
                .wait_in_line(WAIT_FOR_SESSION);
            place.as_owner(ending, Turn::owner).await?;
        }
        match early_end {
            EarlyEnd::Cancelled => self.end(Stage::Stopped, Ran::Well(Next::Nothing)).await,
            EarlyEnd::Lapsed => self.fail("lapsed", "no decision came in time".into()).await,
        }
    }

    /// The turn's receipt says the rest.
    async fn note_commit(&self) -> Result<Ran> {
        let removed = self.place.replace(|submission| {
            *submission = None;
            Ok(())
        });
        removed.await.map(|_| Ran::Well(Next::Nothing))
    }

    async fn note_pause(&self) -> Result<Ran> {
        let paused = self.place.update(|submission| {
            submission.usage += self.usage;
            // Others may have come since the pause was stored.
            submission
                .decisions
                .retain(|it| !self.submission.decisions.contains(it));
            if submission.decisions.is_empty() && submission.stage == Stage::Started {
                submission.stage = Stage::Paused(self.refusal.clone());
                submission.paused_at = Some(SystemTime::now());
            }
        });
        Ok(Ran::Well(match paused.await? {
            Some(it) if it.decisions.is_empty() && it.early_end.is_none() => {
                let waited = it
                    .paused_at
                    .and_then(|then| then.elapsed().ok())
                    .unwrap_or_default();
                let time_left = self.worker.decision_timeout.saturating_sub(waited);
                Next::WaitForDecision(time_left.max(Duration::from_millis(1)))
            }
            _ => Next::RunAgain,
        }))
    }

    async fn note_failure(&self, error: Error) -> Result<Ran> {
        // A run by the turn's id finds out whether it was committed.
        let is_retryable = error.is_retryable() || matches!(error, Error::CommitUnknown(_));
        let is_own = matches!(
            error,
            Error::Provider(_) | Error::InvalidOutput(_) | Error::Timeout(_) | Error::LeaseLost
        );
        let failures = self.submission.failures + u32::from(is_own);
        if !is_retryable || failures >= self.worker.max_attempts {
            return self.fail(error.code(), error.to_string()).await;
        }
        let counted = self.place.update(|submission| {
            submission.failures = failures;
            submission.usage += self.usage;
        });
        counted.await?;
        let in_a_row = if is_own {
            failures
        } else {
            self.ctx.info().attempt.min(MAX_UNCOUNTED_DOUBLINGS)
        };
        Ok(Ran::Failed(
            error.code(),
            Some(retry_delay(&error, in_a_row)),
        ))
    }

    async fn fail(&self, code: &'static str, message: String) -> Result<Ran> {
        let stage = Stage::Failed {
            code: code.into(),
            message,
        };
        self.end(stage, Ran::Failed(code, None)).await
    }

    async fn end(&self, stage: Stage, ran: Ran) -> Result<Ran> {
        let ended = self.place.update(|submission| {
            submission.stage = stage.clone();
            submission.usage += self.usage;
        });
        ended.await.map(|_| ran)
    }
}

/// Refuses a turn whose session was deleted while it waited for it, so that nothing comes back.
struct StillSubmitted(Place);

impl<T> Companion<T> for StillSubmitted {
    fn begin<'a>(
        &'a self,
        _: &'a dyn SessionStore,
        _: Option<&'a Session>,
    ) -> BoxFuture<'a, Result<(Vec<Change>, Metadata)>> {
        Box::pin(async {
            match self.0.read().await? {
                Some(_) => Ok(Default::default()),
                None => Err(Error::NotResumable("its session has been deleted")),
            }
        })
    }

    fn end(&self, _: Result<&T, &Error>) -> Vec<Change> {
        Vec::new()
    }
}

async fn is_cancelled(place: &Place) -> bool {
    matches!(place.read().await, Ok(Some(submission)) if submission.early_end.is_some())
}

fn retry_delay(error: &Error, failures: u32) -> Duration {
    let doubled = FIRST_RETRY_DELAY.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    // So that the turns that one outage has hit do not all come back at once.
    let jittered = doubled
        .min(LONGEST_RETRY_DELAY)
        .mul_f64(0.75 + fastrand::f64() / 2.0);
    match error {
        Error::Provider(error) => jittered.max(error.retry_after.unwrap_or_default()),
        _ => jittered,
    }
}
