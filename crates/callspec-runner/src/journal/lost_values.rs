//! What a replay cannot bring back: phase data that a tool or step has set, and the type of an
//! application's error.
//!
//! Both can be of any type, so the journal cannot keep them. A flow that asked for one would go on
//! with a wrong answer. The turn fails instead.

use std::collections::BTreeSet;
use std::sync::Arc;

use callspec_core::Error;
use callspec_core::turn::watch_downcasts;
use callspec_util::lock;

use super::{Journal, Position};
use crate::digest::digest;

pub(super) struct LostPhaseData {
    /// The tool or step that had set it.
    setter: Arc<Position>,
    type_name: String,
}

impl LostPhaseData {
    fn is_meant(&self, user: &Position, type_name: &str) -> bool {
        let phase_of = |position: &Position| position.innermost_phase().map(std::ptr::from_ref);
        self.type_name == type_name && phase_of(&self.setter) == phase_of(user)
    }
}

impl Journal {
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

    pub(crate) fn phase_data_read(&self, reader: &Arc<Position>, type_name: &str) {
        let state = lock(&self.state);
        let mut lost = state.lost_phase_data.iter();
        let Some(lost) = lost.rfind(|it| it.is_meant(reader, type_name)) else {
            return;
        };
        let how = format!(
            "{} had set phase data of type {type_name}, which a resumed turn cannot restore; \
             return the value, or keep it in the session's metadata",
            lost.setter
        );
        drop(state);
        self.fail_for_lost_value(reader, how);
    }

    /// Notes the types that the flow finds in `error`, with which the work at `position` has failed.
    /// A replay of it fails the turn if the flow looks for one of those in vain.
    pub(super) fn watch_downcasts(self: &Arc<Self>, position: &Arc<Position>, error: &Error) {
        let journal = Arc::downgrade(self);
        let position = position.clone();
        let message = error.to_string();
        watch_downcasts(error, move |type_name, is_found| {
            let Some(journal) = journal.upgrade().filter(|it| it.signals.ended().is_none()) else {
                return;
            };
            let mark = digest(&(position.key(), &message, type_name));
            if is_found {
                lock(&journal.state).new_downcasts.insert(mark);
            } else if journal.downcasts.contains(&mark) {
                let how = format!(
                    "{position} had failed with a {type_name}, which a resumed turn has only as its \
                     message; name it with the step's `error_type`"
                );
                journal.fail_for_lost_value(&position, how);
            }
        });
    }

    fn fail_for_lost_value(&self, place: &Arc<Position>, how: String) {
        self.halt(Error::Diverged(how));
        // Other code stops at its next call or step, but an effect would run to its end.
        if self.running.contain(place) && cfg!(panic = "unwind") {
            std::panic::resume_unwind(Box::new("a value was lost in a replay"));
        }
    }
}
