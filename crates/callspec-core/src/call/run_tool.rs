//! Running a tool within its limits, and what becomes of its failures.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tracing::Instrument;

use super::run::Run;
use crate::budget::Meter;
use crate::error::{BoxError, ToolFailure};
use crate::layer::{Layer, Next, ToolRequest, ToolResponse};
use crate::tool::{ToolErrorKind, ToolOutput};
use crate::turn_context::{Ending, Operation, Output, Start, TurnContext};
use crate::{BoxFuture, Budget, Error, Result, Scope, ToolCall, ToolResult, trace};

/// Ends the chain with the tool itself, or with its result from an earlier run of the turn.
pub(super) struct RunTool<'a> {
    pub(super) run: &'a Run,
    pub(super) operation: Option<&'a dyn Operation>,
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
            let scope = if has_limits {
                self.scope_for(&request, self.run.frame().turn.clone()).0
            } else {
                self.run.scope.clone()
            };
            invoke(&request, &scope)
                .await
                .map_err(|failure| failure.error)
        })
    }
}

impl RunTool<'_> {
    async fn run_once(
        &self,
        request: &ToolRequest,
        operation: &dyn Operation,
    ) -> Result<ToolResponse> {
        let context = match operation.start().await {
            Start::Run(context) => context,
            Start::Replay { result, usage } => {
                self.run.meter.record_replayed(usage);
                let Output::Tool(result, transfer_to) = (*result)? else {
                    match operation.diverge("was no tool before").await {}
                };
                return Ok(ToolResponse {
                    result,
                    transfer_to,
                });
            }
        };
        let (scope, meter) = self.scope_for(request, Some(context));
        let invoked = invoke(request, &scope).await;
        let ending = match &invoked {
            Ok(response) => Ending::Output(Output::Tool(
                response.result.clone(),
                response.transfer_to.clone(),
            )),
            Err(failure) if failure.kind == FailureKind::Returned => Ending::Failed(&failure.error),
            Err(failure) => Ending::Interrupted(&failure.error),
        };
        operation.finish(ending, meter.usage_with_replays()).await;
        invoked.map_err(|failure| failure.error)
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
        (frame.into(), meter)
    }
}

struct Failure {
    error: Error,
    kind: FailureKind,
}

#[derive(PartialEq)]
enum FailureKind {
    Returned,
    Panicked,
    TimedOut(Duration),
}

impl Failure {
    /// The error of a call that the tool made keeps its type, so that a spent budget is still
    /// [`Error::Budget`].
    fn new(call: &ToolCall, kind: FailureKind, cause: impl Into<BoxError>) -> Self {
        let error = match Error::other(cause) {
            Error::Other(cause) => ToolFailure::new(&call.name, cause).into(),
            panic @ Error::Panicked(_) => ToolFailure::new(&call.name, panic).into(),
            nested => nested,
        };
        Self { error, kind }
    }

    /// What a model may be told of it, with none of the error's own text. `None` for a fault in the
    /// program, which no model can work around.
    fn for_model(&self) -> Option<String> {
        Some(match (&self.kind, &self.error) {
            (FailureKind::Panicked, _) | (_, Error::Config(_)) => return None,
            (FailureKind::TimedOut(limit), _) => format!(
                "The tool did not finish within {limit:?}. It may or may not have taken effect."
            ),
            (_, Error::MaxTurns(_) | Error::Budget(_)) => {
                "The tool reached its limit before it had an answer.".into()
            }
            _ => "The tool failed, and has no result.".into(),
        })
    }
}

async fn invoke(request: &ToolRequest, scope: &Scope) -> Result<ToolResponse, Failure> {
    let call = request.call();
    let definition = request.definition();
    let span = trace::tool(scope, call);
    let running = scope.enter(run_within_timeout(request, scope));
    let failure = match running.instrument(span.clone()).await {
        Ok(Ok(output)) => {
            trace::record_content(scope, &span, "gen_ai.tool.call.result", &output.text);
            let mut result = ToolResult::new(call, cut(output.text, definition.max_result_bytes));
            result.media = output.media;
            return Ok(ToolResponse {
                result,
                transfer_to: output.transfer,
            });
        }
        Ok(Err(mistake)) => return Ok(request.refuse(cut(mistake, definition.max_result_bytes))),
        Err(failure) => failure,
    };
    trace::record_error(&span, &failure.error);
    if definition.recoverable
        && let Some(notice) = failure.for_model()
    {
        // Nobody else will hear why.
        let error = &failure.error;
        tracing::warn!(tool = call.name, %error, "a tool failed, and its call goes on");
        return Ok(request.refuse(notice));
    }
    Err(failure)
}

/// The inner error is a mistake that the tool wants the model to hear of.
async fn run_within_timeout(
    request: &ToolRequest,
    scope: &Scope,
) -> Result<Result<ToolOutput, String>, Failure> {
    let call = request.call();
    let running = AssertUnwindSafe(async { request.tool.run(call, scope).await }).catch_unwind();
    let ended = match request.definition().timeout {
        None => running.await,
        Some(limit) => {
            let Ok(ended) = Box::pin(tokio::time::timeout(limit, running)).await else {
                let cause = format!("it did not finish within {limit:?}");
                return Err(Failure::new(call, FailureKind::TimedOut(limit), cause));
            };
            ended
        }
    };
    let returned = ended
        .map_err(|panic| Failure::new(call, FailureKind::Panicked, Error::from_panic(panic)))?;
    match returned.map_err(|error| error.0) {
        Ok(output) => Ok(Ok(output)),
        Err(ToolErrorKind::ForModel(mistake)) => Ok(Err(mistake)),
        Err(ToolErrorKind::Fatal(cause)) => Err(Failure::new(call, FailureKind::Returned, cause)),
    }
}

fn cut(text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }
    let kept = &text[..text.floor_char_boundary(limit)];
    format!(
        "{kept}\n[The result was cut: this is the first {} of its {} bytes.]",
        kept.len(),
        text.len()
    )
}
