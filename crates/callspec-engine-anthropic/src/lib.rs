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
//!     .model("claude-sonnet-5-6")
//!     .build()?;
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod block;
mod decode;
mod encode;
mod head;
mod hosted_pairs;

use std::borrow::Cow;

use callspec_core::engine::{Completion, Deltas, Engine, Request, Target};
use callspec_core::{BoxFuture, Part, Prices, Result};
use callspec_dialect::{Api, Auth, Cloud, Endpoint, Offer};
use callspec_http::http::Uri;
use decode::PARAGRAPH_BREAK;
use head::Plan;

const DIALECT: &str = "anthropic";
/// Lets a request say what becomes of a thinking block that no longer fits.
const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";
/// The provider pauses a long run of its own tools. After this many pauses it counts as cut off.
const MAX_PAUSES: usize = 8;

/// An engine for `/v1/messages`.
#[derive(Debug, Clone)]
pub struct AnthropicEngine {
    api: Api,
    api_with_binding: Api,
    /// `None` on Vertex AI, whose paths name the model.
    uri: Option<Uri>,
    caching: bool,
    target: Target,
    /// Keeps what is encoded for a request that has to go without thinking apart from the usual.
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
        let version = ("anthropic-version", "2023-06-01");
        let api = Api::new(endpoint, DIALECT, Auth::Header("x-api-key"), &[version])?;
        let path = match api.cloud() {
            Some(Cloud::Vertex) => None,
            _ if api.ends_with("/v1") => Some("/messages"),
            Some(Cloud::Bedrock) if !api.has_segment("anthropic") => Some("/anthropic/v1/messages"),
            _ => Some("/v1/messages"),
        };
        Ok(Self {
            uri: path.map(|path| api.uri(path)).transpose()?,
            caching: true,
            target: target(&api, true, true),
            unthinking: target(&api, true, false),
            api_with_binding: api.clone().with_listed("anthropic-beta", BINDING_BETA)?,
            api,
        })
    }

    /// Whether to have the provider cache each request's prefix. On by default.
    #[must_use]
    pub fn prompt_caching(self, caching: bool) -> Self {
        Self {
            caching,
            target: target(&self.api, caching, true),
            unthinking: target(&self.api, caching, false),
            ..self
        }
    }

    fn vertex_uri(&self, model: &str, is_streamed: bool) -> Result<Uri> {
        let method = if is_streamed {
            "streamRawPredict"
        } else {
            "rawPredict"
        };
        self.api
            .model_uri("/publishers/anthropic/models", model, method)
    }
}

fn target(api: &Api, caching: bool, may_think: bool) -> Target {
    api.target(DIALECT, (caching, may_think, api.cloud()))
}

/// For a reply that is paused amid its hosted calls.
fn end_paragraph(start: &mut Completion, deltas: &Deltas) {
    let text = start.item.text();
    if !text.is_empty() && !text.ends_with(PARAGRAPH_BREAK) {
        start.item.parts.push(Part::text(PARAGRAPH_BREAK));
        deltas.text(PARAGRAPH_BREAK);
    }
}

/// Adds the rest of a reply that was paused to its start.
fn join(mut start: Completion, mut rest: Completion) -> Completion {
    let offset = start.item.text().len();
    for part in &mut rest.item.parts {
        if let Part::Citation(citation) = part
            && let Some(span) = &mut citation.span
        {
            *span = span.start + offset..span.end + offset;
        }
    }
    start.item.parts.append(&mut rest.item.parts);
    rest.item.parts = start.item.parts;
    rest.usage += start.usage;
    rest
}

impl Engine for AnthropicEngine {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let model = self.api.model(request.model());
            let plan = Plan::new(self, request, model);
            let api = if plan.binds_thinking() {
                &self.api_with_binding
            } else {
                &self.api
            };
            let uri = match &self.uri {
                Some(uri) => Cow::Borrowed(uri),
                None => Cow::Owned(self.vertex_uri(request.model(), plan.is_streamed())?),
            };
            let prices = model.and_then(|model| model.prices);
            let mut paused: Option<Box<Completion>> = None;
            let mut container = None;
            let mut pauses = 0;
            loop {
                let start = paused.as_ref().map(|paused| &paused.item);
                let encode = |_: &mut _| self.encode(&request, &plan, start, container.as_ref());
                let mut completion = api
                    .exchange::<decode::Reply>(&uri, &self.target, &request, encode)
                    .await?;
                completion.usage.apply_prices(prices);
                let pause = decode::take_pause(&mut completion);
                if let Some(start) = paused {
                    completion = join(*start, completion);
                }
                let Some(pause) = pause.filter(|_| pauses < MAX_PAUSES) else {
                    if plan.fit.lacks_force() {
                        Offer::demand_call(&mut completion);
                    }
                    return Ok(Offer::adopt_answer(&request, completion));
                };
                end_paragraph(&mut completion, request.deltas());
                container = pause.container.or(container);
                pauses += 1;
                paused = Some(Box::new(completion));
                Box::pin(request.wait_to_resend()).await;
            }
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
