//! Showing a reply's deltas to those who watch its call.

use std::sync::Arc;
use std::task::{Context, Poll};

use tracing::Instrument;

use crate::engine::{Completion, DeltaSink};
use crate::observe::{Audience, Shortcut};
use crate::scope::{Frame, Origin};
use crate::turn_context::TurnContext;
use crate::{BoxFuture, EventKind, Result, Scope};

/// A copy of all that an event needs. Deltas come far apart, so whatever one of them has to look up
/// has left the processor's cache by then.
pub(super) struct Watchers {
    audience: Audience,
    origin: Origin,
    /// Set if the reply begins during a replay. One that is over never starts again.
    replaying_turn: Option<Arc<dyn TurnContext>>,
}

impl Watchers {
    pub(super) fn of(frame: &Frame) -> Self {
        Self {
            audience: frame.audience.clone(),
            origin: frame.origin(),
            replaying_turn: frame.turn.clone().filter(|turn| turn.status().is_replaying),
        }
    }
}

impl DeltaSink for Watchers {
    fn send(&self, kind: EventKind) {
        let replaying_turn = self.replaying_turn.as_ref();
        let is_replayed = || replaying_turn.is_some_and(|turn| turn.status().is_replaying);
        self.audience
            .send(|| self.origin.event(is_replayed(), kind));
    }

    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.audience.poll_ready(cx)
    }

    fn isolate(
        &self,
        reading: BoxFuture<'static, Result<Completion>>,
    ) -> BoxFuture<'static, Result<Completion>> {
        // Event handlers run inside it, and expect the call's scope and span.
        let scope = Scope::try_current().unwrap_or_default();
        Box::pin(Shortcut::new(Box::pin(
            scope.enter(reading.in_current_span()),
        )))
    }
}
