mod commentary;
mod decode;
mod encode;
mod hosted;
mod output;

use callspec_core::engine::{Completion, Engine, Request, Target};
use callspec_core::{BoxFuture, Prices, Result};
use callspec_dialect::Endpoint;
use callspec_dialect::models::Rules;
use callspec_dialect::{Api, Fit, Offer};
use callspec_http::http::Uri;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// An engine for `/responses`. The history stays with the client: nothing is stored at the
/// provider.
#[derive(Debug, Clone)]
pub struct ResponsesEngine {
    api: Api,
    uri: Uri,
    target: Target,
}

/// The opaque data of each part: what it takes to replay its output item.
#[derive(Default, Serialize, Deserialize)]
struct Replay {
    /// How many items the reply had. Reasoning and ids go back only with all of them.
    of: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    phase: Option<String>,
    /// The whole item, for reasoning that can be replayed and for kinds that are not known here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    item: Option<Box<RawValue>>,
}

impl ResponsesEngine {
    /// An engine for the server at `endpoint`, whose URL usually ends in `/v1`.
    ///
    /// # Errors
    /// If the endpoint's URL, key or headers cannot be sent.
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        let (api, uri) = crate::wire::connect(endpoint, "/responses")?;
        Ok(Self {
            uri,
            target: api.target("openai-responses", ()),
            api,
        })
    }
}

impl Engine for ResponsesEngine {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let fit = Fit::new(request, self.api.model(request.model()), Rules::PERMISSIVE);
            let encode = |_: &mut _| encode::body(&request, &fit, &self.target);
            let mut completion = self
                .api
                .exchange::<decode::Reply>(&self.uri, &self.target, &request, encode)
                .await?;
            commentary::set_apart(&mut completion.item, request.output().is_some());
            if fit.lacks_force() {
                Offer::demand_call(&mut completion);
            }
            Ok(completion)
        })
    }

    fn provider(&self) -> &str {
        self.api.provider()
    }

    fn host(&self) -> Option<&str> {
        Some(self.api.host())
    }

    fn context_window(&self, model: &str) -> Option<u32> {
        self.api.model(model)?.context_window
    }

    fn prices(&self, model: &str) -> Option<Prices> {
        self.api.model(model)?.prices
    }
}
