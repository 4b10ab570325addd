//! A process that takes turns from the task queue.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use callspec_core::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::activity::{Activities, LONGEST_HEARTBEAT_PAUSE};
use crate::workflow::SessionWorkflow;
use crate::{Fleet, temporal_failure};

/// Temporal's default.
const SLOTS: usize = 100;
const LONGEST_DECISION_TIMEOUT: Duration = Duration::from_hours(10 * 365 * 24);
/// A workflow waits this long for the worker that has it in memory, which may be dead.
const WAIT_FOR_SAME_WORKER: Duration = Duration::from_secs(1);

/// The settings of a worker that has not started.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<T = String> {
    pub(crate) fleet: Fleet<T>,
    pub(crate) max_attempts: u32,
    pub(crate) decision_timeout: Duration,
    turns_at_once: usize,
    turns_per_second: Option<f64>,
    shutdown_grace: Duration,
}

impl<T> Fleet<T> {
    /// A worker that runs the submitted turns with this fleet's runner.
    pub fn worker(&self) -> Worker<T> {
        Worker {
            fleet: self.clone(),
            max_attempts: 10,
            decision_timeout: Duration::from_hours(7 * 24),
            turns_at_once: SLOTS,
            turns_per_second: None,
            shutdown_grace: Duration::from_secs(10),
        }
    }
}

impl<T> Worker<T> {
    /// How many turns this worker runs at once; the default is 100.
    pub fn turns_at_once(mut self, turns: usize) -> Self {
        self.turns_at_once = turns.max(1);
        self
    }

    /// How many turns all the task queue's workers together start in a second, retries included.
    /// Give each worker the same.
    pub fn turns_per_second(mut self, rate: f64) -> Self {
        self.turns_per_second = Some(rate);
        self
    }

    /// How often a turn may end in a [retryable](Error::is_retryable) error of its model, or in its
    /// timeout; the default is 10. A dead worker, a busy session and a store that is down do not
    /// count.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts.max(1);
        self
    }

    /// How long a paused turn waits for a decision; the default is seven days. It then ends as a
    /// stop would end it, and the session's next turn runs.
    pub fn decision_timeout(mut self, limit: Duration) -> Self {
        self.decision_timeout = limit.min(LONGEST_DECISION_TIMEOUT);
        self
    }

    /// How long running turns get to finish at a shutdown; the default is 10 s. Other workers carry
    /// the rest on.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Worker<T> {
    /// Works until `shutdown` comes. If the future is dropped, it ends at once, and Temporal retries
    /// the turns that were running.
    ///
    /// # Errors
    /// If Temporal refuses the worker or its settings.
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        let runner = self.fleet.runner.clone();
        let (stop, stopped) = oneshot::channel();
        // Temporal's worker cannot move between threads. The turns run on the runtime as usual.
        let mut working =
            tokio::task::spawn_blocking(|| Handle::current().block_on(self.work(stopped)));
        let worked = tokio::select! {
            worked = &mut working => worked,
            () = shutdown => {
                let _ = stop.send(());
                working.await
            }
        };
        runner.flush().await;
        worked.map_err(Error::other)?
    }

    async fn work(self, stopped: oneshot::Receiver<()>) -> Result<()> {
        let runtime = Runtime::from_current_tokio(Default::default()).map_err(Error::other)?;
        let client = self.fleet.client.clone();
        let (_presence, watcher) = watch::channel(());
        let mut worker = temporalio_sdk::Worker::new(&runtime, client, self.into_options(watcher)?)
            .map_err(|why| Error::Config(format!("the worker cannot start: {why}")))?;
        let shut_down = worker.shutdown_handle();
        let mut running = pin!(worker.run());
        tokio::select! {
            // If the caller is gone, its runtime may be too, and polling the worker would panic.
            biased;
            stop = stopped => {
                shut_down();
                if stop.is_err() {
                    return Ok(());
                }
            }
            ran = &mut running => return ran.map_err(temporal_failure),
        }
        running.await.map_err(temporal_failure)
    }

    fn into_options(self, worker: watch::Receiver<()>) -> Result<WorkerOptions> {
        if self
            .turns_per_second
            .is_some_and(|rate| !rate.is_finite() || rate <= 0.0)
        {
            return Err(Error::Config(
                "`turns_per_second` must be above zero".into(),
            ));
        }
        let slots = TunerHolder::builder()
            .activity_task_slot_supplier(FixedSizeSlotSupplier::new(self.turns_at_once))
            .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(SLOTS))
            .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(SLOTS))
            .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(SLOTS))
            .build();
        let options = WorkerOptions::new(&*self.fleet.task_queue)
            .tuner(slots)
            .maybe_max_task_queue_activities_per_second(self.turns_per_second)
            .max_heartbeat_throttle_interval(
                (self.fleet.heartbeat_timeout / 4).min(LONGEST_HEARTBEAT_PAUSE),
            )
            .sticky_queue_schedule_to_start_timeout(WAIT_FOR_SAME_WORKER)
            .graceful_shutdown_period(self.shutdown_grace)
            .register_workflow::<SessionWorkflow>()
            .map_err(Error::other)?;
        let store = self.fleet.store.clone();
        Ok(options
            .register_activities(Activities {
                store,
                turns: Box::new(self),
                worker,
            })
            .build())
    }
}

impl<T> fmt::Debug for Worker<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.fleet).finish()
    }
}
