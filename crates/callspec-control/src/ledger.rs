//! The one path by which an execution ends, and everyone who waits for that hears of it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use callspec_http_server::{Refusal, write_event};
use callspec_util::lock;
use serde_json::json;
use tokio::sync::{broadcast, watch};

use crate::execution::{Execution, State, Status, check_id};
use crate::{Answer, Plane, now, rfc3339};

/// A listener that falls further behind than this is cut off.
const EVENT_BACKLOG: usize = 4096;
/// Long enough for another plane to have written an execution that it has just begun.
const LATE_RECORD_PAUSES: [u64; 3] = [30, 120, 400];

pub(crate) struct Ledger {
    /// The executions that this plane is seeing through.
    pub(crate) live: Mutex<HashMap<Arc<str>, Arc<Live>>>,
    pub(crate) events: broadcast::Sender<Bytes>,
    /// In the order of [`Status::FINAL`].
    pub(crate) ended: [AtomicU64; 4],
    pub(crate) total_millis: AtomicU64,
}

pub(crate) struct Live {
    pub(crate) execution: watch::Sender<Execution>,
    /// Whether the database decides how it ends. If not, this does, and the record is written behind.
    pub(crate) is_durable: AtomicBool,
}

impl Default for Ledger {
    fn default() -> Self {
        let (live, ended, total_millis) = Default::default();
        Self {
            live,
            events: broadcast::Sender::new(EVENT_BACKLOG),
            ended,
            total_millis,
        }
    }
}

impl Live {
    pub(crate) fn now(&self) -> Execution {
        self.execution.borrow().clone()
    }

    /// Says whether it was still open.
    pub(crate) fn move_to(&self, next: &Execution) -> bool {
        self.execution.send_if_modified(|current| {
            current.is_open().then(|| *current = next.clone()).is_some()
        })
    }

    pub(crate) async fn ended(&self) {
        let _ = self
            .execution
            .subscribe()
            .wait_for(|execution| !execution.is_open())
            .await;
    }
}

impl Ledger {
    pub(crate) fn live(&self, id: &str) -> Option<Arc<Live>> {
        lock(&self.live).get(id).cloned()
    }

    pub(crate) fn publish(&self, execution: &Execution) {
        if self.events.receiver_count() == 0 {
            return;
        }
        let kind = match execution.state.status {
            Status::Queued => "execution_created",
            Status::Running => "execution_started",
            Status::Succeeded => "execution_completed",
            _ => "execution_failed",
        };
        let (
            mut frame,
            Execution {
                id,
                run,
                origin,
                state,
                ..
            },
        ) = (Vec::new(), execution);
        let event = json!({
            "type": kind, "execution_id": id, "workflow_id": run, "agent_node_id": origin.node, "status": state.status,
            "timestamp": rfc3339(now()),
        });
        write_event(&mut frame, &event);
        let _ = self.events.send(frame.into());
    }

    fn count(&self, ended: &Execution) {
        let counters = Status::FINAL
            .iter()
            .zip(&self.ended)
            .filter(|(status, _)| **status == ended.state.status);
        counters.for_each(|(_, counter)| _ = counter.fetch_add(1, Relaxed));
        self.total_millis.fetch_add(
            ended.duration_ms().unwrap_or_default().unsigned_abs(),
            Relaxed,
        );
    }
}

impl Plane {
    pub(crate) async fn find(&self, id: &str) -> Answer<Option<Execution>> {
        match self.ledger.live(id) {
            Some(live) => Ok(Some(live.now())),
            None if check_id("", id).is_ok() => self.database.execution(id).await,
            None => Ok(None),
        }
    }

    /// As [`find`](Plane::find), for an execution that ought to exist, though its record may be on its way.
    pub(crate) async fn expect(&self, id: &str) -> Answer<Execution> {
        for pause in LATE_RECORD_PAUSES {
            if let Some(execution) = self.find(id).await? {
                return Ok(execution);
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        self.find(id)
            .await?
            .ok_or_else(|| Refusal::not_found("execution"))
    }

    /// Ends an execution, unless it has ended otherwise, and gives it as it then stands.
    pub(crate) async fn end(self: &Arc<Self>, ended: Execution) -> Answer<Execution> {
        let (standing, is_ours) = self.record_end(ended).await?;
        let is_cut_short = matches!(standing.state.status, Status::Cancelled | Status::Timeout)
            || standing.state.is_unreachable;
        if is_ours && is_cut_short {
            self.call_off(&standing);
            let (plane, run, root) = (self.clone(), standing.run.clone(), standing.id.clone());
            self.spawn(async move { drop(plane.cancel_below(&run, Some(&root)).await) });
        }
        Ok(standing)
    }

    async fn record_end(&self, ended: Execution) -> Answer<(Execution, bool)> {
        let live = self.ledger.live(&ended.id);
        let (standing, is_ours) = match &live {
            Some(live) if !live.is_durable.load(Relaxed) => {
                // Queued first, since whoever hears of the end may read the database next.
                let is_ours = live.execution.send_if_modified(|current| {
                    current
                        .is_open()
                        .then(|| self.database.save_behind(ended.clone(), false))
                        .map(|()| *current = ended)
                        .is_some()
                });
                (live.now(), is_ours)
            }
            _ if self.database.save(ended.clone()).await? => (ended, true),
            _ => (
                self.database.execution(&ended.id).await?.unwrap_or(ended),
                false,
            ),
        };
        live.inspect(|live| _ = live.move_to(&standing));
        if is_ours {
            self.ledger.count(&standing);
            self.ledger.publish(&standing);
        }
        Ok((standing, is_ours))
    }

    /// Cancels the open descendants of `root`, or all of a run, and counts them.
    pub(crate) async fn cancel_below(
        self: &Arc<Self>,
        run: &str,
        root: Option<&str>,
    ) -> Answer<usize> {
        let executions = self.database.run(run).await?;
        let mut children = HashMap::<_, Vec<_>>::new();
        for execution in &executions {
            children
                .entry(root.and(execution.origin.parent.as_deref()))
                .or_default()
                .push(execution);
        }
        let (mut pending, mut seen, mut cancelling) =
            (vec![root], HashSet::new(), tokio::task::JoinSet::new());
        while let Some(parent) = pending.pop() {
            for child in children
                .get(&parent)
                .into_iter()
                .flatten()
                .filter(|child| seen.insert(&child.id))
            {
                pending.push(Some(&child.id));
                if child.is_open() {
                    let (plane, cancelled) = (
                        self.clone(),
                        child.moved_to(
                            State::ended(Status::Cancelled, "its caller has ended"),
                            None,
                        ),
                    );
                    cancelling.spawn(async move {
                        plane
                            .record_end(cancelled)
                            .await
                            .map(|(standing, _)| plane.call_off(&standing))
                    });
                }
            }
        }
        cancelling
            .join_all()
            .await
            .into_iter()
            .collect::<Answer<Vec<()>>>()
            .map(|cancelled| cancelled.len())
    }
}
