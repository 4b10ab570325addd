//! One round of tool calls.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use callspec_util::lock;

use super::converse::NextStep;
use super::round::{Progress, Round};
use super::run::Run;
use super::wrap_up;
use crate::layer::{Binding, ModelRequest, ModelResponse, ToolRequest};
use crate::tool::HistoryFilter;
use crate::turn_context::Notice;
use crate::{EventKind, Result, ToolCall, ToolResult, try_join_all};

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
    progress: &'a Mutex<Progress>,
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

impl Run {
    /// Runs the tools that the reply calls, and adds the reply and their results to the call.
    pub(super) async fn use_tools(
        &mut self,
        response: ModelResponse,
        request: &mut ModelRequest,
    ) -> Result<NextStep> {
        // The call holds the round, since a stop drops this future before it asks the call.
        self.round = Some(Box::new(Round::new(response.completion.item)));
        let mut next = NextStep::AskAgain;
        let mut answer = None;
        if let Some(round) = &self.round {
            let after_tools = self.agent.after_tools();
            let holds_back_results = self.holds_back_results();
            let may_run = self.reserve_tool_calls(round.calls().count() as u64)?;
            self.is_wrapping_up |= !may_run;
            let running = pin!(self.run_round(round, &response.binding, !holds_back_results));
            match self.host(running).await? {
                Some(handover) => next = NextStep::HandOff(handover),
                None if after_tools.may_answer() => answer = after_tools.answer(&round.results()),
                None => {}
            }
            if holds_back_results && answer.is_none() {
                for (_, progress) in round.calls() {
                    self.show_result(progress);
                }
            }
        }

        let items = self
            .round
            .take()
            .map(|round| round.into_items())
            .unwrap_or_default();
        self.items.append(&items);
        request.history.append(&items);
        self.frame().notify(Notice::RoundEnded(items));
        request.has_used_tools = true;
        self.mute_deltas();
        match answer {
            Some(answer) => self.read_tool_answer(answer).await,
            None => Ok(next),
        }
    }

    /// A result may become the answer, and then must not be shown before the guardrails pass it.
    pub(super) fn holds_back_results(&self) -> bool {
        self.agent.after_tools().may_answer() && self.has_output_guardrails()
    }

    /// Runs the calls side by side, until each has its result. The first failure cancels the rest.
    async fn run_round(
        &self,
        round: &Round,
        offered: &Arc<Binding>,
        shows_results: bool,
    ) -> Result<Option<Handover>> {
        let mut planned = Vec::new();
        for (call, progress) in round.calls() {
            let plan = self.plan(call, offered).await?;
            planned.push(Planned {
                call,
                progress,
                plan,
            });
        }

        let mut handover = None;
        let mut planned = planned.into_iter().peekable();
        while let Some(mut first) = planned.next() {
            self.ready().await?;
            if handover.is_some() && first.transfers() {
                first.plan = Plan::Refuse(ALREADY_TRANSFERRED.into());
            }
            let has_company = planned.peek().is_some_and(|next| !next.runs_alone());
            if first.runs_alone() || !has_company {
                self.answer(first, shows_results)
                    .await?
                    .hand_over(&mut handover);
                continue;
            }
            let company = std::iter::from_fn(|| planned.next_if(|next| !next.runs_alone()));
            let batch = std::iter::once(first).chain(company);
            let running = try_join_all(batch.map(|planned| self.answer(planned, shows_results)));
            for answered in running.await? {
                answered.hand_over(&mut handover);
            }
        }
        Ok(handover)
    }

    async fn plan(&self, call: &ToolCall, offered: &Arc<Binding>) -> Result<Plan> {
        if self.is_wrapping_up {
            return Ok(Plan::Refuse(wrap_up::NOT_RUN.into()));
        }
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

    async fn answer<'a>(&self, planned: Planned<'a>, shows_result: bool) -> Result<Answered<'a>> {
        let Planned {
            call,
            progress,
            plan,
        } = planned;
        let mut handover = None;
        let result = match plan {
            Plan::Run(request) => {
                let tool = request.tool.clone();
                let response = self.call_tool(call, progress, request).await?;
                handover = response.transfer_to.map(|target| Handover {
                    target,
                    filter: tool.history_filter(),
                });
                response.result
            }
            Plan::Refuse(reason) => {
                self.frame().show(|| call_event(call.clone()));
                ToolResult::mistake(call, reason)
            }
        };
        lock(progress).result = Some(result);
        if shows_result {
            self.show_result(progress);
        }
        Ok(Answered { progress, handover })
    }

    fn show_result(&self, progress: &Mutex<Progress>) {
        let progress = lock(progress);
        if let Some(result) = &progress.result {
            self.frame().show(|| EventKind::ToolResult {
                id: result.call_id.clone(),
                name: result.name.clone(),
                text: progress.text_for_model(result),
                is_error: result.is_error,
            });
        }
    }
}

/// A call that has its result.
struct Answered<'a> {
    progress: &'a Mutex<Progress>,
    handover: Option<Handover>,
}

impl Answered<'_> {
    /// Of a round's handovers, the first wins.
    fn hand_over(self, winner: &mut Option<Handover>) {
        if winner.is_none() {
            *winner = self.handover;
        } else if self.handover.is_some()
            && let Some(result) = &mut lock(self.progress).result
        {
            result.text = format!("{}\n{ALREADY_TRANSFERRED}", result.text);
        }
    }
}

pub(super) fn call_event(call: ToolCall) -> EventKind {
    EventKind::ToolCall {
        id: call.id,
        name: call.name,
        arguments: call.arguments,
    }
}
