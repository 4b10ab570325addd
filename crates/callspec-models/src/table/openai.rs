//! OpenAI's models.

use callspec_core::Effort::{High, Low, Medium, Minimal, None as Off};
use callspec_core::Prices;

use super::{Family, model};
use crate::{Allowed, Model, Rules};

const UNREASONING: Rules = Rules {
    efforts: &[],
    ..Rules::PERMISSIVE
};
pub(super) const OPEN_WEIGHTS: Rules = Rules {
    efforts: &[Low, Medium, High],
    thinks_by_default: true,
    ..Rules::PERMISSIVE
};
const ALWAYS_REASONING: Rules = Rules {
    sampling: Allowed::WithoutThinking,
    ..OPEN_WEIGHTS
};
const V5: Rules = Rules {
    efforts: &[Minimal, Low, Medium, High],
    ..ALWAYS_REASONING
};
const PRO: Rules = Rules {
    efforts: &[Medium, High],
    ..ALWAYS_REASONING
};
const CHAT: Rules = Rules {
    efforts: &[Medium],
    ..ALWAYS_REASONING
};
const V5_1: Rules = Rules {
    efforts: &[Off, Low, Medium, High],
    thinks_by_default: false,
    ..ALWAYS_REASONING
};
const V5_4: Rules = Rules {
    chat_tools: Allowed::WithoutThinking,
    ..V5_1
};
const V5_5: Rules = Rules {
    thinks_by_default: true,
    ..V5_1
};
/// Also those of GPT-6 that can stop reasoning.
const V5_6: Rules = Rules {
    thinks_by_default: true,
    ..V5_4
};
const V6: Rules = Rules {
    efforts: &[Low, Medium, High],
    ..V5_6
};
const V6_2: Rules = Rules {
    caches_instructions: false,
    ..V6
};

const fn prices(input: f64, cached: f64, output: f64) -> Prices {
    Prices::new(input, output).cached(cached).web_search(0.01)
}

/// From 5.6, writing to the cache costs a quarter more than plain input.
const fn recent(rules: Rules, input: f64, cached: f64, output: f64) -> Model {
    let prices = prices(input, cached, output).cache_write(input * 1.25);
    model(rules, 922_000, 128_000).with_prices(prices.above(272_000, 2.0, 1.5))
}

const fn large(rules: Rules, input: f64, cached: f64, output: f64) -> Model {
    let prices = prices(input, cached, output);
    model(rules, 1_050_000, 128_000).with_prices(prices.above(272_000, 2.0, 1.5))
}

const fn usual(rules: Rules, input: f64, cached: f64, output: f64) -> Model {
    model(rules, 272_000, 128_000).with_prices(prices(input, cached, output))
}

const fn v4_1(input: f64, cached: f64, output: f64) -> Model {
    let prices = prices(input, cached, output).web_search(0.025);
    model(UNREASONING, 1_047_576, 32_768).with_prices(prices)
}

const fn v4o(input: f64, cached: f64, output: f64) -> Model {
    model(UNREASONING, 128_000, 16_384).with_prices(Prices::new(input, output).cached(cached))
}

const fn retired(rules: Rules, context_window: u32, output: u32, date: &'static str) -> Model {
    model(rules, context_window, output).retiring(date, "gpt-6.1-terra")
}

