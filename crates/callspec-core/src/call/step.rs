//! The loop: ask the model, run its tools, and again, until there is an answer.

use std::sync::Arc;

use tracing::Instrument;

use super::run::Run;
use super::tools::Handover;
use crate::agent::{Binding, Typed};
use crate::engine::{Completion, Deltas, Finish, Instructions, Request, short_id};
use crate::error::{ProviderError, ProviderErrorKind};
use crate::journal::{Input, Operation, Output};
use crate::{
    Error, EventKind, Hook, Item, Part, Result, Role, ToolResult, Transfer, Usage, history, trace,
};

/// How often a call shows the model its mistake and asks again.
const MAX_CORRECTIONS: u32 = 2;
const MAX_CALLS_PER_REPLY: usize = 1024;

/// What holds from an agent's start until it hands off.
struct Stint {
    binding: Arc<Binding>,
    instructions: Arc<Instructions>,
    tools_used: bool,
}

enum Next {
    Ask,
    Correct(String),
    Answer(Item, Option<Typed>),
    HandOff(Handover),
}

impl Run {
    pub(super) async fn converse(&mut self) -> Result<Option<Typed>> {
        let mut stint = self.begin_stint(true).await?;
        let mut corrections = MAX_CORRECTIONS;
        for _ in 0..self.max_turns {
            let next = match self.ask(&stint).await {
                Ok(completion) if completion.item.tool_calls().next().is_some() => {
                    stint.tools_used = true;
                    Box::pin(self.use_tools(completion.item)).await?
                }
                Ok(Completion { item, .. }) => self.read_answer(item, corrections > 0)?,
                Err(Error::Provider(error))
                    if error.kind == ProviderErrorKind::ModelMistake && corrections > 0 =>
                {
                    Next::Correct(format!(
                        "Your last tool call was invalid: {}\nTry again.",
                        error.message
                    ))
                }
                Err(error) => return Err(error),
            };
            match next {
                Next::Ask => {}
                Next::Correct(correction) => {
                    corrections -= 1;
                    self.deltas.take_kept();
                    self.scope.show(|| EventKind::Retrying);
                    // The view alone gets it: the person never said this.
                    self.view.push(Item::user(correction));
                }
                Next::HandOff(handover) => {
                    Box::pin(self.hand_off(handover)).await?;
                    stint = self.begin_stint(false).await?;
                }
                Next::Answer(answer, output) => return self.finish(answer).await.map(|()| output),
            }
        }
        Err(Error::MaxTurns(self.partial(
            format!("{} model requests", self.max_turns),
            None,
        )))
    }

    async fn begin_stint(&self, first: bool) -> Result<Stint> {
        self.check_input(first).await?;
        self.hook(|| Hook::AgentStart {
            agent: self.agent.name.clone(),
        })
        .await?;
        let binding = self.agent.binding(self.config())?;
        Ok(Stint {
            binding,
            instructions: self.agent.instructions(&self.scope).await?,
            tools_used: false,
        })
    }

    async fn ask(&mut self, stint: &Stint) -> Result<Completion> {
        self.may_go_on().await?;
        let operation = Operation::new(&self.scope, "model", &self.agent.name, Input::default);
        let recalled = match &operation {
            Some(operation) => Box::pin(recall(operation)).await,
            None => None,
        };
        if recalled.is_none() {
            self.meter.reserve(Usage {
                requests: 1,
                ..Usage::default()
            })?;
        }
        self.hook(|| Hook::ModelStart {
            agent: self.agent.name.clone(),
            history: self.view.clone(),
        })
        .await?;
        self.open_deltas(!self.guards_output());
        let completion = match recalled {
            Some(result) => {
                result.inspect(|completion| self.deltas.reasoning(&completion.item.reasoning()))?
            }
            None => {
                let result = loop {
                    match self.request(stint).await {
                        Err(error) if !self.deltas.shown() && self.shed_attachments(&error) => {}
                        result => break result,
                    }
                };
                match &operation {
                    Some(operation) => Box::pin(record(operation, result)).await?,
                    None => result?,
                }
            }
        };
        self.show_unshown(&completion.item);
        self.hook(|| Hook::ModelEnd {
            agent: self.agent.name.clone(),
            completion: completion.clone(),
        })
        .await?;
        let failure = match completion.finish {
            Finish::Complete => return Ok(completion),
            Finish::Truncated => Error::Truncated,
            Finish::Refused => Error::Refused,
        };
        let reason = completion
            .refusal
            .or(completion.finish_reason)
            .unwrap_or_else(|| "no reason given".into());
        Err(failure(self.partial(reason, Some(completion.item))))
    }

    async fn request(&self, stint: &Stint) -> Result<Completion> {
        let Binding { engine, setup } = &*stint.binding;
        let request = Request {
            model: &setup.model,
            setup,
            instructions: &stint.instructions,
            history: &self.view,
            deltas: &self.deltas,
            tools_used: stint.tools_used,
        };
        let span = trace::step(&self.scope, &self.agent.name, engine.provider(), &request);
        let result = engine.respond(request).instrument(span.clone()).await;
        trace::record_result(&span, &result);
        let mut completion = result?;
        trace::record_completion(&self.scope, &span, &completion);

        let usage = Usage {
            requests: 0,
            tool_calls: 0,
            ..completion.usage
        };
        self.meter.record(usage);
        self.scope.report(|| EventKind::Usage {
            model: setup.model.clone(),
            usage: Usage {
                requests: 1,
                ..usage
            },
        });
        name_calls(&mut completion.item).map(|()| completion)
    }

