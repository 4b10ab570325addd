//! The loop: ask the model, run its tools, and again, until there is an answer.

use std::pin::pin;

use super::answer::Correction;
use super::run::Run;
use super::tools::Handover;
use crate::agent::Typed;
use crate::checkpoint::Checkpoints;
use crate::engine::Finish;
use crate::layer::{ModelRequest, ModelResponse};
use crate::run_config::DEFAULT_MAX_HANDOFFS;
use crate::turn_context::Notice;
use crate::{Error, EventKind, History, Hook, Item, Omission, Part, Result, Schema, Transfer};

/// What follows a model's reply.
pub(super) enum NextStep {
    /// The tools' results go back to the model.
    AskAgain,
    /// The model is shown its mistake.
    Correct(Correction),
    HandOff(Handover),
    /// This is the answer.
    Finish(Item, Option<Typed>),
}

impl Run {
    pub(super) async fn converse(&mut self, history: History) -> Result<Option<Typed>> {
        self.check_run_and_agent_input().await?;
        // What each request starts from. Its history grows as the call goes.
        let mut request = self.start_agent(history).await?;

        let mut requests = 0;
        while self.may_ask_again(requests) {
            request.is_last = self.is_wrapping_up || requests >= self.max_turns;
            requests += 1;
            self.take_steering(&mut request, None).await?;
            let next = match self.ask_model(&mut request).await {
                Ok(response) if has_tool_calls(&response) => {
                    Box::pin(self.use_tools(response, &mut request)).await?
                }
                Ok(response) => {
                    self.read_answer(response.completion.item, response.completion.flaw)
                        .await?
                }
                Err(error) => self.correct_or_fail(error)?,
            };
            match next {
                NextStep::AskAgain => {}
                NextStep::Correct(correction) => self.correct(correction, &mut request),
                NextStep::HandOff(handover) => {
                    request = Box::pin(self.hand_off(handover, request.history)).await?;
                }
                NextStep::Finish(answer, output) => {
                    self.pass_answer(&answer).await?;
                    let may_go_on = requests < self.max_turns && !self.is_wrapping_up;
                    if !(may_go_on && self.take_steering(&mut request, Some(&answer)).await?) {
                        return self.finish(answer).await.map(|()| output);
                    }
                }
            }
        }
        let limit = format!("{} model requests", self.max_turns);
        Err(Error::MaxTurns(self.partial(limit, None)))
    }

    /// The first request of the agent that now has the call.
    async fn start_agent(&self, history: History) -> Result<ModelRequest> {
        self.run_hooks(|| Hook::AgentStart {
            agent: self.agent.name.clone(),
        })
        .await?;
        let binding = self.agent.binding(self.frame().config())?;
        let instructions = self
            .host(pin!(self.agent.instructions(&self.scope)))
            .await?;
        let mut request = ModelRequest::from_parts(binding, instructions, history);
        request.measurement = self
            .session_checkpoints()
            .and_then(Checkpoints::measurement);
        Ok(request)
    }

    /// Where the size of the session's last request is kept, if that says anything of this call's.
    fn session_checkpoints(&self) -> Option<&Checkpoints> {
        let turn = self
            .frame()
            .turn
            .as_ref()
            .filter(|_| self.continues_session)?;
        Some(&turn.info().checkpoints)
    }

