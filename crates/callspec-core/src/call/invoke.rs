//! Running a tool's code within its limits. An effect that loses its caller goes on in the
//! background.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::{Instrument, Span};

use super::ending::until_turn_ends;
use super::layers::innermost_chain;
use crate::error::{BoxError, ToolFailure};
use crate::layer::{Layer, Next, ToolRequest, ToolResponse};
use crate::tool::ToolErrorKind;
use crate::turn_context::Operation;
use crate::{BoxFuture, Error, Result, Scope, ToolCall, ToolResult, trace};

type Invoked = Result<ToolResponse, Failure>;

pub(super) struct Failure {
    pub(super) error: Error,
    pub(super) kind: FailureKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FailureKind {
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
    pub(super) fn for_model(&self) -> Option<String> {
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

pub(super) async fn invoke(
    request: &ToolRequest,
    scope: &Scope,
    operation: Option<&dyn Operation>,
) -> Invoked {
    let span = trace::tool(scope, request.call());
    let running = || within_timeout(request, run(request, scope, &span));
    let invoked = match (operation, &scope.0.turn) {
        (Some(operation), _) if request.definition().is_effect() => {
            Box::pin(run_effect(request, scope, &span, operation)).await
        }
        (Some(_), Some(turn)) => {
            until_turn_ends(&scope.0, || turn.has_running_step(), Box::pin(running())).await
        }
        _ => running().await,
    };
    if let Err(failure) = &invoked {
        trace::record_error(&span, &failure.error);
    }
    invoked
}

async fn run(request: &ToolRequest, scope: &Scope, span: &Span) -> Invoked {
    let call = request.call();
    let code = ToolCode {
        request,
        scope,
        span,
    };
    let running = AssertUnwindSafe(async {
        match scope.0.innermost_layers() {
            [] => code.run().await,
            layers => {
                Next::<ToolRequest>::new(&innermost_chain(layers, &code))
                    .run(request.clone())
                    .await
            }
        }
    });
    match scope
        .enter(running.catch_unwind())
        .instrument(span.clone())
        .await
    {
        Ok(returned) => returned.map_err(|cause| Failure::new(call, FailureKind::Returned, cause)),
        Err(panic) => Err(Failure::new(
            call,
            FailureKind::Panicked,
            Error::from_panic(panic),
        )),
    }
}

/// The tool itself, with the call that was let through.
struct ToolCode<'a> {
    request: &'a ToolRequest,
    scope: &'a Scope,
    span: &'a Span,
}

impl ToolCode<'_> {
    async fn run(&self) -> Result<ToolResponse> {
        let call = self.request.call();
        let returned = self.request.tool.run(call, self.scope).await;
        let mut response = match returned.map_err(|error| error.0) {
            Ok(output) => {
                trace::record_content(
                    self.scope,
                    self.span,
                    "gen_ai.tool.call.result",
                    &output.text,
                );
                let mut result = ToolResult::new(call, output.text);
                result.media = output.media;
                ToolResponse {
                    result,
                    transfer_to: output.transfer,
                }
            }
            Err(ToolErrorKind::ForModel(mistake)) => self.request.refuse(mistake),
            Err(ToolErrorKind::Fatal(cause)) => return Err(Error::other(cause)),
        };
        response
            .result
            .cut(self.request.definition().max_result_bytes);
        Ok(response)
    }
}

impl Layer for ToolCode<'_> {
    fn tool<'a>(
        &'a self,
        _: ToolRequest,
        _: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        Box::pin(self.run())
    }
}

async fn within_timeout(request: &ToolRequest, running: impl Future<Output = Invoked>) -> Invoked {
    let Some(limit) = request.definition().timeout else {
        return running.await;
    };
    Box::pin(timeout(limit, running)).await.unwrap_or_else(|_| {
        let cause = format!("it did not finish within {limit:?}");
        Err(Failure::new(
            request.call(),
            FailureKind::TimedOut(limit),
            cause,
        ))
    })
}

async fn run_effect(
    request: &ToolRequest,
    scope: &Scope,
    span: &Span,
    operation: &dyn Operation,
) -> Invoked {
    let definition = request.definition();
    let running = {
        let request = request.clone();
        let scope = scope.clone();
        let span = span.clone();
        async move { run(&request, &scope, &span).await }
    };
    // The tool's own timeout cancels it, in the background too, unless nothing can.
    let limit = definition.timeout.filter(|_| !definition.blocking);
    let mut guard = EffectGuard {
        running: Some(Box::pin(running)),
        deadline: limit.and_then(|limit| Instant::now().checked_add(limit)),
        scope,
        operation,
    };
    let polled = poll_fn(|cx| {
        guard
            .running
            .as_mut()
            .map_or(Poll::Pending, |it| it.poll_unpin(cx))
    });
    let invoked = within_timeout(request, polled).await;

    let has_timed_out = matches!(
        invoked,
        Err(Failure {
            kind: FailureKind::TimedOut(_),
            ..
        })
    );
    if !(has_timed_out && definition.blocking) {
        guard.running = None;
    }
    invoked
}

/// Hands an effect to its turn if it is dropped half way.
struct EffectGuard<'a> {
    running: Option<BoxFuture<'static, Invoked>>,
    deadline: Option<Instant>,
    scope: &'a Scope,
    operation: &'a dyn Operation,
}

impl Drop for EffectGuard<'_> {
    fn drop(&mut self) {
        let Some(running) = self.running.take() else {
            return;
        };
        let deadline = self.deadline;
        let rest = async move {
            let invoked = match deadline {
                Some(deadline) => timeout_at(deadline, running).await.ok()?,
                None => running.await,
            };
            invoked.ok().map(ToolResponse::into_output)
        };
        self.operation
            .finish_in_background(Box::pin(self.scope.run(rest)));
    }
}
