//! Getting an execution to a node, and its outcome back.
//!
//! [`Plane::supervise`] races the delivery against the deadline, an end that comes from elsewhere,
//! and the death of the node.
//!
//! An execution is sent again only where that cannot run it twice. While a replica may have it, it
//! goes to no other. A callspec node is asked again, since it runs each id once. Any other node is
//! only given time to report.
//!
//! An async execution that no replica can have goes back to the queue, and waits there for its node
//! until its deadline.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use callspec_http::{Body, Delivery};
use callspec_http_server::read_body;
use callspec_mesh_protocol::{DEPTH, DID_LABEL, MAX_BODY_BYTES, TIMEOUT};
use callspec_util::BoxError;
use callspec_util::lock;
use http::{HeaderValue, Request, StatusCode, request};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use crate::Plane;
use crate::execution::{Execution, Json, Origin, State, Status};
use crate::ledger::Live;
use crate::registry::Instance;

/// Python nodes register before their port is open.
const CONNECT_PATIENCE: Duration = Duration::from_secs(15);
/// Longer than a Python node keeps trying to report an outcome.
const DOUBT_PATIENCE: Duration = Duration::from_secs(20);
/// Longer than the client takes to give up on a connection.
const TIME_TO_CONNECT: Duration = Duration::from_secs(11);
const LONGEST_PAUSE_IN_QUEUE: Duration = Duration::from_secs(5);
const WATCH_PERIOD: Duration = Duration::from_secs(1);
const MAX_ERROR_BYTES: usize = 4000;
/// Marks an execution that its node has taken on, and will call back about.
const ACCEPTED: &str = "accepted by its node";

/// The final state of an execution, and its result if it has one.
struct Ending {
    state: State,
    result: Option<Json>,
}

impl Ending {
    fn without_result(state: State) -> Self {
        Self {
            state,
            result: None,
        }
    }

    fn failed(error: impl Into<String>) -> Self {
        Self::without_result(State::ended(Status::Failed, error))
    }

    fn unreachable(error: impl Into<String>) -> Self {
        Self::without_result(State::unreachable(error))
    }
}

enum Sent {
    Ended(Box<Ending>),
    Accepted,
    Failed(Delivery, String),
}

impl Plane {
    /// Runs until the execution has ended, here or elsewhere. With `is_adopted`, another plane may
    /// have sent it.
    pub(crate) async fn supervise(
        self: &Arc<Self>,
        live: &Live,
        slot: Option<OwnedSemaphorePermit>,
        is_adopted: bool,
    ) {
        let execution = live.snapshot();
        let delivery = self.deliver_from_queue(live, slot, is_adopted);
        let ending = tokio::select! {
            biased;
            ending = delivery => Some(ending),
            () = live.ended() => None,
            () = sleep(execution.time_left()) => Some(Ending::without_result(State::timed_out())),
            ending = self.watch(live) => ending,
        };
        if let Some(Ending { state, result }) = ending {
            let ended = live.snapshot().moved_to(state, result);
            while self.end(ended.clone()).await.is_err() {
                sleep(WATCH_PERIOD).await;
            }
        }
        lock(&self.ledger.live).remove(&execution.id);
    }

    async fn deliver_from_queue(
        &self,
        live: &Live,
        mut slot: Option<OwnedSemaphorePermit>,
        is_adopted: bool,
    ) -> Ending {
        let mut may_have_it = is_adopted && live.snapshot().state.instance.is_some();
        let mut pause = WATCH_PERIOD / 4;
        loop {
            let execution = live.snapshot();
            if execution.state.instance.is_none() && execution.depth == 0 {
                let slots = self.capacities.of(&execution.origin.node).slots;
                slot = slots.acquire_owned().await.ok();
            }
            let ending = self.deliver(live, may_have_it).await;
            if !(ending.state.is_undelivered && execution.origin.is_async) {
                return ending;
            }
            may_have_it = false;
            // Calls to the node's other functions need not wait for this one.
            drop(slot.take());
            self.requeue(live).await;
            sleep(pause).await;
            pause = LONGEST_PAUSE_IN_QUEUE.min(2 * pause);
            let Origin { node, function, .. } = &*execution.origin;
            while self
                .registry
                .pick(node, function, &execution.id, &[])
                .is_none()
            {
                sleep(WATCH_PERIOD).await;
            }
        }
    }

    /// Notes that no replica has the execution, also for a plane that takes it over.
    async fn requeue(&self, live: &Live) {
        let mut queued = live.snapshot();
        if queued.state.instance.is_some() {
            queued.state = State::default();
            if live.move_to(&queued) {
                // If this fails, a plane that takes over is only more careful than it need be.
                let _ = self.database.save(queued).await;
            }
        }
    }

