//! Calling a function by name: in this process if the node serves it, or else through the plane.
//!
//! A remote call carries an idempotency key. In a turn it is a step, and its key is that step's, so
//! a later run finds the same execution. Dropping a call cancels its execution, except in a turn
//! that has an id.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use callspec_core::{BoxFuture, Error, Result, Scope, step};
use callspec_mesh_protocol::{FIRST_ATTEMPT, MAX_DEPTH, MAX_TIMEOUT, REPLAYED, TIMEOUT, is_name};
use http::{Response, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::Instant;

use crate::error::Outcome;
use crate::execution::{Context, Identity, LocalNode};
use crate::graph::GraphEntry;
use crate::plane::Message;
use crate::{Execution, MeshError, new_key};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// A call to `node.function` that has not run. `T` is its result: a type of yours, or JSON.
///
/// # Cancel safety
/// Dropping the future cancels the execution and its descendants. In a turn the call is an
/// [effect](callspec_core::Effect), and first gets some time to finish. In one that has an id the
/// execution goes on after that too, so that the turn's next run gets its result.
#[must_use = "a call does nothing until it is awaited"]
pub struct MeshCall<T = Value> {
    spec: Spec,
    input: serde_json::Result<Box<RawValue>>,
    output: PhantomData<fn() -> T>,
}

struct Spec {
    node: Arc<LocalNode>,
    caller: Option<Execution>,
    target: String,
    timeout: Option<Duration>,
    identity: Identity,
}

impl Execution {
    /// Describes a call from this execution. See [`Node::call`](crate::Node::call).
    pub fn call<T>(&self, target: impl Into<String>, input: impl Serialize) -> MeshCall<T> {
        MeshCall::new(
            self.0.node.clone(),
            Some(self.clone()),
            target.into(),
            &input,
        )
    }
}

impl<T> MeshCall<T> {
    pub(crate) fn new(
        node: Arc<LocalNode>,
        caller: Option<Execution>,
        target: String,
        input: &impl Serialize,
    ) -> Self {
        let spec = Spec {
            node,
            caller,
            target,
            timeout: None,
            identity: Identity::default(),
        };
        Self {
            spec,
            input: to_raw_value(input),
            output: PhantomData,
        }
    }

    /// Limits the call and its descendants. The default is the time that the caller has left, or
    /// else 5 minutes.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.spec.timeout = Some(limit.min(MAX_TIMEOUT));
        self
    }

    /// The session id for the call and its descendants, in place of the caller's.
    pub fn session(mut self, id: impl Into<String>) -> Self {
        self.spec.identity.session = Some(id.into());
        self
    }

    /// The actor for the call and its descendants, in place of the caller's.
    pub fn actor(mut self, id: impl Into<String>) -> Self {
        self.spec.identity.actor = Some(id.into());
        self
    }
}

impl<T: DeserializeOwned + 'static> IntoFuture for MeshCall<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            mut spec, input, ..
        } = self;
        Box::pin(async move {
            let scope = Scope::current();
            let input = input.map_err(Error::other)?;
            let input = if input.get() == "null" {
                RawValue::from_string("{}".into()).map_err(Error::other)?
            } else {
                input
            };
            if !input.get().starts_with('{') {
                return Err(Error::Config(format!(
                    "the input of {} must be a struct or a JSON object",
                    spec.target
                )));
            }
            spec.caller = spec.caller.or_else(|| scope.context().cloned());
            let result = match scope.session_id() {
                None => spec.run(&input).await?,
                Some(_) => {
                    step(&spec.target, async { Ok(spec.run(&input).await?) })
                        .input(&input)
                        .repeatable()
                        .error_type::<MeshError>()
                        .await?
                }
            };
            serde_json::from_str(result.get())
                .map_err(|misfit| MeshError::InvalidOutput(misfit.to_string()).into())
        })
    }
}

impl Spec {
    async fn run(&self, input: &RawValue) -> Outcome {
        let unknown = || MeshError::UnknownTarget(self.target.clone());
        let (node, name) = self
            .target
            .split_once('.')
            .filter(|(node, name)| is_name(node) && is_name(name))
            .ok_or_else(unknown)?;
        let caller = self.caller.as_ref().map(|caller| &*caller.0);
        let limits = [
            self.timeout.map(|limit| Instant::now() + limit),
            caller.and_then(|caller| caller.deadline),
        ];
        let deadline = limits
            .into_iter()
            .flatten()
            .min()
            .unwrap_or_else(|| Instant::now() + DEFAULT_TIMEOUT);
        let identity = self
            .identity
            .clone()
            .or(caller.map(|caller| &caller.identity));
        if node != self.node.member.id {
            let call = self.run_remotely(input, identity, deadline);
            let outcome = tokio::time::timeout_at(deadline, call).await;
            return outcome.unwrap_or(Err(MeshError::Timeout));
        }

        let function = self.node.functions.get(name).ok_or_else(unknown)?;
        let depth = caller.map_or(0, |caller| caller.depth.saturating_add(1));
        if depth > MAX_DEPTH {
            return Err(MeshError::Refused(format!(
                "calls are nested more than {MAX_DEPTH} deep"
            )));
        }
        let run = caller.map_or_else(|| format!("run_{}", new_key()), |caller| caller.run.clone());
        let id = format!("exec_{}", new_key());
        let parent = caller.map(|caller| caller.id.clone());
        let execution = Execution(Arc::new(Context {
            node: self.node.clone(),
            id,
            run,
            parent,
            depth,
            identity,
            deadline: Some(deadline),
        }));
        let entry = GraphEntry::of_function(&execution, function.kind(), name, input);
        let outcome = function.run(execution, input.get()).await;
        entry.end(&outcome);
        outcome
    }

