//! Google's models.

use callspec_core::Effort::{High, Low, Medium, Minimal};
use callspec_core::Prices;

use super::{Family, model};
use crate::{JsonAnswers, Model, Rules, Thinking};

const V2_5: Rules = Rules {
    thinking: Thinking::Budget,
    json_answers: JsonAnswers::WithoutTools,
    ..Rules::PERMISSIVE
};
const V2_5_PRO: Rules = Rules {
    efforts: &[Minimal, Low, Medium, High],
    ..V2_5
};
const V2: Rules = Rules {
    efforts: &[],
    ..V2_5
};
const FROM_MINIMAL: Rules = Rules {
    efforts: &[Minimal, Low, Medium, High],
    thinks_by_default: true,
    ..Rules::PERMISSIVE
};
const FROM_LOW: Rules = Rules {
    efforts: &[Low, Medium, High],
    ..FROM_MINIMAL
};

/// Running code costs only its tokens.
const fn prices(input: f64, cached: f64, output: f64) -> Prices {
    Prices::new(input, output)
        .cached(cached)
        .web_search(0.014)
        .other_hosted_call(0.0)
}

const fn usual(rules: Rules, input: f64, cached: f64, output: f64) -> Model {
    model(rules, 1_048_576, 65_536).with_prices(prices(input, cached, output))
}

const fn v4(rules: Rules, input: f64, cached: f64, output: f64) -> Model {
    model(rules, 1_048_576, 1_048_576).with_prices(prices(input, cached, output))
}

/// It bills a request that searches, not each search, so searches have no price here.
const fn v2_5(input: f64, cached: f64, output: f64) -> Model {
    model(V2_5, 1_048_576, 65_536).with_prices(Prices::new(input, output).cached(cached))
}

const PRO: Model =
    model(FROM_LOW, 1_048_576, 65_536).with_prices(prices(2.0, 0.2, 12.0).above(200_000, 2.0, 1.5));
const RETIRED_PRO: Model = model(V2_5_PRO, 1_048_576, 65_536);
/// Requests for it go to its successor, so it has that model's rules and prices.
const REROUTED_FLASH: Model = usual(FROM_MINIMAL, 0.3, 0.03, 2.5);

#[rustfmt::skip]
pub(super) const GEMINI: Family = Family {
    prefix: "gemini-",
    has_dashed_versions: false,
    newest: Some(model(FROM_LOW, 1_048_576, 1_048_576)),
    members: &[
        ("gemini-4-neon", v4(FROM_LOW, 3.0, 0.15, 15.0)),
        ("gemini-4-carbon", v4(FROM_LOW, 4.0, 0.2, 20.0)),
        ("gemini-4-hydrogen", v4(FROM_LOW, 1.5, 0.075, 7.5)),
        ("gemini-helium", v4(FROM_MINIMAL, 1.5, 0.075, 7.5)),
        ("gemini-3.8-flash", usual(FROM_LOW, 0.75, 0.075, 3.75)),
        ("gemini-3.7-flash", usual(FROM_LOW, 0.75, 0.075, 3.75)),
        ("gemini-3.6-flash", usual(FROM_MINIMAL, 0.75, 0.075, 3.75)),
        ("gemini-3.5-flash", usual(FROM_MINIMAL, 1.5, 0.15, 9.0)),
        ("gemini-3.5-flash-lite", usual(FROM_MINIMAL, 0.3, 0.03, 2.5)),
        ("gemini-3.1-flash-lite", usual(FROM_MINIMAL, 0.25, 0.025, 1.5)),
        ("gemini-3.1-pro-preview", PRO),
        ("gemini-3-flash-preview", usual(FROM_MINIMAL, 0.5, 0.05, 3.0)),
        ("gemini-pro-latest", PRO),
        ("gemini-flash-latest", usual(FROM_LOW, 0.75, 0.075, 3.75)),
        ("gemini-flash-lite-latest", usual(FROM_LOW, 0.3, 0.03, 2.5)),
        ("gemini-2.5-flash-lite", v2_5(0.1, 0.01, 0.4)),
        ("gemini-2.5-flash", REROUTED_FLASH.retiring("2026-12-01", "gemini-3.5-flash-lite")),
        ("gemini-2.5-pro", RETIRED_PRO.retiring("2026-12-01", "gemini-3.8-flash")),
        ("gemini-2.0", model(V2, 1_048_576, 8_192)),
        ("gemini-1.5", model(V2, 1_048_576, 8_192)),
    ],
};