    /// Notices a node that has died, and an end that this plane was not told of.
    async fn watch(&self, live: &Live) -> Option<Ending> {
        loop {
            sleep(WATCH_PERIOD).await;
            let Execution {
                id, origin, state, ..
            } = live.snapshot();
            let Some(instance) = state.instance else {
                continue;
            };
            if let Ok(Some(stored)) = self.database.unless_open_at(&id, &self.id).await {
                live.move_to(&stored);
                return None;
            }
            // An attempt to connect has yet to tell whether the node has it.
            let is_recent = lock(&live.sent_at).is_some_and(|at| at.elapsed() < TIME_TO_CONNECT);
            if origin.is_async && is_recent {
                continue;
            }
            let replica = self.registry.instance(&origin.node, &instance);
            if !replica.is_some_and(|replica| replica.is_alive) {
                let why = format!("the node {} went away", origin.node);
                return Some(Ending::unreachable(why));
            }
        }
    }

    /// `may_have_it` is whether the replica that the execution names may be running it.
    async fn deliver(&self, live: &Live, mut may_have_it: bool) -> Ending {
        let mut passed_over = Vec::new();
        let mut why = "it is down".to_owned();
        let mut since = Instant::now();
        while since.elapsed() < CONNECT_PATIENCE {
            let execution = live.snapshot();
            let node = &execution.origin.node;
            let function = &execution.origin.function;
            let named = self.assigned_instance(&execution);
            let instance = match named {
                Some(instance) if may_have_it && instance.registration.callspec_token.is_none() => {
                    let is_accepted = execution.state.status_reason.as_deref() == Some(ACCEPTED);
                    let patience = if is_accepted {
                        Duration::MAX
                    } else {
                        DOUBT_PATIENCE
                    };
                    sleep(patience).await;
                    why = "it may or may not have run the call".into();
                    break;
                }
                named if may_have_it => named,
                _ => self
                    .registry
                    .pick(node, function, &execution.id, &passed_over),
            };
            let is_futile = instance
                .as_ref()
                .is_none_or(|it| passed_over.contains(&it.row.instance));
            if is_futile && execution.origin.is_async && !may_have_it {
                break;
            }
            let Some(instance) = instance else {
                sleep(WATCH_PERIOD / 4).await;
                continue;
            };
            let id = instance.row.instance.clone();
            if execution.state.instance.as_ref() != Some(&id)
                && !self.mark_running(live, &id, None).await
            {
                sleep(WATCH_PERIOD).await;
                continue;
            }
            let began = Instant::now();
            *lock(&live.sent_at) = Some(began);
            match self.send(&execution, &instance).await {
                Sent::Ended(ending) => return *ending,
                Sent::Accepted => {
                    // Its callback may come to any plane.
                    live.is_durable.store(true, Relaxed);
                    self.mark_running(live, &id, Some(ACCEPTED)).await;
                    return std::future::pending().await;
                }
                Sent::Failed(Delivery::Unsent, _) => {}
                Sent::Failed(delivery, cause) => {
                    if passed_over.contains(&id) {
                        sleep(WATCH_PERIOD / 10).await;
                    } else {
                        passed_over.push(id);
                    }
                    // A port that is closed after a connection broke means that the process is
                    // gone.
                    if may_have_it && delivery == Delivery::Unreachable {
                        let why = format!("the node {node} went away during the call");
                        return Ending::unreachable(why);
                    }
                    if began.elapsed() > CONNECT_PATIENCE {
                        since = Instant::now();
                    }
                    may_have_it = delivery == Delivery::Unknown;
                    why = cause;
                }
            }
        }
        let node = &live.snapshot().origin.node;
        let mut ending = Ending::unreachable(format!("the node {node} cannot be reached: {why}"));
        ending.state.is_undelivered = !may_have_it;
        ending
    }

    /// The replica that the execution was, or may have been, sent to.
    fn assigned_instance(&self, execution: &Execution) -> Option<Instance> {
        let id = execution.state.instance.as_ref()?;
        self.registry.instance(&execution.origin.node, id)
    }

    /// Notes which replica has the execution, and says whether this plane may go on with it.
    async fn mark_running(&self, live: &Live, instance: &Arc<str>, reason: Option<&str>) -> bool {
        let state = State {
            status: Status::Running,
            instance: Some(instance.clone()),
            status_reason: reason.map(Into::into),
            ..State::default()
        };
        let running = live.snapshot().moved_to(state, None);
        if !live.is_durable.load(Relaxed) {
            self.database.save_behind(running.clone(), false);
        } else if !matches!(self.database.save(running.clone()).await, Ok(true)) {
            return false;
        }
        let is_open = live.move_to(&running);
        if is_open {
            self.ledger.publish(&running);
        }
        is_open
    }

