//! Running the layer that keeps requests within the model's context.
//!
//! What that layer does depends on what its process has learned, so it may differ between two runs
//! of a turn. The journal must not: it gets only the agent's own requests, and any error with which
//! the layer ends. Summaries are kept as checkpoints instead.

use std::sync::Mutex;

use callspec_util::lock;
use futures_util::FutureExt;

use super::model::Sender;
use super::run::Run;
use crate::error::id::ErrorId;
use crate::layer::{Layer, ModelRequest, ModelResponse, Next, SharedLayer};
use crate::turn_context::{Ending, Start};
use crate::{BoxFuture, Error, Result, Usage};

impl Run {
    pub(super) fn compaction(&self) -> Option<&SharedLayer> {
        let frame = self.frame();
        let of_run = frame.config().and_then(|config| config.compaction.as_ref());
        of_run
            .or(self.agent.compaction())
            .or(frame.options.default_compaction.as_ref())
    }
}

/// Takes the requests that come out of the layer.
pub(super) struct Compacted<'a> {
    sender: &'a Sender<'a>,
    /// The message of the error that the journal has for the newest attempt.
    journalled_error: Mutex<Option<String>>,
}

impl<'a> Compacted<'a> {
    pub(super) fn new(sender: &'a Sender<'a>) -> Self {
        Self {
            sender,
            journalled_error: Mutex::default(),
        }
    }

    pub(super) async fn send(
        &self,
        layer: &dyn Layer,
        request: &ModelRequest,
    ) -> Result<ModelResponse> {
        let rest: [&dyn Layer; 1] = [self];
        let error = match layer.model(request.clone(), Next::new(&rest)).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        Err(Box::pin(self.journal(error)).await)
    }

    /// Notes an error of the layer's own as one more attempt, for a flow that catches it.
    async fn journal(&self, error: Error) -> Error {
        if *lock(&self.journalled_error) == Some(error.to_string()) {
            return error;
        }
        let attempts = &self.sender.attempts;
        let retry = attempts.begin_retry();
        let Some(operation) = retry.as_deref().or(attempts.first()) else {
            return error;
        };
        if let Start::Replay { result, .. } = operation.start().await {
            return result.err().unwrap_or(error);
        }
        let error = ErrorId::attach(error);
        operation
            .finish(Ending::Failed(&error), Usage::default())
            .await;
        error
    }

    async fn send_aside(&self, request: ModelRequest) -> Result<ModelResponse> {
        *lock(&self.journalled_error) = None;
        let response = self.sender.for_aside().through_layers(request).await?;
        let mut spent = lock(&self.sender.spent_aside);
        *spent += response.completion.usage.tokens_only();
        *spent += Usage::one_request();
        Ok(response)
    }
}

impl Layer for Compacted<'_> {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        _: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        if request.is_aside {
            return Box::pin(self.send_aside(request));
        }
        Box::pin(self.sender.through_layers(request).inspect(|result| {
            *lock(&self.journalled_error) = result.as_ref().err().map(Error::to_string);
        }))
    }
}
