//! What is known of hosted models: their limits, what they refuse, and their prices.
//!
//! The table is part of the program, and nothing is fetched at run time. [`register`] adds an entry
//! or changes one.
//!
//! ```
//! use callspec_core::Prices;
//! use callspec_models::{Model, find, register};
//!
//! let sonnet = find("anthropic", "claude-sonnet-5-6").unwrap_or_default();
//! assert_eq!(sonnet.context_window, Some(1_000_000));
//!
//! // A deployment of that model, at a price of one's own.
//! register("support-eu", sonnet.with_prices(Prices::new(2.2, 11.0)));
//! assert_eq!(find("anthropic", "support-eu").and_then(|model| model.rules), sonnet.rules);
//! ```

mod lookup;
mod rules;
mod table;

use callspec_core::Prices;
pub use lookup::{find, register};
pub use rules::{Allowed, JsonAnswers, Rules, SchemaLimits, Thinking};

/// One model. Whatever is `None` is not known.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Model {
    /// The most tokens of input.
    pub context_window: Option<u32>,
    /// The most tokens in one reply, reasoning included.
    pub max_output_tokens: Option<u32>,
    /// What it takes and refuses.
    pub rules: Option<Rules>,
    /// Its maker's list prices.
    pub prices: Option<Prices>,
    /// When its maker stops, or stopped, serving it.
    pub retirement: Option<Retirement>,
    /// Where these facts are from, and when they were read there.
    pub source: &'static str,
}

/// The end of a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retirement {
    /// The day, as `2026-11-30`.
    pub date: &'static str,
    /// The model to use instead.
    pub successor: &'static str,
}

impl Model {
    /// Sets its prices.
    pub const fn with_prices(mut self, prices: Prices) -> Self {
        self.prices = Some(prices);
        self
    }

    /// Sets its context window and its output limit.
    pub const fn with_limits(mut self, context_window: u32, max_output_tokens: u32) -> Self {
        self.context_window = Some(context_window);
        self.max_output_tokens = Some(max_output_tokens);
        self
    }

    /// Sets what it takes and refuses.
    pub const fn with_rules(mut self, rules: Rules) -> Self {
        self.rules = Some(rules);
        self
    }

    const fn retiring(mut self, date: &'static str, successor: &'static str) -> Self {
        self.retirement = Some(Retirement { date, successor });
        self
    }
}
