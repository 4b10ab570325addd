//! A turn's writes under its lease, and finding out what became of them.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::record::patch_metadata;
use super::sessions::{bounded, check_owner};
use super::tenure::Tenure;
use crate::store::{Change, HISTORY, Session, SessionStoreExt, Version, Write};
use crate::{Error, Metadata, Result};

/// How many lease lifetimes a write waits for a store that has gone away.
const PATIENCE_IN_TTLS: u32 = 2;

/// What a turn knows of its session. Each write expects that version, so one that lands late cannot pass a newer.
#[derive(Default)]
pub(super) struct Writer {
    pub(super) owner: Option<String>,
    pub(super) stored: Option<Session>,
    /// The last write failed or was dropped, so `stored` has to be read again.
    is_outdated: bool,
    /// Someone else may have written since this was last cleared.
    pub(super) is_disturbed: bool,
}

impl Tenure {
    /// Writes and keeps the lease. Applying `changes` twice must equal applying them once.
    pub(crate) async fn write(&self, changes: Vec<Change>, metadata: &Metadata) -> Result<()> {
        if changes.is_empty() && metadata.is_empty() {
            return Ok(());
        }
        self.write_until_known(changes, metadata, false)
            .await
            .map(drop)
    }

    /// Writes exactly once and gives up the lease. `changes` put the lease's token in the history as a key.
    ///
    /// Gives the new version, if this turn's writes are all that happened to the session.
    pub(super) async fn commit(
        &self,
        changes: Vec<Change>,
        metadata: &Metadata,
    ) -> Result<Option<Version>> {
        self.write_until_known(changes, metadata, true).await
    }

    /// A repeat cannot double a commit, since the write that succeeds also gives up the lease; and once the lease is
    /// gone nothing more can land, so the turn's entry tells what happened.
    async fn write_until_known(
        &self,
        changes: Vec<Change>,
        metadata: &Metadata,
        release: bool,
    ) -> Result<Option<Version>> {
        let (lease, store, mut writer) =
            (&self.lease, &*self.sessions.store, self.writer.lock().await);
        let owner = writer.owner.clone();
        let mut write = Write {
            owner,
            lease: Some(lease.token),
            release,
            ..Write::new(&lease.session, changes)
        };
        let (started, mut in_doubt, mut pause) = (Instant::now(), false, Duration::from_millis(10));
        loop {
            let mut error = match bounded(writer.attempt(self, &mut write, metadata)).await {
                Ok(version) => return Ok(Some(version).filter(|_| !writer.is_disturbed)),
                Err(error) => error,
            };
            let patient = started.elapsed() < lease.ttl.saturating_mul(PATIENCE_IN_TTLS);
            let transient = matches!(&error, Error::Store(_)) && error.is_retryable();
            in_doubt |= transient && release;
            if !(patient && (transient || matches!(error, Error::Conflict))) {
                if !in_doubt {
                    return Err(error);
                }
                let landed = async {
                    store.release(lease).await?;
                    store
                        .find(&lease.session, HISTORY, &lease.token.to_string())
                        .await
                };
                error = match bounded(landed).await {
                    Ok(entry) => return entry.map(|_| None).ok_or(error),
                    Err(error) => error,
                };
                if !patient {
                    return Err(Error::CommitUnknown(Box::new(error)));
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }
}

impl Writer {
    async fn attempt(
        &mut self,
        tenure: &Tenure,
        write: &mut Write,
        metadata: &Metadata,
    ) -> Result<Version> {
        let store = &tenure.sessions.store;
        if std::mem::replace(&mut self.is_outdated, true) {
            self.is_disturbed = true;
            self.stored = store.session(&write.session).await?;
            check_owner(self.stored.as_ref(), self.owner.as_deref())?;
        }
        write.expect = self.version().into();
        if !metadata.is_empty() {
            write.metadata = Some(patch_metadata(self.metadata(), metadata)?);
        }
        let version = store.write(write).await?;
        let (id, owner, updated_at) = (
            write.session.clone(),
            self.owner.clone(),
            std::time::SystemTime::now(),
        );
        let metadata = write
            .metadata
            .take()
            .or(self.stored.take().map(|stored| stored.metadata))
            .unwrap_or_default();
        (self.stored, self.is_outdated) = (
            Some(Session {
                id,
                owner,
                metadata,
                version,
                updated_at,
            }),
            false,
        );
        Ok(version)
    }

    pub(super) fn version(&self) -> Option<Version> {
        self.stored.as_ref().map(|session| session.version)
    }

    pub(super) fn metadata(&self) -> &str {
        self.stored.as_ref().map_or("", |session| &session.metadata)
    }
}
