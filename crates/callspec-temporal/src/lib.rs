//! Runs a callspec [`Runner`]'s turns on [Temporal](https://temporal.io), which queues them, retries
//! them and moves them off a dead machine.
//!
//! ```
//! use callspec::prelude::*;
//! use callspec_temporal::{Fleet, Status};
//!
//! async fn work(runner: Runner, shutdown: impl Future<Output = ()>) -> Result<()> {
//!     let fleet = Fleet::connect("http://localhost:7233", "support", runner).await?;
//!     fleet.worker().run_until(shutdown).await
//! }
//!
//! async fn ask(fleet: &Fleet) -> Result<()> {
//!     let turn = fleet.submit("chat-7", "Where is my parcel?").owner("ana").await?;
//!     if let Status::Committed(reply) = turn.wait().await? {
//!         println!("{}", reply.output);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # How it works
//!
//! A message is written to its session in the runner's store, and Temporal is told only its id. One
//! workflow for each session takes those ids in order. It runs each as an activity, which runs the
//! turn with that id, so a retry carries on from the turn's journal.

mod activity;
mod attempt;
mod submission;
mod submit;
mod submitted;
mod worker;
mod workflow;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use callspec_core::store::SessionStore;
use callspec_core::{Error, Result};
use callspec_runner::Runner;
pub use submit::Submit;
pub use submitted::{Failure, Status, Submitted};
/// Temporal's own client, for [`Fleet::new`].
pub use temporalio_client as client;
use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions, Url};
pub use worker::Worker;

const DEFAULT_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(20);
const MIN_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_HEARTBEAT_TIMEOUT: Duration = Duration::from_hours(24);

/// A runner and a task queue. Every process that submits turns or works on them has one, with the
/// same store. Cheap to clone.
pub struct Fleet<T = String> {
    runner: Runner<T>,
    store: Arc<dyn SessionStore>,
    client: Client,
    task_queue: Arc<str>,
    heartbeat_timeout: Duration,
}

impl<T> Fleet<T> {
    /// Connects to the namespace `default` of the server at `url`.
    ///
    /// # Errors
    /// If the server cannot be reached, or the runner has no store.
    pub async fn connect(url: &str, task_queue: &str, runner: Runner<T>) -> Result<Self> {
        let url = Url::parse(url.trim())
            .ok()
            .filter(Url::has_host)
            .ok_or_else(|| {
                Error::Config("Temporal's URL must look like http://localhost:7233".into())
            })?;
        let connection = Connection::connect(ConnectionOptions::new(url).build()).await;
        let options = ClientOptions::new("default").build();
        let client = Client::new(connection.map_err(temporal_failure)?, options);
        Self::new(client.map_err(temporal_failure)?, task_queue, runner)
    }

    /// With a client of your own: for another namespace, TLS or an API key.
    ///
    /// # Errors
    /// If the runner has no store, or the task queue no name.
    pub fn new(client: Client, task_queue: &str, runner: Runner<T>) -> Result<Self> {
        let Some(store) = runner.session_store().cloned() else {
            return Err(Error::Config("a fleet needs a runner with a store".into()));
        };
        if task_queue.trim().is_empty() {
            return Err(Error::Config("the task queue has no name".into()));
        }
        Ok(Self {
            runner,
            store,
            client,
            task_queue: task_queue.trim().into(),
            heartbeat_timeout: DEFAULT_HEARTBEAT_TIMEOUT,
        })
    }

    /// How long Temporal waits for a silent worker before it gives a turn that was submitted here to
    /// another. The default is 20 s, and the range a second to a day.
    #[must_use]
    pub fn heartbeat_timeout(mut self, limit: Duration) -> Self {
        self.heartbeat_timeout = limit.clamp(MIN_HEARTBEAT_TIMEOUT, MAX_HEARTBEAT_TIMEOUT);
        self
    }

    /// The runner: to watch, steer or read a session.
    pub fn runner(&self) -> &Runner<T> {
        &self.runner
    }

    /// Temporal's client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The id of the workflow that runs a session's turns.
    pub fn workflow_id(&self, session: &str) -> String {
        format!("callspec/{}/{session}", self.task_queue)
    }
}

fn temporal_failure(why: impl fmt::Display) -> Error {
    Error::other(format!("a request to Temporal failed: {why}"))
}

impl<T> Clone for Fleet<T> {
    fn clone(&self) -> Self {
        Self {
            runner: self.runner.clone(),
            store: self.store.clone(),
            client: self.client.clone(),
            task_queue: self.task_queue.clone(),
            heartbeat_timeout: self.heartbeat_timeout,
        }
    }
}

impl<T> fmt::Debug for Fleet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fleet").field(&self.task_queue).finish()
    }
}
