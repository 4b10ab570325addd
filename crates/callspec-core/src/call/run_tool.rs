//! Running a tool, unless the journal or the session's effects have its result.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use callspec_util::lock;

use super::invoke::{Failure, FailureKind, invoke};
use super::round::Progress;
use super::run::Run;
use crate::budget::Meter;
use crate::effect::describe_time;
use crate::layer::{Layer, Next, ToolRequest, ToolResponse};
use crate::turn_context::{Ending, Operation, Output, Start, TurnContext};
use crate::{BoxFuture, Budget, Error, Result, Scope};

/// Ends the chain with the tool itself, or with its result from an earlier run of the turn.
pub(super) struct RunTool<'a> {
    pub(super) run: &'a Run,
    pub(super) operation: Option<&'a dyn Operation>,
    pub(super) progress: &'a Mutex<Progress>,
}

impl Layer for RunTool<'_> {
    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        _: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        Box::pin(async move {
            if let Some(operation) = self.operation {
                return self.run_once(&request, operation).await;
            }
            let definition = request.definition();
            let has_limits = definition.max_turns.is_some() || definition.budget != Budget::new();
            let scope = if has_limits || self.run.frame().audience.sees_content() {
                self.scope_for(&request, self.run.frame().turn.clone()).0
            } else {
                self.run.scope.clone()
            };
            lock(self.progress).has_started = true;
            invoke(&request, &scope, None)
                .await
                .or_else(|failure| self.recover(&request, failure))
        })
    }
}

impl RunTool<'_> {
    async fn run_once(
        &self,
        request: &ToolRequest,
        operation: &dyn Operation,
    ) -> Result<ToolResponse> {
        let mut recalled_from = None;
        let output = match operation.start().await {
            Start::Run(context) => return self.run_now(request, operation, context).await,
            Start::Replay { result, usage } => {
                self.run.meter.record_replayed(usage);
                (*result)?
            }
            Start::Recalled {
                output: None,
                started_at,
            } => return Ok(request.refuse(warning(started_at))),
            Start::Recalled {
                output: Some(output),
                started_at,
            } => {
                recalled_from = Some(started_at);
                *output
            }
        };
        let Output::Tool(mut result, transfer_to) = output else {
            match operation.diverge("was no tool before").await {}
        };
        lock(self.progress).recalled_from = recalled_from;
        result.call_id.clone_from(&request.call().id);
        Ok(ToolResponse {
            result,
            transfer_to,
        })
    }

    async fn run_now(
        &self,
        request: &ToolRequest,
        operation: &dyn Operation,
        context: Arc<dyn TurnContext>,
    ) -> Result<ToolResponse> {
        {
            let mut progress = lock(self.progress);
            progress.has_started = true;
            progress.recalled_from = None;
        }
        let (scope, meter) = self.scope_for(request, Some(context));
        let invoked = invoke(request, &scope, Some(operation)).await;

        let failure_kind = invoked.as_ref().err().map(|failure| failure.kind);
        let was_interrupted = failure_kind != Some(FailureKind::Returned);
        let result = invoked.or_else(|failure| self.recover(request, failure));
        let ending = match &result {
            Ok(response) if failure_kind.is_none() => {
                Ending::Output(response.clone().into_output())
            }
            Ok(response) => Ending::Recovered {
                output: response.clone().into_output(),
                was_interrupted,
            },
            Err(error) if was_interrupted => Ending::Interrupted(error),
            Err(error) => Ending::Failed(error),
        };
        operation.finish(ending, meter.usage_with_replays()).await;
        result
    }

    /// A scope with the tool's own limits, and what counts the calls that are made in it.
    fn scope_for(
        &self,
        request: &ToolRequest,
        turn: Option<Arc<dyn TurnContext>>,
    ) -> (Scope, Arc<Meter>) {
        let definition = request.definition();
        let meter = Meter::for_work(definition.budget, Some(self.run.meter.clone()));
        let mut frame = self.run.frame().clone();
        frame.turn = turn;
        frame.meter = Some(meter.clone());
        frame.options.max_turns = definition.max_turns;
        let is_watched = frame.audience.sees_content();
        frame.options.tool_call = is_watched.then(|| request.call().id.as_str().into());
        (frame.into(), meter)
    }

    /// Tells the model of the failure, if the tool allows that or the call is to wrap up.
    fn recover(&self, request: &ToolRequest, failure: Failure) -> Result<ToolResponse> {
        let is_at_limit = self.run.wraps_up() && matches!(failure.error, Error::Budget(_));
        match failure.for_model() {
            Some(notice) if request.definition().recoverable || is_at_limit => {
                // Nobody else will hear why.
                let tool = &request.call().name;
                let error = &failure.error;
                tracing::warn!(tool, %error, "a tool failed, and its call goes on");
                Ok(request.refuse(notice))
            }
            _ => Err(failure.error),
        }
    }
}

/// What a model is told of a call that was made before, with an outcome that nobody knows.
fn warning(started_at: SystemTime) -> String {
    format!(
        "Not run: this call was already started on {}, and its outcome is unknown. It may or may \
         not have taken effect. Call it once more only if it should be run anyway.",
        describe_time(started_at)
    )
}
