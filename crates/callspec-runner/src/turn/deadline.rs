//! Keeping a turn's timeout when its store hangs, before the flow and after it.

use std::pin::pin;
use std::time::Duration;

use callspec_core::{Error, Result};
use tokio::time::{Instant, timeout_at};

use crate::signals::Signals;

/// What a store gets, however short the timeout or however little is left of it.
const TIME_FOR_STORE: Duration = Duration::from_secs(1);

/// Gives up on `opening` once it has taken `limit`. Waiting in line does not count.
pub(super) async fn open_within<T>(
    limit: Duration,
    signals: &Signals,
    opening: impl Future<Output = Result<T>>,
) -> Result<T> {
    let patience = limit.max(TIME_FOR_STORE);
    let mut opening = pin!(opening);
    let mut since = Instant::now();
    loop {
        let Some(deadline) = since.checked_add(patience) else {
            return opening.await;
        };
        if let Ok(opened) = timeout_at(deadline, &mut opening).await {
            return opened;
        }
        match signals.last_in_line() {
            Some(later) if later > since => since = later,
            _ => return Err(Error::Timeout(limit)),
        }
    }
}

/// Stops waiting for `closing`, which goes on by itself, soon after the turn's time is up.
pub(super) async fn close_within<T>(
    limit: Duration,
    started: Instant,
    claims_to_save: bool,
    closing: impl Future<Output = Result<T>>,
) -> Result<T> {
    let time_left = limit.saturating_sub(started.elapsed());
    let closed = tokio::time::timeout(time_left.saturating_add(TIME_FOR_STORE), closing).await;
    closed.unwrap_or_else(|_| match claims_to_save {
        true => Err(Error::CommitUnknown(Box::new(Error::Timeout(limit)))),
        false => Err(Error::Timeout(limit)),
    })
}
