//! What callers ask: to run something, how it stands, and to stop it.

use std::collections::BTreeMap;
use std::time::Duration;

use callspec_http_server::{self as server, Refusal, Reply};
use callspec_mesh_protocol::{MAX_BODY_BYTES, REPLAYED};
use http::{HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Call, ok};
use crate::admission::Admitted;
use crate::execution::{Execution, Json, State, Status, check_id, detail};
use crate::{Answer, rfc3339};

/// A Python caller that finds a final status in the 202 skips its 100 ms of polling.
const ASYNC_HOLD: Duration = Duration::from_millis(50);
const POLL_PERIOD: Duration = Duration::from_millis(100);
const TAKEOVER_CHECK: Duration = Duration::from_secs(2);
const MAX_BATCH: usize = 1000;

/// An execution in any reply.
#[derive(Serialize)]
pub(super) struct ExecutionView<'a> {
    execution_id: &'a str,
    run_id: &'a str,
    workflow_id: &'a str,
    target: String,
    r#type: &'a str,
    status: Status,
    started_at: String,
    created_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    completed_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finished_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_message: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_category: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_details: Option<&'a Json>,
}

impl<'a> ExecutionView<'a> {
    pub(super) fn of(execution: &'a Execution) -> Self {
        let state = &execution.state;
        let started_at = rfc3339(execution.started_at);
        let completed_at = execution.completed_at.map(rfc3339);
        Self {
            execution_id: &execution.id,
            run_id: &execution.run,
            workflow_id: &execution.run,
            target: execution.target(),
            r#type: &execution.origin.kind,
            status: state.status,
            created_at: started_at.clone(),
            started_at,
            finished_at: completed_at.clone(),
            completed_at,
            duration_ms: execution.duration_ms(),
            status_reason: state.status_reason.as_deref(),
            input: None,
            result: execution.result.as_ref(),
            error: state.error.as_deref(),
            error_message: state.error.as_deref(),
            error_category: verdict(state).1,
            error_details: state.error_details.as_ref(),
        }
    }
}

/// What a caller that has waited is answered with.
fn verdict(state: &State) -> (StatusCode, Option<&'static str>) {
    let refusal = state
        .error_status_code
        .and_then(|code| StatusCode::from_u16(code).ok())
        .filter(StatusCode::is_client_error);
    match state.status {
        Status::Timeout => (StatusCode::GATEWAY_TIMEOUT, Some("agent_timeout")),
        Status::Cancelled => (StatusCode::CONFLICT, Some("cancelled")),
        Status::Failed if state.is_undelivered => {
            (StatusCode::SERVICE_UNAVAILABLE, Some("node_unavailable"))
        }
        Status::Failed if state.is_unreachable => {
            (StatusCode::GATEWAY_TIMEOUT, Some("agent_unreachable"))
        }
        Status::Failed => (
            refusal.unwrap_or(StatusCode::BAD_GATEWAY),
            Some("agent_error"),
        ),
        _ => (StatusCode::OK, None),
    }
}

impl Call {
    pub(super) async fn execute(&self, target: &str) -> Answer<Reply> {
        let (mut execution, was_over) = match self.submit(target, false).await? {
            Admitted::New(live) => {
                // Another plane may take it over, and then only the database will tell.
                while timeout(TAKEOVER_CHECK, live.ended()).await.is_err()
                    && self.plane.ledger.live(&live.snapshot().id).is_some()
                {}
                (live.snapshot(), false)
            }
            Admitted::Known(known) => ((*known).clone(), !known.is_open()),
        };
        while execution.is_open() {
            sleep(POLL_PERIOD).await;
            execution = Box::pin(self.plane.expect(&execution.id)).await?;
        }
        let (status, _) = verdict(&execution.state);
        let mut reply = server::json(status, &ExecutionView::of(&execution));
        if was_over {
            reply
                .headers_mut()
                .insert(REPLAYED, HeaderValue::from_static("true"));
        }
        Ok(reply)
    }

