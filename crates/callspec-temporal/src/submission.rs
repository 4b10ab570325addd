//! What the store holds of a submitted turn until it is committed: all that Temporal is not told.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use callspec_core::error::StoreError;
use callspec_core::store::{Change, Expect, Session, SessionStore, SessionStoreExt, Write};
use callspec_core::{Error, Item, Metadata, Result, Usage};
use callspec_runner::Decision;
use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

/// The log, by the ids of the turns.
const SUBMISSIONS: &str = "submissions";
const FORMAT: u32 = 1;
/// A running turn writes to the session too.
const MAX_CONFLICTS: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Submission {
    format: u32,
    pub(crate) message: Item,
    pub(crate) metadata: Metadata,
    pub(crate) stage: Stage,
    /// Those given since the turn last paused.
    pub(crate) decisions: Vec<Decision>,
    /// When it last paused.
    pub(crate) paused_at: Option<SystemTime>,
    /// Set once it is to end unfinished.
    pub(crate) early_end: Option<EarlyEnd>,
    /// How many of its runs have failed through their own work.
    pub(crate) failures: u32,
    /// What its runs that failed or paused have used.
    pub(crate) usage: Usage,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Queued,
    Started,
    /// With the reason why the last decisions were refused, if they were.
    Paused(Option<String>),
    Stopped,
    Failed {
        code: String,
        message: String,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EarlyEnd {
    Cancelled,
    /// No decision has come in time.
    Lapsed,
}

impl Submission {
    pub(crate) fn new(message: Item, metadata: Metadata) -> Self {
        Self {
            format: FORMAT,
            message,
            metadata,
            stage: Stage::Queued,
            decisions: Vec::new(),
            paused_at: None,
            early_end: None,
            failures: 0,
            usage: Usage::default(),
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Stopped | Stage::Failed { .. })
    }

    pub(crate) fn may_run_again(&self) -> bool {
        matches!(self.stage, Stage::Failed { .. }) && self.early_end != Some(EarlyEnd::Cancelled)
    }

    fn decode(data: &str) -> Result<Self, String> {
        read_versioned(data, FORMAT, |it: &Self| it.format).map_err(|why| why.to_string())
    }
}

/// Where one submission is kept, and who asks for it.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) store: Arc<dyn SessionStore>,
    pub(crate) session: String,
    pub(crate) turn: String,
    pub(crate) owner: Option<String>,
}

impl Place {
    pub(crate) async fn read(&self) -> Result<Option<Submission>> {
        Ok(self.read_with_session().await?.1)
    }

    async fn read_with_session(&self) -> Result<(Option<Session>, Option<Submission>)> {
        let Some(session) = self.store.session(&self.session).await? else {
            return Ok((None, None));
        };
        session.check_access(self.owner.as_deref())?;
        let entry = self
            .store
            .find(&self.session, SUBMISSIONS, &self.turn)
            .await?;
        let submission = entry
            .map(|entry| Submission::decode(&entry.data))
            .transpose();
        let submission = submission.map_err(|why| {
            StoreError::permanent(format!("a submitted turn cannot be read: {why}"))
        })?;
        Ok((Some(session), submission))
    }

    /// Lets `change` add, alter or remove the submission, with no other write in between. Returns
    /// what is then stored.
    pub(crate) async fn replace(
        &self,
        change: impl Fn(&mut Option<Submission>) -> Result<()>,
    ) -> Result<Option<Submission>> {
        for _ in 0..MAX_CONFLICTS {
            let (session, before) = self.read_with_session().await?;
            let mut after = before.clone();
            change(&mut after)?;
            if after == before {
                return Ok(after);
            }
            let write = Write {
                owner: self.owner.clone(),
                expect: session.map_or(Expect::Absent, |it| Expect::Version(it.version)),
                ..Write::new(&self.session, vec![self.change_to(after.as_ref())?])
            };
            match self.store.write(&write).await {
                Err(Error::Conflict) => sleep(LONGEST_PAUSE.mul_f64(fastrand::f64())).await,
                written => return written.map(|_| after),
            }
        }
        Err(Error::Conflict)
    }

    /// Alters the submission, and returns it, unless it is gone or over.
    pub(crate) async fn update(
        &self,
        change: impl Fn(&mut Submission),
    ) -> Result<Option<Submission>> {
        let changed = self.replace(|submission| {
            submission
                .iter_mut()
                .filter(|it| !it.is_over())
                .for_each(&change);
            Ok(())
        });
        Ok(changed.await?.filter(|it| !it.is_over()))
    }

    /// Returns whether a worker has yet to end the turn.
    pub(crate) async fn cancel(&self) -> Result<bool> {
        let cancelled = self.update(|submission| match submission.stage {
            Stage::Queued => submission.stage = Stage::Stopped,
            _ => submission.early_end = submission.early_end.or(Some(EarlyEnd::Cancelled)),
        });
        Ok(cancelled.await?.is_some())
    }

    fn change_to(&self, submission: Option<&Submission>) -> Result<Change> {
        let Some(submission) = submission else {
            return Ok(Change::Remove {
                log: SUBMISSIONS.into(),
                key: self.turn.clone(),
            });
        };
        let data = serde_json::to_string(submission)?;
        // JSON that is nested too deeply can be written, but not read.
        Submission::decode(&data)
            .map_err(|why| Error::Input(format!("the turn cannot be stored: {why}")))?;
        Ok(Change::put(SUBMISSIONS, &self.turn, data))
    }

    /// Gives `request` the owner, if there is one.
    pub(crate) fn as_owner<R>(&self, request: R, owner: impl FnOnce(R, String) -> R) -> R {
        match self.owner.clone() {
            Some(name) => owner(request, name),
            None => request,
        }
    }
}
