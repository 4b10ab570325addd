//! One round of tool calls.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tracing::Instrument;

use super::run::Run;
use crate::error::{BoxError, ToolFailure};
use crate::tool::{HistoryFilter, Tool, ToolDefinition, ToolError, ToolErrorKind, ToolOutput};
use crate::{Error, EventKind, Hook, Item, Result, ToolCall, ToolResult, Usage, trace};

const ALREADY_TRANSFERRED: &str = "Not transferred: an earlier call in this reply has already handed off.";

pub(super) struct Handover {
    pub(super) target: String,
    pub(super) filter: Option<HistoryFilter>,
}

/// What is to become of one call: a tool to run, or what to tell the model instead.
type Plan<'a> = (&'a ToolCall, Result<(&'a ToolDefinition, &'a dyn Tool), String>);

impl Run {
    /// Runs the reply's tools side by side, and gives one result for each call, in call order.
    pub(super) async fn run_round(&self, reply: &Item, show: bool) -> Result<(Vec<ToolResult>, Option<Handover>)> {
        self.meter.reserve(Usage { tool_calls: reply.tool_calls().count() as u64, ..Usage::default() })?;
        let mut plans: Vec<Plan<'_>> = Vec::new();
        for call in reply.tool_calls() {
            let plan = match self.agent.tool(&call.name) {
                Some(tool) => self.check_tool_call(call).await?.map_or(Ok(tool), Err),
                None => Err(format!("There is no tool named {:?}.", call.name)),
            };
            plans.push((call, plan));
        }

        let transfers = |plan: &Plan<'_>| plan.1.as_ref().is_ok_and(|(tool, _)| tool.transfers_to.is_some());
        let alone = |plan: &Plan<'_>| transfers(plan) || plan.1.as_ref().is_ok_and(|(tool, _)| tool.run_alone);
        let (mut results, mut handover) = (Vec::with_capacity(plans.len()), None);
        for batch in plans.chunk_by_mut(|a, b| !alone(a) && !alone(b)) {
            self.may_go_on().await?;
            if let Some(plan) = batch.first_mut().filter(|plan| handover.is_some() && transfers(plan)) {
                plan.1 = Err(ALREADY_TRANSFERRED.into());
            }
            for (mut result, wanted) in try_join_all(batch.iter().map(|plan| self.answer(plan, show))).await? {
                match wanted {
                    Some(_) if handover.is_some() => result.text = format!("{}\n{ALREADY_TRANSFERRED}", result.text),
                    wanted => handover = handover.or(wanted),
                }
                results.push(result);
            }
        }
        Ok((results, handover))
    }

    async fn answer(&self, (call, plan): &Plan<'_>, show: bool) -> Result<(ToolResult, Option<Handover>)> {
        let ToolCall { id, name, arguments, .. } = call;
        self.scope.show(|| EventKind::ToolCall { id: id.clone(), name: name.clone(), arguments: arguments.clone() });
        let answer = match plan {
            Ok((definition, tool)) => {
                self.hook(|| Hook::ToolStart { agent: self.agent.name.clone(), call: (*call).clone() }).await?;
                let span = trace::tool(&self.scope, call);
                let answer = self.invoke(call, definition, *tool).instrument(span.clone()).await;
                trace::record_result(&span, &answer);
                let answer = answer?;
                trace::record_content(&self.scope, &span, "gen_ai.tool.call.result", &answer.0.text);
                self.hook(|| Hook::ToolEnd { agent: self.agent.name.clone(), result: answer.0.clone() }).await?;
                answer
            }
            Err(refusal) => (ToolResult { is_error: true, ..ToolResult::new(call, refusal) }, None),
        };
        if show {
            self.show_result(&answer.0);
        }
        Ok(answer)
    }

    async fn invoke(
        &self,
        call: &ToolCall,
        definition: &ToolDefinition,
        tool: &dyn Tool,
    ) -> Result<(ToolResult, Option<Handover>)> {
        let running = AssertUnwindSafe(async { tool.run(call, &self.scope).await }).catch_unwind();
        let finished = match definition.timeout {
            Some(limit) => Box::pin(tokio::time::timeout(limit, running))
                .await
                .map_err(|_| failure(call, format!("it did not finish within {limit:?}").into()))?,
            None => running.await,
        };
        let (ToolOutput { text, media, transfer }, is_error) = match finished {
            Ok(Ok(output)) => (output, false),
            Ok(Err(ToolError(ToolErrorKind::ForModel(message)))) => (ToolOutput::text(message), true),
            Ok(Err(ToolError(ToolErrorKind::Fatal(cause)))) => return Err(failure(call, cause)),
            Err(panic) => return Err(failure(call, Error::from_panic(panic).into())),
        };
        let result = ToolResult { media, is_error, ..ToolResult::new(call, cut(text, definition.max_result_bytes)) };
        Ok((result, transfer.map(|(target, filter)| Handover { target, filter })))
    }

    pub(super) fn show_result(&self, result: &ToolResult) {
        self.scope.show(|| {
            let ToolResult { call_id: id, name, text, is_error, .. } = result;
            EventKind::ToolResult { id: id.clone(), name: name.clone(), text: text.clone(), is_error: *is_error }
        });
    }
}

/// An error of a call that the tool made keeps its type, so that a spent budget is still [`Error::Budget`].
fn failure(call: &ToolCall, cause: BoxError) -> Error {
    match Error::other(cause) {
        Error::Other(cause) => Error::Tool(Box::new(ToolFailure { tool: call.name.clone(), cause })),
        panic @ Error::Panicked(_) => {
            Error::Tool(Box::new(ToolFailure { tool: call.name.clone(), cause: panic.into() }))
        }
        nested => nested,
    }
}

fn cut(text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }
    let kept = &text[..text.floor_char_boundary(limit)];
    format!("{kept}\n[The result was cut: this is the first {} of its {} bytes.]", kept.len(), text.len())
}
