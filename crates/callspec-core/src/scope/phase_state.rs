//! The scratch conversation of a running phase.

use std::sync::Mutex;

use callspec_util::lock;

use super::Values;
use crate::turn_context::FinishedCall;
use crate::{History, Id};

pub(crate) struct PhaseState {
    pub(crate) id: Id,
    pub(crate) label: String,
    /// The session as it was when the phase started.
    pub(crate) inherited: History,
    /// False outside a turn and inside a tool.
    pub(crate) reaches_session: bool,
    /// Whether its calls see each other.
    pub(crate) shares_context: bool,
    pub(crate) persist: Option<Persist>,
    pub(crate) scratch: Mutex<Scratch>,
}

/// What a persisted phase saves before its answer.
#[derive(Clone, Copy)]
pub(crate) enum Persist {
    WithMessage,
    WithPrompt,
}

#[derive(Default)]
pub(crate) struct Scratch {
    pub(crate) items: History,
    pub(crate) last_call: Option<FinishedCall>,
    pub(crate) data: Values,
}

impl PhaseState {
    /// What a call in the phase sees.
    pub(crate) fn history(&self) -> History {
        let mut history = self.inherited.clone();
        history.append(&lock(&self.scratch).items);
        history
    }

    pub(crate) fn add_call(&self, call: FinishedCall) {
        let mut scratch = lock(&self.scratch);
        if self.shares_context {
            scratch.items.append(&call.items);
        }
        scratch.last_call = Some(call);
    }

    pub(crate) fn take_last_call(&self) -> Option<FinishedCall> {
        lock(&self.scratch).last_call.take()
    }
}
