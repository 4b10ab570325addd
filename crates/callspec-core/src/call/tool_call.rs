//! The way of one call to its tool: through the user's layers, guardrails, approval and hooks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::Value;

use super::hooks::RunHooks;
use super::layers::{Attempts, chain};
use super::run::Run;
use super::run_tool::RunTool;
use super::tools::call_event;
use crate::layer::{Layer, Next, ToolRequest, ToolResponse};
use crate::turn_context::{Clearance, Operation, OperationKind, Work};
use crate::{BoxFuture, Error, Result, ToolCall};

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