    /// Sends a copy of `request` through the layers, and fails for a reply that is not whole.
    async fn ask_model(&mut self, request: &mut ModelRequest) -> Result<ModelResponse> {
        self.ready().await?;
        self.answer_root = request.output().map(Schema::root);
        if self.has_output_guardrails() {
            self.mute_deltas();
        } else {
            self.open_deltas();
        }
        let response = self.host(pin!(self.send(request))).await?;
        request.keep_changes(&response)?;
        self.note_prompt_taken();
        if let Some(checkpoints) = self.session_checkpoints() {
            checkpoints.set_measurement(request.measurement);
        }
        if !self.has_output_guardrails() {
            self.show_citations(&response.completion.item);
        }
        self.is_wrapping_up |= response.completion.is_last;
        let failure = match response.completion.finish {
            Finish::Complete => return Ok(response),
            // Half an answer is no reason to lose the work that it was to save.
            Finish::Truncated if response.completion.is_last => return Ok(response),
            Finish::Truncated => Error::Truncated,
            Finish::Refused => Error::Refused,
        };
        let completion = response.completion;
        let reason = completion.refusal.or(completion.finish_reason);
        let reason = reason.unwrap_or_else(|| "no reason given".into());
        Err(failure(self.partial(reason, Some(completion.item))))
    }

    fn note_prompt_taken(&self) {
        if self.items.len() == 1 {
            let tokens = self.items.estimated_tokens();
            self.frame().notify(Notice::PromptTaken(tokens));
        }
    }

    /// Gives the call to another agent, and returns that one's first request.
    async fn hand_off(&mut self, handover: Handover, mut history: History) -> Result<ModelRequest> {
        let from = self.agent.name.clone();
        let to = handover.target;
        let Some(target) = self.team.member(&to) else {
            return Err(Error::Config(format!(
                "a tool of {from:?} transferred to {to:?}, which is not in this team"
            )));
        };
        self.count_handoff()?;
        self.run_handoff_hooks(&target).await?;
        if let Some(filter) = handover.filter {
            history = filter(self.without_summaries(&history)).into();
            history.drop_unpaired_tool_items();
        }
        self.frame().show(|| EventKind::Handoff {
            from: from.to_string(),
            to: to.clone(),
        });
        self.transfers.push(Transfer {
            from: from.to_string(),
            to,
        });
        self.agent = target;
        self.check_agent_input().await?;
        self.start_agent(history).await
    }

    /// A filter cannot tell what a summary holds of the items that it is there to hide.
    fn without_summaries(&self, history: &History) -> Vec<Item> {
        let mut items = Vec::from_iter(history.iter().cloned());
        for part in items.iter_mut().flat_map(|item| &mut item.parts) {
            if let Part::Summary(summary) = part
                && !summary.text.is_empty()
            {
                summary.text.clear();
                summary.is_incomplete = true;
                let what = Omission::OldestItems;
                self.frame().report(|| EventKind::LeftOut { what });
            }
        }
        items
    }

    fn count_handoff(&self) -> Result<()> {
        let limit = self.frame().config().and_then(|config| config.max_handoffs);
        let limit = limit.unwrap_or(DEFAULT_MAX_HANDOFFS);
        let earlier = match &self.frame().turn {
            Some(turn) => turn.info().count_handoff(),
            None => self.transfers.len(),
        };
        if earlier >= limit as usize {
            return Err(Error::HandoffLimit(limit));
        }
        Ok(())
    }

    async fn pass_answer(&mut self, answer: &Item) -> Result<()> {
        self.check_output(answer).await?;
        if self.deltas.is_streamed && !self.deltas.has_shown_text() {
            // It was held back for the guardrails, or came from a tool.
            self.open_deltas();
            self.deltas.text(&answer.text());
        }
        if self.has_output_guardrails() {
            self.show_citations(answer);
        }
        Ok(())
    }

    fn show_citations(&self, reply: &Item) {
        for citation in reply.citations() {
            self.frame().show(|| EventKind::Cited {
                citation: Box::new(citation.clone()),
            });
        }
    }

    async fn finish(&mut self, answer: Item) -> Result<()> {
        self.run_hooks(|| Hook::AgentEnd {
            agent: self.agent.name.clone(),
            text: answer.text().into_owned(),
        })
        .await?;
        self.items.push(answer);
        Ok(())
    }
}

fn has_tool_calls(response: &ModelResponse) -> bool {
    response.completion.item.tool_calls().next().is_some()
}
