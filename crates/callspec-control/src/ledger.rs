//! The one path by which an execution ends, and everyone who waits for that hears of it.
//!
//! A node's reply, a cancellation and a deadline may race to end one execution. The first wins.
//! For a durable execution the database decides which that is; for any other its [`Live`] does,
//! and the record is written behind. Only the winner counts the end and publishes it.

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
    /// The executions that this plane supervises.
    pub(crate) live: Mutex<HashMap<Arc<str>, Arc<Live>>>,
    pub(crate) events: broadcast::Sender<Bytes>,
    /// In the order of [`Status::FINAL`].
    pub(crate) ended: [AtomicU64; 4],
    pub(crate) total_millis: AtomicU64,
}

pub(crate) struct Live {
    pub(crate) execution: watch::Sender<Execution>,
    /// Whether the database decides how it ends. If not, this does, and the record is written
    /// behind.
    pub(crate) is_durable: AtomicBool,
    /// When this plane began to send it to the replica that it names.
    pub(crate) sent_at: Mutex<Option<tokio::time::Instant>>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            live: Mutex::default(),
            events: broadcast::Sender::new(EVENT_BACKLOG),
            ended: Default::default(),
            total_millis: AtomicU64::new(0),
        }
    }
}

impl Live {
    pub(crate) fn snapshot(&self) -> Execution {
        self.execution.borrow().clone()
    }

    /// Says whether it was still open.
    pub(crate) fn move_to(&self, next: &Execution) -> bool {
        self.execution.send_if_modified(|current| {
            if !current.is_open() {
                return false;
            }
            *current = next.clone();
            true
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
        let event = json!({
            "type": kind,
            "execution_id": execution.id,
            "workflow_id": execution.run,
            "agent_node_id": execution.origin.node,
            "status": execution.state.status,
            "timestamp": rfc3339(now()),
        });
        let mut frame = Vec::new();
        write_event(&mut frame, &event);
        let _ = self.events.send(frame.into());
    }

    fn count(&self, ended: &Execution) {
        for (status, counter) in Status::FINAL.iter().zip(&self.ended) {
            if *status == ended.state.status {
                counter.fetch_add(1, Relaxed);
            }
        }
        let millis = ended.duration_ms().unwrap_or_default().unsigned_abs();
        self.total_millis.fetch_add(millis, Relaxed);
    }
}

impl Plane {
    pub(crate) async fn find(&self, id: &str) -> Answer<Option<Execution>> {
        match self.ledger.live(id) {
            Some(live) => Ok(Some(live.snapshot())),
            None if check_id("", id).is_ok() => self.database.execution(id).await,
            None => Ok(None),
        }
    }

    /// As [`find`](Plane::find), for an execution that ought to exist, though its record may be on
    /// its way.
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
            self.cancel_at_node(&standing);
            let plane = self.clone();
            let run = standing.run.clone();
            let root = standing.id.clone();
            self.spawn(async move {
                let _ = plane
                    .cancel_below(
                        &run,
                        Some(&root),
                        State::ended(Status::Cancelled, "its caller has ended"),
                    )
                    .await;
            });
        }
        Ok(standing)
    }

    /// Returns the execution as it then stands, and whether it was this call that ended it.
    async fn record_end(&self, ended: Execution) -> Answer<(Execution, bool)> {
        let live = self.ledger.live(&ended.id);
        let (standing, is_ours) = match &live {
            Some(live) if !live.is_durable.load(Relaxed) => {
                // Queued first, since whoever hears of the end may read the database next.
                let is_ours = live.execution.send_if_modified(|current| {
                    if !current.is_open() {
                        return false;
                    }
                    self.database.save_behind(ended.clone(), false);
                    *current = ended;
                    true
                });
                (live.snapshot(), is_ours)
            }
            _ if self.database.save(ended.clone()).await? => (ended, true),
            _ => {
                let stored = self.database.execution(&ended.id).await?;
                (stored.unwrap_or(ended), false)
            }
        };
        if let Some(live) = live {
            live.move_to(&standing);
        }
        if is_ours {
            self.ledger.count(&standing);
            self.ledger.publish(&standing);
        }
        Ok((standing, is_ours))
    }

    /// Moves the open descendants of `root`, or all of a run, to a cancelled `state`, and counts them.
    pub(crate) async fn cancel_below(
        self: &Arc<Self>,
        run: &str,
        root: Option<&str>,
        state: State,
    ) -> Answer<usize> {
        let executions = self.database.run(run).await?;
        let mut children = HashMap::<_, Vec<_>>::new();
        for execution in &executions {
            // With no root, every execution is filed under `None`, where the walk starts.
            let parent = root.and(execution.origin.parent.as_deref());
            children.entry(parent).or_default().push(execution);
        }
        let mut pending = vec![root];
        let mut seen = HashSet::new();
        let mut cancelling = tokio::task::JoinSet::new();
        while let Some(parent) = pending.pop() {
            for child in children.get(&parent).into_iter().flatten() {
                if !seen.insert(&child.id) {
                    continue;
                }
                pending.push(Some(&child.id));
                if child.is_open() {
                    let plane = self.clone();
                    let cancelled = child.moved_to(state.clone(), None);
                    cancelling.spawn(async move {
                        let (standing, _) = plane.record_end(cancelled).await?;
                        plane.cancel_at_node(&standing);
                        Ok(())
                    });
                }
            }
        }
        let outcomes = cancelling.join_all().await;
        let cancelled = outcomes.into_iter().collect::<Answer<Vec<()>>>()?;
        Ok(cancelled.len())
    }
}
