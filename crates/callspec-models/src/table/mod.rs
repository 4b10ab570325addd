//! The table, with a file for each maker.
//!
//! Prices are in US dollars for a million tokens. Rules are from the dated probes in pydantic-ai's
//! profiles and from the makers' SDKs, retirements from pydantic-ai's list of deprecations, and
//! limits and prices from litellm's table.

mod anthropic;
mod google;
mod openai;
mod others;

pub(crate) use others::HOSTED_WEIGHTS;

use crate::{Model, Rules};

const SOURCE: &str = "litellm 1.116.0 and pydantic-ai 2.85.0, read on 2027-01-05";

/// The models whose names start alike.
pub(crate) struct Family {
    pub(crate) prefix: &'static str,
    /// Whether its maker writes version 5.6 as `5-6`. Resellers may not.
    pub(crate) has_dashed_versions: bool,
    /// Stands in for a name that is not among the members, unless the family has ended.
    pub(crate) newest: Option<Model>,
    pub(crate) members: &'static [(&'static str, Model)],
}

/// A name belongs to the first family whose prefix it has.
pub(crate) static FAMILIES: [Family; 7] = [
    anthropic::CLAUDE,
    openai::GPT,
    google::GEMINI,
    others::GROK,
    others::DEEPSEEK,
    others::MISTRAL,
    openai::O_SERIES,
];

const fn model(rules: Rules, context_window: u32, max_output_tokens: u32) -> Model {
    Model {
        context_window: Some(context_window),
        max_output_tokens: Some(max_output_tokens),
        rules: Some(rules),
        prices: None,
        retirement: None,
        source: SOURCE,
    }
}
