//! What a turn writes when its flow has ended: a commit, a pause, or what a failed turn keeps.

use std::time::Duration;

use super::record::Record;
use super::resume::Head;
use super::sessions::Opened;
use crate::journal::Journal;
use crate::store::{Change, HISTORY};
use crate::{Error, Metadata, Pause, Result};

impl Opened {
    /// Adds `record` to the history, together with `changes` to other logs, and gives up the session.
    pub(super) async fn commit(
        mut self,
        record: Record,
        mut changes: Vec<Change>,
        metadata: &Metadata,
    ) -> Result<()> {
        // A turn that changed nothing takes no place in the window.
        if record.items.is_empty() && metadata.is_empty() && changes.is_empty() {
            self.roll_back().await;
            return Ok(());
        }
        let tenure = &self.held.0;
        let (id, key) = (&tenure.lease.session, tenure.lease.token.to_string());
        changes.push(Change::put(HISTORY, &key, record.encode()?));
        let ending = tenure.end().ok_or(Error::LeaseLost)?;
        match tenure.commit(changes, metadata).await {
            Ok(version) => {
                // If anyone else wrote meanwhile, the window stays at its old version and the next turn catches up.
                if version.is_some() {
                    self.window.version = version;
                    self.window
                        .push(key, &record, tenure.sessions.options.window);
                }
                tenure.sessions.keep(id, self.window);
                Ok(())
            }
            Err(error) => {
                let _ = tokio::time::timeout(Duration::from_secs(2), ending.release()).await;
                Err(error)
            }
        }
    }

    /// Stores the turn's steps and what it waits for, and gives up the session.
    pub(super) async fn pause(
        self,
        journal: &Journal,
        mut head: Head,
        pause: &mut Pause,
        changes: Vec<Change>,
    ) -> Result<()> {
        let ttl = self.held.0.sessions.options.journal_ttl;
        let saved = async {
            let (own, metadata) = head.pause(pause, ttl)?;
            journal.flush([changes, own].concat(), &metadata).await
        };
        let saved = saved.await;
        self.roll_back().await;
        saved
    }

    /// Leaves the history as it was, stores `changes` and a journal's last steps, and gives up the session.
    pub(super) async fn fail(self, journal: &Journal, changes: Vec<Change>) -> Result<()> {
        let none = Metadata::new();
        let saved = if journal.is_durable {
            journal.flush(changes, &none).await
        } else {
            self.held.0.write(changes, &none).await
        };
        self.roll_back().await;
        saved
    }
}
