//! Anthropic's models.

use callspec_core::Effort::{High, Low, Medium, None as Off};
use callspec_core::Prices;

use super::{Family, model};
use crate::{Allowed, JsonAnswers, Model, Rules, SchemaLimits, Thinking};

/// Before 4.5.
const EARLY: Rules = Rules {
    thinking: Thinking::Budget,
    sampling: Allowed::WithoutThinking,
    json_answers: JsonAnswers::Never,
    ..Rules::PERMISSIVE
};
const UNTHINKING: Rules = Rules {
    efforts: &[],
    ..EARLY
};
const V4_5: Rules = Rules {
    json_answers: JsonAnswers::Always,
    schema_limits: Some(SchemaLimits {
        unions: 16,
        optional: 24,
    }),
    ..EARLY
};
const V4_6: Rules = Rules {
    thinking: Thinking::Level,
    efforts: &[Off, Low, Medium, High],
    ..V4_5
};
const V4_7: Rules = Rules {
    sampling: Allowed::Never,
    ..V4_6
};
const V5: Rules = Rules {
    thinks_by_default: true,
    ..V4_7
};
const FABLE_5: Rules = Rules {
    efforts: &[Low, Medium, High],
    ..V5
};
const MYTHOS_5_1: Rules = Rules {
    forced_tool: Allowed::Never,
    ..FABLE_5
};
const HAIKU_5_5: Rules = Rules {
    binds_thinking: true,
    ..V5
};
const SONNET_5_5: Rules = Rules {
    thinking: Thinking::LevelOrBetweenTools,
    forced_tool: Allowed::Never,
    ..HAIKU_5_5
};
/// Also Fable from 5.1, and Mythos 5.2.
const OPUS_5_5: Rules = Rules {
    binds_thinking: true,
    ..MYTHOS_5_1
};
const V5_6: Rules = Rules {
    schema_limits: None,
    ..OPUS_5_5
};

/// Writing to the cache, for its default five minutes, costs a quarter more than plain input.
const fn prices(input: f64, cached: f64, output: f64) -> Prices {
    Prices::new(input, output)
        .cached(cached)
        .cache_write(input * 1.25)
        .web_search(0.01)
}

const fn large(rules: Rules, input: f64, cached: f64, output: f64) -> Model {
    model(rules, 1_000_000, 128_000).with_prices(prices(input, cached, output))
}

const fn v4_5(input: f64, cached: f64, output: f64) -> Model {
    model(V4_5, 200_000, 64_000).with_prices(prices(input, cached, output))
}

const HAIKU_5_5_PRICES: Prices = prices(0.1, 0.01, 0.5).above(100_000, 5.0, 5.0);

/// Before 4.5, a high output limit is refused beside a long input, so it is not stated here.
const fn early(rules: Rules, retired: &'static str) -> Model {
    let mut early = model(rules, 200_000, 0).retiring(retired, "claude-sonnet-5-6");
    early.max_output_tokens = None;
    early
}

#[rustfmt::skip]
pub(super) const CLAUDE: Family = Family {
    prefix: "claude-",
    has_dashed_versions: true,
    newest: Some(model(V5_6, 1_000_000, 128_000)),
    members: &[
        ("claude-opus-5-6", large(V5_6, 4.0, 0.2, 20.0)),
        ("claude-opus-5-5", large(OPUS_5_5, 4.0, 0.2, 20.0)),
        ("claude-opus-5", large(V5, 5.0, 0.5, 25.0)),
        ("claude-opus-4-8", large(V4_7, 5.0, 0.5, 25.0)),
        ("claude-opus-4-7", large(V4_7, 5.0, 0.5, 25.0)),
        ("claude-opus-4-6", large(V4_6, 5.0, 0.5, 25.0)),
        ("claude-opus-4-5", v4_5(5.0, 0.5, 25.0).retiring("2027-01-22", "claude-opus-5-5")),
        ("claude-sonnet-5-6", large(V5_6, 2.0, 0.1, 10.0)),
        ("claude-sonnet-5-5", large(SONNET_5_5, 2.0, 0.1, 10.0)),
        ("claude-sonnet-5", large(V5, 2.0, 0.2, 10.0)),
        ("claude-sonnet-4-6", large(V4_6, 3.0, 0.3, 15.0)),
        ("claude-sonnet-4-5", v4_5(3.0, 0.3, 15.0).retiring("2026-11-30", "claude-sonnet-5-6")),
        ("claude-haiku-5-5", model(HAIKU_5_5, 1_000_000, 128_000).with_prices(HAIKU_5_5_PRICES)),
        ("claude-haiku-4-5", v4_5(1.0, 0.1, 5.0)),
        ("claude-fable-5-2", large(OPUS_5_5, 8.0, 0.2, 40.0)),
        ("claude-fable-5-1", large(OPUS_5_5, 10.0, 0.25, 50.0)),
        ("claude-fable-5", large(FABLE_5, 10.0, 1.0, 50.0)),
        ("claude-mythos-5-2", large(OPUS_5_5, 8.0, 0.2, 40.0)),
        ("claude-mythos-5-1", large(MYTHOS_5_1, 10.0, 0.25, 50.0)),
        ("claude-mythos-5", large(FABLE_5, 10.0, 1.0, 50.0)),
        ("claude-mythos-preview", large(FABLE_5, 10.0, 1.0, 50.0)),
        ("claude-opus-4-1", early(EARLY, "2026-08-05")),
        ("claude-opus-4", early(EARLY, "2026-06-15")),
        ("claude-sonnet-4", early(EARLY, "2026-06-15")),
        ("claude-3-7-sonnet", early(EARLY, "2026-02-19")),
        ("claude-3-5-sonnet", early(UNTHINKING, "2025-10-28")),
        ("claude-3-5-haiku", early(UNTHINKING, "2026-02-19")),
        ("claude-3-opus", early(UNTHINKING, "2026-01-05")),
        ("claude-3-haiku", early(UNTHINKING, "2026-04-20")),
    ],
};
