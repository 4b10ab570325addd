//! One round of tool calls.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tracing::Instrument;

use super::run::Run;
use crate::error::{BoxError, ToolFailure};
use crate::journal::{Clearance, Input, Operation, Output};
use crate::tool::{HistoryFilter, Tool, ToolDefinition, ToolError, ToolErrorKind, ToolOutput};
use crate::{Error, EventKind, Hook, Item, Result, Scope, ToolCall, ToolResult, Usage, trace};

const ALREADY_TRANSFERRED: &str =
    "Not transferred: an earlier call in this reply has already handed off.";

pub(super) struct Handover {
    pub(super) target: String,
    pub(super) filter: Option<HistoryFilter>,
}

/// What is to become of one call: a tool to run, or what to tell the model instead.
type Plan<'a> = (
    &'a ToolCall,
    Result<(&'a ToolDefinition, &'a dyn Tool), String>,
);

/// A result, and the agent that it transfers to.
type Answer = (ToolResult, Option<String>);

impl Run {
    /// Runs the reply's tools side by side, and gives one result for each call, in call order.
    pub(super) async fn run_round(
        &self,
        reply: &Item,
        show: bool,
    ) -> Result<(Vec<ToolResult>, Option<Handover>)> {
        self.meter.reserve(Usage {
            tool_calls: reply.tool_calls().count() as u64,
            ..Usage::default()
        })?;
        let mut plans: Vec<Plan<'_>> = Vec::new();
        for call in reply.tool_calls() {
            let plan = match self.agent.tool(&call.name) {
                Some(tool) => self.check_tool_call(call).await?.map_or(Ok(tool), Err),
                None => Err(format!("There is no tool named {:?}.", call.name)),
            };
            plans.push((call, plan));
        }

        let transfers = |plan: &Plan<'_>| {
            plan.1
                .as_ref()
                .is_ok_and(|(tool, _)| tool.transfers_to.is_some())
        };
        let alone = |plan: &Plan<'_>| {
            transfers(plan) || plan.1.as_ref().is_ok_and(|(tool, _)| tool.run_alone)
        };
        let (mut results, mut handover) = (Vec::with_capacity(plans.len()), None);
        for batch in plans.chunk_by_mut(|a, b| !alone(a) && !alone(b)) {
            self.may_go_on().await?;
            if let Some(plan) = batch
                .first_mut()
                .filter(|plan| handover.is_some() && transfers(plan))
            {
                plan.1 = Err(ALREADY_TRANSFERRED.into());
            }
            for (mut result, wanted) in
                try_join_all(batch.iter().map(|plan| self.answer(plan, show))).await?
            {
                match wanted {
                    Some(_) if handover.is_some() => {
                        result.text = format!("{}\n{ALREADY_TRANSFERRED}", result.text)
                    }
                    wanted => handover = handover.or(wanted),
                }
                results.push(result);
            }
        }
        Ok((results, handover))
    }

    async fn answer(
        &self,
        (call, plan): &Plan<'_>,
        show: bool,
    ) -> Result<(ToolResult, Option<Handover>)> {
        let ToolCall {
            id,
            name,
            arguments,
            ..
        } = call;
        let announce = || {
            self.scope.show(|| EventKind::ToolCall {
                id: id.clone(),
                name: name.clone(),
                arguments: arguments.clone(),
            })
        };
        let answer = match plan {
            Ok((definition, tool)) => {
                let (result, target) = self.settle(call, definition, *tool, announce).await?;
                (
                    result,
                    target.map(|target| Handover {
                        target,
                        filter: tool.history_filter(),
                    }),
                )
            }
            Err(refusal) => {
                announce();
                (mistake(call, refusal.clone()), None)
            }
        };
        if show {
            self.show_result(&answer.0);
        }
        Ok(answer)
    }

    /// Gets a call's result from the journal, the person or the tool, and the agent that it transfers to.
    async fn settle(
        &self,
        call: &ToolCall,
        definition: &ToolDefinition,
        tool: &dyn Tool,
        announce: impl Fn(),
    ) -> Result<Answer> {
        let mut operation = Operation::new(&self.scope, "tool", &call.name, || {
            Input::Text(call.arguments.clone())
        });
        let clearance = match (&mut operation, tool.needs_approval(call)) {
            (Some(operation), needs_approval) => {
                Box::pin(operation.clear(
                    &call.arguments,
                    definition.repeatable,
                    needs_approval,
                    |_| Ok(()),
                ))
                .await
            }
            (None, true) => return Err(Operation::cannot_pause()),
            (None, false) => Clearance::Run,
        };
        announce();
        if let Clearance::Rejected(reason) = clearance {
            return Ok((
                mistake(
                    call,
                    format!("The person did not allow this. {reason}")
                        .trim_end()
                        .into(),
                ),
                None,
            ));
        }
        self.hook(|| Hook::ToolStart {
            agent: self.agent.name.clone(),
            call: call.clone(),
        })
        .await?;
        let answer = match (clearance, &operation) {
            (Clearance::Run, None) => invoke(call, definition, tool, &self.scope)
                .await
                .map_err(|(error, _)| error)?,
            (Clearance::Run, Some(operation)) => {
                Box::pin(self.invoke_once(call, definition, tool, operation)).await?
            }
            (Clearance::Replay(Output::Tool(result, target)), _) => (result, target),
            (Clearance::Replay(Output::Failed(failure)), _) => return Err(failure.into_error()),
            (Clearance::Answered(given), _) => (
                ToolResult::new(
                    call,
                    given
                        .as_str()
                        .map_or_else(|| given.to_string(), str::to_owned),
                ),
                None,
            ),
            _ => return Err(Error::Diverged(format!("{} was no tool before", call.name))),
        };
        self.hook(|| Hook::ToolEnd {
            agent: self.agent.name.clone(),
            result: answer.0.clone(),
        })
        .await?;
        Ok(answer)
    }

    async fn invoke_once(
        &self,
        call: &ToolCall,
        definition: &ToolDefinition,
        tool: &dyn Tool,
        operation: &Operation,
    ) -> Result<Answer> {
        let scope = operation.begin(&self.scope).await;
        match scope.enter(invoke(call, definition, tool, &scope)).await {
            Ok((result, target)) => {
                operation
                    .finish(Output::Tool(result.clone(), target.clone()))
                    .await;
                Ok((result, target))
            }
            Err((error, is_clean)) => {
                operation.fail(&error, is_clean).await;
                Err(error)
            }
        }
    }

    pub(super) fn show_result(&self, result: &ToolResult) {
        self.scope.show(|| {
            let ToolResult {
                call_id: id,
                name,
                text,
                is_error,
                ..
            } = result;
            EventKind::ToolResult {
                id: id.clone(),
                name: name.clone(),
                text: text.clone(),
                is_error: *is_error,
            }
        });
    }
}

