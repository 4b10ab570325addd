//! Running the user's layers around a model request or a tool call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::run::Run;
use crate::layer::{
    Layer, ModelRequest, ModelResponse, Next, SharedLayer, ToolRequest, ToolResponse,
};
use crate::turn_context::{Operation, Section};
use crate::{BoxFuture, Result, Scope};

impl Run {
    /// The user's layers, outermost first.
    fn layers(&self) -> impl Iterator<Item = &SharedLayer> {
        let of_run = self
            .frame()
            .config()
            .map(|config| &config.layers[..])
            .unwrap_or_default();
        let running = &self.frame().options.running_layers;
        let all = of_run.iter().chain(self.agent.layers());
        all.filter(|layer| !running.iter().any(|running| Arc::ptr_eq(running, layer)))
    }

    pub(super) fn has_layers(&self) -> bool {
        self.layers().next().is_some()
    }

    /// The user's layers, each with the scope in which it runs around `operation`.
    pub(super) fn scoped_layers(
        &self,
        operation: Option<&dyn Operation>,
        is_aside: bool,
    ) -> Vec<ScopedLayer<'_>> {
        let scoped = self.layers().map(|layer| {
            let mut frame = self.frame().around(operation);
            if is_aside {
                frame.enter(Section::Aside);
            }
            frame.options.running_layers.push(layer.clone());
            ScopedLayer {
                layer: &**layer,
                scope: frame.into(),
            }
        });
        scoped.collect()
    }
}

/// The whole chain: the user's `layers`, and `last`, which answers.
pub(super) fn chain<'a>(layers: &'a [ScopedLayer<'_>], last: &'a dyn Layer) -> Vec<&'a dyn Layer> {
    let layers = layers.iter().map(|layer| layer as &dyn Layer);
    layers.chain([last]).collect()
}

/// The chain of the innermost `layers`.
pub(super) fn innermost_chain<'a>(
    layers: &'a [SharedLayer],
    last: &'a dyn Layer,
) -> Vec<&'a dyn Layer> {
    layers.iter().map(|layer| &**layer).chain([last]).collect()
}

pub(super) struct ScopedLayer<'a> {
    layer: &'a dyn Layer,
    scope: Scope,
}

impl Layer for ScopedLayer<'_> {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        let response = self.scope.run_sync(|| self.layer.model(request, next));
        Box::pin(self.scope.enter(response))
    }

    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        let response = self.scope.run_sync(|| self.layer.tool(request, next));
        Box::pin(self.scope.enter(response))
    }
}

/// Gives each time that layers pass one request on an operation of its own.
///
/// The first is begun before any layer runs. Its place in the turn thus depends neither on which
/// layers there are, nor on how long they take.
pub(super) struct Attempts {
    first: Option<Box<dyn Operation>>,
    is_first_taken: AtomicBool,
}

impl Attempts {
    pub(super) fn new(first: Option<Box<dyn Operation>>) -> Self {
        Self {
            first,
            is_first_taken: AtomicBool::new(false),
        }
    }

    pub(super) fn first(&self) -> Option<&dyn Operation> {
        self.first.as_deref()
    }

    /// The operation for a later attempt. `None` the first time, which uses
    /// [`first`](Attempts::first).
    pub(super) fn begin_retry(&self) -> Option<Box<dyn Operation>> {
        let is_retry = self.is_first_taken.swap(true, Relaxed);
        Some(self.first().filter(|_| is_retry)?.next_attempt())
    }
}