#[rustfmt::skip]
pub(super) const GPT: Family = Family {
    prefix: "gpt-",
    has_dashed_versions: false,
    newest: Some(model(V6_2, 922_000, 128_000)),
    members: &[
        ("gpt-6.3-astra", recent(V6_2, 8.0, 0.4, 40.0)),
        ("gpt-6.2-astra", recent(V6_2, 8.0, 0.4, 40.0)),
        ("gpt-6.2-sol", recent(V6_2, 2.0, 0.1, 10.0)),
        ("gpt-6.1-sol", recent(V6, 2.0, 0.1, 10.0)),
        ("gpt-6.1-terra", recent(V5_6, 1.0, 0.05, 5.0)),
        ("gpt-6-astra", recent(V6, 10.0, 1.0, 50.0)),
        ("gpt-6-sol", recent(V5_6, 2.0, 0.2, 10.0)),
        ("gpt-6-luna", recent(V5_6, 0.1, 0.01, 0.5)),
        ("gpt-5.6", recent(V5_6, 5.0, 0.5, 30.0)),
        ("gpt-5.6-sol", recent(V5_6, 5.0, 0.5, 30.0)),
        ("gpt-5.6-terra", recent(V5_6, 2.0, 0.2, 12.0)),
        ("gpt-5.6-luna", recent(V5_6, 0.2, 0.02, 1.2)),
        ("gpt-5.5", large(V5_5, 5.0, 0.5, 30.0)),
        ("gpt-5.5-pro", large(PRO, 30.0, 30.0, 180.0)),
        ("gpt-5.4", large(V5_4, 2.5, 0.25, 15.0)),
        ("gpt-5.4-pro", large(PRO, 30.0, 30.0, 180.0)),
        ("gpt-5.4-mini", usual(V5_4, 0.75, 0.075, 4.5)),
        ("gpt-5.4-nano", usual(V5_4, 0.2, 0.02, 1.25).retiring("2027-04-01", "gpt-6-luna")),
        ("gpt-5.3-codex", usual(V5_1, 1.75, 0.175, 14.0).retiring("2027-04-01", "gpt-6-sol")),
        ("gpt-5.2", usual(V5_1, 1.75, 0.175, 14.0)),
        ("gpt-5.2-pro", usual(PRO, 21.0, 21.0, 168.0)),
        ("gpt-5.1", usual(V5_1, 1.25, 0.125, 10.0).retiring("2027-04-01", "gpt-6-sol")),
        ("gpt-5", usual(V5, 1.25, 0.125, 10.0).retiring("2026-12-11", "gpt-6.1-sol")),
        ("gpt-5-mini", usual(V5, 0.25, 0.025, 2.0).retiring("2026-12-11", "gpt-6.1-terra")),
        ("gpt-4.1", v4_1(2.0, 0.5, 8.0).retiring("2027-01-14", "gpt-6-luna")),
        ("gpt-4.1-mini", v4_1(0.4, 0.1, 1.6).retiring("2027-01-14", "gpt-6-luna")),
        ("gpt-4o", v4o(2.5, 1.25, 10.0).retiring("2027-01-14", "gpt-6-luna")),
        ("gpt-4o-mini", v4o(0.15, 0.075, 0.6).retiring("2027-01-14", "gpt-6-luna")),
        ("gpt-41", model(UNREASONING, 1_047_576, 32_768)),
        ("gpt-4-1", model(UNREASONING, 1_047_576, 32_768)),
        ("gpt-oss", model(OPEN_WEIGHTS, 131_072, 131_072)),
        ("gpt-5.3-chat", retired(CHAT, 128_000, 16_384, "2026-08-10")),
        ("gpt-5.2-chat", retired(CHAT, 128_000, 16_384, "2026-08-10")),
        ("gpt-5.1-chat", retired(CHAT, 128_000, 16_384, "2026-07-23")),
        ("gpt-5-chat", retired(UNREASONING, 128_000, 16_384, "2026-07-23")),
        ("gpt-5-nano", retired(V5, 272_000, 128_000, "2026-12-11")),
        ("gpt-4.1-nano", retired(UNREASONING, 1_047_576, 32_768, "2026-10-23")),
        ("gpt-4-turbo", retired(UNREASONING, 128_000, 4_096, "2026-10-23")),
        ("gpt-4", retired(UNREASONING, 8_192, 4_096, "2026-10-23")),
        ("gpt-3.5-turbo", retired(UNREASONING, 16_385, 4_096, "2026-10-23")),
        ("gpt-35-turbo", retired(UNREASONING, 16_385, 4_096, "2026-10-23")),
    ],
};

#[rustfmt::skip]
pub(super) const O_SERIES: Family = Family {
    prefix: "o",
    has_dashed_versions: false,
    newest: None,
    members: &[
        ("o1", retired(ALWAYS_REASONING, 200_000, 100_000, "2026-10-23")),
        ("o3", retired(ALWAYS_REASONING, 200_000, 100_000, "2026-12-11")),
        ("o3-mini", retired(ALWAYS_REASONING, 200_000, 100_000, "2026-10-23")),
        ("o4-mini", retired(ALWAYS_REASONING, 200_000, 100_000, "2026-10-23")),
    ],
};
