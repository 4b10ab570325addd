//! What the workflow asks of a worker. Nothing that these return or fail with holds any content.
#![allow(unreachable_pub, reason = "Temporal's macros need public items")]

use std::sync::Arc;
use std::time::Duration;

use callspec_core::store::SessionStore;
use callspec_core::{BoxFuture, Error, Result};
use serde::{Deserialize, Serialize};
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::submission::Place;

/// Temporal's answer to a heartbeat is how a worker hears of a cancellation.
pub(crate) const LONGEST_HEARTBEAT_PAUSE: Duration = Duration::from_secs(1);
const HEARTBEATS_PER_TIMEOUT: u32 = 5;

/// The turn that an activity is for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub(crate) session: String,
    pub(crate) turn: String,
    /// The time for a decision is up.
    pub(crate) has_lapsed: bool,
}

/// What the workflow has yet to do for a turn.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Nothing,
    RunAgain,
    WaitForDecision(Duration),
}

/// How a run has ended, unless the store has failed.
pub(crate) enum Ran {
    Well(Next),
    /// With the error's code, and the time until a retry if there is to be one.
    Failed(&'static str, Option<Duration>),
    /// Temporal has taken it from this worker.
    Abandoned,
}

/// A worker's runner, whatever its output.
pub(crate) trait RunTurn: Send + Sync {
    fn run<'a>(
        &'a self,
        place: Place,
        has_lapsed: bool,
        ctx: &'a ActivityContext,
    ) -> BoxFuture<'a, Result<Ran>>;
}

pub struct Activities {
    pub(crate) store: Arc<dyn SessionStore>,
    pub(crate) turns: Box<dyn RunTurn>,
    /// Closed when the worker is gone. An activity is a task of its own, and would outlive it.
    pub(crate) worker: watch::Receiver<()>,
}

#[activities]
impl Activities {
    #[activity(name = "callspec-run-turn")]
    pub async fn run_turn(
        self: Arc<Self>,
        ctx: ActivityContext,
        ticket: Ticket,
    ) -> Result<Next, ActivityError> {
        let run = async {
            self.turns
                .run(self.place(&ticket).await?, ticket.has_lapsed, &ctx)
                .await
        };
        let mut worker = self.worker.clone();
        let ran = tokio::select! {
            ran = run => ran,
            _ = worker.changed() => Ok(Ran::Abandoned),
            never = keep_alive(&ctx) => match never {},
        };
        match ran.map_err(store_failure)? {
            Ran::Well(next) => Ok(next),
            Ran::Failed(code, retry_delay) => Err(failure(code, retry_delay)),
            Ran::Abandoned => Err(failure("abandoned", Some(Duration::from_millis(1)))),
        }
    }

    #[activity(name = "callspec-cancel-turn")]
    pub async fn cancel_turn(
        self: Arc<Self>,
        _: ActivityContext,
        ticket: Ticket,
    ) -> Result<(), ActivityError> {
        let cancel = async { self.place(&ticket).await?.cancel().await };
        cancel.await.map(drop).map_err(store_failure)
    }
}

impl Activities {
    /// The owner was checked when the turn was submitted.
    async fn place(&self, ticket: &Ticket) -> Result<Place> {
        let session = self.store.session(&ticket.session).await?;
        Ok(Place {
            store: self.store.clone(),
            session: ticket.session.clone(),
            turn: ticket.turn.clone(),
            owner: session.and_then(|session| session.owner),
        })
    }
}

async fn keep_alive(ctx: &ActivityContext) -> std::convert::Infallible {
    let timeout = ctx.info().heartbeat_timeout.unwrap_or(Duration::MAX);
    loop {
        sleep((timeout / HEARTBEATS_PER_TIMEOUT).min(LONGEST_HEARTBEAT_PAUSE)).await;
        // It fails only for details that cannot be encoded.
        let _ = ctx.record_heartbeat(()).await;
    }
}

fn failure(code: &'static str, retry_delay: Option<Duration>) -> ActivityError {
    let failure = ApplicationFailure::builder(code)
        .type_name(code.to_owned())
        .non_retryable(retry_delay.is_none())
        .maybe_next_retry_delay(retry_delay);
    failure.build().into()
}

/// While the store is down, the turn must stay with Temporal.
fn store_failure(error: Error) -> ActivityError {
    failure(
        error.code(),
        error.is_retryable().then_some(Duration::from_secs(2)),
    )
}
