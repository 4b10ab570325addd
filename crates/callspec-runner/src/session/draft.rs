//! How far a failed turn got with summarising the turns before it.
//!
//! A turn that fails leaves no checkpoint. But if its budget, its time or its provider cannot bear
//! all the summaries that are due and a request too, every turn would fail at the same place. The
//! next one therefore starts from a draft, which holds nothing of the failed turn itself.

use callspec_core::error::StoreError;
use callspec_core::layer::Checkpoint;
use callspec_core::store::{Change, SessionStoreExt};
use callspec_core::turn::Checkpoints;
use callspec_core::{Error, Metadata, Result};
use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::OpenSession;
use crate::wait::with_store_timeout;

/// The field of the metadata that is set while there is a draft.
pub(crate) const HAS_DRAFT: &str = "$draft";
/// The log, and the key of its only entry.
const DRAFT: &str = "draft";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Draft {
    format: u32,
    checkpoint: Checkpoint,
}

pub(crate) fn remove_draft() -> Change {
    Change::Cut {
        log: DRAFT.into(),
        after: 0,
    }
}

impl OpenSession {
    /// For a turn with these `checkpoints` that has failed with `error`.
    pub(crate) async fn save_draft(&self, checkpoints: &Checkpoints, error: &Error) -> Result<()> {
        let has_reached_limit = matches!(error, Error::Budget(_) | Error::Timeout(_));
        let is_due = has_reached_limit || checkpoints.has_backlog();
        // These two keep their checkpoints themselves.
        let has_failed = !matches!(error, Error::Stopped | Error::Paused(_));
        if !is_due || !has_failed || self.options().window.is_some() {
            return Ok(());
        }
        let Some(checkpoint) = checkpoints.find(&self.window.history) else {
            return Ok(());
        };
        let draft = serde_json::to_string(&Draft {
            format: FORMAT,
            checkpoint,
        })?;
        let mark = Metadata::from_iter([(HAS_DRAFT.into(), true.into())]);
        self.lease()
            .write(vec![Change::put(DRAFT, DRAFT, draft)], &mark)
            .await
    }

    /// Moves the draft from the store to a new turn's `checkpoints`.
    pub(crate) async fn take_draft(&self, checkpoints: &Checkpoints) -> Result<()> {
        let lease = self.lease();
        let found = lease.store.find(&lease.terms.session, DRAFT, DRAFT);
        if let Some(entry) = with_store_timeout(found).await? {
            let draft = read_versioned(&entry.data, FORMAT, |draft: &Draft| draft.format)
                .map_err(|why| StoreError::permanent(format!("a summary cannot be read: {why}")))?;
            checkpoints.extend([draft.checkpoint]);
            checkpoints.note_backlog();
        }
        let unmark = Metadata::from_iter([(HAS_DRAFT.into(), Value::Null)]);
        lease.write(vec![remove_draft()], &unmark).await
    }
}
