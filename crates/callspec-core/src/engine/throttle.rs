use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};

use super::{Completion, Engine, Request};
use crate::{BoxFuture, Error, Result};

/// An engine that makes requests wait, in order, for a concurrency or rate limit. Clones share the
/// limits.
///
/// ```
/// # use callspec::prelude::*;
/// use callspec::engine::Throttle;
///
/// fn patient(clerk: &Agent) -> Result<Agent> {
///     let engine = Throttle::new(clerk.engine()).concurrency(8);
///     clerk.to_builder().engine(engine).model(clerk.model()).build()
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Throttle {
    engine: Arc<dyn Engine>,
    slots: Option<Arc<Semaphore>>,
    rate: Option<Arc<Rate>>,
}

struct Rate {
    requests: usize,
    period: Duration,
    recent: Mutex<VecDeque<Instant>>,
}

impl Throttle {
    /// Wraps `engine`, with no limit yet.
    pub fn new(engine: impl Engine) -> Self {
        Self {
            engine: Arc::new(engine),
            slots: None,
            rate: None,
        }
    }

    /// At most this many requests (at least one) are under way at once.
    pub fn concurrency(self, requests: usize) -> Self {
        Self {
            slots: Some(Arc::new(Semaphore::new(
                requests.clamp(1, Semaphore::MAX_PERMITS),
            ))),
            ..self
        }
    }

    /// At most this many requests (at least one) start in any `period`.
    pub fn rate(self, requests: usize, period: Duration) -> Self {
        Self {
            rate: Some(Arc::new(Rate {
                requests: requests.max(1),
                period,
                recent: Mutex::default(),
            })),
            ..self
        }
    }
}

impl Rate {
    async fn admit(&self) {
        // Sleeping under the lock is what keeps the waiters in order.
        let mut recent = self.recent.lock().await;
        if let Some(oldest) = recent.front().filter(|_| recent.len() >= self.requests) {
            sleep(self.period.saturating_sub(oldest.elapsed())).await;
            recent.pop_front();
        }
        recent.push_back(Instant::now());
    }
}

impl Engine for Throttle {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let _slot = match &self.slots {
                Some(slots) => Some(slots.acquire().await.map_err(Error::other)?),
                None => None,
            };
            if let Some(rate) = &self.rate {
                rate.admit().await;
            }
            self.engine.respond(request).await
        })
    }

    fn provider(&self) -> &str {
        self.engine.provider()
    }
}

impl fmt::Debug for Throttle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Throttle")
            .field("slots", &self.slots)
            .finish_non_exhaustive()
    }
}
