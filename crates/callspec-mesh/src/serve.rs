//! What the plane asks of a node.
//!
//! Each execution is one [`Job`], which runs in a task of its own. A request only waits for it, so
//! a call that is sent twice runs once, and a broken connection stops nothing. A [`Waiter`] that is
//! dropped before it has replied with the outcome sends that in a callback.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use callspec_core::engine::{ExposeSecret, SecretString};
use callspec_http_server::{self as server, Incoming, Refusal, Reply, header};
use callspec_mesh_protocol::MAX_BODY_BYTES;
use callspec_util::lock;
use http::{Method, Request, StatusCode};
use serde_json::json;
use tokio::sync::{Notify, watch};

use crate::error::Outcome;
use crate::execution::{Callable, LocalNode};
use crate::graph::Status;
use crate::plane::Message;
use crate::{Execution, MeshError};

/// Longer work is answered with 202 and a callback, since planes and proxies drop long requests.
const LONGEST_REPLY: Duration = Duration::from_secs(20);
/// The outcomes that are kept for a plane that asks again, as after its restart.
const KEPT_OUTCOME_BYTES: usize = 32 << 20;
const BYTES_PER_JOB: usize = 800;

/// The side of a node that takes calls.
pub(crate) struct Server {
    pub(crate) node: Arc<LocalNode>,
    /// What the plane must show with each call.
    pub(crate) token: SecretString,
    pub(crate) jobs: Mutex<Jobs>,
    /// Each piece of work that a shutdown waits for holds a receiver; `true` ends it.
    pub(crate) stopping: watch::Sender<bool>,
}

/// The executions that are running or have just ended, so that one which is asked for twice runs
/// once.
#[derive(Default)]
pub(crate) struct Jobs {
    by_id: HashMap<String, Arc<Job>>,
    ended: VecDeque<(String, usize)>,
    ended_bytes: usize,
    pub(crate) is_draining: bool,
}

struct Job {
    outcome: watch::Sender<Option<Outcome>>,
    cancel: Notify,
}

pub(crate) async fn answer(state: Arc<Server>, request: Request<Incoming>) -> Reply {
    let node = &state.node;
    let (head, body) = request.into_parts();
    let token =
        header(&head.headers, "authorization").and_then(|value| value.strip_prefix("Bearer "));
    let health = |status| {
        server::json(
            StatusCode::OK,
            &json!({ "status": status, "node_id": node.member.id, "version": "1.0.0" }),
        )
    };
    let is_plane = |token| server::is_same_secret(token, state.token.expose_secret());
    let path = Vec::from_iter(head.uri.path().split('/').skip(1));
    match (head.method, &path[..]) {
        (Method::GET, ["health"]) => health("healthy"),
        (Method::GET, ["status"]) => health("running"),
        _ if !token.is_some_and(is_plane) => Refusal::new(
            StatusCode::UNAUTHORIZED,
            "this node takes calls only from its control plane",
        )
        .into_reply(),
        (Method::POST, ["reasoners" | "skills", name])
            if let Some(function) = node.functions.get(*name) =>
        {
            let execution = Execution::from_headers(node.clone(), &head.headers);
            let input = server::read_body(body, MAX_BODY_BYTES).await;
            match input.and_then(|input| admit(&state, &execution, function, input)) {
                Ok(job) => {
                    let waiter = Waiter {
                        state: state.clone(),
                        execution,
                        job,
                        is_answered: false,
                    };
                    waiter.reply().await
                }
                Err(refusal) => refusal.into_reply(),
            }
        }
        (Method::POST, ["_internal", "executions", id, "cancel"]) => {
            let job = lock(&state.jobs)
                .by_id
                .get(*id)
                .filter(|job| job.outcome.borrow().is_none())
                .cloned();
            let cancelled = job.is_some();
            if let Some(job) = job {
                job.cancel.notify_one();
            }
            server::json(
                StatusCode::OK,
                &json!({ "cancelled": cancelled, "execution_id": id }),
            )
        }
        _ => Refusal::not_found("function").into_reply(),
    }
}

