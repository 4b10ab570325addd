//! Whether a call is accepted, and as which execution.
//!
//! An idempotency key fixes the execution's id, so a repeated call finds the first: by looking it
//! up, among the live executions, or when its row is refused. An accepted execution runs in a task
//! of its own, which holds its room in its node's queue until it ends.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use callspec_http_server::{Refusal, header};
use callspec_mesh_protocol::{DEPTH, DID_LABEL, FIRST_ATTEMPT, MAX_DEPTH, MAX_TIMEOUT, TIMEOUT};
use callspec_util::lock;
use hashlink::LruCache;
use http::{HeaderMap, StatusCode};

use crate::execution::{Execution, Json, Origin, State, Status, check_id};
use crate::ledger::Live;
use crate::registry::Instance;
use crate::{Answer, Plane, digest, micros, new_id, now};

const SYNC_TIMEOUT: Duration = Duration::from_secs(90);
pub(crate) const ASYNC_TIMEOUT: Duration = Duration::from_hours(6);
const QUEUE_UNIT_BYTES: usize = 32 << 10;
const MAX_LABEL_BYTES: usize = 512;

/// How many executions the runs that are busy here have had.
pub(crate) struct RunSizes(LruCache<Arc<str>, i64, std::hash::RandomState>);

impl Default for RunSizes {
    fn default() -> Self {
        Self(LruCache::with_hasher(50_000, Default::default()))
    }
}

pub(crate) enum Admitted {
    New(Arc<Live>),
    /// Its idempotency key was seen before.
    Known(Box<Execution>),
}

