//! What a model charges.

use serde_json::Value;

use crate::{HostedTool, ModelSettings, Usage};

const NANODOLLARS_PER_DOLLAR: f64 = 1e9;
const TOKENS_PER_RATE: f64 = 1e6;

/// A model's prices in US dollars: for a million tokens, and for one call of a hosted tool.
///
/// ```
/// use callspec_core::{Prices, Usage};
///
/// let prices = Prices::new(2.0, 10.0).cached(0.1).cache_write(2.5).web_search(0.01);
/// let mut usage = Usage::tokens(1_000, 100);
/// assert_eq!(usage.cost(), None);
/// usage.apply_prices(Some(prices));
/// assert_eq!(usage.cost(), Some(0.003));
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Prices {
    /// Input that is neither read from the cache nor written to it.
    pub input: f64,
    /// Input that is read from the cache.
    pub cached: f64,
    /// Input that is written to the cache.
    pub cache_write: f64,
    /// Output, reasoning included.
    pub output: f64,
    /// One search. Fetching a page costs only its tokens.
    pub web_search: Option<f64>,
    /// One call of any other hosted tool, such as running code.
    pub other_hosted_call: Option<f64>,
    surcharge: Option<Surcharge>,
}

/// How much dearer every token of a long request is.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Surcharge {
    above_input_tokens: u64,
    input_factor: f64,
    output_factor: f64,
}

impl Prices {
    /// These prices for input and output. The cache changes nothing, and hosted tools have no known
    /// price.
    pub const fn new(input: f64, output: f64) -> Self {
        Self {
            input,
            cached: input,
            cache_write: input,
            output,
            web_search: None,
            other_hosted_call: None,
            surcharge: None,
        }
    }

    /// Sets the price of input that is read from the cache.
    pub const fn cached(mut self, price: f64) -> Self {
        self.cached = price;
        self
    }

    /// Sets the price of input that is written to the cache.
    pub const fn cache_write(mut self, price: f64) -> Self {
        self.cache_write = price;
        self
    }

    /// Sets the price of one search.
    pub const fn web_search(mut self, price: f64) -> Self {
        self.web_search = Some(price);
        self
    }

    /// Sets the price of one call of any other hosted tool.
    pub const fn other_hosted_call(mut self, price: f64) -> Self {
        self.other_hosted_call = Some(price);
        self
    }

    /// Multiplies the prices of all the tokens of a request that has more than `input_tokens`.
    pub const fn above(mut self, input_tokens: u64, input_factor: f64, output_factor: f64) -> Self {
        self.surcharge = Some(Surcharge {
            above_input_tokens: input_tokens,
            input_factor,
            output_factor,
        });
        self
    }

    /// The name of a hosted tool that `settings` offer, and that has no price.
    pub(crate) fn unpriced_tool<'a>(&self, settings: &'a ModelSettings) -> Option<&'a str> {
        let known = settings.hosted_tools.iter().map(|tool| tool.name());
        let declared = settings.extra.get("tools").and_then(Value::as_array);
        let declared = declared.into_iter().flatten().flat_map(declared_names);
        known.chain(declared).find(|name| !self.cover(name))
    }

    /// Providers add versions to the names, as in `web_search_20250305`.
    fn cover(&self, tool: &str) -> bool {
        if tool.starts_with(HostedTool::WebSearch.name()) {
            return self.web_search.is_some();
        }
        tool.starts_with(HostedTool::WebFetch.name()) || self.other_hosted_call.is_some()
    }

    /// The cost of one reply. `None` if it used a tool that has no price.
    pub(crate) fn nanodollars_for(&self, reply: &Usage) -> Option<u64> {
        let fresh_tokens = reply
            .input_tokens
            .saturating_sub(reply.cached_input_tokens)
            .saturating_sub(reply.cache_write_tokens);
        let mut input = fresh_tokens as f64 * self.input
            + reply.cached_input_tokens as f64 * self.cached
            + reply.cache_write_tokens as f64 * self.cache_write;
        let mut output = reply.output_tokens as f64 * self.output;
        if let Some(surcharge) = self.surcharge
            && reply.input_tokens > surcharge.above_input_tokens
        {
            input *= surcharge.input_factor;
            output *= surcharge.output_factor;
        }
        let tools = cost_of_calls(reply.web_searches, self.web_search)?
            + cost_of_calls(reply.other_hosted_calls, self.other_hosted_call)?;
        Some(to_nanodollars((input + output) / TOKENS_PER_RATE + tools))
    }
}

/// A provider's own declaration has a tool's name as its type, or else tools' names as its keys.
fn declared_names(declaration: &Value) -> Vec<&str> {
    match (declaration["type"].as_str(), declaration.as_object()) {
        (Some(name), _) => vec![name],
        (None, Some(tools)) => tools.keys().map(String::as_str).collect(),
        (None, None) => Vec::new(),
    }
}

fn cost_of_calls(calls: u32, price: Option<f64>) -> Option<f64> {
    match calls {
        0 => Some(0.0),
        _ => Some(f64::from(calls) * price?),
    }
}

/// A negative amount, or one that is no number, becomes zero.
pub(crate) fn to_nanodollars(dollars: f64) -> u64 {
    (dollars * NANODOLLARS_PER_DOLLAR).round() as u64
}

pub(crate) fn to_dollars(nanodollars: u64) -> f64 {
    nanodollars as f64 / NANODOLLARS_PER_DOLLAR
}
