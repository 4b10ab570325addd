//! Following, answering and cancelling a turn that was submitted.

use std::fmt;
use std::time::Duration;

use callspec_core::{Error, Pause, Reply, Result, Usage};
use callspec_runner::{Decision, Lookup};
use serde::de::DeserializeOwned;
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::{Client, WorkflowExecutionStatus, WorkflowHandle};
use tokio::time::{Instant, sleep};

use crate::submission::{Place, Stage, Submission};
use crate::workflow::SessionWorkflow;
use crate::{Fleet, temporal_failure};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const BETWEEN_LOOKS_AT_WORKFLOW: Duration = Duration::from_secs(10);

/// A turn that was given to the fleet. Its methods fail with [`Error::NotOwner`] unless it names
/// the session's owner.
pub struct Submitted<T = String> {
    pub(crate) fleet: Fleet<T>,
    pub(crate) place: Place,
}

/// How a submitted turn stands.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Status<T = String> {
    /// It is queued or running, or waits for a retry.
    Pending,
    /// It waits for a person: see [`Submitted::decide`].
    #[non_exhaustive]
    Paused {
        /// What it waits for.
        pause: Pause,
        /// Why the last decisions were not taken, if an answer did not fit its question.
        refusal: Option<String>,
    },
    /// It is done.
    Committed(Reply<T>),
    /// It was cancelled or stopped.
    Stopped,
    /// It has failed for good.
    Failed(Failure),
}

/// Why a submitted turn has failed.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Failure {
    /// The last error's [code](Error::code), or `lapsed` if no decision came in time.
    pub code: String,
    /// The last error's message.
    pub message: String,
    /// What its runs have used.
    pub usage: Usage,
}

impl<T> Fleet<T> {
    /// The turn that was submitted with this id, by any process. A [`Pause`] has the id too.
    pub fn turn(&self, session: impl AsRef<str>, id: impl Into<String>) -> Submitted<T> {
        let place = Place {
            store: self.store.clone(),
            session: session.as_ref().into(),
            turn: id.into(),
            owner: None,
        };
        Submitted {
            fleet: self.clone(),
            place,
        }
    }
}

impl<T> Submitted<T> {
    /// Who is asking.
    #[must_use]
    pub fn owner(mut self, owner: impl AsRef<str>) -> Self {
        self.place.owner = Some(owner.as_ref().into());
        self
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.place.turn
    }

    /// Lets the paused turn go on, on any worker.
    ///
    /// # Errors
    /// [`Error::NotResumable`] if it is not paused, and [`Error::BadDecision`] for a decision that
    /// does not fit. If Temporal could not be told, give the same decisions again.
    pub async fn decide(&self, decisions: impl IntoIterator<Item = Decision>) -> Result<()> {
        let decisions = Vec::from_iter(decisions);
        let not_paused = || Error::NotResumable("the turn is not paused");
        let pause = self
            .fleet
            .pause_of(&self.place)
            .await?
            .ok_or_else(not_paused)?;
        let stored = self.place.replace(|submission| {
            let is_open = |it: &&mut Submission| !it.is_over() && it.early_end.is_none();
            let submission = submission.as_mut().filter(is_open).ok_or_else(not_paused)?;
            for decision in &decisions {
                add_decision(submission, decision, &pause)?;
            }
            Ok(())
        });
        stored.await?;
        self.wake().await
    }

    async fn wake(&self) -> Result<()> {
        let workflow = self.workflow();
        let signalled = workflow.signal(
            SessionWorkflow::decided,
            self.id().to_owned(),
            Default::default(),
        );
        signalled.await.map_err(temporal_failure)
    }

    /// Takes the turn out of its queue, or has its worker stop it as a person would.
    /// [`wait`](Submitted::wait) tells whether that was in time.
    ///
    /// # Errors
    /// If the store or Temporal fails.
    pub async fn cancel(&self) -> Result<()> {
        if !self.place.cancel().await? {
            return Ok(());
        }
        let workflow = self.workflow();
        let signalled = workflow.signal(
            SessionWorkflow::cancelled,
            self.id().to_owned(),
            Default::default(),
        );
        match signalled.await {
            Err(WorkflowInteractionError::NotFound(_)) => Ok(()),
            signalled => signalled.map_err(temporal_failure),
        }
    }

