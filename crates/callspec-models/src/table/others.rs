//! The models of xAI, DeepSeek and Mistral, and open weights that Groq serves.

use callspec_core::Effort::{High, Low, Medium, None as Off};
use callspec_core::Prices;

use super::openai::OPEN_WEIGHTS;
use super::{Family, model};
use crate::{Allowed, Model, Rules};

const GROK_4_3: Rules = Rules {
    efforts: &[Off, Low, Medium, High],
    thinks_by_default: true,
    ..Rules::PERMISSIVE
};
const GROK_4_5: Rules = Rules {
    efforts: &[Low, Medium, High],
    ..GROK_4_3
};
const GROK_4_20: Rules = Rules {
    efforts: &[],
    ..Rules::PERMISSIVE
};
const DEEPSEEK_V4: Rules = Rules {
    efforts: &[Off, Low, High],
    thinks_by_default: true,
    forced_tool: Allowed::WithoutThinking,
    ..Rules::PERMISSIVE
};
const ALL_OR_NOTHING: Rules = Rules {
    efforts: &[Off, High],
    ..Rules::PERMISSIVE
};

const fn grok(rules: Rules, window: u32, input: f64, cached: f64, output: f64) -> Model {
    let prices = Prices::new(input, output).cached(cached);
    model(rules, window, window).with_prices(prices.above(200_000, 2.0, 2.0))
}

const fn deepseek(input: f64, cached: f64, output: f64) -> Model {
    model(DEEPSEEK_V4, 1_000_000, 393_216).with_prices(Prices::new(input, output).cached(cached))
}

/// Small 4 and Medium 3.5.
const fn mistral_4(input: f64, cached: f64, output: f64) -> Model {
    model(ALL_OR_NOTHING, 262_144, 262_144).with_prices(Prices::new(input, output).cached(cached))
}

const fn mistral_5(input: f64, cached: f64, output: f64) -> Model {
    model(Rules::PERMISSIVE, 1_048_576, 256_000)
        .with_prices(Prices::new(input, output).cached(cached))
}

const fn gpt_oss(input: f64, cached: f64, output: f64) -> Model {
    model(OPEN_WEIGHTS, 131_072, 65_536).with_prices(Prices::new(input, output).cached(cached))
}

const MISTRAL_LARGE_4: Model = mistral_5(0.7, 0.07, 2.1).with_limits(1_048_576, 1_048_576);
const DEEPSEEK_FLASH: Model = deepseek(0.3, 0.006, 1.2);

#[rustfmt::skip]
pub(super) const GROK: Family = Family {
    prefix: "grok-",
    has_dashed_versions: false,
    newest: Some(model(GROK_4_5, 500_000, 500_000)),
    members: &[
        ("grok-4.7", grok(GROK_4_5, 500_000, 2.0, 0.5, 6.0)),
        ("grok-4.6", grok(GROK_4_5, 500_000, 2.0, 0.5, 6.0)),
        ("grok-4.5", grok(GROK_4_5, 500_000, 2.0, 0.3, 6.0)),
        ("grok-4.3", grok(GROK_4_3, 1_000_000, 1.25, 0.2, 2.5)),
        ("grok-4.20", grok(GROK_4_20, 1_000_000, 1.25, 0.2, 2.5)),
    ],
};

#[rustfmt::skip]
pub(super) const DEEPSEEK: Family = Family {
    prefix: "deepseek-",
    has_dashed_versions: false,
    newest: Some(model(DEEPSEEK_V4, 1_000_000, 393_216)),
    members: &[
        ("deepseek-flash", DEEPSEEK_FLASH),
        ("deepseek-v4-pro", deepseek(1.32, 0.044, 3.96)),
        ("deepseek-v4-flash", DEEPSEEK_FLASH.retiring("2026-09-10", "deepseek-flash")),
    ],
};

#[rustfmt::skip]
pub(super) const MISTRAL: Family = Family {
    prefix: "mistral-",
    has_dashed_versions: false,
    newest: Some(model(Rules::PERMISSIVE, 1_048_576, 256_000)),
    members: &[
        ("mistral-5-flash", mistral_5(0.21, 0.025, 0.6)),
        ("mistral-5-nano", mistral_5(0.105, 0.0125, 0.3)),
        ("mistral-large-4", MISTRAL_LARGE_4),
        ("mistral-large-latest", MISTRAL_LARGE_4),
        ("mistral-medium-latest", mistral_4(1.5, 0.15, 7.5)),
        ("mistral-medium-3-5", mistral_4(1.5, 0.15, 7.5)),
        ("mistral-medium-2604", mistral_4(1.5, 0.15, 7.5)),
        ("mistral-small-latest", mistral_4(0.15, 0.015, 0.6)),
        ("mistral-small-2603", mistral_4(0.15, 0.015, 0.6)),
    ],
};

/// Open weights, whose price depends on who serves them: the provider, and the name there.
#[rustfmt::skip]
pub(crate) static HOSTED_WEIGHTS: [(&str, &str, Model); 2] = [
    ("groq", "openai/gpt-oss-120b", gpt_oss(0.33, 0.165, 0.71)),
    ("groq", "openai/gpt-oss-20b", gpt_oss(0.17, 0.09, 0.36)),
];