fn admit(
    state: &Arc<Server>,
    execution: &Execution,
    function: &Arc<dyn Callable>,
    input: Bytes,
) -> Result<Arc<Job>, Refusal> {
    let mut jobs = lock(&state.jobs);
    if let Some(job) = jobs.by_id.get(execution.id()) {
        return Ok(job.clone());
    }
    if jobs.is_draining {
        return Err(
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the node is shutting down")
                .category("node_unavailable"),
        );
    }
    let job = Arc::new(Job {
        outcome: watch::Sender::new(None),
        cancel: Notify::new(),
    });
    jobs.by_id.insert(execution.0.id.clone(), job.clone());
    let execution = execution.clone();
    let function = function.clone();
    let running = job.clone();
    let mut stopping = state.stopping.subscribe();
    let state = state.clone();
    // A task, so that the work outlives a connection to a plane that dies.
    tokio::spawn(async move {
        let outcome = match str::from_utf8(&input) {
            Ok(input) => tokio::select! {
                biased;
                outcome = function.run(execution.clone(), input) => outcome,
                () = running.cancel.notified() => Err(MeshError::Cancelled),
                _ = stopping.wait_for(|stop| *stop) => {
                    Err(MeshError::Remote("the node shut down".into()))
                }
            },
            Err(mistake) => Err(MeshError::InvalidInput(mistake.to_string())),
        };
        let outcome = fit_for_plane(outcome);
        let bytes = match &outcome {
            Ok(result) => result.get().len(),
            Err(error) => error.to_string().len(),
        };
        running.outcome.send_replace(Some(outcome));
        lock(&state.jobs).retire(execution.0.id.clone(), BYTES_PER_JOB + bytes);
    });
    Ok(job)
}

/// An outcome that cannot be sent would leave its caller waiting until the deadline.
fn fit_for_plane(outcome: Outcome) -> Outcome {
    const ENVELOPE_BYTES: usize = 64;
    let cut = |text: String| text[..text.floor_char_boundary(MAX_BODY_BYTES / 8)].to_owned();
    match outcome {
        Ok(result) if result.get().len() + ENVELOPE_BYTES > MAX_BODY_BYTES => {
            Err(MeshError::Remote(format!(
                "the result is over the limit of {} MiB",
                MAX_BODY_BYTES >> 20
            )))
        }
        Err(MeshError::Remote(why)) => Err(MeshError::Remote(cut(why))),
        Err(MeshError::InvalidInput(why)) => Err(MeshError::InvalidInput(cut(why))),
        outcome => outcome,
    }
}

impl Jobs {
    fn retire(&mut self, id: String, bytes: usize) {
        self.ended.push_back((id, bytes));
        self.ended_bytes += bytes;
        while self.ended_bytes > KEPT_OUTCOME_BYTES
            && let Some((oldest, bytes)) = self.ended.pop_front()
        {
            self.by_id.remove(&oldest);
            self.ended_bytes -= bytes;
        }
    }
}

/// One request for a job. If it does not carry the outcome back, a callback does.
struct Waiter {
    state: Arc<Server>,
    execution: Execution,
    job: Arc<Job>,
    is_answered: bool,
}

impl Waiter {
    async fn reply(mut self) -> Reply {
        let mut outcome = self.job.outcome.subscribe();
        let ended = tokio::time::timeout(LONGEST_REPLY, outcome.wait_for(Option::is_some)).await;
        let Ok(Ok(Some(outcome))) = ended.as_ref().map(|ended| ended.as_deref()) else {
            return server::json(
                StatusCode::ACCEPTED,
                &json!({ "status": "processing", "execution_id": self.execution.id() }),
            );
        };
        self.is_answered = true;
        if let Ok(result) = outcome {
            return server::bytes("application/json", result.get().to_owned());
        }
        let failure = Status::of(outcome);
        let status = failure
            .error_status_code
            .and_then(|code| code.try_into().ok());
        server::json(status.unwrap_or_default(), &failure)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.is_answered {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        let execution = self.execution.clone();
        let mut outcome = self.job.outcome.subscribe();
        let keeps_node_up = self.state.stopping.subscribe();
        runtime.spawn(async move {
            let body = outcome
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|ended| serde_json::to_vec(&Status::of(ended.as_ref()?)).ok());
            let callback = Message::post(
                format!("executions/{}/status", execution.id()),
                body.unwrap_or_default(),
            );
            while let Err(error) = execution.0.node.member.planes.ask(&callback).await {
                tracing::warn!(%error, "an outcome did not reach the control plane");
                let is_awaited = execution.time_left().is_some_and(|left| !left.is_zero())
                    && !*keeps_node_up.borrow();
                if !(is_awaited && matches!(error, MeshError::Unavailable(_))) {
                    break;
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
    }
}
