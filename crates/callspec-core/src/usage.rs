//! What was used, and what that cost.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::Prices;
use crate::prices::to_dollars;

/// What a step, call or turn used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Model requests.
    pub requests: u64,
    /// Calls of the application's tools.
    pub tool_calls: u64,
    /// Tokens sent, including those read from or written to the provider's cache.
    pub input_tokens: u64,
    /// Tokens received, reasoning included.
    pub output_tokens: u64,
    /// The part of the input that the provider read from its cache.
    pub cached_input_tokens: u64,
    /// The part of the output that was reasoning.
    pub reasoning_tokens: u64,
    /// The part of the input that the provider wrote to its cache.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    /// Searches that the provider ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub web_searches: u32,
    /// Pages that the provider fetched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub web_fetches: u32,
    /// Calls of the provider's other tools, such as running code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_hosted_calls: u32,
    /// A reply came without a count of its tokens, so the counts are too low.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_incomplete: bool,
    /// The cost of the replies that had a price. Whole numbers add up exactly.
    #[serde(default, skip_serializing_if = "is_default")]
    nanodollars: u64,
    /// The tokens of those replies. The cost is known if that is all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    priced_tokens: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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

    pub(crate) fn counts(requests: u64, tool_calls: u64) -> Self {
        Self {
            requests,
            tool_calls,
            ..Self::default()
        }
    }

    pub(crate) fn one_request() -> Self {
        Self::counts(1, 0)
    }

    /// Without the counts that are made before the work starts.
    pub(crate) fn tokens_only(self) -> Self {
        Self {
            requests: 0,
            tool_calls: 0,
            ..self
        }
    }

    /// Input and output tokens together.
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// The cost in US dollars. `None` if any reply had no known price, or no count of its tokens.
    pub fn cost(&self) -> Option<f64> {
        self.known_nanodollars().map(to_dollars)
    }

    pub(crate) fn known_nanodollars(&self) -> Option<u64> {
        let is_known = !self.is_incomplete && self.priced_tokens == self.total_tokens();
        is_known.then_some(self.nanodollars)
    }

    /// The cost of the part that has a price.
    pub(crate) fn priced_nanodollars(&self) -> u64 {
        self.nanodollars
    }

    /// For engines: gives the usage of one reply its cost, unless it has one. Without `prices`
    /// the cost stays unknown.
    pub fn apply_prices(&mut self, prices: Option<Prices>) {
        self.is_incomplete |= self.total_tokens() == 0;
        if self.priced_tokens == 0
            && let Some(nanodollars) = prices.and_then(|prices| prices.nanodollars_for(self))
        {
            self.nanodollars = nanodollars;
            self.priced_tokens = self.total_tokens();
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        macro_rules! add {
            ($($count:ident),+) => { $(self.$count = self.$count.saturating_add(more.$count);)+ };
        }
        add!(requests, tool_calls, input_tokens, output_tokens);
        add!(cached_input_tokens, cache_write_tokens, reasoning_tokens);
        add!(web_searches, web_fetches, other_hosted_calls);
        add!(nanodollars, priced_tokens);
        self.is_incomplete = self.is_incomplete || more.is_incomplete;
    }
}

/// The usage of a call or turn, divided by model and by phase.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageBreakdown(Vec<Share>);

/// What one model has used in one phase, or outside any.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Share {
    model: String,
    phase: Option<String>,
    usage: Usage,
}

impl UsageBreakdown {
    /// By the name of the model that answered.
    pub fn by_model(&self) -> BTreeMap<&str, Usage> {
        self.totals(|share| Some(&share.model))
    }

    /// By the label of the innermost phase. It leaves out calls that are in none.
    pub fn by_phase(&self) -> BTreeMap<&str, Usage> {
        self.totals(|share| share.phase.as_ref())
    }

    fn totals(&self, name_of: fn(&Share) -> Option<&String>) -> BTreeMap<&str, Usage> {
        let mut totals = BTreeMap::<&str, Usage>::new();
        for share in &self.0 {
            if let Some(name) = name_of(share) {
                *totals.entry(name).or_default() += share.usage;
            }
        }
        totals
    }

    pub(crate) fn add(&mut self, model: &str, phase: Option<&str>, usage: Usage) {
        let place = self
            .0
            .binary_search_by(|share| (&*share.model, share.phase.as_deref()).cmp(&(model, phase)));
        match place {
            Ok(index) => self.0[index].usage += usage,
            Err(index) => {
                let model = model.to_owned();
                let phase = phase.map(str::to_owned);
                // Most have one share.
                self.0.reserve_exact(1);
                self.0.insert(
                    index,
                    Share {
                        model,
                        phase,
                        usage,
                    },
                );
            }
        }
    }
}
