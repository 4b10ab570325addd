//! The workflow of one session: it runs the turns in order, and waits while one is paused.
//!
//! Temporal replays this code against histories that an earlier release has written. A change to
//! what it schedules, or to the order, needs `ctx.patched`.
#![allow(unreachable_pub, reason = "Temporal's macros need public items")]

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ActivityCancellationType, ActivityOptions, CancellableFuture, LocalActivityOptions,
    SyncWorkflowContext, WorkflowCancellationToken, WorkflowContext, WorkflowContextView,
    WorkflowResult, WorkflowTermination,
};

use crate::activity::{Activities, Next, Ticket};

/// A turn has no time limit but its runner's. Heartbeats tell whether its worker lives.
const NO_LIMIT: Duration = Duration::from_hours(10 * 365 * 24);
/// After a worker has died. A run that fails names its own delay.
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(5);
/// Between two looks at a pause that holds other turns up.
const FIRST_TIME_TO_NEXT_LOOK: Duration = Duration::from_secs(2);
const LONGEST_TIME_TO_NEXT_LOOK: Duration = Duration::from_mins(15);
/// Each adds to the workflow's history, which Temporal limits. These last for ten days.
const MAX_LOOKS: u32 = 1000;

/// All that Temporal knows of a session.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionQueue {
    session: String,
    heartbeat_timeout: Duration,
    /// The ids of the turns. The first is the one that runs.
    turns: VecDeque<String>,
}

impl SessionQueue {
    pub(crate) fn new(session: String, heartbeat_timeout: Duration) -> Self {
        Self {
            session,
            heartbeat_timeout,
            turns: VecDeque::new(),
        }
    }
}

#[workflow]
pub struct SessionWorkflow {
    queue: SessionQueue,
    /// What has come for the first turn since its last run began.
    has_news: bool,
    is_cancelled: bool,
}

#[workflow_methods]
impl SessionWorkflow {
    #[init]
    fn new(_: &WorkflowContextView, queue: SessionQueue) -> Self {
        Self {
            queue,
            has_news: false,
            is_cancelled: false,
        }
    }

    #[run(name = "callspec-session")]
    pub async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        ctx.wait_condition(|it| !it.queue.turns.is_empty()).await?;
        while let Some(turn) = ctx.state(|it| it.queue.turns.front().cloned()) {
            see_through(ctx, turn).await;
            ctx.state_mut(|it| it.queue.turns.pop_front());
            let queue = ctx.state(|it| it.queue.clone());
            let may_go_on = !queue.turns.is_empty() && !ctx.cancellation_token().is_cancelled();
            if may_go_on && ctx.continue_as_new_suggested() {
                ctx.continue_as_new(queue, Default::default())?;
            }
        }
        if ctx.cancellation_token().is_cancelled() {
            return Err(WorkflowTermination::cancelled());
        }
        Ok(())
    }

    /// An id may come twice. Its second run then finds nothing to do. A paused turn is looked at
    /// again, since its pause may have been ended outside the fleet.
    #[signal]
    pub fn submitted(&mut self, _: &mut SyncWorkflowContext<Self>, turn: String) {
        self.queue.turns.push_back(turn);
        self.has_news = true;
    }

    #[signal]
    pub fn decided(&mut self, _: &mut SyncWorkflowContext<Self>, turn: String) {
        self.has_news |= self.queue.turns.front() == Some(&turn);
    }

    #[signal]
    pub fn cancelled(&mut self, _: &mut SyncWorkflowContext<Self>, turn: String) {
        self.is_cancelled |= self.queue.turns.front() == Some(&turn);
    }
}

type Context = WorkflowContext<SessionWorkflow>;

/// Runs the turn until it has ended, in whatever way.
async fn see_through(ctx: &Context, turn: String) {
    let session = ctx.state(|it| it.queue.session.clone());
    let mut ticket = Ticket {
        session,
        turn,
        has_lapsed: false,
    };
    let mut looks = 0;
    loop {
        let next_look = time_to_next_look(looks);
        ctx.state_mut(|it| (it.has_news, it.is_cancelled) = (false, false));
        ticket.has_lapsed = match run_once(ctx, &ticket).await {
            Next::Nothing => return,
            Next::RunAgain => false,
            // The pause may be ended outside the fleet, and nobody tells those who wait behind it.
            Next::WaitForDecision(limit)
                if limit > next_look
                    && looks < MAX_LOOKS
                    && ctx.state(|it| it.queue.turns.len() > 1) =>
            {
                is_silent_for(ctx, next_look).await;
                looks += 1;
                false
            }
            Next::WaitForDecision(limit) => is_silent_for(ctx, limit).await,
        };
    }
}

/// It doubles with each look.
fn time_to_next_look(looks: u32) -> Duration {
    let doubled = FIRST_TIME_TO_NEXT_LOOK.saturating_mul(2_u32.saturating_pow(looks));
    doubled.min(LONGEST_TIME_TO_NEXT_LOOK)
}

/// One activity, with Temporal's retries.
async fn run_once(ctx: &Context, ticket: &Ticket) -> Next {
    // With a token of its own it outlives the workflow's cancellation, to end the turn well.
    let token = WorkflowCancellationToken::new();
    let options = ActivityOptions::with_start_to_close_timeout(NO_LIMIT)
        .heartbeat_timeout(ctx.state(|it| it.queue.heartbeat_timeout))
        .retry_policy(
            RetryPolicy::builder()
                .maximum_interval(LONGEST_RETRY_DELAY)
                .build(),
        )
        .cancellation_token(token.clone())
        .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
        // That would get round the task queue's rate limit.
        .do_not_eagerly_execute(true)
        .build();
    let was_cancelled = cancel_turn_if_workflow_is(ctx, ticket).await;
    let mut running = pin!(ctx.execute_activity(Activities::run_turn, ticket.clone(), options));
    if was_cancelled {
        return running.await.unwrap_or(Next::Nothing);
    }
    select! {
        ended = running => ended.unwrap_or(Next::Nothing),
        _ = ctx.wait_condition(|it| it.is_cancelled) => {
            cancel_turn_if_workflow_is(ctx, ticket).await;
            token.cancel();
            // It may have been between two attempts, and then no worker has ended the turn.
            running.await.unwrap_or(Next::RunAgain)
        }
    }
}

/// A worker learns from the store that a turn is cancelled. Returns whether the workflow is.
async fn cancel_turn_if_workflow_is(ctx: &Context, ticket: &Ticket) -> bool {
    if !ctx.cancellation_token().is_cancelled() {
        return false;
    }
    // A local activity waits for no rate limit and no free slot.
    let options = LocalActivityOptions::builder()
        .cancellation_token(WorkflowCancellationToken::new())
        .start_to_close_timeout(Duration::from_mins(1))
        .build();
    // It is retried until it works.
    let _ = ctx
        .execute_local_activity(Activities::cancel_turn, ticket.clone(), options)
        .await;
    true
}

/// Waits for word on the paused turn, and returns whether none came within `limit`.
async fn is_silent_for(ctx: &Context, limit: Duration) -> bool {
    let mut timer = pin!(ctx.timer(limit));
    select! {
        _ = ctx.wait_condition(|it| it.has_news || it.is_cancelled) => {
            timer.cancel();
            false
        }
        _ = timer => true,
    }
}
