//! The way of one call to its tool: through the user's layers, guardrails, approval and hooks.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tracing::Instrument;

use super::hooks::RunHooks;
use super::layers::{Attempts, chain};
use super::run::Run;
use super::tools::call_event;
use crate::budget::Meter;
use crate::error::{BoxError, ToolFailure};
use crate::layer::{Layer, Next, ToolRequest, ToolResponse};
use crate::tool::{ToolErrorKind, ToolOutput};
use crate::turn_context::{Clearance, Ending, Operation, OperationKind, Output, Start, Work};
use crate::{BoxFuture, Budget, Error, Result, Scope, ToolCall, ToolResult, trace};

impl Run {
    /// `call` is what the model wrote, which the guardrails have passed.
    pub(super) async fn call_tool(
        &self,
        call: &ToolCall,
        request: ToolRequest,
    ) -> Result<ToolResponse> {
        let operation = self.begin_operation(OperationKind::Tool, &call.name);
        let gate = Gate {
            run: self,
            call,
            attempts: Attempts::new(operation),
            is_announced: AtomicBool::new(false),
        };
        if !self.has_layers() {
            return gate.pass(request).await;
        }
        let layers = self.scoped_layers(gate.attempts.first());
        let chain = chain(&layers, &gate);
        let mut response = Next::<ToolRequest>::new(&chain).run(request).await?;
        // A layer may have answered by itself, even with the result of another call.
        gate.announce(self.scope.is_replaying());
        response.result.call_id.clone_from(&call.id);
        response.result.name.clone_from(&call.name);
        Ok(response)
    }
}

/// Takes the calls that come out of the user's layers, and lets through those that may run.
struct Gate<'a> {
    run: &'a Run,
    /// As the model wrote it.
    call: &'a ToolCall,
    attempts: Attempts,
    is_announced: AtomicBool,
}

impl Gate<'_> {
    async fn pass(&self, request: ToolRequest) -> Result<ToolResponse> {
        let run = self.run;
        let retry = self.attempts.begin_retry();
        let operation = retry.as_deref().or(self.attempts.first());
        let hooks = RunHooks { run, operation };

        let work = Work {
            input: &request.call().arguments,
            is_repeatable: request.definition().repeatable,
            needs_approval: request.tool.needs_approval(request.call()),
            fits: |_| Ok(()),
        };
        let clearance = match operation {
            Some(operation) => operation.clear(work).await,
            None if work.needs_approval => return Err(Error::cannot_pause()),
            None => Clearance::Granted,
        };
        match clearance {
            Clearance::Granted => {
                self.announce(operation.is_some_and(Operation::is_recorded));
                let own_layers: [&dyn Layer; 2] = [&hooks, &RunTool { run, operation }];
                Next::<ToolRequest>::new(&own_layers).run(request).await
            }
            Clearance::Answered(result) => {
                self.announce(run.scope.is_replaying());
                let own_layers: [&dyn Layer; 2] = [&hooks, &GivenResult(result)];
                Next::<ToolRequest>::new(&own_layers).run(request).await
            }
            Clearance::Rejected(reason) => {
                self.announce(run.scope.is_replaying());
                let refusal = format!("The person did not allow this. {reason}");
                Ok(request.refuse(refusal.trim_end()))
            }
        }
    }

    /// Reports the call, once.
    fn announce(&self, is_replayed: bool) {
        let frame = self.run.frame();
        if !self.is_announced.swap(true, Relaxed) && frame.audience.sees_content() {
            frame.report_as(is_replayed, || call_event(self.call));
        }
    }
}

impl Layer for Gate<'_> {
    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        _: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        Box::pin(async move {
            if request.call() != self.call {
                let checked = self
                    .run
                    .check_tool_call(request.call(), self.attempts.first());
                if let Some(refusal) = checked.await? {
                    return Ok(request.refuse(refusal));
                }
            }
            // The layers may have taken a while.
            self.run.ready().await?;
            self.pass(request).await
        })
    }
}

/// Ends the chain with what the person says that an interrupted tool returned.
struct GivenResult(Value);

