//! Getting an execution to a node, and its outcome back. It is sent again only where that cannot run it twice.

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
use crate::execution::{Execution, Json, State, Status};
use crate::ledger::Live;
use crate::registry::Instance;

/// Python nodes register before their port is open.
const CONNECT_PATIENCE: Duration = Duration::from_secs(15);
/// Longer than a Python node keeps trying to report an outcome.
const DOUBT_PATIENCE: Duration = Duration::from_secs(20);
const WATCH_PERIOD: Duration = Duration::from_secs(1);
const MAX_ERROR_BYTES: usize = 4000;
/// Marks an execution that its node has taken on, and will call back about.
const ACCEPTED: &str = "accepted by its node";

type Ending = (State, Option<Json>);

enum Sent {
    Ended(Box<Ending>),
    Accepted,
    Failed(Delivery, String),
}

impl Plane {
    /// Runs until the execution has ended, here or elsewhere. With `is_adopted`, another plane may have sent it.
    pub(crate) async fn see_through(
        self: &Arc<Self>,
        live: &Live,
        slot: Option<OwnedSemaphorePermit>,
        is_adopted: bool,
    ) {
        let execution = live.now();
        let delivery = async {
            let is_queued = execution.state.instance.is_none();
            let _slot = if is_queued {
                self.slots.clone().acquire_owned().await.ok()
            } else {
                slot
            };
            self.deliver(live, is_adopted && !is_queued).await
        };
        let ending = tokio::select! {
            biased;
            ending = delivery => Some(ending),
            () = live.ended() => None,
            () = sleep(execution.time_left()) => Some((State::timed_out(), None)),
            ending = self.watch(live) => ending,
        };
        if let Some((state, result)) = ending {
            let ended = live.now().moved_to(state, result);
            while self.end(ended.clone()).await.is_err() {
                sleep(WATCH_PERIOD).await;
            }
        }
        lock(&self.ledger.live).remove(&execution.id);
    }

    /// Notices a node that has died, and an end that this plane was not told of.
    async fn watch(&self, live: &Live) -> Option<Ending> {
        loop {
            sleep(WATCH_PERIOD).await;
            let Execution {
                id, origin, state, ..
            } = live.now();
            let Some(instance) = state.instance else {
                continue;
            };
            if let Ok(Some(stored)) = self.database.unless_open_at(&id, &self.id).await {
                live.move_to(&stored);
                return None;
            } else if !self
                .registry
                .instance(&origin.node, &instance)
                .is_some_and(|instance| instance.is_alive)
            {
                return Some((
                    State::unreachable(format!("the node {} went away", origin.node)),
                    None,
                ));
            }
        }
    }

    /// `may_have_it` is whether the replica that the execution names may be running it.
    async fn deliver(&self, live: &Live, mut may_have_it: bool) -> Ending {
        let (mut passed_over, mut why, mut since) =
            (Vec::new(), "it is down".to_owned(), Instant::now());
        while since.elapsed() < CONNECT_PATIENCE {
            let execution = live.now();
            let (node, function) = (&execution.origin.node, &execution.origin.function);
            let named = execution
                .state
                .instance
                .as_ref()
                .and_then(|id| self.registry.instance(node, id));
            let instance = match named {
                Some(instance) if may_have_it && instance.registration.callspec_token.is_none() => {
                    let is_accepted = execution.state.status_reason.as_deref() == Some(ACCEPTED);
                    sleep(if is_accepted {
                        Duration::MAX
                    } else {
                        DOUBT_PATIENCE
                    })
                    .await;
                    why = "it may or may not have run the call".into();
                    break;
                }
                named if may_have_it => named,
                _ => self
                    .registry
                    .pick(node, function, &execution.id, &passed_over),
            };
            let Some(instance) = instance else {
                sleep(WATCH_PERIOD / 4).await;
                continue;
            };
            let id = instance.sighting.instance.clone();
            if execution.state.instance.as_ref() != Some(&id) && !self.mark(live, &id, None).await {
                sleep(WATCH_PERIOD).await;
                continue;
            }
            let began = Instant::now();
            match self.send(&execution, &instance).await {
                Sent::Ended(ending) => return *ending,
                Sent::Accepted => {
                    // Its callback may come to any plane.
                    live.is_durable.store(true, Relaxed);
                    self.mark(live, &id, Some(ACCEPTED)).await;
                    return std::future::pending().await;
                }
                Sent::Failed(Delivery::Unsent, _) => {}
                Sent::Failed(delivery, cause) => {
                    if passed_over.contains(&id) {
                        sleep(WATCH_PERIOD / 10).await;
                    } else {
                        passed_over.push(id);
                    }
                    // A port that is closed after a connection broke means that the process is gone.
                    if may_have_it && delivery == Delivery::Unreachable {
                        return (
                            State::unreachable(format!(
                                "the node {node} went away during the call"
                            )),
                            None,
                        );
                    }
                    since = if began.elapsed() > CONNECT_PATIENCE {
                        Instant::now()
                    } else {
                        since
                    };
                    (may_have_it, why) = (delivery == Delivery::Unknown, cause);
                }
            }
        }
        (
            State::unreachable(format!(
                "the node {} cannot be reached: {why}",
                live.now().origin.node
            )),
            None,
        )
    }

