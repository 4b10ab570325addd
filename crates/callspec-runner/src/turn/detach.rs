//! Running a turn without its caller.

use std::sync::atomic::Ordering::SeqCst;

use callspec_core::{Reply, Result};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::Turn;
use crate::wait::task_failure;

/// A turn that runs in a task of its own. Dropping this leaves it running.
#[derive(Debug)]
pub struct Detached<T = String>(Progress<T>);

#[derive(Debug)]
enum Progress<T> {
    Running(JoinHandle<Result<Reply<T>>>),
    /// Its id had been committed before.
    Stored(Box<Reply<T>>),
}

/// How a turn that can be watched is run.
#[derive(Default)]
pub(super) struct Publishing {
    /// Set for a detached turn, and told once it can be watched.
    pub(super) started: Option<oneshot::Sender<()>>,
}

impl<T: Send + 'static> Turn<T> {
    /// Runs the turn in the background, [streamed](Turn::stream), until it ends or is stopped. Any
    /// process that shares the store can [watch](crate::Runner::watch),
    /// [steer](crate::Runner::steer) or [stop](crate::Runner::stop) it.
    ///
    /// It returns once the turn holds its session.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # use callspec::testkit::{ScriptedEngine, Step};
    /// # let engine = ScriptedEngine::new([Step::text("Done.")]);
    /// # let runner = Runner::agent(&agent("Clerk").engine(engine).build()?);
    /// # callspec::block_on(async move {
    /// let running = runner.run("chat-7", "Write the report.").detach().await?;
    /// assert_eq!(running.finish().await?.output, "Done.");
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// Why the turn was refused, such as [`SessionBusy`](callspec_core::Error::SessionBusy).
    pub async fn detach(self) -> Result<Detached<T>> {
        let (sender, started) = oneshot::channel();
        let mut turn = self.watchable();
        turn.spec.publishing = Some(Publishing {
            started: Some(sender),
        });
        let task = tokio::spawn(turn.into_future());
        match started.await {
            Ok(()) => Ok(Detached(Progress::Running(task))),
            // It was refused, or its id has been committed before.
            Err(_) => Ok(Detached(Progress::Stored(Box::new(
                task.await.map_err(task_failure)??,
            )))),
        }
    }

    /// Has a [shutdown](crate::Runner::shutdown) fail the turn with
    /// [`ShuttingDown`](callspec_core::Error::ShuttingDown) and not stop it, so that another process
    /// can carry its [id](Turn::id) on.
    pub fn fail_at_shutdown(self) -> Self {
        self.spec.signals.fails_at_shutdown.store(true, SeqCst);
        self
    }

    /// Lets others watch, steer and stop the turn as if it were [detached](Turn::detach), while it
    /// still runs only as long as it is awaited.
    pub fn watchable(mut self) -> Self {
        self.spec.publishing = Some(Publishing::default());
        self.stream()
    }
}

impl<T> Detached<T> {
    /// Waits for the turn's end.
    ///
    /// # Errors
    /// Whatever the turn fails with.
    pub async fn finish(self) -> Result<Reply<T>> {
        match self.0 {
            Progress::Running(task) => task.await.map_err(task_failure)?,
            Progress::Stored(stored) => Ok(*stored),
        }
    }
}
