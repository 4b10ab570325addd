use std::time::{Duration, SystemTime};

use callspec_core::error::{ProviderError, ProviderErrorKind};
use http::HeaderMap;

use callspec_http::Limits;

/// A server that asks for a longer wait gets none: the caller hears of it instead.
const LONGEST_SERVER_DELAY: Duration = Duration::from_secs(120);
/// A server that closes each connection after a few requests may turn one away many times.
const MAX_RESENDS: u32 = 64;
const PAUSE_PER_RESEND: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Retry {
    retries: u32,
    resends: u32,
}

impl Retry {
    /// How long to wait before trying again, if at all.
    pub(crate) fn after(
        &mut self,
        error: &ProviderError,
        was_unsent: bool,
        limits: &Limits,
    ) -> Option<Duration> {
        // Any other request may have been billed, so sending it again counts as a retry.
        if was_unsent && self.resends < MAX_RESENDS {
            let pause = PAUSE_PER_RESEND * self.resends;
            self.resends += 1;
            return Some(pause);
        }
        if error.kind != ProviderErrorKind::Unavailable || self.retries >= limits.retries {
            return None;
        }
        let backoff = limits
            .first_backoff
            .saturating_mul(1 << self.retries.min(4));
        self.retries += 1;
        match error.retry_after {
            Some(delay) => (delay <= LONGEST_SERVER_DELAY).then_some(delay),
            None => Some(backoff - backoff / 1024 * fastrand::u32(..256)),
        }
    }
}

pub(crate) fn delay_in(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let until = |date| {
        Some(
            httpdate::parse_http_date(date)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    let millis = header("retry-after-ms")
        .and_then(seconds)
        .map(|delay| delay / 1000);
    millis
        .or_else(|| header("retry-after").and_then(|value| seconds(value).or_else(|| until(value))))
}

/// `None` for a negative number or none at all.
pub(crate) fn seconds(text: &str) -> Option<Duration> {
    let seconds = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|seconds| *seconds >= 0.0)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
