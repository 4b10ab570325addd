//! A limit on how much may start in any period.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use callspec_util::lock;
use tokio::time::{Instant, sleep};

pub(crate) struct Rate {
    limit: u64,
    period: Duration,
    /// Held while sleeping, which keeps the waiters in order.
    line: tokio::sync::Mutex<()>,
    window: Mutex<Window>,
}

/// What was counted within the last period, oldest first.
#[derive(Default)]
struct Window {
    entries: VecDeque<(Instant, u64)>,
    total: u128,
}

impl Rate {
    pub(super) fn new(limit: u64, period: Duration) -> Self {
        Self {
            limit,
            period,
            line: tokio::sync::Mutex::default(),
            window: Mutex::default(),
        }
    }

    /// Waits until `amount` fits, or nothing else is counted, and then counts it.
    pub(super) async fn admit(&self, amount: u64) {
        let _first_in_line = self.line.lock().await;
        while let Some(wait) = self.wait_for(amount) {
            sleep(wait).await;
        }
        self.count(amount);
    }

    pub(super) fn count(&self, amount: u64) {
        let mut window = lock(&self.window);
        window.entries.push_back((Instant::now(), amount));
        window.total += u128::from(amount);
    }

    /// How long until the oldest entry expires, unless there is room now.
    fn wait_for(&self, amount: u64) -> Option<Duration> {
        let mut window = lock(&self.window);
        while let Some((_, expired)) = window
            .entries
            .pop_front_if(|(time, _)| time.elapsed() >= self.period)
        {
            window.total -= u128::from(expired);
        }
        let (oldest, _) = window.entries.front()?;
        let is_full = window.total + u128::from(amount) > u128::from(self.limit);
        is_full.then(|| self.period.saturating_sub(oldest.elapsed()))
    }
}

/// The request rates of the throttles around an engine, innermost first.
pub(crate) struct Rates<'a> {
    pub(super) rate: &'a Rate,
    pub(super) outer: Option<&'a Rates<'a>>,
}
