//! Google's Gemini protocol, with thinking and thought signatures.
//!
//! ```
//! use callspec_core::AgentBuilder;
//! use callspec_engine_gemini::GeminiEngine;
//! use callspec_dialect::Endpoint;
//!
//! let endpoint = Endpoint::new("https://generativelanguage.googleapis.com").api_key("your key");
//! let agent = AgentBuilder::new("Reader")
//!     .engine(GeminiEngine::new(endpoint)?)
//!     .model("gemini-3.5-flash-lite")
//!     .build()?;
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod decode;
mod encode;
mod grounding;
mod head;

use callspec_core::engine::{Completion, Engine, Request, Target};
use callspec_core::{BoxFuture, Prices, Result};
use callspec_dialect::Endpoint;
use callspec_dialect::{Api, Auth, Cloud, Offer};
use callspec_http::http::Uri;

/// Starts the id of a call that came without one, so that it is not sent back.
const LOCAL_ID_PREFIX: &str = "local_";

/// An engine for `generateContent` and `streamGenerateContent`.
#[derive(Debug, Clone)]
pub struct GeminiEngine {
    api: Api,
    target: Target,
    /// The path up to the model's name.
    models: &'static str,
}

impl GeminiEngine {
    /// An engine for the server at `endpoint`. It uses `v1beta`, unless the URL ends in a version.
    ///
    /// # Errors
    /// If the endpoint's URL, key or headers cannot be sent.
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        let mut api = Api::new(endpoint, "gemini", Auth::Header("x-goog-api-key"), &[])?;
        if api.has_segment("v1beta") || api.has_segment("v1") {
            api = api.cut_at_segment("models");
        }
        let has_version = ["/v1", "/v1beta", "/v1alpha", "/publishers/google"]
            .iter()
            .any(|end| api.ends_with(end));
        let models = match api.cloud() {
            _ if has_version => "/models",
            Some(Cloud::Vertex) => "/publishers/google/models",
            _ => "/v1beta/models",
        };
        Ok(Self {
            target: api.target("gemini", api.cloud()),
            models,
            api,
        })
    }

    fn uri(&self, request: &Request<'_>) -> Result<Uri> {
        let model = request.model().trim_start_matches("models/");
        let method = if request.stream() {
            "streamGenerateContent?alt=sse"
        } else {
            "generateContent"
        };
        self.api.model_uri(self.models, model, method)
    }
}

impl Engine for GeminiEngine {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let uri = self.uri(&request)?;
            let encode =
                |downloads: &mut _| encode::body(&request, &self.api, &self.target, downloads);
            let completion = self
                .api
                .exchange::<decode::Reply>(&uri, &self.target, &request, encode)
                .await?;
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