impl Plane {
    /// An async call is on disk before this returns.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        target: &str,
        input: Json,
        headers: &HeaderMap,
        is_async: bool,
    ) -> Answer<Admitted> {
        let key = header(headers, "idempotency-key");
        let id: Arc<str> = key
            .map_or_else(|| new_id("exec"), |key| id_for(key, target))
            .into();
        let may_be_known = key.is_some() && !headers.contains_key(FIRST_ATTEMPT);
        let known = |earlier: Execution| {
            let is_same_call = earlier.target() == target
                && earlier
                    .input
                    .as_ref()
                    .is_some_and(|old| old.get() == input.get());
            if !is_same_call {
                return Err(Refusal::new(
                    StatusCode::CONFLICT,
                    "the idempotency key was used for another call",
                ));
            }
            Ok(Admitted::Known(earlier.into()))
        };
        if may_be_known && let Some(earlier) = self.find(&id).await? {
            return known(earlier);
        }

        let (node, function) = target.split_once('.').unwrap_or_default();
        let instance = self.route(node, function, &id).await?;
        let weight = (1 + input.get().len() / QUEUE_UNIT_BYTES)
            .try_into()
            .unwrap_or(u32::MAX);
        let capacity = self.capacities.of(node);
        let place = capacity.queue.try_acquire_many_owned(weight);
        let place = place.map_err(|_| {
            let why = format!("the queue of the node {node} is full");
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why).category("concurrency_limit")
        })?;
        if self.database.is_behind() {
            self.database.settled().await?;
        }
        let kind = instance
            .registration
            .kind_of(function)
            .unwrap_or_default()
            .to_owned();
        let origin = Origin {
            node: node.to_owned(),
            function: function.to_owned(),
            kind,
            is_async,
            ..labels(headers)?
        };
        let default_timeout = if is_async {
            ASYNC_TIMEOUT
        } else {
            SYNC_TIMEOUT
        };
        let mut execution = self
            .place_in_run(id, origin, headers, default_timeout)
            .await?;
        execution.input = Some(input.clone());

        let needs_slot = is_async && execution.depth == 0;
        let slot = if needs_slot {
            capacity.slots.try_acquire_owned().ok()
        } else {
            None
        };
        if !needs_slot || slot.is_some() {
            execution.state = State {
                status: Status::Running,
                instance: Some(instance.row.instance),
                ..State::default()
            };
        }
        let is_durable = is_async || may_be_known;
        let live = match self.track(execution.clone(), is_durable) {
            Ok(live) => live,
            Err(twin) => return known(twin.snapshot()),
        };
        // From here on the execution does not depend on its caller.
        let (report, accepted) = tokio::sync::oneshot::channel();
        let plane = self.clone();
        let supervised = live.clone();
        self.spawn(async move {
            let saved = if is_durable {
                plane.database.save(execution.clone()).await
            } else {
                Ok(true)
            };
            if !matches!(saved, Ok(true)) {
                lock(&plane.ledger.live).remove(&execution.id);
                let _ = report.send(saved);
                return;
            }
            if !is_durable {
                plane.database.save_behind(execution.clone(), false);
            }
            let _ = report.send(saved);
            plane.ledger.publish(&execution);
            plane.supervise(&supervised, slot, false).await;
            drop(place);
        });
        let is_new = !is_durable || accepted.await.unwrap_or(Ok(true))?;
        if is_new {
            Ok(Admitted::New(live))
        } else {
            known(self.expect(&live.snapshot().id).await?)
        }
    }

    /// Makes it live, or gives the one of its id that already is.
    pub(crate) fn track(
        &self,
        execution: Execution,
        is_durable: bool,
    ) -> Result<Arc<Live>, Arc<Live>> {
        match lock(&self.ledger.live).entry(execution.id.clone()) {
            Entry::Occupied(twin) => Err(twin.get().clone()),
            Entry::Vacant(free) => {
                let live = Arc::new(Live {
                    execution: tokio::sync::watch::Sender::new(execution),
                    is_durable: is_durable.into(),
                    sent_at: Default::default(),
                });
                Ok(free.insert(live).clone())
            }
        }
    }

    async fn route(&self, node: &str, function: &str, id: &str) -> Answer<Instance> {
        if let Some(instance) = self.registry.pick(node, function, id, &[]) {
            return Ok(instance);
        }
        // It may have registered with another plane a moment ago.
        self.refresh_registry().await?;
        if let Some(instance) = self.registry.pick(node, function, id, &[]) {
            return Ok(instance);
        }
        let nodes = self.registry.nodes();
        let mut replicas = nodes.get(node).into_iter().flatten();
        if replicas.any(|known| known.registration.kind_of(function).is_some()) {
            let why = format!("the node {node} is down");
            return Err(
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why).category("node_unavailable")
            );
        }
        let why = format!("no node serves {node:.120}.{function:.120}");
        Err(Refusal::bad_request(why).category("target_not_found"))
    }

    /// Works out an execution's run, depth and deadline from its caller's, within the limits.
    async fn place_in_run(
        &self,
        id: Arc<str>,
        origin: Origin,
        headers: &HeaderMap,
        default_timeout: Duration,
    ) -> Answer<Execution> {
        let number = |name| header(headers, name).and_then(|text| text.parse::<u32>().ok());
        // Our own nodes say how deep they are, which spares a read.
        let parent = match (&origin.parent, number(DEPTH)) {
            (Some(parent), None) => self.find(parent).await?,
            (Some(parent), Some(_)) => self.ledger.live(parent).map(|live| live.snapshot()),
            (None, _) => None,
        };
        if parent.as_ref().is_some_and(|parent| {
            matches!(parent.state.status, Status::Cancelled | Status::Timeout)
        }) {
            return Err(Refusal::new(
                StatusCode::CONFLICT,
                "the calling execution has been cancelled or has timed out",
            ));
        }
        let known_depth = parent.as_ref().map_or(0, |parent| parent.depth + 1);
        let stated_depth = number(DEPTH).unwrap_or_default();
        let depth = known_depth.max(stated_depth.into());
        if depth > MAX_DEPTH.into() {
            return Err(Refusal::bad_request(format!(
                "calls are nested more than {MAX_DEPTH} deep"
            ))
            .category("limit_exceeded"));
        }
        let run = match header(headers, "x-run-id") {
            Some(run) => {
                self.count_in(check_id("X-Run-ID", run)?, parent.as_ref())
                    .await?
            }
            None => new_id("run").into(),
        };
        let timeout = match number(TIMEOUT) {
            Some(millis) => Duration::from_millis(millis.into()),
            None => default_timeout,
        };
        let started_at = now();
        let own_deadline = started_at + micros(timeout.min(MAX_TIMEOUT));
        let parent_deadline = parent.map_or(i64::MAX, |parent| parent.deadline);
        Ok(Execution {
            id,
            run,
            depth,
            started_at,
            deadline: own_deadline.min(parent_deadline),
            completed_at: None,
            plane: Some(self.id.clone()),
            origin: origin.into(),
            state: State::default(),
            input: None,
            result: None,
        })
    }

    /// Counts one more execution in a run.
    pub(crate) async fn count_in(&self, run: &str, parent: Option<&Execution>) -> Answer<Arc<str>> {
        let is_new = parent
            .is_some_and(|parent| parent.depth == 0 && parent.plane.as_ref() == Some(&self.id));
        let stored = if is_new || lock(&self.runs).0.contains_key(run) {
            1
        } else {
            self.database.run_size(run).await?
        };
        let run = Arc::<str>::from(run);
        let limit = self.config.max_run_size;
        let mut sizes = lock(&self.runs);
        let size = sizes.0.get(&run).copied().unwrap_or(stored);
        if size >= limit.into() {
            return Err(Refusal::bad_request(format!(
                "the run has reached the limit of {limit} executions"
            ))
            .category("limit_exceeded"));
        }
        sizes.0.insert(run.clone(), size + 1);
        Ok(run)
    }
}

/// A key that looks random is the id itself, so that the caller can cancel before it has an answer.
fn id_for(key: &str, target: &str) -> String {
    let is_random = (32..=64).contains(&key.len())
        && key
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    if is_random {
        return format!("exec_{key}");
    }
    let hash = digest(&format!("{target} {key}"));
    format!("exec_{hash}")
}

fn labels(headers: &HeaderMap) -> Answer<Origin> {
    let label = |name| match header(headers, name) {
        Some(long) if long.len() > MAX_LABEL_BYTES => Err(Refusal::bad_request(format!(
            "{name} is over {MAX_LABEL_BYTES} bytes"
        ))),
        label => Ok(label.map(str::to_owned)),
    };
    let parent = label("x-parent-execution-id")?;
    let did = label(DID_LABEL)?.or(label("x-caller-did")?);
    Ok(Origin {
        parent,
        session: label("x-session-id")?,
        actor: label("x-actor-id")?,
        did,
        ..Origin::default()
    })
}