    async fn run_remotely(
        &self,
        input: &RawValue,
        identity: Identity,
        deadline: Instant,
    ) -> Outcome {
        let scope = Scope::current();
        let stable_key = scope.idempotency_key();
        let body = Bytes::from(format!(r#"{{"input":{input}}}"#));
        for generation in 0.. {
            let key = stable_key
                .as_ref()
                .map_or_else(new_key, |key| format!("{key}-{generation}"));
            let mut message = Message::post(format!("execute/{}", self.target), body.clone());
            let time_left = deadline.saturating_duration_since(Instant::now());
            let millis = time_left.as_millis() + 1;
            if let Some(caller) = &self.caller {
                message.headers.extend(caller.lineage());
            }
            message.headers.extend(identity.headers());
            message.headers.extend([
                ("idempotency-key", key.clone()),
                (TIMEOUT, millis.to_string()),
            ]);

            let mut guard = CancelGuard {
                node: &self.node,
                key: (!scope.is_resumable()).then_some(key),
                deadline,
            };
            let first = stable_key.is_none().then_some(FIRST_ATTEMPT);
            let planes = &self.node.member.planes;
            let is_repeatable = planes.is_ours.load(Relaxed);
            let reply = planes
                .send(&message, is_repeatable, first, Duration::MAX)
                .await?;
            guard.key = None;
            let outcome = self.read(&reply);
            // An earlier run's failure is final if the function may have done its work. If it
            // returned an error or never got the call, this run tries again.
            let is_replayed = stable_key.is_some() && reply.headers().contains_key(REPLAYED);
            let may_try_again = matches!(outcome, Err(MeshError::Remote(_)))
                || reply.status() == StatusCode::SERVICE_UNAVAILABLE;
            if !(is_replayed && may_try_again) {
                return outcome;
            }
        }
        Err(MeshError::Cancelled)
    }

    fn read(&self, reply: &Response<Bytes>) -> Outcome {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Answer {
            status: Option<String>,
            result: Option<Box<RawValue>>,
            message: Option<String>,
            error_message: Option<String>,
            error: Option<String>,
            error_category: Option<String>,
        }
        let answer: Answer = serde_json::from_slice(reply.body()).unwrap_or_default();
        let message = || {
            answer
                .message
                .or(answer.error_message)
                .or(answer.error)
                .unwrap_or_else(|| reply.status().to_string())
        };
        let status = answer.status.as_deref();
        let category = answer.error_category.as_deref();
        let error = match (status, category, reply.status().as_u16()) {
            (Some("succeeded"), ..) => return Ok(answer.result.unwrap_or_default()),
            (Some("cancelled"), ..) => MeshError::Cancelled,
            (Some("timeout"), ..) | (_, Some("agent_timeout"), _) => MeshError::Timeout,
            (_, Some("target_not_found"), _) => MeshError::UnknownTarget(self.target.clone()),
            (_, Some("node_unavailable" | "agent_unreachable" | "concurrency_limit"), _) => {
                MeshError::Unavailable(message())
            }
            (Some(_), _, 422) | (_, Some("agent_error"), 422) => MeshError::InvalidInput(message()),
            (Some(_), ..) | (_, Some("agent_error"), _) => MeshError::Remote(message()),
            (.., 400..500) => MeshError::Refused(message()),
            _ => MeshError::Unavailable(message()),
        };
        Err(error)
    }
}

/// Cancels the execution of a call that is dropped. One that is out of time the plane ends by
/// itself.
struct CancelGuard<'a> {
    node: &'a LocalNode,
    key: Option<String>,
    deadline: Instant,
}

impl Drop for CancelGuard<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key.take()
            && Instant::now() < self.deadline
        {
            self.node.member.reporter.post(Message::post(
                format!("executions/exec_{key}/cancel"),
                r#"{"reason":"the caller went away"}"#,
            ));
        }
    }
}

impl<T> fmt::Debug for MeshCall<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MeshCall").field(&self.spec.target).finish()
    }
}
