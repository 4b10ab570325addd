//! Finding turns.

use std::cmp::Reverse;
use std::sync::Arc;

use callspec_core::store::Session;
use serde::{Deserialize, Serialize};

use crate::chart::Chart;
use crate::index::IndexedSession;
use crate::row::{Fate, Row, RowView};

const ROWS_PER_PAGE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    /// These two match any part, in any case.
    pub(crate) session: String,
    pub(crate) owner: String,
    /// Milliseconds since 1970.
    from: Option<u64>,
    to: Option<u64>,
    outcome: Option<Fate>,
    /// In dollars.
    min_cost: Option<f64>,
    order: Order,
    page: usize,
    /// How many minutes the person's clock is ahead of UTC, so that the chart's days are theirs.
    zone: i16,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Time,
    Cost,
}

#[derive(Serialize)]
pub(crate) struct Found<'a> {
    total: usize,
    pages: usize,
    rows: Vec<RowView<'a>>,
    chart: Chart<'a>,
}

impl Search {
    pub(crate) fn run<'a>(&self, sessions: &'a [Arc<IndexedSession>]) -> Found<'a> {
        let part_of_id = self.session.trim().to_lowercase();
        let part_of_owner = self.owner.trim().to_lowercase();
        let has = |name: &str, part: &str| part.is_empty() || name.to_lowercase().contains(part);
        let mut found: Vec<(&Session, Row<'_>)> = Vec::new();
        for indexed in sessions {
            let session = &indexed.session;
            if has(&session.id, &part_of_id)
                && has(session.owner.as_deref().unwrap_or_default(), &part_of_owner)
            {
                found.extend(
                    indexed
                        .rows()
                        .filter(|row| self.takes(*row))
                        .map(|row| (session, row)),
                );
            }
        }
        // Of turns with one time, the later in its session is then the first.
        found.reverse();
        found.sort_by_cached_key(|(_, row)| {
            let nanodollars = if self.order == Order::Cost {
                row.known_cost() * 1e9
            } else {
                0.0
            };
            Reverse((nanodollars as u64, row.time()))
        });
        let page = found
            .iter()
            .skip(self.page.saturating_mul(ROWS_PER_PAGE))
            .take(ROWS_PER_PAGE);
        Found {
            total: found.len(),
            pages: found.len().div_ceil(ROWS_PER_PAGE),
            rows: page
                .map(|(session, row)| row.view(&session.id, session.owner.as_deref()))
                .collect(),
            chart: Chart::of(found.iter().map(|(_, row)| *row), self.zone),
        }
    }

    fn takes(&self, row: Row<'_>) -> bool {
        self.from.is_none_or(|from| row.time() >= from)
            && self.to.is_none_or(|to| row.time() < to)
            && self.outcome.is_none_or(|outcome| row.fate() == outcome)
            && self.min_cost.is_none_or(|least| row.known_cost() >= least)
    }
}
