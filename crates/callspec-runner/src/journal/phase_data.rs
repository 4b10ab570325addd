//! Phase data that a tool or step has set.
//!
//! It can be of any type, so the journal cannot keep it, and a replay does not run the code that set
//! it. A flow that read it would go on with a wrong value. The turn fails instead.

use std::collections::BTreeSet;
use std::sync::Arc;

use callspec_core::Error;
use callspec_util::lock;

use super::{Journal, Position};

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

    /// Ends the turn, and returns false, if what `reader` asks for is lost.
    pub(crate) fn check_phase_data(&self, reader: &Position, type_name: &str) -> bool {
        let state = lock(&self.state);
        let mut lost = state.lost_phase_data.iter();
        let Some(lost) = lost.rfind(|it| it.is_meant(reader, type_name)) else {
            return true;
        };
        let how = format!(
            "{} had set phase data of type {type_name}, which a resumed turn cannot restore; \
             return the value, or keep it in the session's metadata",
            lost.setter
        );
        drop(state);
        self.halt(Error::Diverged(how));
        false
    }
}