/// An error comes with whether the tool returned it, as against running out of time or panicking.
async fn invoke(
    call: &ToolCall,
    definition: &ToolDefinition,
    tool: &dyn Tool,
    scope: &Scope,
) -> Result<Answer, (Error, bool)> {
    let span = trace::tool(scope, call);
    let running = AssertUnwindSafe(async { tool.run(call, scope).await })
        .catch_unwind()
        .instrument(span.clone());
    let finished = match definition.timeout {
        Some(limit) => Box::pin(tokio::time::timeout(limit, running))
            .await
            .map_err(|_| limit),
        None => Ok(running.await),
    };
    let (cause, is_clean) = match finished {
        Ok(Ok(Ok(ToolOutput {
            text,
            media,
            transfer,
        }))) => {
            trace::record_content(scope, &span, "gen_ai.tool.call.result", &text);
            return Ok((
                ToolResult {
                    media,
                    ..ToolResult::new(call, cut(text, definition.max_result_bytes))
                },
                transfer,
            ));
        }
        Ok(Ok(Err(ToolError(ToolErrorKind::ForModel(text))))) => {
            return Ok((mistake(call, cut(text, definition.max_result_bytes)), None));
        }
        Ok(Ok(Err(ToolError(ToolErrorKind::Fatal(cause))))) => (cause, true),
        Ok(Err(panic)) => (Error::from_panic(panic).into(), false),
        Err(limit) => (format!("it did not finish within {limit:?}").into(), false),
    };
    let failed = Err(failure(call, cause));
    trace::record_result(&span, &failed);
    failed.map_err(|error| (error, is_clean))
}

fn mistake(call: &ToolCall, text: String) -> ToolResult {
    ToolResult {
        is_error: true,
        ..ToolResult::new(call, text)
    }
}

/// An error of a call that the tool made keeps its type, so that a spent budget is still [`Error::Budget`].
fn failure(call: &ToolCall, cause: BoxError) -> Error {
    match Error::other(cause) {
        Error::Other(cause) => Error::Tool(Box::new(ToolFailure {
            tool: call.name.clone(),
            cause,
        })),
        panic @ Error::Panicked(_) => Error::Tool(Box::new(ToolFailure {
            tool: call.name.clone(),
            cause: panic.into(),
        })),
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
