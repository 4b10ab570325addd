//! Limits on usage, and what counts it.

use std::sync::{Arc, Mutex};

use callspec_util::lock;

use crate::error::Limit;
use crate::{Error, Result, Usage};

/// Limits on a whole turn or call, with everything nested in it. None by default.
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
        if let Some(limit) = self.budget.exceeded_by(&after) {
            return Err(Error::Budget(limit));
        }
        if let Some(parent) = &self.parent {
            parent.reserve(work)?;
        }
        counts.spent = after;
        Ok(())
    }

    pub(crate) fn record(&self, spent: Usage) {
        for meter in self.with_parents() {
            lock(&meter.counts).spent += spent;
        }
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