    async fn send(&self, execution: &Execution, instance: &Instance) -> Sent {
        let origin = &*execution.origin;
        let kind = instance
            .registration
            .kind_of(&origin.function)
            .unwrap_or("reasoner");
        let millis = execution.time_left().as_millis() as u64 + 1;
        let mut head = post(instance, format_args!("{kind}s/{}", origin.function))
            .header(DEPTH, execution.depth)
            .header(TIMEOUT, millis);
        let ids = [
            ("x-execution-id", &execution.id),
            ("x-run-id", &execution.run),
            ("x-workflow-id", &execution.run),
        ];
        let labels = [
            ("x-parent-execution-id", &origin.parent),
            ("x-session-id", &origin.session),
            ("x-actor-id", &origin.actor),
            (DID_LABEL, &origin.did),
        ];
        for (name, id) in ids {
            head = head.header(name, id.as_bytes());
        }
        for (name, label) in labels {
            if let Some(label) = label {
                head = head.header(name, label.as_bytes());
            }
        }
        let input = execution
            .input
            .as_ref()
            .map_or("{}", |input| input.get())
            .to_owned();
        let exchange = async {
            let request = head.body(input.into())?;
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok::<_, BoxError>((head.status, read_body(body, MAX_BODY_BYTES).await))
        };
        match exchange.await {
            Ok((StatusCode::ACCEPTED, _)) => Sent::Accepted,
            Ok((status, Ok(body))) => read_reply(status, &body),
            Ok((_, Err(refusal))) if refusal.status == StatusCode::BAD_REQUEST => {
                Sent::Failed(Delivery::Unknown, refusal.message)
            }
            Ok((_, Err(refusal))) => {
                let ending = Ending::failed(format!("the node's reply: {refusal}"));
                Sent::Ended(Box::new(ending))
            }
            Err(error) if Delivery::of(&error) == Delivery::Forbidden => {
                Sent::Ended(Box::new(Ending::unreachable(error.to_string())))
            }
            Err(error) => {
                let cause = error
                    .source()
                    .map_or(error.to_string(), ToString::to_string);
                Sent::Failed(Delivery::of(&error), cause)
            }
        }
    }

    /// Tells a node to stop an execution, trying for a while.
    pub(crate) fn cancel_at_node(self: &Arc<Self>, execution: &Execution) {
        let Some(instance) = self.assigned_instance(execution) else {
            return;
        };
        let plane = self.clone();
        let id = execution.id.clone();
        self.spawn(async move {
            // It is told more than once, since the call itself may still be on its way.
            for pause in [0, 200, 1000, 4000] {
                sleep(Duration::from_millis(pause)).await;
                let head = post(&instance, format_args!("_internal/executions/{id}/cancel"));
                let Ok(request) = head.body(Body::from("{}")) else {
                    return;
                };
                let Ok(Ok(reply)) = timeout(CONNECT_PATIENCE, plane.client.send(request)).await
                else {
                    continue;
                };
                let reply = read_body(reply.into_body(), MAX_ERROR_BYTES)
                    .await
                    .unwrap_or_default();
                if pause > 0
                    || serde_json::from_slice::<Value>(&reply)
                        .is_ok_and(|reply| reply["cancelled"] == true)
                {
                    return;
                }
            }
        });
    }
}

fn post(instance: &Instance, path: std::fmt::Arguments<'_>) -> request::Builder {
    let registration = &instance.registration;
    let head = Request::post(format!("{}/{path}", registration.base_url))
        .header("content-type", HeaderValue::from_static("application/json"));
    match &registration.callspec_token {
        Some(token) => head.header("authorization", format!("Bearer {token}")),
        None => head,
    }
}

fn read_reply(status: StatusCode, body: &Bytes) -> Sent {
    let ending = match serde_json::from_slice::<Json>(body) {
        Ok(result) if status.is_success() => {
            let (result, usage) = crate::execution::split_usage(result);
            Ending {
                state: State {
                    status: Status::Succeeded,
                    usage,
                    ..State::default()
                },
                result: Some(result),
            }
        }
        Err(_) if status.is_success() => Ending::failed("the node's reply is not JSON"),
        _ if status.is_redirection() => Ending::failed("the node redirects, which is not followed"),
        _ => {
            let start = String::from_utf8_lossy(&body[..body.len().min(MAX_ERROR_BYTES)]);
            let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
            if json["error_category"] == "node_unavailable" {
                return Sent::Failed(Delivery::Unreachable, "it is shutting down".into());
            }
            let stated = json["status"].as_str().unwrap_or_default();
            let final_status = match Status::try_from(stated.to_owned()) {
                Ok(stated @ (Status::Cancelled | Status::Timeout)) => stated,
                _ => Status::Failed,
            };
            let error = json["error"].as_str().or(json["detail"].as_str());
            Ending::without_result(State {
                error_status_code: Some(status.as_u16()),
                ..State::ended(final_status, error.unwrap_or(&start))
            })
        }
    };
    Sent::Ended(Box::new(ending))
}
