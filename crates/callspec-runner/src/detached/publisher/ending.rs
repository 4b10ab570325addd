//! The last events of a turn, and their removal.

use std::sync::{Arc, Weak};
use std::time::Duration;

use callspec_core::store::{Change, Expect, SessionStore, Write};
use callspec_core::turn::Steering;
use callspec_core::{BoxFuture, Error, Event, Result};
use callspec_util::lock;
use tokio::time::sleep;
use uuid::Uuid;

use super::Publisher;
use crate::detached::batch::Batch;
use crate::detached::inbox;
use crate::detached::log::EventLog;
use crate::lease::Addendum;

/// How long the events of a turn that has ended stay in the store.
const AFTERLIFE: Duration = Duration::from_secs(60);

/// What goes with the write that commits, pauses or fails the turn.
pub(super) struct LastWrite {
    pub(super) publisher: Arc<Publisher>,
    pub(super) last_events: Vec<Event>,
    pub(super) report_missed: Box<dyn Fn(&Steering) + Send + Sync>,
    pub(super) releases: bool,
    /// Whether a later run finds the messages that this one has taken in its journal.
    pub(super) is_replayed_later: bool,
}

impl Addendum for LastWrite {
    fn changes(&self) -> BoxFuture<'_, Result<Vec<Change>>> {
        Box::pin(async move {
            let publisher = &self.publisher;
            if publisher.may_have_unread_letters() {
                publisher.read_inbox().await?;
            }
            let missed = {
                let state = lock(&publisher.state);
                let letters = state.letters.iter().map(|(_, steering)| steering);
                Vec::from_iter(
                    letters
                        .filter(|it| !state.reported.contains(&it.id))
                        .filter(|it| !(self.is_replayed_later && state.taken.contains(&it.id)))
                        .cloned(),
                )
            };
            missed.iter().for_each(&self.report_missed);

            let (mut batch, _) = publisher.next_batch();
            let mut end = EventLog::starting_after(batch.newest);
            for event in &self.last_events {
                end.push(event);
            }
            batch.end_with(&end);
            let mut changes = batch.changes()?;
            changes.push(inbox::clear());
            Ok(changes)
        })
    }

    fn releases(&self) -> bool {
        self.releases
    }
}

/// Leaves only the cursor of a `run` that has ended, unless another has begun.
pub(super) async fn remove_later(
    store: Weak<dyn SessionStore>,
    id: Arc<str>,
    run: Uuid,
) -> Result<()> {
    loop {
        sleep(AFTERLIFE).await;
        let Some(store) = store.upgrade() else {
            return Ok(());
        };
        match remove(&*store, &id, run).await {
            Err(error) if matches!(error, Error::Conflict) || error.is_retryable() => {}
            removed => return removed,
        }
    }
}

async fn remove(store: &dyn SessionStore, id: &str, run: Uuid) -> Result<()> {
    let Some(session) = store.session(id).await? else {
        return Ok(());
    };
    let Some(newest) = Batch::newest(store, id)
        .await?
        .filter(|it| it.source.run == run)
    else {
        return Ok(());
    };
    let empty = EventLog::starting_after(newest.newest);
    let changes = Batch::whole(newest.source, newest.state, empty).changes()?;
    let write = Write {
        expect: Expect::Version(session.version),
        ..Write::new(id, changes)
    };
    store.write(&write).await.map(drop)
}
