//! Spending the budget, and wrapping up once it or the call's requests are used up.
//!
//! The last request takes the place of the one that the limit refuses, and its reply is marked. A
//! resumed turn thus comes to the same end.

use super::run::Run;
use crate::layer::{Layer, ModelRequest, ModelResponse, Next};
use crate::turn_context::Operation;
use crate::{BoxFuture, Error, EventKind, Item, Part, Result, Role, Usage};

const LAST_REQUEST: &str = "[Note from the application: this work has reached its limit, and no \
                            more tools can run. Answer now with what you have, and say what is \
                            left to do.]";
pub(super) const NOT_RUN: &str = "Not run: this work has reached its limit.";

impl Run {
    pub(super) fn wraps_up(&self) -> bool {
        self.frame().config().is_some_and(|config| config.wraps_up)
    }

    /// Whether the call may make another request after `made` of them.
    pub(super) fn may_ask_again(&self, made: u32) -> bool {
        // The last answer may have to be corrected.
        let extra = if self.wraps_up() {
            self.agent.max_attempts().max(1)
        } else {
            0
        };
        made < self.max_turns.saturating_add(extra)
    }

    /// Whether the call may make a last request. One that has done no work uses up a late one.
    fn count_last_request(&self) -> bool {
        let has_work = self.items.len() > 1 || self.corrections > 0;
        let is_nested = self.frame().depth > 1;
        has_work || self.meter.allow_late_request(is_nested)
    }

    /// Counts a round of tool calls. Returns false if none may run, and the call is to wrap up.
    pub(super) fn reserve_tool_calls(&self, count: u64) -> Result<bool> {
        let work = Usage::counts(0, count);
        if !self.wraps_up() {
            return self.meter.reserve(work).map(|()| true);
        }
        // Spent tokens make the next request the last, which may as well have these results.
        let has_room = self.meter.has_room_for_tool_calls(count);
        if has_room {
            self.meter.overdraw(work);
        }
        Ok(has_room)
    }
}

/// Counts the request against every budget around the call. A replay counts what it once used.
pub(super) struct SpendBudget<'a> {
    pub(super) run: &'a Run,
    pub(super) operation: Option<&'a dyn Operation>,
}

impl SpendBudget<'_> {
    fn spend(&self, request: &mut ModelRequest) -> Result<()> {
        let run = self.run;
        match run.meter.reserve(Usage::one_request()) {
            Err(Error::Budget(_)) if self.may_overdraw(request) => {
                run.meter.overdraw(Usage::one_request());
                request.is_last = true;
                Ok(())
            }
            reserved => reserved,
        }
    }

    fn may_overdraw(&self, request: &ModelRequest) -> bool {
        self.run.wraps_up() && !request.is_aside && self.run.count_last_request()
    }
}

impl Layer for SpendBudget<'_> {
    fn model<'a>(
        &'a self,
        mut request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        let meter = &self.run.meter;
        if let Some(usage) = self.operation.and_then(Operation::discarded_usage) {
            meter.record_replayed(usage);
        }
        if let Some(recorded) = self.operation.filter(|it| it.is_recorded()) {
            // Now, as the first time, or a call beside this one could take its place.
            meter.record_replayed(Usage::one_request());
            // A failure does not say, but the budget does.
            let is_overdrawn = || meter.reserve(Usage::default()).is_err();
            if recorded
                .recorded_reply()
                .map_or_else(is_overdrawn, |reply| reply.is_last)
            {
                self.run.count_last_request();
            }
        } else if let Err(spent) = self.spend(&mut request) {
            return Box::pin(std::future::ready(Err(spent)));
        }
        if request.is_last {
            self.run.frame().report(|| EventKind::WrappingUp);
            request.remove_tools();
            request
                .history
                .push(Item::new(Role::Note, vec![Part::text(LAST_REQUEST)]));
        }
        request.prepare_history();
        next.run(request)
    }
}
