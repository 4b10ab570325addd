//! Against a real Temporal server, which `cargo xtask test` starts.

mod ending;
mod pausing;
mod running;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec::prelude::*;
use callspec::store::Uuid;
use callspec::testkit::{ScriptedEngine, Step, transcript};
use callspec_temporal::client::{UntypedWorkflow, WorkflowHandle};
use callspec_temporal::{Fleet, Status, Submitted, Worker};
use tokio::task::JoinHandle;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

/// A fleet with a task queue of its own, or else the end of the test.
macro_rules! fleet {
    ($runner:expr) => {
        match callspec::testkit::service("CALLSPEC_TEST_TEMPORAL") {
            Some(url) => Fleet::connect(&url, &Uuid::new_v4().to_string(), $runner).await?,
            None => return Ok(()),
        }
    };
}
use fleet;

/// A worker that shuts down when this is dropped.
struct Working(tokio::sync::oneshot::Sender<()>, JoinHandle<Result<()>>);

fn start(worker: Worker) -> Working {
    let (go_on, stopped) = tokio::sync::oneshot::channel();
    Working(
        go_on,
        tokio::spawn(worker.run_until(async { drop(stopped.await) })),
    )
}

impl Working {
    async fn shut_down(self) -> Result<()> {
        drop(self.0);
        self.1.await.unwrap()
    }
}

/// An agent that answers `re <prompt>`. It fails on `fail`, hangs on `hang`, and on `pay` calls that tool.
fn clerk() -> (AgentBuilder, ScriptedEngine) {
    let engine = ScriptedEngine::from_fn(|sent| match (sent.tool_result(), &*sent.prompt()) {
        (Some(result), _) => Step::text(result),
        (_, "fail") => Step::fail("the secret model is overloaded"),
        (_, "hang") => Step::text("so far").then_hang(),
        (_, "pay") => Step::call("pay", "{}"),
        (_, prompt) => Step::text(format!("re {prompt}")),
    });
    (agent("Clerk").engine(engine.clone()), engine)
}

fn runner() -> Runner {
    Runner::agent(&clerk().0.build().unwrap())
}

async fn settled(turn: &Submitted) -> Result<Status> {
    tokio::time::timeout(SECOND * 60, turn.wait())
        .await
        .expect("it is still pending")
}

async fn output(turn: &Submitted) -> Result<String> {
    match settled(turn).await? {
        Status::Committed(reply) => Ok(reply.output),
        other => panic!("it was not committed: {other:?}"),
    }
}

async fn failure_code(turn: &Submitted) -> Result<String> {
    match settled(turn).await? {
        Status::Failed(failure) => Ok(failure.code),
        other => panic!("it has not failed: {other:?}"),
    }
}

async fn stored(fleet: &Fleet) -> Result<Vec<String>> {
    Ok(transcript(&fleet.runner().history("s").await?))
}

/// Waits until the session's turn has shown some text.
async fn first_delta(fleet: &Fleet) -> Result<()> {
    let mut watch = fleet.runner().watch("s").follow();
    while let Some(watched) = watch.next().await {
        if matches!(watched?, callspec::Watched::Event { event, .. } if matches!(event.kind, EventKind::TextDelta { .. }))
        {
            break;
        }
    }
    Ok(())
}

fn workflow(fleet: &Fleet) -> WorkflowHandle<callspec_temporal::client::Client, UntypedWorkflow> {
    fleet.client().get_workflow_handle(fleet.workflow_id("s"))
}
