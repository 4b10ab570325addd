use std::fmt;
use std::sync::Arc;

use super::{Completion, Engine, Request, respond_with_cost};
use crate::{BoxFuture, Error, Prices, Result};

/// An engine that tries others in order until one answers.
///
/// It moves on after any [`Error::Provider`], unless part of that reply was already shown. If all
/// fail, the error is the last one's.
///
/// ```
/// # use callspec::prelude::*;
/// use callspec::engine::Fallback;
///
/// fn sturdy(first: &Agent, second: &Agent) -> Result<Agent> {
///     let engine = Fallback::new(first.engine()).or(second.engine(), second.model());
///     first.to_builder().engine(engine).model(first.model()).build()
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Fallback {
    first: Arc<dyn Engine>,
    rest: Vec<(Arc<dyn Engine>, String)>,
}

impl Fallback {
    /// Starts with `engine`, which is asked for the agent's own model.
    pub fn new(engine: impl Engine) -> Self {
        Self {
            first: Arc::new(engine),
            rest: Vec::new(),
        }
    }

    /// Then asks `engine` for `model`.
    pub fn or(mut self, engine: impl Engine, model: impl Into<String>) -> Self {
        self.rest.push((Arc::new(engine), model.into()));
        self
    }
}

impl Engine for Fallback {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let mut result = respond_with_cost(&*self.first, request).await;
            for (engine, model) in &self.rest {
                match &result {
                    Err(Error::Provider(error)) if !request.deltas().shown() => {
                        tracing::warn!(
                            status = error.status,
                            code = error.code,
                            next = model,
                            "falling back"
                        );
                    }
                    _ => break,
                }
                request.wait_to_resend().await;
                result = respond_with_cost(&**engine, request.with_model(model)).await;
                if let Ok(completion) = &mut result {
                    completion.model.get_or_insert_with(|| model.clone());
                }
            }
            result
        })
    }

    fn provider(&self) -> &str {
        self.first.provider()
    }

    /// The smallest that is known, so that any of the models can take over.
    fn context_window(&self, model: &str) -> Option<u32> {
        let later = self.rest.iter();
        let later = later.filter_map(|(engine, model)| engine.context_window(model));
        later.chain(self.first.context_window(model)).min()
    }

    /// Those of the first engine, if every model that may answer has prices.
    fn prices(&self, model: &str) -> Option<Prices> {
        let mut prices = self.first.prices(model)?;
        for (engine, model) in &self.rest {
            let later = engine.prices(model)?;
            prices.web_search = later.web_search.and(prices.web_search);
            prices.other_hosted_call = later.other_hosted_call.and(prices.other_hosted_call);
        }
        Some(prices)
    }
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.rest.iter().map(|(_, model)| model))
            .finish()
    }
}
