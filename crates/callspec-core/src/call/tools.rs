//! One round of tool calls.

use std::sync::Arc;

use super::converse::NextStep;
use super::run::Run;
use crate::layer::{Binding, ModelRequest, ModelResponse, ToolRequest};
use crate::tool::HistoryFilter;
use crate::{EventKind, Item, Part, Result, Role, ToolCall, ToolResult, Usage, try_join_all};

const ALREADY_TRANSFERRED: &str =
    "Not transferred: an earlier call in this reply has already handed off.";

/// A tool's wish to give the call to another agent.
pub(super) struct Handover {
    pub(super) target: String,
    pub(super) filter: Option<HistoryFilter>,
}

/// One call of the round, and what is to become of it.
struct Planned<'a> {
    call: &'a ToolCall,
    plan: Plan,
}

enum Plan {
    Run(ToolRequest),
    /// The model is told this instead.
    Refuse(String),
}

impl Planned<'_> {
    fn transfers(&self) -> bool {
        matches!(&self.plan, Plan::Run(request) if request.definition().transfers_to.is_some())
    }

    fn runs_alone(&self) -> bool {
        self.transfers()
            || matches!(&self.plan, Plan::Run(request) if request.definition().run_alone)
    }
}

/// What a round, or one call of it, has come to.
struct Answered<T> {
    results: T,
    handover: Option<Handover>,
}

impl Run {
    /// Runs the tools that the reply calls, and adds the reply and their results to the call.
    pub(super) async fn use_tools(
        &mut self,
        response: ModelResponse,
        request: &mut ModelRequest,
    ) -> Result<NextStep> {
        let reply = response.completion.item;
        let after_tools = self.agent.after_tools();
        // A result may become the answer, and then must not be shown before the guardrails pass it.
        let holds_back_results = after_tools.may_answer() && self.has_output_guardrails();
        let Answered { results, handover } = self
            .run_round(&reply, &response.binding, !holds_back_results)
            .await?;
        let answer = match handover {
            Some(_) => None,
            None => after_tools.answer(&results),
        };
        if holds_back_results && answer.is_none() {
            for result in &results {
                self.show_result(result);
            }
        }

        let results = Item {
            role: Role::Tool,
            parts: results.into_iter().map(Part::ToolResult).collect(),
            origin: reply.origin.clone(),
        };
        let mut round = crate::History::new();
        round.push(reply);
        round.push(results);
        self.items.append(&round);
        request.history.append(&round);
        request.has_used_tools = true;
        self.mute_deltas();

        match (handover, answer) {
            (Some(handover), _) => Ok(NextStep::HandOff(handover)),
            (None, Some(answer)) => self.read_tool_answer(answer).await,
            (None, None) => Ok(NextStep::AskAgain),
        }
    }

    /// Runs the calls side by side, and returns one result for each, in their order. The first
    /// failure cancels the rest.
    async fn run_round(
        &self,
        reply: &Item,
        offered: &Arc<Binding>,
        shows_results: bool,
    ) -> Result<Answered<Vec<ToolResult>>> {
        let tool_calls = reply.tool_calls().count() as u64;
        self.meter.reserve(Usage {
            tool_calls,
            ..Usage::default()
        })?;
        let mut planned = Vec::new();
        for call in reply.tool_calls() {
            let plan = self.plan(call, offered).await?;
            planned.push(Planned { call, plan });
        }

        let mut round = Answered {
            results: Vec::with_capacity(planned.len()),
            handover: None,
        };
        let mut planned = planned.into_iter().peekable();
        while let Some(mut first) = planned.next() {
            self.ready().await?;
            if round.handover.is_some() && first.transfers() {
                first.plan = Plan::Refuse(ALREADY_TRANSFERRED.into());
            }
            let has_company = planned.peek().is_some_and(|next| !next.runs_alone());
            if first.runs_alone() || !has_company {
                round.add(self.answer(first, shows_results).await?);
                continue;
            }
            let company = std::iter::from_fn(|| planned.next_if(|next| !next.runs_alone()));
            let batch = std::iter::once(first).chain(company);
            let running = try_join_all(batch.map(|planned| self.answer(planned, shows_results)));
            for answered in running.await? {
                round.add(answered);
            }
        }
        Ok(round)
    }

    async fn plan(&self, call: &ToolCall, offered: &Arc<Binding>) -> Result<Plan> {
        let Some(request) = ToolRequest::new(offered, call) else {
            return Ok(Plan::Refuse(format!(
                "There is no tool named {:?}.",
                call.name
            )));
        };
        Ok(match self.check_tool_call(call, None).await? {
            Some(refusal) => Plan::Refuse(refusal),
            None => Plan::Run(request),
        })
    }

    async fn answer(
        &self,
        planned: Planned<'_>,
        shows_result: bool,
    ) -> Result<Answered<ToolResult>> {
        let call = planned.call;
        let answered = match planned.plan {
            Plan::Run(request) => {
                let tool = request.tool.clone();
                let response = self.call_tool(call, request).await?;
                let handover = response.transfer_to.map(|target| Handover {
                    target,
                    filter: tool.history_filter(),
                });
                Answered {
                    results: response.result,
                    handover,
                }
            }
            Plan::Refuse(reason) => {
                self.frame().show(|| call_event(call));
                Answered {
                    results: ToolResult::mistake(call, reason),
                    handover: None,
                }
            }
        };
        if shows_result {
            self.show_result(&answered.results);
        }
        Ok(answered)
    }

    fn show_result(&self, result: &ToolResult) {
        self.frame().show(|| EventKind::ToolResult {
            id: result.call_id.clone(),
            name: result.name.clone(),
            text: result.text.clone(),
            is_error: result.is_error,
        });
    }
}

impl Answered<Vec<ToolResult>> {
    /// Of several handovers, the first wins.
    fn add(&mut self, answered: Answered<ToolResult>) {
        let mut result = answered.results;
        match answered.handover {
            Some(_) if self.handover.is_some() => {
                result.text = format!("{}\n{ALREADY_TRANSFERRED}", result.text);
            }
            Some(handover) => self.handover = Some(handover),
            None => {}
        }
        self.results.push(result);
    }
}

pub(super) fn call_event(call: &ToolCall) -> EventKind {
    EventKind::ToolCall {
        id: call.id.clone(),
        name: call.name.clone(),
        arguments: call.arguments.clone(),
    }
}