    fn open_deltas(&mut self, may_show: bool) {
        let audience =
            (self.stream && may_show && self.scope.shows_content()).then(|| self.scope.clone());
        self.deltas = Deltas::new(self.stream, audience, self.is_answering());
    }

    /// Text that did not arrive in pieces, or was held back, is streamed as one.
    fn show_unshown(&self, reply: &Item) {
        if self.stream && !self.deltas.text_shown() {
            self.deltas.text(&reply.text());
        }
    }

    fn read_answer(&mut self, reply: Item, may_correct: bool) -> Result<Next> {
        match self.agent.parse(&reply.text()) {
            Ok(output) => Ok(Next::Answer(reply, output)),
            Err(mistake) if may_correct => {
                self.view.push(reply);
                Ok(Next::Correct(format!(
                    "That answer does not fit the required JSON schema: {mistake}\nAnswer again, with the JSON alone."
                )))
            }
            Err(mistake) => Err(Error::InvalidOutput(
                self.partial(mistake.to_string(), Some(reply)),
            )),
        }
    }

    async fn use_tools(&mut self, reply: Item) -> Result<Next> {
        // A result may become the answer, and then must not be shown before the guardrails have seen it.
        let decide = self.agent.after_tools().0.clone();
        let hold_results = decide.is_some() && self.guards_output();
        let (results, handover) = self.run_round(&reply, !hold_results).await?;
        let answer = decide.filter(|_| handover.is_none()).and_then(|decide| {
            let good: Vec<ToolResult> = results
                .iter()
                .filter(|result| !result.is_error)
                .cloned()
                .collect();
            if good.is_empty() { None } else { decide(&good) }
        });
        if hold_results && answer.is_none() {
            results.iter().for_each(|result| self.show_result(result));
        }
        let origin = reply.origin.clone();
        self.record(reply);
        self.record(Item {
            role: Role::Tool,
            parts: results.into_iter().map(Part::ToolResult).collect(),
            origin,
        });
        self.deltas.take_kept();
        match (handover, answer) {
            (Some(handover), _) => Ok(Next::HandOff(handover)),
            (None, Some(answer)) => {
                self.open_deltas(false);
                self.read_answer(Item::assistant(answer), false)
            }
            (None, None) => Ok(Next::Ask),
        }
    }

    async fn hand_off(&mut self, Handover { target, filter }: Handover) -> Result<()> {
        let from = self.agent.name.clone();
        let next = self.team.member(&target).ok_or_else(|| {
            Error::Config(format!(
                "a tool of {from:?} transferred to {target:?}, which is not in this team"
            ))
        })?;
        let limit = self.config().map_or_else(
            || crate::RunConfig::new().handoff_limit(),
            |c| c.handoff_limit(),
        );
        let earlier = self
            .scope
            .0
            .turn
            .as_ref()
            .map_or(self.transfers.len(), |turn| turn.count_handoff());
        if earlier >= limit as usize {
            return Err(Error::HandoffLimit(limit));
        }
        self.hook_with(next.hooks(), || Hook::Handoff {
            from: from.clone(),
            to: next.name.clone(),
        })
        .await?;
        if let Some(filter) = filter {
            self.view = history::drop_unpaired(filter(self.view.iter().cloned().collect())).into();
        }
        self.scope.show(|| EventKind::Handoff {
            from: from.to_string(),
            to: target.clone(),
        });
        self.transfers.push(Transfer {
            from: from.to_string(),
            to: target,
        });
        self.agent = next;
        Ok(())
    }

    async fn finish(&mut self, answer: Item) -> Result<()> {
        self.check_output(&answer).await?;
        if !self.deltas.text_shown() {
            self.open_deltas(true);
            self.show_unshown(&answer);
        }
        self.hook(|| Hook::AgentEnd {
            agent: self.agent.name.clone(),
            text: answer.text().into_owned(),
        })
        .await?;
        self.items.push(answer);
        Ok(())
    }
}

async fn recall(operation: &Operation) -> Option<Result<Completion>> {
    match operation.recall().await? {
        Output::Model(completion) => Some(Ok(completion)),
        Output::Failed(failure) => Some(Err(failure.into_error())),
        _ => operation.diverge("was no model step before").await,
    }
}

async fn record(operation: &Operation, result: Result<Completion>) -> Result<Completion> {
    match &result {
        Ok(completion) => operation.finish(Output::Model(completion.clone())).await,
        Err(error) => operation.fail(error, true).await,
    }
    result
}

/// Gives every tool call an id of its own, and arguments.
fn name_calls(reply: &mut Item) -> Result<()> {
    if reply.tool_calls().count() > MAX_CALLS_PER_REPLY {
        let message = format!("the reply has more than {MAX_CALLS_PER_REPLY} tool calls");
        return Err(ProviderError::new(ProviderErrorKind::Malformed, message).into());
    }
    for at in 0..reply.parts.len() {
        let (earlier, rest) = reply.parts.split_at_mut(at);
        let Some(Part::ToolCall(call)) = rest.first_mut() else {
            continue;
        };
        if call.id.is_empty()
            || earlier
                .iter()
                .any(|part| matches!(part, Part::ToolCall(c) if c.id == call.id))
        {
            call.id = short_id(fastrand::u64(..));
        }
        if matches!(call.arguments.trim(), "" | "null") {
            call.arguments = "{}".into();
        }
    }
    Ok(())
}