    pub(super) async fn execute_async(&self, target: &str) -> Answer<Reply> {
        let execution = match self.submit(target, true).await? {
            Admitted::New(live) => {
                let _ = timeout(ASYNC_HOLD, live.ended()).await;
                live.snapshot()
            }
            Admitted::Known(known) => *known,
        };
        Ok(server::json(
            StatusCode::ACCEPTED,
            &ExecutionView::of(&execution),
        ))
    }

    async fn submit(&self, target: &str, is_async: bool) -> Answer<Admitted> {
        #[derive(Deserialize)]
        struct Submission {
            input: Option<Json>,
            webhook: Option<serde::de::IgnoredAny>,
        }
        let submission: Submission = self.json()?;
        if submission.webhook.is_some() {
            return Err(Refusal::bad_request(
                "webhooks are not supported: poll, or use the event stream",
            ));
        }
        let input = match submission.input {
            None => server::parse_json(b"{}")?,
            Some(input) if input.get().starts_with('{') => input,
            Some(_) => return Err(Refusal::bad_request("input must be a JSON object")),
        };
        self.plane
            .admit(target, input, &self.head.headers, is_async)
            .await
    }

    pub(super) async fn execution(&self, id: &str) -> Answer<Reply> {
        let execution = self.plane.expect(id).await?;
        ok(&ExecutionView {
            input: execution
                .input
                .as_ref()
                .filter(|_| self.parameter("include_input").is_some()),
            ..ExecutionView::of(&execution)
        })
    }

    pub(super) async fn batch_status(&self) -> Answer<Reply> {
        #[derive(Deserialize)]
        struct Batch {
            execution_ids: Vec<String>,
        }
        let Batch { execution_ids } = self.json()?;
        if execution_ids.len() > MAX_BATCH {
            return Err(Refusal::bad_request(format!(
                "ask for at most {MAX_BATCH} executions at once"
            )));
        }
        let mut states = BTreeMap::new();
        let mut bytes = 0;
        for id in execution_ids {
            let state = match self.plane.find(&id).await? {
                Some(execution) => serde_json::value::to_raw_value(&ExecutionView::of(&execution)),
                None => serde_json::value::to_raw_value(
                    &json!({ "execution_id": id, "status": "not_found" }),
                ),
            };
            let state = state.unwrap_or_default();
            bytes += state.get().len();
            if bytes > 8 * MAX_BODY_BYTES {
                return Err(Refusal::bad_request(
                    "those results are too large for one reply: ask for fewer",
                ));
            }
            states.insert(id, state);
        }
        ok(&states)
    }

    /// The state that a request to cancel asks for.
    fn cancellation(&self) -> Answer<State> {
        #[derive(Deserialize)]
        struct Cancellation {
            reason: Option<String>,
        }
        let Cancellation { reason } = self.json()?;
        Ok(State {
            status_reason: reason.as_deref().map(detail),
            ..State::ended(Status::Cancelled, "the execution was cancelled")
        })
    }

    pub(super) async fn cancel(&self, id: &str) -> Answer<Reply> {
        let before = self.plane.expect(id).await?;
        let state = self.cancellation()?;
        let after = if before.is_open() {
            self.plane.end(before.moved_to(state, None)).await?
        } else {
            before.clone()
        };
        if !before.is_open() || after.state.status != Status::Cancelled {
            return Err(Refusal::new(
                StatusCode::CONFLICT,
                "the execution has already ended",
            ));
        }
        let cancelled_at = after.completed_at.map(rfc3339);
        ok(&json!({
            "execution_id": id,
            "previous_status": before.state.status,
            "status": "cancelled",
            "cancelled_at": cancelled_at,
        }))
    }

    pub(super) async fn cancel_run(&self, run: &str) -> Answer<Reply> {
        check_id("a run's id", run)?;
        let cancelled = self
            .plane
            .cancel_below(run, None, self.cancellation()?)
            .await?;
        ok(&json!({ "run_id": run, "cancelled_count": cancelled }))
    }
}
