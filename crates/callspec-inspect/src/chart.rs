//! What some turns have used over time, by model and by agent.

use std::collections::BTreeMap;

use callspec_core::Usage;
use serde::Serialize;

use crate::row::Row;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const STEPS: [i64; 6] = [MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY];
const MAX_BARS: i64 = 90;

#[derive(Default, Serialize)]
pub(crate) struct Chart<'a> {
    /// These two are in milliseconds: when the first bar starts, and how long each is.
    start: i64,
    step: i64,
    bars: i64,
    by_model: Series<'a>,
    by_agent: Series<'a>,
}

/// For each name, its part of each bar that it has any of.
type Series<'a> = BTreeMap<&'a str, BTreeMap<i64, Amount>>;

#[derive(Default, Serialize)]
struct Amount {
    tokens: u64,
    dollars: f64,
    /// The part of the tokens that `dollars` leaves out.
    unpriced_tokens: u64,
}

impl<'a> Chart<'a> {
    /// `zone` is in minutes ahead of UTC.
    pub(crate) fn of(rows: impl Iterator<Item = Row<'a>> + Clone, zone: i16) -> Self {
        let rows = rows.filter(|row| row.spending().next().is_some());
        let times = rows.clone().map(|row| row.time() as i64);
        let (Some(first), Some(last)) = (times.clone().min(), times.max()) else {
            return Self::default();
        };
        let least_step = (last - first) / MAX_BARS + 1;
        let step = STEPS
            .into_iter()
            .find(|step| *step >= least_step)
            .unwrap_or((least_step / DAY + 1) * DAY);
        let start = first - (first + i64::from(zone) * MINUTE).rem_euclid(step.min(DAY));
        let mut chart = Self {
            start,
            step,
            bars: (last - start) / step + 1,
            ..Self::default()
        };
        for row in rows {
            let bar = (row.time() as i64 - start) / step;
            for (model, agent, usage) in row.spending() {
                add(&mut chart.by_model, model, bar, usage);
                add(&mut chart.by_agent, agent, bar, usage);
            }
        }
        chart
    }
}

fn add<'a>(series: &mut Series<'a>, name: &'a str, bar: i64, usage: Usage) {
    let amount = series.entry(name).or_default().entry(bar).or_default();
    amount.tokens = amount.tokens.saturating_add(usage.total_tokens());
    match usage.cost() {
        Some(dollars) => amount.dollars += dollars,
        None => {
            amount.unpriced_tokens = amount.unpriced_tokens.saturating_add(usage.total_tokens())
        }
    }
}
