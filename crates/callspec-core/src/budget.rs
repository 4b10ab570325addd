use std::ops::AddAssign;
use std::sync::{Arc, Mutex};

use callspec_util::lock;
use serde::{Deserialize, Serialize};

use crate::error::Limit;
use crate::{Error, Result};

/// What a step, call or turn used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Model requests.
    pub requests: u64,
    /// Tool calls.
    pub tool_calls: u64,
    /// Tokens sent, cached ones included.
    pub input_tokens: u64,
    /// Tokens received, reasoning included.
    pub output_tokens: u64,
    /// The part of the input that the provider read from its cache.
    pub cached_input_tokens: u64,
    /// The part of the output that was reasoning.
    pub reasoning_tokens: u64,
}

impl Usage {
    /// A count of tokens alone.
    pub fn tokens(input: u64, output: u64) -> Self {
        Self {
            input_tokens: input,
            output_tokens: output,
            ..Self::default()
        }
    }

    /// Input and output tokens together.
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.requests = self.requests.saturating_add(more.requests);
        self.tool_calls = self.tool_calls.saturating_add(more.tool_calls);
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cached_input_tokens = self
            .cached_input_tokens
            .saturating_add(more.cached_input_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(more.reasoning_tokens);
    }
}

/// Limits on a whole turn or call, with everything nested in it. None by default.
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

    /// No request or tool starts once this many tokens are used. Tokens are known only after a reply, so the
    /// requests under way can overshoot.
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
        let requests = self
            .requests
            .filter(|&limit| used.requests > limit)
            .map(Limit::Requests);
        let tool_calls = self
            .tool_calls
            .filter(|&limit| used.tool_calls > limit)
            .map(Limit::ToolCalls);
        requests.or(tool_calls).or(self
            .tokens
            .filter(|&limit| used.total_tokens() >= limit)
            .map(Limit::Tokens))
    }
}

/// Counts the usage of a call or turn, and passes it on to those around it.
#[derive(Debug)]
pub(crate) struct Meter {
    used: Mutex<Usage>,
    budget: Budget,
    parent: Option<Arc<Meter>>,
}

impl Meter {
    pub(crate) fn new(budget: Budget, parent: Option<Arc<Meter>>) -> Arc<Self> {
        Arc::new(Self {
            used: Mutex::default(),
            budget,
            parent,
        })
    }

    pub(crate) fn usage(&self) -> Usage {
        *lock(&self.used)
    }

    /// Counts work that is about to start, at every level or at none.
    pub(crate) fn reserve(&self, work: Usage) -> Result<()> {
        let mut used = lock(&self.used);
        let mut after = *used;
        after += work;
        if let Some(limit) = self.budget.exceeded_by(&after) {
            return Err(Error::Budget(limit));
        }
        self.parent
            .as_ref()
            .map_or(Ok(()), |parent| parent.reserve(work))?;
        *used = after;
        Ok(())
    }

    pub(crate) fn record(&self, spent: Usage) {
        for meter in std::iter::successors(Some(self), |meter| meter.parent.as_deref()) {
            *lock(&meter.used) += spent;
        }
    }
}
