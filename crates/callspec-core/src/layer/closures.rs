//! Layers that are made of one closure.

use super::{Layer, ModelRequest, ModelResponse, Next, ToolRequest, ToolResponse};
use crate::engine::Completion;
use crate::{BoxFuture, Result, Scope, ToolResult};

/// Adds layers to an [`AgentBuilder`](crate::AgentBuilder) or a [`RunConfig`](crate::RunConfig).
///
/// Each closure is a layer of its own, in the [order](crate::layer#order) in which it was added.
/// Its error fails the call.
pub trait Layered: Sized {
    /// Adds a layer.
    #[must_use]
    fn layer(self, layer: impl Layer + 'static) -> Self;

    /// Sets the one layer that keeps requests within the model's context, such as the facade's
    /// `Compaction`. It comes before all others, and a run's replaces an agent's.
    #[must_use]
    fn compaction(self, layer: impl Layer + 'static) -> Self;

    /// Lets `edit` change each request before the model gets it.
    #[must_use]
    fn before_model(
        self,
        edit: impl AsyncFn(&mut ModelRequest, &Scope) -> Result<()> + EditFn<ModelRequest>,
    ) -> Self {
        self.layer(BeforeModel(edit))
    }

    /// Lets `edit` change each reply before anyone sees it. A streamed call then sends each reply's
    /// text in one piece.
    #[must_use]
    fn after_model(
        self,
        edit: impl AsyncFn(&mut Completion, &Scope) -> Result<()> + EditFn<Completion>,
    ) -> Self {
        self.layer(AfterModel(edit))
    }

    /// Lets `edit` change each tool call's arguments before they are checked, approved and run.
    #[must_use]
    fn before_tool(
        self,
        edit: impl AsyncFn(&mut ToolRequest, &Scope) -> Result<()> + EditFn<ToolRequest>,
    ) -> Self {
        self.layer(BeforeTool(edit))
    }

    /// Lets `edit` change each tool's result before the model, the history or an event has it.
    #[must_use]
    fn after_tool(
        self,
        edit: impl AsyncFn(&mut ToolResult, &Scope) -> Result<()> + EditFn<ToolResult>,
    ) -> Self {
        self.layer(AfterTool(edit))
    }
}

/// An async closure or function that changes a `T`. It is cloned for each use, so put what it
/// captures in an `Arc` if that is large or not `Clone`.
pub trait EditFn<T: 'static>: for<'a> SendEditFn<'a, T> + Clone + Send + Sync + 'static {}

impl<T: 'static, F> EditFn<T> for F where
    F: for<'a> SendEditFn<'a, T> + Clone + Send + Sync + 'static
{
}

/// The part of [`EditFn`] that says that its future is `Send`, which `AsyncFn` cannot.
pub trait SendEditFn<'a, T: 'a> {
    /// Calls it.
    fn edit(self, value: &'a mut T, scope: &'a Scope) -> BoxFuture<'a, Result<()>>;
}

impl<'a, T: 'a, F, Fut> SendEditFn<'a, T> for F
where
    F: FnOnce(&'a mut T, &'a Scope) -> Fut,
    Fut: Future<Output = Result<()>> + Send + 'a,
{
    fn edit(self, value: &'a mut T, scope: &'a Scope) -> BoxFuture<'a, Result<()>> {
        Box::pin(self(value, scope))
    }
}

struct BeforeModel<F>(F);

impl<F: EditFn<ModelRequest>> Layer for BeforeModel<F> {
    fn model<'a>(
        &'a self,
        mut request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        Box::pin(async move {
            self.0.clone().edit(&mut request, &Scope::current()).await?;
            next.run(request).await
        })
    }
}

struct AfterModel<F>(F);

impl<F: EditFn<Completion>> Layer for AfterModel<F> {
    fn model<'a>(
        &'a self,
        mut request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        Box::pin(async move {
            request.hold_back_text();
            let mut response = next.run(request).await?;
            self.0
                .clone()
                .edit(&mut response.completion, &Scope::current())
                .await?;
            Ok(response)
        })
    }
}

struct BeforeTool<F>(F);

impl<F: EditFn<ToolRequest>> Layer for BeforeTool<F> {
    fn tool<'a>(
        &'a self,
        mut request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        Box::pin(async move {
            self.0.clone().edit(&mut request, &Scope::current()).await?;
            next.run(request).await
        })
    }
}

struct AfterTool<F>(F);

impl<F: EditFn<ToolResult>> Layer for AfterTool<F> {
    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        Box::pin(async move {
            let mut response = next.run(request).await?;
            self.0
                .clone()
                .edit(&mut response.result, &Scope::current())
                .await?;
            Ok(response)
        })
    }
}
