//! What all the parts of a running turn share.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use callspec_core::turn::TurnInfo;
use callspec_core::{History, Item, Metadata, Result};

use crate::detached::Publisher;
use crate::journal::Journal;
use crate::lease::SessionLease;
use crate::pending_writes::PendingWrites;
use crate::signals::Signals;

pub(crate) struct TurnState {
    pub(crate) info: Arc<TurnInfo>,
    pub(crate) signals: Arc<Signals>,
    /// `None` in a runner that has no store.
    pub(crate) journal: Option<Arc<Journal>>,
    pub(crate) session: Mutex<SessionView>,
    /// Set if others can watch and steer it.
    pub(crate) publisher: Option<Arc<Publisher>>,
    /// The turn that this one was started from.
    pub(crate) outer: Option<Arc<TurnState>>,
}

/// The session as the turn sees it: what is stored, and on top of that its own writes.
#[derive(Default)]
pub(crate) struct SessionView {
    /// It ends with `note`.
    pub(crate) stored_history: History,
    /// What the models are told of earlier effects. A turn that succeeds commits it.
    pub(crate) note: Option<Item>,
    pub(crate) stored_metadata: Metadata,
    pub(crate) writes: PendingWrites,
    /// The indexes of the message's attachments that have reached a call.
    pub(crate) seen_attachments: BTreeSet<usize>,
}

impl TurnState {
    fn lease(&self) -> Option<&SessionLease> {
        Some(&self.journal.as_ref()?.lease)
    }

    /// Asks the store, if the lease may have run out unnoticed.
    pub(super) async fn confirm_lease(&self) -> Result<()> {
        match self.lease() {
            Some(lease) if lease.may_have_expired() => Box::pin(lease.renew()).await,
            _ => Ok(()),
        }
    }

    /// The leases that this turn, and those that it was started from, hold on sessions of this id.
    pub(crate) fn leases_on(&self, session: &str) -> impl Iterator<Item = &SessionLease> {
        std::iter::successors(Some(self), |turn| turn.outer.as_deref())
            .filter(move |turn| *turn.info.session == *session && turn.signals.ended().is_none())
            .filter_map(TurnState::lease)
    }
}
