//! The last events of a turn.

use std::sync::Arc;

use callspec_core::store::Change;
use callspec_core::turn::Steering;
use callspec_core::{BoxFuture, Event, Result};
use callspec_util::lock;

use super::Publisher;

use crate::detached::inbox;
use crate::detached::log::EventLog;
use crate::lease::Addendum;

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
