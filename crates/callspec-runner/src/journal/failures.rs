//! Which entries the next run of a failed turn must do without.
//!
//! A failure that the flow caught stays in the journal, so that the flow takes the same path again.
//! The one that ended the run is forgotten, so that its operation is tried again.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use callspec_core::turn::ErrorId;
use callspec_core::{Error, Usage};

use super::entry::{self, StoredOutput};
use super::position::{MODEL, Position};

/// What the flow was given in this run, live or replayed.
#[derive(Default)]
pub(super) struct Failures {
    /// The operations that have returned, in order.
    trail: Vec<Arc<Position>>,
    failures: Vec<Failure>,
    /// From this index on, no operation has succeeded since.
    trailing_from: usize,
    /// What each model request has used.
    usage: Vec<(Arc<Position>, Usage)>,
}

struct Failure {
    position: Arc<Position>,
    id: Option<ErrorId>,
    message: String,
    is_safe_to_repeat: bool,
    /// The entries to forget with it.
    keys: Vec<String>,
}

/// What an error says of its cause. Reading it runs the application's code, so hold no lock.
pub(super) struct Cause {
    ids: Vec<ErrorId>,
    message: String,
}

impl Cause {
    pub(super) fn of(error: &Error) -> Self {
        Self {
            ids: ids_in(error),
            message: error.to_string(),
        }
    }
}

impl Failures {
    pub(super) fn add_success(&mut self, position: &Arc<Position>) {
        self.trail.push(position.clone());
        self.trailing_from = self.failures.len();
    }

    /// `aside` is what the entry has of summaries.
    pub(super) fn add_usage(
        &mut self,
        position: &Arc<Position>,
        output: &StoredOutput,
        aside: Usage,
    ) {
        if position.first_attempt().kind() != MODEL {
            return;
        }
        let mut used = aside;
        used += output.usage();
        self.usage.push((position.clone(), used));
    }

    /// Adds what the model requests with these `keys` have used to `totals`.
    pub(super) fn sum_usage(&self, keys: &[String], totals: &mut BTreeMap<String, Usage>) {
        for (position, used) in &self.usage {
            if keys.iter().any(|key| key == position.key()) {
                *totals.entry(position.key().to_owned()).or_default() += *used;
            }
        }
    }

    pub(super) fn add_failure(
        &mut self,
        position: &Arc<Position>,
        id: Option<ErrorId>,
        stored: &entry::Failure,
        is_safe_to_repeat: bool,
    ) {
        self.trail.push(position.clone());
        let mut keys = stored.related_keys.clone();
        keys.push(position.key().to_owned());
        self.failures.push(Failure {
            position: position.clone(),
            id,
            message: stored.message.clone(),
            is_safe_to_repeat,
            keys,
        });
    }

    /// Counts the last reply of `call`, and the checks that followed it, as the failure `id`.
    pub(super) fn add_refused_reply(&mut self, call: &Arc<Position>, id: ErrorId) {
        // The call has only passed on the error of one inside it.
        if self.failures.iter().any(|failure| failure.id == Some(id)) {
            return;
        }
        let mut keys = Vec::new();
        for position in self
            .trail
            .iter()
            .rev()
            .filter(|position| position.is_inside(call))
        {
            // The reply has led to an effect, which another reply would not know of.
            if position.may_act.load(SeqCst) {
                return;
            }
            keys.push(position.key().to_owned());
            if position.kind() == MODEL && position.is_child_of(call) {
                break;
            }
        }
        self.failures.push(Failure {
            position: call.clone(),
            id: Some(id),
            message: String::new(),
            is_safe_to_repeat: true,
            keys,
        });
    }

    /// The entries behind `error`, among the failures inside `within` or else in the whole flow.
    pub(super) fn blame(&self, error: &Cause, within: Option<&Position>) -> Vec<String> {
        let is_in_reach =
            |failure: &&Failure| within.is_none_or(|outer| failure.position.is_inside(outer));
        let Cause { ids, message } = error;
        let is_cause = |failure: &&Failure| match failure.id {
            Some(id) => ids.contains(&id),
            // Errors such as a spent budget are plain values.
            None => failure.message == *message,
        };
        if let Some(cause) = self.failures.iter().filter(is_in_reach).rfind(is_cause) {
            return cause.keys.clone();
        }
        // The error is the flow's own, perhaps made of another with `format!`. Nothing depends on a
        // failure that nothing has followed, but an effect is tried again only if it is quoted.
        let trailing = self.failures[self.trailing_from..]
            .iter()
            .filter(is_in_reach);
        trailing
            .filter(|failure| failure.is_safe_to_repeat || message.contains(&failure.message))
            .flat_map(|failure| failure.keys.clone())
            .collect()
    }
}

/// The ids of `error` and of those that it wraps.
fn ids_in(error: &Error) -> Vec<ErrorId> {
    let mut ids = Vec::new();
    let mut next: Option<&(dyn StdError + 'static)> = Some(error);
    while let Some(current) = next {
        let own = current.downcast_ref::<Error>();
        ids.extend(own.and_then(ErrorId::of));
        next = match own {
            Some(Error::Other(cause)) => Some(&**cause),
            _ => current.source(),
        };
    }
    ids
}