    /// Notes which replica has the execution, and says whether this plane may go on with it.
    async fn mark(&self, live: &Live, instance: &Arc<str>, reason: Option<&str>) -> bool {
        let state = State {
            status: Status::Running,
            instance: Some(instance.clone()),
            status_reason: reason.map(Into::into),
            ..State::default()
        };
        let running = live.now().moved_to(state, None);
        if !live.is_durable.load(Relaxed) {
            self.database.save_behind(running.clone(), false);
        } else if !matches!(self.database.save(running.clone()).await, Ok(true)) {
            return false;
        }
        self.ledger.publish(&running);
        live.move_to(&running)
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
        for (name, value) in ids.map(|(name, id)| (name, &**id)).into_iter().chain(
            labels
                .iter()
                .filter_map(|(name, label)| Some((*name, label.as_deref()?))),
        ) {
            head = head.header(name, value.as_bytes());
        }
        let input = execution
            .input
            .as_ref()
            .map_or("{}", |input| input.get())
            .to_owned();
        let exchange = async {
            let (head, body) = self
                .client
                .send(head.body(input.into())?)
                .await?
                .into_parts();
            Ok::<_, BoxError>((head.status, read_body(body, MAX_BODY_BYTES).await))
        };
        match exchange.await {
            Ok((StatusCode::ACCEPTED, _)) => Sent::Accepted,
            Ok((status, Ok(body))) => read(status, &body),
            Ok((_, Err(refusal))) if refusal.status == StatusCode::BAD_REQUEST => {
                Sent::Failed(Delivery::Unknown, refusal.message)
            }
            Ok((_, Err(refusal))) => Sent::Ended(Box::new((
                State::ended(Status::Failed, format!("the node's reply: {refusal}")),
                None,
            ))),
            Err(error) if Delivery::of(&error) == Delivery::Forbidden => {
                Sent::Ended(Box::new((State::unreachable(error.to_string()), None)))
            }
            Err(error) => Sent::Failed(
                Delivery::of(&error),
                error
                    .source()
                    .map_or(error.to_string(), ToString::to_string),
            ),
        }
    }

    /// Tells a node to stop an execution, trying for a while.
    pub(crate) fn call_off(self: &Arc<Self>, execution: &Execution) {
        let Some(instance) = execution
            .state
            .instance
            .as_ref()
            .and_then(|id| self.registry.instance(&execution.origin.node, id))
        else {
            return;
        };
        let (plane, id) = (self.clone(), execution.id.clone());
        self.spawn(async move {
            // It is told more than once, since the call itself may still be on its way.
            for pause in [0, 200, 1000, 4000] {
                sleep(Duration::from_millis(pause)).await;
                let Ok(request) = post(&instance, format_args!("_internal/executions/{id}/cancel"))
                    .body(Body::from("{}"))
                else {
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
    registration
        .callspec_token
        .iter()
        .fold(head, |head, token| {
            head.header("authorization", format!("Bearer {token}"))
        })
}

fn read(status: StatusCode, body: &Bytes) -> Sent {
    let ending = match serde_json::from_slice::<Json>(body) {
        Ok(result) if status.is_success() => (
            State {
                status: Status::Succeeded,
                ..State::default()
            },
            Some(result),
        ),
        Err(_) if status.is_success() => (
            State::ended(Status::Failed, "the node's reply is not JSON"),
            None,
        ),
        _ if status.is_redirection() => (
            State::ended(Status::Failed, "the node redirects, which is not followed"),
            None,
        ),
        _ => {
            let start = String::from_utf8_lossy(&body[..body.len().min(MAX_ERROR_BYTES)]);
            let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
            if json["error_category"] == "node_unavailable" {
                return Sent::Failed(Delivery::Unreachable, "it is shutting down".into());
            }
            let stated =
                Status::try_from(json["status"].as_str().unwrap_or_default().to_owned()).ok();
            let stated =
                stated.filter(|stated| matches!(stated, Status::Cancelled | Status::Timeout));
            let state = State::ended(
                stated.unwrap_or(Status::Failed),
                json["error"]
                    .as_str()
                    .or(json["detail"].as_str())
                    .unwrap_or(&start),
            );
            (
                State {
                    error_status_code: Some(status.as_u16()),
                    ..state
                },
                None,
            )
        }
    };
    Sent::Ended(Box::new(ending))
}
