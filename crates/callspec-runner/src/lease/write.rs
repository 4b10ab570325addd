//! A turn's writes under its lease, and finding out what became of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use callspec_core::store::{
    Change, HISTORY, Session, SessionStore, SessionStoreExt, Version, Write,
};
use callspec_core::{BoxFuture, Error, Metadata, Result};
use callspec_util::lock;
use tokio::time::{Instant, sleep};

use super::SessionLease;
use crate::metadata;
use crate::wait::with_store_timeout;

/// How many lease lifetimes a write waits for a store that has gone away.
const PATIENCE_IN_TTLS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What a turn knows of its session. Each write expects that version, so one that lands late cannot
/// overwrite a newer.
#[derive(Default)]
pub(crate) struct KnownSession {
    owner: Option<String>,
    pub(crate) stored: Option<Session>,
    /// The last write failed or was dropped, so `stored` has to be read again.
    is_outdated: bool,
    /// Someone else may have written since this was last cleared.
    pub(crate) may_have_foreign_writes: bool,
}

/// Changes for a turn's next write that depend on what others have written.
pub(crate) trait Addendum: Send + Sync {
    /// It is asked for each attempt, once the version that this expects has been read.
    fn changes(&self) -> BoxFuture<'_, Result<Vec<Change>>>;

    /// Whether that write is the turn's last, and gives up the lease.
    fn releases(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq)]
enum WriteKind {
    Plain,
    Commit { releases: bool },
}

impl SessionLease {
    /// Writes, and keeps the lease. Applying `changes` twice must equal applying them once.
    pub(crate) async fn write(&self, changes: Vec<Change>, metadata: &Metadata) -> Result<()> {
        if !changes.is_empty() || !metadata.is_empty() || self.has_addendum() {
            self.write_until_known(changes, metadata, WriteKind::Plain)
                .await?;
        }
        Ok(())
    }

    /// Writes exactly once, and with `releases` gives up the lease. `changes` must add an entry to
    /// the history whose key is the lease's token.
    ///
    /// Returns the new version, if this turn's writes are all that happened to the session.
    pub(crate) async fn commit(
        &self,
        changes: Vec<Change>,
        metadata: &Metadata,
        releases: bool,
    ) -> Result<Option<Version>> {
        self.write_until_known(changes, metadata, WriteKind::Commit { releases })
            .await
    }

    pub(crate) fn set_addendum(&self, addendum: Option<Arc<dyn Addendum>>) {
        *lock(&self.addendum) = addendum;
    }

    pub(crate) fn has_addendum(&self) -> bool {
        lock(&self.addendum).is_some()
    }

    /// A count that grows whenever someone else may have written before one of the turn's writes.
    pub(crate) fn foreign_writes(&self) -> u64 {
        self.foreign_writes.load(SeqCst)
    }

    /// Whether someone else has written since the turn did, if the session is at `version`.
    pub(crate) async fn is_behind(&self, version: Option<Version>) -> bool {
        let known = self.known.lock().await.version();
        version.map(|it| it.writes) > known.map(|it| it.writes)
    }

    /// A repeat cannot double a commit, since its entry has the same key.
    async fn write_until_known(
        &self,
        changes: Vec<Change>,
        metadata: &Metadata,
        kind: WriteKind,
    ) -> Result<Option<Version>> {
        let mut known = self.known.lock().await;
        let addendum = lock(&self.addendum).take();
        let own_changes = changes.len();
        let mut write = Write {
            owner: known.owner.clone(),
            lease: Some(self.terms.token),
            release: kind == WriteKind::Commit { releases: true }
                || addendum.as_ref().is_some_and(|it| it.releases()),
            ..Write::new(&self.terms.session, changes)
        };
        let patience = self.terms.ttl.saturating_mul(PATIENCE_IN_TTLS);
        let started = Instant::now();
        let mut may_have_committed = false;
        // The first failure is mostly a conflict with a watcher or a recorder, which is over at once.
        let mut pause = Duration::ZERO;
        loop {
            let attempt = async {
                if known.is_outdated {
                    known.read_again(&*self.store, &write.session).await?;
                    self.foreign_writes.fetch_add(1, SeqCst);
                }
                if let Some(addendum) = &addendum {
                    write.changes.truncate(own_changes);
                    write.changes.extend(addendum.changes().await?);
                }
                known.attempt(&*self.store, &mut write, metadata).await
            };
            let error = match with_store_timeout(attempt).await {
                Ok(_) if known.may_have_foreign_writes => return Ok(None),
                Ok(version) => return Ok(Some(version)),
                Err(error) => error,
            };
            let has_time = started.elapsed() < patience;
            let is_transient = matches!(error, Error::Store(_)) && error.is_retryable();
            let is_worth_repeating = has_time && (is_transient || matches!(error, Error::Conflict));
            may_have_committed |= is_transient && kind != WriteKind::Plain;
            if !is_worth_repeating {
                if !may_have_committed {
                    return Err(error);
                }
                match with_store_timeout(self.has_committed()).await {
                    Ok(true) => return Ok(None),
                    Ok(false) => return Err(error),
                    Err(unknown) if !has_time => {
                        return Err(Error::CommitUnknown(Box::new(unknown)));
                    }
                    Err(_) => {}
                }
            }
            if !pause.is_zero() {
                sleep(pause).await;
            }
            pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        }
    }

    /// Once the lease is gone nothing more can land, so the turn's entry tells what happened.
    async fn has_committed(&self) -> Result<bool> {
        self.store.release(&self.terms).await?;
        let key = self.terms.token.to_string();
        let entry = self.store.find(&self.terms.session, HISTORY, &key).await?;
        Ok(entry.is_some())
    }
}

impl KnownSession {
    /// Starts from the session as the lease found it, if `owner` may use it.
    pub(crate) fn start_from(
        &mut self,
        stored: Option<Session>,
        owner: Option<&str>,
    ) -> Result<()> {
        check_access(stored.as_ref(), owner)?;
        self.owner = owner.map(str::to_owned);
        self.stored = stored;
        Ok(())
    }

    async fn read_again(&mut self, store: &dyn SessionStore, session: &str) -> Result<()> {
        self.may_have_foreign_writes = true;
        self.stored = store.session(session).await?;
        check_access(self.stored.as_ref(), self.owner.as_deref())
    }

    async fn attempt(
        &mut self,
        store: &dyn SessionStore,
        write: &mut Write,
        changes: &Metadata,
    ) -> Result<Version> {
        // It stays so if this fails or is dropped.
        self.is_outdated = true;
        write.expect = self.version().into();
        if !changes.is_empty() {
            write.metadata = Some(metadata::patch(self.metadata(), changes)?);
        }
        let version = store.write_taking(write).await?;
        let earlier_metadata = self.stored.take().map(|stored| stored.metadata);
        self.stored = Some(Session {
            id: write.session.clone(),
            owner: self.owner.clone(),
            metadata: write
                .metadata
                .take()
                .or(earlier_metadata)
                .unwrap_or_default(),
            version,
            updated_at: SystemTime::now(),
        });
        self.is_outdated = false;
        Ok(version)
    }

    pub(crate) fn version(&self) -> Option<Version> {
        self.stored.as_ref().map(|session| session.version)
    }

    pub(crate) fn metadata(&self) -> &str {
        self.stored.as_ref().map_or("", |session| &session.metadata)
    }
}

/// Whether `owner` may use the session. One that does not exist yet is anyone's.
pub(crate) fn check_access(stored: Option<&Session>, owner: Option<&str>) -> Result<()> {
    stored.map_or(Ok(()), |session| session.check_access(owner))
}