impl Layer for GivenResult {
    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        _: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        let response = match &self.0 {
            Value::String(text) => request.respond(text),
            json => request.respond(json.to_string()),
        };
        Box::pin(std::future::ready(Ok(response)))
    }
}

/// Ends the chain with the tool itself, or with its result from an earlier run of the turn.
struct RunTool<'a> {
    run: &'a Run,
    operation: Option<&'a dyn Operation>,
}

impl Layer for RunTool<'_> {
    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        _: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        Box::pin(async move {
            match self.operation {
                Some(operation) => self.run_once(&request, operation).await,
                None => invoke(&request, &self.run.scope)
                    .await
                    .map_err(|failure| failure.error),
            }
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
        let meter = Meter::for_work(Budget::new(), Some(self.run.meter.clone()));
        let mut frame = self.run.frame().clone();
        frame.turn = Some(context);
        frame.meter = Some(meter.clone());

        let invoked = invoke(request, &frame.into()).await;
        let ending = match &invoked {
            Ok(response) => Ending::Output(Output::Tool(
                response.result.clone(),
                response.transfer_to.clone(),
            )),
            Err(failure) if failure.was_interrupted => Ending::Interrupted(&failure.error),
            Err(failure) => Ending::Failed(&failure.error),
        };
        operation.finish(ending, meter.usage_with_replays()).await;
        invoked.map_err(|failure| failure.error)
    }
}

struct Failure {
    error: Error,
    /// The tool timed out or panicked, so nobody knows how far it got.
    was_interrupted: bool,
}

/// How a tool's future ended.
enum Returned {
    Output(ToolOutput),
    Error(ToolErrorKind),
    Panicked(Error),
    TimedOut(Duration),
}

async fn invoke(request: &ToolRequest, scope: &Scope) -> Result<ToolResponse, Failure> {
    let call = request.call();
    let max_bytes = request.definition().max_result_bytes;
    let span = trace::tool(scope, call);
    let running = scope.enter(run_within_timeout(request, scope));
    let failure = match running.instrument(span.clone()).await {
        Returned::Output(output) => {
            trace::record_content(scope, &span, "gen_ai.tool.call.result", &output.text);
            let mut result = ToolResult::new(call, cut(output.text, max_bytes));
            result.media = output.media;
            return Ok(ToolResponse {
                result,
                transfer_to: output.transfer,
            });
        }
        Returned::Error(ToolErrorKind::ForModel(text)) => {
            return Ok(request.refuse(cut(text, max_bytes)));
        }
        Returned::Error(ToolErrorKind::Fatal(cause)) => Failure {
            error: tool_error(call, cause),
            was_interrupted: false,
        },
        Returned::Panicked(panic) => Failure {
            error: tool_error(call, panic.into()),
            was_interrupted: true,
        },
        Returned::TimedOut(limit) => Failure {
            error: tool_error(call, format!("it did not finish within {limit:?}").into()),
            was_interrupted: true,
        },
    };
    trace::record_error(&span, &failure.error);
    Err(failure)
}

async fn run_within_timeout(request: &ToolRequest, scope: &Scope) -> Returned {
    let running = async { request.tool.run(request.call(), scope).await };
    let running = AssertUnwindSafe(running)
        .catch_unwind()
        .map(|ended| match ended {
            Ok(Ok(output)) => Returned::Output(output),
            Ok(Err(error)) => Returned::Error(error.0),
            Err(panic) => Returned::Panicked(Error::from_panic(panic)),
        });
    match request.definition().timeout {
        Some(limit) => Box::pin(tokio::time::timeout(limit, running))
            .await
            .unwrap_or(Returned::TimedOut(limit)),
        None => running.await,
    }
}

/// The error of a call that the tool made keeps its type, so that a spent budget is still
/// [`Error::Budget`].
fn tool_error(call: &ToolCall, cause: BoxError) -> Error {
    match Error::other(cause) {
        Error::Other(cause) => ToolFailure::new(&call.name, cause).into(),
        panic @ Error::Panicked(_) => ToolFailure::new(&call.name, panic).into(),
        nested => nested,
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
