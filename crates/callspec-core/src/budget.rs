//! Limits on usage, and what counts it.

use std::sync::{Arc, Mutex};

use callspec_util::lock;

use crate::error::Limit;
use crate::prices::to_nanodollars;
use crate::{Error, Result, Usage, UsageBreakdown};

const UNKNOWN_COST: &str = "the budget in dollars cannot be kept: a reply came without a count of \
                            its tokens, or used a hosted tool that has no price";

/// Limits on a whole turn or call, with everything nested in it. None by default. A resumed
/// turn goes on with what is left.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::call("search", "{}")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// # callspec::block_on(async move {
/// let budget = Budget::new().requests(1).tokens(20_000);
/// let result = clerk.call("Find my order.").budget(budget).await;
/// assert!(matches!(result, Err(Error::Budget(_))));
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct Budget {
    requests: Option<u64>,
    tokens: Option<u64>,
    tool_calls: Option<u64>,
    nanodollars: Option<u64>,
}

impl Budget {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// At most this many model requests.
    pub fn requests(self, limit: u64) -> Self {
        Self {
            requests: Some(limit),
            ..self
        }
    }

    /// No request or tool starts once this many tokens are used. Tokens are known only after a
    /// reply, so the requests under way can overshoot.
    pub fn tokens(self, limit: u64) -> Self {
        Self {
            tokens: Some(limit),
            ..self
        }
    }

    /// At most this many tool calls. A round that would pass the limit runs none of its tools.
    pub fn tool_calls(self, limit: u64) -> Self {
        Self {
            tool_calls: Some(limit),
            ..self
        }
    }

    /// No request or tool starts once this many US dollars are spent. As with tokens, the requests
    /// under way can overshoot. A request whose [prices](crate::Prices) are not known is not sent.
    pub fn dollars(self, limit: f64) -> Self {
        Self {
            nanodollars: Some(to_nanodollars(limit)),
            ..self
        }
    }

    fn check(&self, spent: Usage, replayed: Usage) -> Result<()> {
        let mut used = spent;
        used += replayed;
        if let Some(limit) = self.exceeded_by(&used) {
            return Err(Error::Budget(limit));
        }
        let Some(limit) = self.nanodollars else {
            return Ok(());
        };
        // An earlier run may have had no need of prices.
        if spent.known_nanodollars().is_none() {
            return Err(Error::Config(UNKNOWN_COST.into()));
        }
        if used.priced_nanodollars() >= limit {
            return Err(Error::Budget(Limit::Nanodollars(limit)));
        }
        Ok(())
    }

    fn exceeded_by(&self, used: &Usage) -> Option<Limit> {
        if let Some(limit) = self.requests
            && used.requests > limit
        {
            return Some(Limit::Requests(limit));
        }
        if let Some(limit) = self.tool_calls
            && used.tool_calls > limit
        {
            return Some(Limit::ToolCalls(limit));
        }
        if let Some(limit) = self.tokens
            && used.total_tokens() >= limit
        {
            return Some(Limit::Tokens(limit));
        }
        None
    }
}

/// Counts the usage of a turn, call, tool or step, and passes it on to those around it.
#[derive(Debug)]
pub(crate) struct Meter {
    counts: Mutex<Counts>,
    budget: Budget,
    parent: Option<Arc<Meter>>,
    /// False for a tool or step.
    is_of_call_or_turn: bool,
}

#[derive(Debug, Default)]
struct Counts {
    spent: Usage,
    /// What earlier runs of the turn spent on the results that this one has replayed.
    replayed: Usage,
    /// Of `spent`. Kept only for a call or turn.
    breakdown: UsageBreakdown,
    /// Requests that were let past a spent budget for calls that had done no work yet.
    late_requests: u32,
    /// The same for calls inside others, which must not use up those of the flow.
    late_nested_requests: u32,
}

impl Meter {
    /// A meter for a call or turn.
    pub(crate) fn new(budget: Budget, parent: Option<Arc<Meter>>) -> Arc<Self> {
        Arc::new(Self {
            counts: Mutex::default(),
            budget,
            parent,
            is_of_call_or_turn: true,
        })
    }

    /// A meter for a tool or step.
    pub(crate) fn for_work(budget: Budget, parent: Option<Arc<Meter>>) -> Arc<Self> {
        Arc::new(Self {
            counts: Mutex::default(),
            budget,
            parent,
            is_of_call_or_turn: false,
        })
    }

    /// The meter of the innermost call or turn.
    pub(crate) fn of_call(&self) -> &Self {
        self.with_parents()
            .find(|meter| meter.is_of_call_or_turn)
            .unwrap_or(self)
    }

    pub(crate) fn usage(&self) -> Usage {
        lock(&self.counts).spent
    }

    pub(crate) fn usage_with_replays(&self) -> Usage {
        let counts = lock(&self.counts);
        let mut total = counts.spent;
        total += counts.replayed;
        total
    }

    /// Counts work that is about to start, at every level or at none.
    pub(crate) fn reserve(&self, work: Usage) -> Result<()> {
        let mut counts = lock(&self.counts);
        let mut after = counts.spent;
        after += work;
        self.budget.check(after, counts.replayed)?;
        if let Some(parent) = &self.parent {
            parent.reserve(work)?;
        }
        counts.spent = after;
        Ok(())
    }

    /// Counts work whatever the budgets say.
    pub(crate) fn overdraw(&self, work: Usage) {
        for meter in self.with_parents() {
            lock(&meter.counts).spent += work;
        }
    }

    /// Whether one more request may start though a budget is spent. There are only a few of these
    /// in all, or a flow with a loop would never end.
    pub(crate) fn allow_late_request(&self, is_nested: bool) -> bool {
        const MAX_LATE_REQUESTS: u32 = 4;
        let outermost = self.with_parents().last().unwrap_or(self);
        let mut counts = lock(&outermost.counts);
        let made = if is_nested {
            &mut counts.late_nested_requests
        } else {
            &mut counts.late_requests
        };
        *made += 1;
        *made <= MAX_LATE_REQUESTS
    }

    /// Whether `count` more tool calls are within every limit on tool calls.
    pub(crate) fn has_room_for_tool_calls(&self, count: u64) -> bool {
        self.with_parents().all(|meter| {
            let after = meter.usage_with_replays().tool_calls + count;
            meter.budget.tool_calls.is_none_or(|limit| after <= limit)
        })
    }

    /// Counts a model's reply, whose request was reserved before.
    pub(crate) fn record_reply(&self, model: &str, phase: Option<&str>, reply: Usage) {
        for meter in self.with_parents() {
            let mut counts = lock(&meter.counts);
            counts.spent += reply.tokens_only();
            if meter.is_of_call_or_turn {
                counts.breakdown.add(model, phase, reply);
            }
        }
    }

    /// For the reply of a call or turn that has ended.
    pub(crate) fn take_breakdown(&self) -> UsageBreakdown {
        std::mem::take(&mut lock(&self.counts).breakdown)
    }

    pub(crate) fn limits_cost(&self) -> bool {
        self.with_parents()
            .any(|meter| meter.budget.nanodollars.is_some())
    }

    pub(crate) fn record_replayed(&self, replayed: Usage) {
        for meter in self.with_parents() {
            lock(&meter.counts).replayed += replayed;
        }
    }

    fn with_parents(&self) -> impl Iterator<Item = &Meter> {
        std::iter::successors(Some(self), |meter| meter.parent.as_deref())
    }
}
