use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::rate::{Rate, Rates};
use super::{Completion, Engine, Request};
use crate::size::tokens_in;
use crate::{BoxFuture, Error, Prices, Result};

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
    requests: Option<Arc<Rate>>,
    tokens: Option<Arc<Rate>>,
}

impl Throttle {
    /// Wraps `engine`, with no limit yet.
    pub fn new(engine: impl Engine) -> Self {
        Self {
            engine: Arc::new(engine),
            slots: None,
            requests: None,
            tokens: None,
        }
    }

    /// At most this many requests (at least one) are under way at once.
    pub fn concurrency(self, requests: usize) -> Self {
        let slots = Semaphore::new(requests.clamp(1, Semaphore::MAX_PERMITS));
        Self {
            slots: Some(Arc::new(slots)),
            ..self
        }
    }

    /// At most this many requests (at least one) start in any `period`. Retries count.
    pub fn rate(self, requests: usize, period: Duration) -> Self {
        Self {
            requests: Some(Arc::new(Rate::new(requests as u64, period))),
            ..self
        }
    }

    /// A request waits while its tokens and those of the last `period` would be more than this.
    ///
    /// Its own are estimated from its text, and whatever more its reply reports is counted then. A
    /// request that is over the limit by itself goes alone.
    pub fn tokens(self, tokens: u64, period: Duration) -> Self {
        Self {
            tokens: Some(Arc::new(Rate::new(tokens, period))),
            ..self
        }
    }
}

impl Engine for Throttle {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let _slot = match &self.slots {
                Some(slots) => Some(slots.acquire().await.map_err(Error::other)?),
                None => None,
            };
            let mut estimate = 0;
            if let Some(tokens) = &self.tokens {
                estimate = estimate_tokens(&request);
                tokens.admit(estimate).await;
            }
            let mut rates = None;
            if let Some(rate) = &self.requests {
                rate.admit(1).await;
                rates = Some(Rates {
                    rate,
                    outer: request.rates,
                });
            }
            let rates = rates.as_ref().or(request.rates);
            let completion = self.engine.respond(Request { rates, ..request }).await?;
            if let Some(tokens) = &self.tokens {
                tokens.count(completion.usage.total_tokens().saturating_sub(estimate));
            }
            Ok(completion)
        })
    }

    fn provider(&self) -> &str {
        self.engine.provider()
    }

    fn host(&self) -> Option<&str> {
        self.engine.host()
    }

    fn context_window(&self, model: &str) -> Option<u32> {
        self.engine.context_window(model)
    }

    fn prices(&self, model: &str) -> Option<Prices> {
        self.engine.prices(model)
    }
}

fn estimate_tokens(request: &Request<'_>) -> u64 {
    tokens_in(request.instructions().len()) + request.history().estimated_tokens()
}

impl fmt::Debug for Throttle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Throttle")
            .field("slots", &self.slots)
            .finish_non_exhaustive()
    }
}
