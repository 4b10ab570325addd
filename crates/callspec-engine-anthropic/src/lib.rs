//! Anthropic's Messages protocol, with thinking and prompt caching.
//!
//! ```
//! use callspec_core::AgentBuilder;
//! use callspec_engine_anthropic::AnthropicEngine;
//! use callspec_dialect::Endpoint;
//!
//! let endpoint = Endpoint::new("https://api.anthropic.com").api_key("your key");
//! let agent = AgentBuilder::new("Writer")
//!     .engine(AnthropicEngine::new(endpoint)?)
//!     .model("claude-sonnet-4-5")
//!     .build()?;
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod decode;
mod encode;
mod head;

use callspec_core::engine::{Completion, Engine, Request, Target};
use callspec_core::{BoxFuture, Result};
use callspec_dialect::Endpoint;
use callspec_dialect::{Api, Auth, Offer};
use callspec_http::http::Uri;

const DIALECT: &str = "anthropic";

/// An engine for `/v1/messages`.
#[derive(Debug, Clone)]
pub struct AnthropicEngine {
    api: Api,
    uri: Uri,
    caching: bool,
    target: Target,
    /// Keeps the head of a request that has to go without thinking apart from the usual one.
    unthinking: Target,
}

impl AnthropicEngine {
    /// An engine for the server at `endpoint`, whose URL may or may not end in `/v1`.
    ///
    /// It speaks API version 2023-06-01, unless the endpoint has an `anthropic-version` header.
    ///
    /// # Errors
    /// If the endpoint's URL, key or headers cannot be sent.
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        let api = Api::new(
            endpoint,
            DIALECT,
            Auth::Header("x-api-key"),
            &[("anthropic-version", "2023-06-01")],
        )?;
        let path = if api.ends_with("/v1") {
            "/messages"
        } else {
            "/v1/messages"
        };
        let uri = api.uri(path)?;
        Ok(Self::assemble(api, uri, true))
    }

    /// Whether to have the provider cache each request's prefix. On by default.
    #[must_use]
    pub fn prompt_caching(self, enabled: bool) -> Self {
        Self::assemble(self.api, self.uri, enabled)
    }

    fn assemble(api: Api, uri: Uri, caching: bool) -> Self {
        let target_for = |may_think: bool| api.target(DIALECT, (caching, may_think));
        let target = target_for(true);
        let unthinking = target_for(false);
        Self {
            api,
            uri,
            caching,
            target,
            unthinking,
        }
    }
}

impl Engine for AnthropicEngine {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let encode = |_: &mut _| self.encode(&request);
            let completion = self
                .api
                .exchange::<decode::Reply>(&self.uri, &self.target, request, encode)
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
}
