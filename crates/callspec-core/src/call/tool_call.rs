//! The way of one call to its tool: through the user's layers, guardrails, approval and hooks.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use callspec_util::lock;
use serde_json::Value;

use super::hooks::RunHooks;
use super::layers::{Attempts, chain};
use super::round::Progress;
use super::run::Run;
use super::run_tool::RunTool;
use super::tools::call_event;
use crate::layer::{Layer, Next, ToolRequest, ToolResponse};
use crate::scope::Conversation;
use crate::turn_context::{Clearance, Operation, OperationKind, ToolWork, Work};
use crate::{BoxFuture, Error, Result, ToolCall};

const LEFT_IN_DOUBT: &str = "This call was interrupted, and may or may not have taken effect. The \
                             person chose not to run it again.";

impl Run {
    /// `call` is what the model wrote, which the guardrails have passed.
    pub(super) async fn call_tool(
        &self,
        call: &ToolCall,
        progress: &Mutex<Progress>,
        request: ToolRequest,
    ) -> Result<ToolResponse> {
        let operation = self.begin_operation(OperationKind::Tool, &call.name);
        let gate = Gate {
            run: self,
            call,
            progress,
            attempts: Attempts::new(operation),
            is_announced: AtomicBool::new(false),
        };
        if !self.has_layers() {
            return gate.pass(request).await;
        }
        let layers = self.scoped_layers(gate.attempts.first(), false);
        let chain = chain(&layers, &gate);
        let mut response = Next::<ToolRequest>::new(&chain).run(request).await?;
        // A layer may have answered by itself, even with the result of another call.
        gate.announce(self.scope.is_replaying());
        response.result.call_id.clone_from(&call.id);
        response.result.name.clone_from(&call.name);
        if let Some(operation) = gate.attempts.first()
            && !self.holds_back_results()
        {
            operation.note_shown_result(&response.result.text);
        }
        Ok(response)
    }
}

/// Takes the calls that come out of the user's layers, and lets through those that may run.
struct Gate<'a> {
    run: &'a Run,
    /// As the model wrote it.
    call: &'a ToolCall,
    progress: &'a Mutex<Progress>,
    attempts: Attempts,
    is_announced: AtomicBool,
}

impl Gate<'_> {
    async fn pass(&self, mut request: ToolRequest) -> Result<ToolResponse> {
        let run = self.run;
        let retry = self.attempts.begin_retry();
        let operation = retry.as_deref().or(self.attempts.first());
        let hooks = RunHooks {
            run,
            operation,
            is_aside: false,
        };

        if operation.is_some_and(Operation::was_started) {
            lock(self.progress).has_started = true;
        }
        let clearance = self.clear(&request, operation).await?;
        if let Clearance::GrantedWith {
            arguments,
            for_model,
        } = &clearance
        {
            request.set_arguments(arguments);
            lock(self.progress).approved_arguments = Some(for_model.clone());
            if let Some(refusal) = Box::pin(run.check_tool_call(request.call(), operation)).await? {
                self.announce(run.scope.is_replaying());
                return Ok(request.refuse(refusal));
            }
        }
        match clearance {
            Clearance::Granted | Clearance::GrantedWith { .. } => {
                self.announce(operation.is_some_and(Operation::is_recorded));
                let run_tool = RunTool {
                    run,
                    operation,
                    progress: self.progress,
                };
                let own_layers: [&dyn Layer; 2] = [&hooks, &run_tool];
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
            Clearance::LeftInDoubt(reason) => {
                self.announce(run.scope.is_replaying());
                Ok(request.refuse(format!("{LEFT_IN_DOUBT} {reason}").trim_end()))
            }
        }
    }

    async fn clear(
        &self,
        request: &ToolRequest,
        operation: Option<&dyn Operation>,
    ) -> Result<Clearance> {
        let definition = request.definition();
        let work = Work {
            input: &request.call().arguments,
            is_repeatable: definition.repeatable || definition.read_only,
            needs_approval: request.tool.needs_approval(request.call()),
            fits: |_| Ok(()),
            is_effect: definition.is_effect(),
            tool: Some(ToolWork {
                call: self.call,
                is_result_checked: self.run.has_layers() || self.run.holds_back_results(),
                is_blocking: definition.blocking,
                is_scratch: !matches!(self.run.destination, Conversation::Session),
                check_arguments: &|json| request.tool.check_arguments(json),
            }),
        };
        match operation {
            Some(operation) => Ok(operation.clear(work).await),
            None if work.needs_approval => Err(Error::cannot_pause()),
            None => Ok(Clearance::Granted),
        }
    }

    /// Reports the call, once.
    fn announce(&self, is_replayed: bool) {
        let frame = self.run.frame();
        if !self.is_announced.swap(true, Relaxed) && frame.audience.sees_content() {
            let mut call = self.call.clone();
            if let Some(approved) = &lock(self.progress).approved_arguments {
                call.arguments.clone_from(approved);
            }
            frame.report_as(is_replayed, || call_event(call));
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
