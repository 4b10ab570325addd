//! Logs that others keep in step with a turn.

use std::fmt;
use std::sync::Arc;

use callspec_core::store::{Change, Session, SessionStore};
use callspec_core::{BoxFuture, Error, Metadata, Result, ToolResult};

use crate::journal::{Receipt, StoredJournal, discard};

/// For adapters: keeps logs of its own in a session, in step with a turn. See
/// [`Turn::companion`](crate::Turn::companion).
pub trait Companion<T>: Send + Sync + 'static {
    /// The turn holds its session, if that exists, and has not loaded its history. The changes and
    /// metadata fields that this gives are written at once, and stay whatever becomes of the turn.
    /// An error refuses the turn.
    fn begin<'a>(
        &'a self,
        store: &'a dyn SessionStore,
        session: Option<&'a Session>,
    ) -> BoxFuture<'a, Result<(Vec<Change>, Metadata)>>;

    /// The flow has ended, and all its events are out. The changes are written with the commit or
    /// the pause, or by themselves if the turn failed. Not called for a turn that is dropped.
    /// A stop that keeps nothing is given as the failure [`MessageNotKept`].
    fn end(&self, result: Result<&T, &Error>) -> Vec<Change>;

    /// Those changes are stored.
    fn saved(&self) {}

    /// The turn had to leave [effects](callspec_core::Effect) running when it ended, and those have
    /// ended too. The changes are written before the session is free.
    ///
    /// `results` has the newest effect for each tool and call id, if that has succeeded. A result
    /// that layers have yet to see has no text.
    fn effects_ended(&self, results: &[ToolResult]) -> Vec<Change> {
        let _ = results;
        Vec::new()
    }

    /// This turn ends the pause of an earlier one, whose work goes into the history as a turn of
    /// its own. The changes are written with that: at this turn's first effect, pause or commit.
    fn pause_ended(&self) -> Vec<Change> {
        Vec::new()
    }
}

/// What [`Companion::end`] finds with [`Error::downcast_ref`] if a turn was stopped so early that
/// its message is not kept: before the input guardrails had passed it, for example.
#[derive(Debug)]
#[non_exhaustive]
pub struct MessageNotKept;

impl fmt::Display for MessageNotKept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the turn was stopped before its message was let in")
    }
}

impl std::error::Error for MessageNotKept {}

/// For a [`Companion::begin`] that takes the message of the session's unfinished turn away: the
/// writes that discard that turn. Its effects stay on record, and its id can run afresh.
///
/// # Errors
/// If the store fails.
pub async fn discard_unfinished_turn(
    store: &dyn SessionStore,
    session: &str,
) -> Result<(Vec<Change>, Metadata)> {
    let unfinished = StoredJournal::load(store, session).await?;
    let its_id = unfinished.and_then(|journal| journal.header.known_id());
    let mut changes = Vec::from_iter(its_id.map(Receipt::remove));
    let mut metadata = Metadata::new();
    discard(&mut changes, &mut metadata);
    Ok((changes, metadata))
}

/// Calls [`Companion::effects_ended`].
pub(crate) type LateChanges = Box<dyn FnOnce(&[ToolResult]) -> Vec<Change> + Send>;

/// The companions of one turn, in the order in which they were added.
pub(crate) struct Companions<T>(pub(crate) Vec<Arc<dyn Companion<T>>>);

impl<T: 'static> Companions<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What all of them write at the start. If one refuses the turn, none writes anything.
    pub(crate) async fn begin(
        &self,
        store: &dyn SessionStore,
        session: Option<&Session>,
    ) -> Result<(Vec<Change>, Metadata)> {
        let mut changes = Vec::new();
        let mut metadata = Metadata::new();
        for companion in &self.0 {
            let (more_changes, more_metadata) = companion.begin(store, session).await?;
            changes.extend(more_changes);
            metadata.extend(more_metadata);
        }
        Ok((changes, metadata))
    }

    pub(crate) fn end(&self, result: Result<&T, &Error>) -> Vec<Change> {
        self.0
            .iter()
            .flat_map(|companion| companion.end(result))
            .collect()
    }

    /// What to call when the turn ends an earlier one's pause.
    pub(crate) fn on_pause_ended(&self) -> Box<dyn FnOnce() -> Vec<Change> + Send> {
        let companions = self.0.clone();
        Box::new(move || companions.iter().flat_map(|it| it.pause_ended()).collect())
    }

    pub(crate) fn on_effects_ended(&self) -> LateChanges {
        let companions = self.0.clone();
        Box::new(move |results| {
            companions
                .iter()
                .flat_map(|it| it.effects_ended(results))
                .collect()
        })
    }

    pub(crate) fn saved(&self) {
        for companion in &self.0 {
            companion.saved();
        }
    }
}
