mod content;
mod decode;
mod encode;
mod preamble;
mod quirks;
mod thought;
mod wrapping;

use callspec_core::engine::{Completion, Engine, Request, Target};
use callspec_core::{BoxFuture, Prices, Result};
use callspec_dialect::Endpoint;
use callspec_dialect::{Api, Offer};
use callspec_http::http::Uri;
pub use quirks::Quirks;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// An engine for `/chat/completions`.
#[derive(Debug, Clone)]
pub struct ChatEngine {
    api: Api,
    uri: Uri,
    target: Target,
    quirks: Quirks,
}

/// What a server may want back with its message, kept as the opaque data of the reasoning part.
#[derive(Default, Serialize, Deserialize)]
struct Echo {
    /// The reasoning came as `reasoning_content`. Servers that call it `reasoning` may refuse it
    /// back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    reasoning_content: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<Map<String, Value>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    extra_content: Option<Box<RawValue>>,
}

impl ChatEngine {
    /// An engine for the server at `endpoint`, whose URL usually ends in `/v1`.
    ///
    /// # Errors
    /// If the endpoint's URL, key or headers cannot be sent.
    pub fn new(endpoint: Endpoint, quirks: Quirks) -> Result<Self> {
        let (api, uri) = crate::wire::connect(endpoint, "/chat/completions")?;
        Ok(Self {
            uri,
            target: api.target("openai-chat", quirks),
            api,
            quirks,
        })
    }
}

impl Engine for ChatEngine {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let fit = self.fit(request)?;
            let encode = |downloads: &mut _| self.encode(&request, &fit, downloads);
            let mut completion = self
                .api
                .exchange::<decode::Reply>(&self.uri, &self.target, &request, encode)
                .await?;
            if self.quirks.reasoning_billed_apart {
                let usage = &mut completion.usage;
                usage.output_tokens = usage.output_tokens.saturating_add(usage.reasoning_tokens);
            }
            if fit.lacks_force() {
                Offer::demand_call(&mut completion);
            }
            Ok(Offer::adopt_answer(&request, completion))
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