    fn workflow(&self) -> WorkflowHandle<Client, SessionWorkflow> {
        let id = self.fleet.workflow_id(&self.place.session);
        self.fleet.client.get_workflow_handle(id)
    }

    /// A Temporal that cannot be reached may still have the workflow.
    async fn has_lost_workflow(&self) -> bool {
        match self.workflow().describe(Default::default()).await {
            Ok(description) => description.status() != WorkflowExecutionStatus::Running,
            Err(error) => matches!(error, WorkflowInteractionError::NotFound(_)),
        }
    }
}

impl<T: DeserializeOwned + Send + 'static> Submitted<T> {
    /// How it stands now.
    ///
    /// # Errors
    /// [`Error::Input`] if no such turn was submitted, or if the store fails.
    pub async fn status(&self) -> Result<Status<T>> {
        let Some(submission) = self.place.read().await? else {
            let unknown = || {
                Error::Input(format!(
                    "the session has no turn with the id {:?}",
                    self.id()
                ))
            };
            return self.committed().await?.ok_or_else(unknown);
        };
        Ok(match submission.stage {
            Stage::Paused(refusal) if submission.early_end.is_none() => {
                match self.fleet.pause_of(&self.place).await? {
                    Some(pause) => Status::Paused { pause, refusal },
                    None => {
                        // It was ended outside the fleet. A worker finds out how.
                        let _ = self.wake().await;
                        Status::Pending
                    }
                }
            }
            // An id may have been submitted again after its commit.
            Stage::Stopped => self.committed().await?.unwrap_or(Status::Stopped),
            Stage::Failed { code, message } => {
                let failure = Failure {
                    code,
                    message,
                    usage: submission.usage,
                };
                // It may have been carried on outside the fleet.
                self.committed().await?.unwrap_or(Status::Failed(failure))
            }
            _ => Status::Pending,
        })
    }

    async fn committed(&self) -> Result<Option<Status<T>>> {
        let reply = self.fleet.runner.reply(&self.place.session, self.id());
        let reply = self.place.as_owner(reply, Lookup::owner).await?;
        Ok(reply.map(Status::Committed))
    }

    /// Waits until it is no longer [pending](Status::Pending), also while the store is down.
    ///
    /// # Errors
    /// As [`status`](Submitted::status), and [`Error::NotRunning`] if its workflow was terminated.
    /// Submit it again with its id to carry on.
    pub async fn wait(&self) -> Result<Status<T>> {
        let mut pause = SHORTEST_PAUSE;
        let mut looked_at = Instant::now();
        let mut is_orphaned = false;
        loop {
            match self.status().await {
                Ok(Status::Pending) if is_orphaned => return Err(Error::NotRunning),
                Ok(Status::Pending) => {}
                Err(error) if error.is_retryable() => {}
                settled => return settled,
            }
            sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
            if looked_at.elapsed() >= BETWEEN_LOOKS_AT_WORKFLOW {
                is_orphaned = self.has_lost_workflow().await;
                looked_at = Instant::now();
            }
        }
    }
}

impl<T> Fleet<T> {
    /// The session's pause, if it is that of this turn.
    pub(crate) async fn pause_of(&self, place: &Place) -> Result<Option<Pause>> {
        let pause = place
            .as_owner(self.runner.paused(&place.session), Lookup::owner)
            .await?;
        Ok(pause.filter(|pause| pause.turn == place.turn))
    }
}

fn add_decision(submission: &mut Submission, decision: &Decision, pause: &Pause) -> Result<()> {
    if submission.decisions.contains(decision) {
        return Ok(());
    }
    let mut undecided = pause.waiting.clone();
    undecided.retain(|pending| submission.decisions.iter().all(|it| it.id() != pending.id));
    decision.check(&undecided)?;
    submission.decisions.push(decision.clone());
    submission.stage = Stage::Started;
    Ok(())
}

impl<T> fmt::Debug for Submitted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submitted")
            .field("session", &self.place.session)
            .field("id", &self.place.turn)
            .finish()
    }
}
