//! Handing a turn to the fleet.

use std::fmt;
use std::time::Duration;

use callspec_core::store::{Uuid, check_id};
use callspec_core::{BoxFuture, Error, Item, Metadata, Result};
use callspec_runner::Lookup;
use serde_json::Value;
use temporalio_client::WorkflowStartOptions;

use crate::submission::Submission;
use crate::workflow::{SessionQueue, SessionWorkflow};
use crate::{Fleet, Submitted, temporal_failure};

/// Temporal's default.
const LONGEST_WORKFLOW_TASK: Duration = Duration::from_secs(10);

/// A turn that has not been submitted. Awaiting it returns once it is queued.
#[must_use = "nothing is submitted until it is awaited"]
pub struct Submit<T = String> {
    turn: Submitted<T>,
    message: Item,
    metadata: Metadata,
}

impl<T> Fleet<T> {
    /// Queues `message` behind the session's earlier ones.
    pub fn submit(&self, session: impl AsRef<str>, message: impl Into<Item>) -> Submit<T> {
        Submit {
            turn: self.turn(session, Uuid::new_v4().to_string()),
            message: message.into(),
            metadata: Metadata::new(),
        }
    }
}

impl<T> Submit<T> {
    /// Names the turn, so that it is safe to submit again if you cannot tell whether that worked. An
    /// id is committed once. One that has failed carries on from its journal, and one that was
    /// cancelled stays so.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.turn.place.turn = id.into();
        self
    }

    /// Who is asking. A new session becomes theirs.
    pub fn owner(mut self, owner: impl AsRef<str>) -> Self {
        self.turn = self.turn.owner(owner);
        self
    }

    /// Sets a field of the session's metadata, which the flow sees and the turn commits.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    async fn send(self) -> Result<Submitted<T>> {
        self.check()?;
        let Submitted { fleet, place } = &self.turn;
        let is_committed =
            fleet
                .runner
                .is_committed(&place.session, &place.turn, self.message.clone());
        if place.as_owner(is_committed, Lookup::owner).await? {
            return Ok(self.turn);
        }
        let stored = place.replace(|stored| match stored {
            Some(earlier) if earlier.message != self.message => Err(Error::Input(format!(
                "the turn {:?} was begun with another message",
                place.turn
            ))),
            Some(earlier) if !earlier.may_run_again() => Ok(()),
            _ => {
                *stored = Some(Submission::new(self.message.clone(), self.metadata.clone()));
                Ok(())
            }
        });
        if stored.await?.is_some_and(|it| it.is_over()) {
            return Ok(self.turn);
        }

        let queue = SessionQueue::new(place.session.clone(), fleet.heartbeat_timeout);
        let options =
            WorkflowStartOptions::new(&*fleet.task_queue, fleet.workflow_id(&place.session))
                .task_timeout(fleet.heartbeat_timeout.min(LONGEST_WORKFLOW_TASK))
                .build();
        let (run, signal) = (SessionWorkflow::run, SessionWorkflow::submitted);
        let signalled = fleet.client.signal_with_start_workflow(
            run,
            queue,
            signal,
            place.turn.clone(),
            options,
        );
        signalled.await.map_err(temporal_failure)?;
        Ok(self.turn)
    }

    fn check(&self) -> Result<()> {
        let place = &self.turn.place;
        check_id("session id", &place.session)?;
        check_id("id of the turn", &place.turn)?;
        if let Some(owner) = &place.owner {
            check_id("owner", owner)?;
        }
        if self.message.is_blank() {
            return Err(Error::Input("the message is empty".into()));
        }
        Ok(())
    }
}

impl<T: 'static> IntoFuture for Submit<T> {
    type Output = Result<Submitted<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}

impl<T> fmt::Debug for Submit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Submit").field(&self.turn).finish()
    }
}
