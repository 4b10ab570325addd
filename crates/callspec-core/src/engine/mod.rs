//! The contract between the run loop and a model, and wrappers over it.

mod deltas;
mod fields;
pub use deltas::ANSWER_TOOL;
mod encode;
mod fallback;
mod rate;
mod request;
mod target;
mod throttle;

use std::sync::Arc;

pub use deltas::Deltas;
pub(crate) use deltas::{DeltaSink, hosted_call_event};
pub use fallback::Fallback;
pub use request::Request;
pub(crate) use request::{Instructions, Setup};
pub use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
pub use target::Target;
pub(crate) use target::{short_id, stable_hash};
pub use throttle::Throttle;

use crate::{BoxFuture, Item, Prices, Result, Usage};

/// Asks a model once. The model's name comes with each request, so one engine serves many agents.
#[diagnostic::on_unimplemented(
    note = "an engine needs one method: `respond`, returning `Box::pin(async move {{ .. }})`"
)]
pub trait Engine: Send + Sync + 'static {
    /// Sends `request` and gives the whole reply, passing text to [`Request::deltas`] as it
    /// arrives.
    ///
    /// The future is dropped to cancel. A reply that was cut off or refused is a [`Completion`],
    /// not an error.
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>>;

    /// The provider's name, for spans.
    fn provider(&self) -> &str {
        "custom"
    }

    /// The host that it sends its requests to, if it has just one. A key that was given for one
    /// host is never sent to another.
    fn host(&self) -> Option<&str> {
        None
    }

    /// What `model` costs here. Without prices, the [cost](Usage::cost) of its replies is unknown.
    /// An engine that wraps another should pass this on.
    fn prices(&self, model: &str) -> Option<Prices> {
        let _ = model;
        None
    }

    /// The most tokens of input that `model` takes here, if that is known. An engine that wraps
    /// another should pass this on.
    fn context_window(&self, model: &str) -> Option<u32> {
        let _ = model;
        None
    }
}

impl<E: Engine + ?Sized> Engine for Arc<E> {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        (**self).respond(request)
    }

    fn provider(&self) -> &str {
        (**self).provider()
    }

    fn host(&self) -> Option<&str> {
        (**self).host()
    }

    fn prices(&self, model: &str) -> Option<Prices> {
        (**self).prices(model)
    }

    fn context_window(&self, model: &str) -> Option<u32> {
        (**self).context_window(model)
    }
}

/// Asks `engine`, and gives the reply its cost.
pub(crate) async fn respond_with_cost(
    engine: &dyn Engine,
    request: Request<'_>,
) -> Result<Completion> {
    let mut completion = engine.respond(request).await?;
    // The reply of another model has been priced by whoever asked that.
    let prices = match completion.model {
        Some(_) => None,
        None => engine.prices(request.model()),
    };
    completion.usage.apply_prices(prices);
    Ok(completion)
}

/// A model's whole reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Completion {
    /// Its text, reasoning and tool calls.
    pub item: Item,
    /// Why it ended.
    pub finish: Finish,
    /// The provider's own word for that.
    pub finish_reason: Option<String>,
    /// What the model or its filter said in declining.
    pub refusal: Option<String>,
    /// Its tokens.
    pub usage: Usage,
    /// The model that answered, if it is another than the request named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Why a reply that calls no tool is no answer either. The model is told so, and asked again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaw: Option<String>,
    /// Whether it answers the request with which its call wrapped up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_last: bool,
}

impl Completion {
    /// A complete reply that used no tokens.
    pub fn new(item: Item) -> Self {
        Self {
            item,
            finish: Finish::Complete,
            finish_reason: None,
            refusal: None,
            usage: Usage::default(),
            model: None,
            flaw: None,
            is_last: false,
        }
    }
}

/// Why a reply ended. Tool calls are told by their presence, not by this.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model was done.
    Complete,
    /// It ran into a limit, or stopped for a reason that is not known here.
    Truncated,
    /// It, or a filter, declined.
    Refused,
}

/// What an agent's builder was told about where its model lives.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Route {
    /// The model's name, perhaps as `provider/model`.
    pub model: Option<String>,
    /// The provider's name.
    pub provider: Option<String>,
    /// The server's address.
    pub base_url: Option<String>,
    /// The key.
    pub api_key: Option<SecretString>,
}

/// Finds the engine for a [`Route`], and the model's name as that engine knows it.
pub type Resolver = Arc<dyn Fn(&Route) -> Result<(Arc<dyn Engine>, String)> + Send + Sync>;
