//! What a replay cannot bring back: phase data that a tool or step has set, and the type of an
//! application's error.
//!
//! Both can be of any type, so the journal cannot keep them. A flow that asked for one would go on
//! with a wrong answer. The turn fails instead.

use std::collections::BTreeSet;
use std::sync::Arc;

use callspec_core::turn::watch_missed_downcasts;
use callspec_core::{Error, Scope};
use callspec_util::lock;

use super::{Journal, JournalOperation, Position};
use crate::digest::digest;

pub(super) struct LostPhaseData {
    /// The tool or step that had set it.
    setter: Arc<Position>,
    type_name: String,
}

impl LostPhaseData {
    fn is_meant(&self, user: &Position, type_name: &str) -> bool {
        self.type_name == type_name && have_same_phase(&self.setter, user)
    }
}

fn have_same_phase(one: &Position, other: &Position) -> bool {
    let phase_of = |position: &Position| position.innermost_phase().map(std::ptr::from_ref);
    phase_of(one) == phase_of(other)
}

impl JournalOperation {
    /// Notes that the effect on record under `key` does not run here, and so sets no phase data.
    pub(super) fn lose_phase_data_of(&self, key: &str) {
        let journal = &self.journal;
        let is_still_set = lock(&journal.state)
            .effects_with_data
            .get(key)
            .is_some_and(|setter| have_same_phase(setter, &self.position));
        if is_still_set {
            return;
        }
        let types = lock(&journal.effects)
            .get(key)
            .map(|record| record.phase_data.clone());
        journal.lose_phase_data(&self.position, &types.unwrap_or_default());
    }
}

impl Journal {
    pub(super) fn note_effect_with_data(&self, key: &str, setter: &Arc<Position>) {
        lock(&self.state)
            .effects_with_data
            .insert(key.to_owned(), setter.clone());
    }

    /// Notes that the tool or step at `setter`, which does not run again, had set data of these types.
    pub(super) fn lose_phase_data(&self, setter: &Arc<Position>, types: &BTreeSet<String>) {
        for type_name in types {
            setter.note_phase_data(type_name);
            lock(&self.state).lost_phase_data.push(LostPhaseData {
                setter: setter.clone(),
                type_name: type_name.clone(),
            });
        }
    }

    pub(crate) fn phase_data_set(&self, setter: &Position, type_name: &str) {
        setter.note_phase_data(type_name);
        let lost = &mut lock(&self.state).lost_phase_data;
        lost.retain(|it| !it.is_meant(setter, type_name));
    }

    pub(crate) fn phase_data_read(&self, reader: &Position, type_name: &str) {
        let state = lock(&self.state);
        let mut lost = state.lost_phase_data.iter();
        let Some(lost) = lost.rfind(|it| it.is_meant(reader, type_name)) else {
            return;
        };
        let how = format!(
            "{} had set phase data of type {type_name}, which its recorded result does not bring \
             back; return the value, or keep it in the session's metadata",
            lost.setter
        );
        drop(state);
        self.fail_for_lost_value(how);
    }

    /// Notes each type that the flow looks for in vain in the `error` of the work at `position`.
    pub(super) fn watch_error(self: &Arc<Self>, position: &Arc<Position>, error: &Error) {
        self.on_missed_downcast(position, error, |journal, _, mark| {
            lock(&journal.state).new_missed_downcasts.insert(mark);
        });
    }

    /// Of an `error` that is replayed as its message, it is only known that it has none of those
    /// types. Looking for any other fails the turn.
    pub(super) fn guard_replayed_error(self: &Arc<Self>, position: &Arc<Position>, error: &Error) {
        let failed = position.to_string();
        self.on_missed_downcast(position, error, move |journal, type_name, mark| {
            if !journal.missed_downcasts.contains(&mark) {
                journal.fail_for_lost_value(format!(
                    "{failed} may have failed with a {type_name}, but a resumed turn has only the \
                     message; name the type with `error_type` on the outermost step, or have a tool \
                     return it as its result"
                ));
            }
        });
    }

    /// `act` is given the name of the type, and a digest of that with the failure.
    fn on_missed_downcast(
        self: &Arc<Self>,
        position: &Arc<Position>,
        error: &Error,
        act: impl Fn(&Journal, &str, String) + Send + Sync + 'static,
    ) {
        let journal = Arc::downgrade(self);
        let position = position.clone();
        let message = error.to_string();
        watch_missed_downcasts(error, move |type_name| {
            if let Some(journal) = journal.upgrade().filter(|it| it.signals.ended().is_none()) {
                act(
                    &journal,
                    type_name,
                    digest(&(position.key(), &message, type_name)),
                );
            }
        });
    }

    fn fail_for_lost_value(&self, how: String) {
        self.halt(Error::Diverged(how));
        // Other code stops at its next call or step, but a tool or step would run to its end.
        let is_in_work = Scope::current().idempotency_key().is_some();
        if is_in_work && cfg!(panic = "unwind") {
            std::panic::resume_unwind(Box::new("a value was lost in a replay"));
        }
    }
}
