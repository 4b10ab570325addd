//! The one write that ends a turn, and finding out what became of it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::record::{Record, patch_metadata};
use super::sessions::{Opened, bounded, check_owner};
use super::tenure::Tenure;
use crate::store::{Change, HISTORY, Session, SessionStoreExt, Version, Write};
use crate::{Error, Metadata, Result};

/// How many lease lifetimes a commit waits for a store that has gone away.
const PATIENCE_IN_TTLS: u32 = 2;

pub(super) struct Commit {
    pub(super) owner: Option<String>,
    pub(super) record: Record,
    pub(super) metadata: Metadata,
}

impl Commit {
    pub(super) async fn run(self, Opened { held, stored, mut window }: Opened) -> Result<()> {
        let Tenure { lease, sessions, .. } = &*held.0;
        let key = lease.token.to_string();
        // A turn that changed nothing takes no place in the window.
        if self.record.items.is_empty() && self.metadata.is_empty() {
            sessions.keep(&lease.session, window);
            held.roll_back().await;
            return Ok(());
        }
        let changes = vec![Change::put(HISTORY, &key, self.record.encode()?)];
        let ending = held.0.end().ok_or(Error::LeaseLost)?;
        let write =
            Write { owner: self.owner, lease: Some(lease.token), release: true, ..Write::new(&lease.session, changes) };
        let seen = stored.as_ref().map(|session| session.version);
        match write_once(&held.0, write, stored, &self.metadata).await {
            Ok(version) => {
                // If anyone else wrote meanwhile, the window stays at its old version and the next turn catches up.
                if version.is_some_and(|version| version.writes == seen.map_or(1, |seen| seen.writes + 1)) {
                    window.version = version;
                    window.push(key, &self.record, sessions.options.window);
                }
                sessions.keep(&lease.session, window);
                Ok(())
            }
            Err(error) => {
                let _ = tokio::time::timeout(Duration::from_secs(2), ending.release()).await;
                Err(error)
            }
        }
    }
}

/// Writes exactly once. A repeat cannot double the turn, since the write that succeeds also gives up the lease; and
/// once the lease is gone nothing more can land, so the turn's entry tells what happened.
///
/// Gives the new version, unless its acknowledgement was lost.
async fn write_once(
    Tenure { lease, sessions, .. }: &Tenure,
    mut write: Write,
    mut stored: Option<Session>,
    metadata: &Metadata,
) -> Result<Option<Version>> {
    let (store, started) = (&*sessions.store, Instant::now());
    let (mut in_doubt, mut outdated, mut pause) = (false, false, Duration::from_millis(10));
    loop {
        let attempt = async {
            if outdated {
                stored = store.session(&lease.session).await?;
                check_owner(stored.as_ref(), write.owner.as_deref())?;
            }
            write.expect = stored.as_ref().map(|session| session.version).into();
            if !metadata.is_empty() {
                write.metadata = Some(patch_metadata(stored.as_ref().map_or("", |s| &s.metadata), metadata)?);
            }
            store.write(&write).await
        };
        let mut error = match bounded(attempt).await {
            Ok(version) => return Ok(Some(version)),
            Err(error) => error,
        };
        let patient = started.elapsed() < lease.ttl.saturating_mul(PATIENCE_IN_TTLS);
        outdated |= matches!(error, Error::Conflict);
        let transient = matches!(&error, Error::Store(_)) && error.is_retryable();
        in_doubt |= transient;
        if !(patient && (transient || matches!(error, Error::Conflict))) {
            if !in_doubt {
                return Err(error);
            }
            let landed = async {
                store.release(lease).await?;
                store.find(&lease.session, HISTORY, &lease.token.to_string()).await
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
