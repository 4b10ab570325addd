//! Keeps requests within the model's context, so that no session gets stuck and nothing is silently
//! forgotten.
//!
//! The facade's agents and all runners have a [`Compaction`] by default. Give your own to change
//! when it summarises, or how:
//!
//! ```
//! use callspec::prelude::*;
//! # use callspec::testkit::ScriptedEngine;
//! # let agent = |name| agent(name).engine(ScriptedEngine::new([]));
//!
//! let thrifty = Compaction::new().threshold(30_000).model("gpt-6-luna");
//! let clerk = agent("Clerk").model("gpt-5.2").compaction(thrifty).build()?;
//! # Ok::<(), Error>(())
//! ```

mod exchange;
mod lessons;
mod options;
mod pieces;
mod shorten;
mod summarise;
mod transcript;
mod trim;
mod view;
mod window;

use std::fmt;
use std::sync::Arc;

use callspec_core::engine::Engine;
use callspec_core::layer::{Layer, ModelRequest, ModelResponse, Next};
use callspec_core::{BoxFuture, Result};
use options::Options;

/// The layer that replaces the older part of a long conversation with a summary. Give it to
/// [`compaction`](callspec_core::layer::Layered::compaction), on an agent or a run.
///
/// A request holds the whole conversation until it would exceed the
/// [threshold](Compaction::threshold). The current message and the newest round of tools always
/// stay word for word.
#[derive(Clone, Default)]
#[must_use]
pub struct Compaction(Arc<Options>);

impl Compaction {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends every request as it is. One that is too large fails with a
    /// [`ContextOverflow`](callspec_core::error::ProviderErrorKind::ContextOverflow).
    pub fn off() -> Self {
        Self::new().with(|options| options.is_off = true)
    }

    /// Summarises when a request would exceed this many tokens; the default is 100,000. It never
    /// waits beyond three quarters of the model's window.
    pub fn threshold(self, tokens: u32) -> Self {
        self.with(|options| options.threshold = tokens.into())
    }

    /// The most tokens that the model takes. By default that comes from the table of models. A
    /// provider's refusal lowers it either way.
    pub fn window(self, tokens: u32) -> Self {
        self.with(|options| options.window = Some(tokens))
    }

    /// The most bytes of earlier attachments in a request, as they are sent; the default is 16 MiB.
    /// Beyond that the oldest give way to a note.
    pub fn attachment_bytes(self, bytes: u64) -> Self {
        self.with(|options| options.attachment_bytes = bytes)
    }

    /// Has this model write the summaries. By default the agent's own does, whose provider has the
    /// conversation in its cache.
    pub fn model(self, model: impl AsRef<str>) -> Self {
        self.with(|options| options.model = Some(model.as_ref().trim().to_owned()))
    }

    /// The engine for that [`model`](Compaction::model), if it is not the agent's.
    pub fn engine(self, engine: impl Engine) -> Self {
        self.with(|options| options.engine = Some(Arc::new(engine)))
    }

    /// What a summary is to hold, in place of the default request. A limit on its length is added.
    pub fn prompt(self, text: impl Into<String>) -> Self {
        self.with(|options| options.prompt = Some(text.into()))
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl Layer for Compaction {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        if self.0.is_off {
            return next.run(request);
        }
        exchange::send(&self.0, request, next)
    }
}

impl fmt::Debug for Compaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compaction")
            .field("threshold", &self.0.threshold)
            .field("window", &self.0.window)
            .finish_non_exhaustive()
    }
}
