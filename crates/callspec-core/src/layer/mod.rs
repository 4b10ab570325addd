//! Code that wraps each model request and each tool call.
//!
//! A [`Layer`] is given a request and [`Next`], the rest of the chain. It may change the request,
//! pass it on any number of times, change the response, or answer by itself. The common cases need
//! only a closure: see [`Layered`].
//!
//! ```
//! use callspec::prelude::*;
//! # use callspec::testkit::{ScriptedEngine, Step};
//! # let engine = ScriptedEngine::new([Step::text("Done.")]);
//!
//! let coder = agent("Coder")
//! #   .engine(engine)
//!     .before_model(async |request, scope| {
//!         if scope.usage().requests > 20 {
//!             request.retain_tools(|tool| tool.name != "search");
//!         }
//!         Ok(())
//!     })
//!     .build()?;
//! # assert_eq!(coder.call("Go").blocking()?, "Done.");
//! # Ok::<(), Error>(())
//! ```
//!
//! # Order
//!
//! A request passes the layers of the runner's [`RunConfig`](crate::RunConfig), then the turn's,
//! the call's and the agent's, each in the order in which they were added. The response comes back
//! the other way. The layer for [compaction](Layered::compaction) comes before them all.
//!
//! Budgets, tool guardrails, approval and hooks come after all layers, so they see what is really
//! sent or run. Output guardrails see the answer as the layers left it.

mod abridger;
mod closures;
mod model;
mod serialize;
mod size;
mod tool;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use abridger::Abridger;
pub use closures::{EditFn, Layered, SendEditFn};
pub(crate) use model::Binding;
pub use model::{ModelRequest, ModelResponse};
pub use tool::{ToolRequest, ToolResponse};

pub use crate::checkpoint::{Checkpoint, Prefixes};
use crate::{BoxFuture, Error, Result};

/// Wraps model requests, tool calls or both.
///
/// [`Scope::current`](crate::Scope::current) works inside. A layer may call agents, and those calls
/// skip it. When a turn is resumed its layers run again, and `next` answers from the journal.
///
/// ```
/// use callspec::BoxFuture;
/// use callspec::layer::{Layer, ModelRequest, ModelResponse, Next};
/// use callspec::prelude::*;
///
/// /// Asks a larger model when the agent's own is unavailable.
/// struct Escalate;
///
/// impl Layer for Escalate {
///     fn model<'a>(
///         &'a self,
///         mut request: ModelRequest,
///         next: Next<'a, ModelRequest>,
///     ) -> BoxFuture<'a, Result<ModelResponse>> {
///         Box::pin(async move {
///             match next.run(request.clone()).await {
///                 Err(error) if error.is_retryable() => {
///                     request.set_model("house-large");
///                     next.run(request).await
///                 }
///                 result => result,
///             }
///         })
///     }
/// }
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::fail("busy"), Step::text("Hello.")]);
/// # let agent = |name| agent(name).engine(engine.clone());
///
/// let clerk = agent("Clerk").model("house-small").layer(Escalate).build()?;
/// # assert_eq!(clerk.call("Hi").blocking()?, "Hello.");
/// # assert_eq!(engine.sent()[1].model, "house-large");
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    note = "for a closure, use `before_model`, `after_model`, `before_tool` or `after_tool`"
)]
pub trait Layer: Send + Sync {
    /// Handles one request to a model. By default it passes the request on.
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        next.run(request)
    }

    /// Handles one call of a tool. By default it passes the call on.
    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        next.run(request)
    }
}

impl<L: Layer + ?Sized> Layer for Arc<L> {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        (**self).model(request, next)
    }

    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        (**self).tool(request, next)
    }
}

pub(crate) type SharedLayer = Arc<dyn Layer>;

/// The layers that come after this one, and then the model or the tool. It is `Copy`, so it can be
/// run more than once.
pub struct Next<'a, R> {
    /// The last of them answers by itself.
    layers: &'a [&'a dyn Layer],
    request: PhantomData<fn(R)>,
}

impl<'a, R> Next<'a, R> {
    pub(crate) fn new(layers: &'a [&'a dyn Layer]) -> Self {
        Self {
            layers,
            request: PhantomData,
        }
    }

    fn advance<T>(
        self,
        run: impl FnOnce(&'a dyn Layer, Self) -> BoxFuture<'a, Result<T>>,
    ) -> BoxFuture<'a, Result<T>> {
        match self.layers.split_first() {
            Some((layer, rest)) => run(*layer, Self::new(rest)),
            None => Box::pin(async { Err(Error::Config("no layer answered the request".into())) }),
        }
    }
}

impl<'a> Next<'a, ModelRequest> {
    /// Passes the request on. Each time counts as one request towards usage and budgets.
    pub fn run(self, request: ModelRequest) -> BoxFuture<'a, Result<ModelResponse>> {
        self.advance(|layer, next| layer.model(request, next))
    }
}

impl<'a> Next<'a, ToolRequest> {
    /// Passes the call on. Each time needs an approval of its own, if the tool needs any.
    pub fn run(self, request: ToolRequest) -> BoxFuture<'a, Result<ToolResponse>> {
        self.advance(|layer, next| layer.tool(request, next))
    }
}

impl<R> Clone for Next<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Next<'_, R> {}

impl<R> fmt::Debug for Next<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
