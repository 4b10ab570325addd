use std::sync::Arc;
use std::time::Duration;

use callspec::prelude::*;
use callspec::store::Uuid;
use callspec::testkit::{ScriptedEngine, Step};
use tokio::time::sleep;

use super::{LEASE_TTL, SESSIONS};
use crate::Tally;

/// Count this turn in the session's metadata.
#[tool]
async fn count(scope: &Scope) -> Result<u64> {
    let number = scope
        .metadata()
        .get("turns")
        .and_then(|turns| turns.as_u64())
        .unwrap_or(0)
        + 1;
    scope.set_metadata("turns", number).map(|()| number)
}

/// Each turn has a tool round, and an answer that names its own number and the message before it.
pub(super) fn runner(store: Arc<dyn SessionStore>) -> Result<Runner> {
    let engine = ScriptedEngine::from_fn(|sent| {
        let mut messages = sent
            .history
            .iter()
            .rev()
            .filter(|item| item.role == callspec::Role::User);
        let previous = messages.nth(1).map(Item::text).unwrap_or_default();
        let step = sent
            .tool_result()
            .map_or(Step::call("count", "{}"), |number| {
                Step::text(format!("{number} after {previous}"))
            });
        step.after(Duration::from_millis(fastrand::u64(..3)))
    });
    Ok(Runner::agent(
        &agent("Counter")
            .engine(engine)
            .tool(count().read_only())
            .build()?,
    )
    .store(store)
    .lease_ttl(LEASE_TTL))
}

/// Prints what it is told of each turn.
pub(super) async fn work(store: Arc<dyn SessionStore>) -> anyhow::Result<Tally> {
    let runner = runner(store)?;
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..3 {
        tasks.spawn(take_turns(runner.clone()));
    }
    Err(tasks
        .join_next()
        .await
        .transpose()?
        .map_or(anyhow::anyhow!("no task ran"), Into::into))
}

async fn take_turns(runner: Runner) -> Error {
    loop {
        let session = SESSIONS[fastrand::usize(..SESSIONS.len())];
        let message = Uuid::new_v4().to_string();
        let turn = runner.run(session, &message);
        let turn = if fastrand::u32(..8) == 0 {
            turn.wait_in_line(LEASE_TTL)
        } else {
            turn
        };
        match turn.await {
            Ok(reply) => println!("saved {session} {message} {}", reply.output),
            Err(Error::SessionBusy) => sleep(Duration::from_millis(fastrand::u64(1..8))).await,
            Err(Error::CommitUnknown(_)) => println!("unknown {session} {message}"),
            Err(error) if error.is_retryable() => {
                println!("failed {session} {message} {}", error.code());
                sleep(Duration::from_millis(10)).await;
            }
            Err(unexpected) => return unexpected,
        }
    }
}
