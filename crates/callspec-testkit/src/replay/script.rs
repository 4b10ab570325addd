//! What a replay needs of a recording, with all the turn's runs as one.

use std::collections::HashSet;
use std::time::Duration;

use callspec_core::engine::Completion;
use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::layer::{ModelRequest, ToolResponse};
use callspec_core::{
    DecisionKind, DecisionRecord, Error, EventKind, Item, Need, Outcome, Pending, Result,
    ToolResult,
};
use callspec_record::{Details, RecordedRun, Recording, Span, SpanKind};
use callspec_runner::Decision;
use serde_json::Value;

pub(super) struct Script {
    pub(super) session: String,
    pub(super) owner: Option<String>,
    pub(super) message: Item,
    /// What the first run started from.
    pub(super) start: Details,
    pub(super) exchanges: Vec<Exchange>,
    pub(super) tools: Vec<RecordedTool>,
    pub(super) decisions: Vec<RecordedDecision>,
    /// The ids of all that the turn has waited for, in the order in which it asked.
    asked: Vec<String>,
    pub(super) steering: Vec<Steering>,
}

pub(super) struct Exchange {
    pub(super) request: ModelRequest,
    pub(super) reply: Result<Completion, Box<ProviderError>>,
    /// The tools that it was made in, by their places in the script.
    pub(super) within: Vec<usize>,
    /// It was cut short, or an earlier run failed on it, so a replay need not make it.
    pub(super) is_optional: bool,
    /// How long the flow waited for it before it went on without it, as after a timeout of its own.
    pub(super) dropped_after: Option<Duration>,
}

pub(super) struct RecordedTool {
    pub(super) call_id: String,
    pub(super) name: String,
    /// What the model was given, or else why it was given nothing.
    pub(super) response: Result<ToolResponse, String>,
    pub(super) has_requests: bool,
}

#[derive(Clone)]
pub(super) struct RecordedDecision {
    record: DecisionRecord,
    answer: Option<Value>,
}

pub(super) struct Steering {
    pub(super) text: String,
    /// How many exchanges had started before it was taken.
    pub(super) after: usize,
}

impl Script {
    pub(super) fn of(recording: &Recording) -> Result<Self> {
        let runs = recording.runs()?;
        let start = runs
            .first()
            .and_then(|run| run.spans.first())
            .map(|(_, details)| details.clone())
            .unwrap_or_default();
        let mut script = Self {
            session: recording.session().to_owned(),
            owner: recording.owner().map(str::to_owned),
            message: start
                .message
                .clone()
                .ok_or_else(|| Error::Input("the recording has no message".into()))?,
            start,
            exchanges: Vec::new(),
            tools: Vec::new(),
            decisions: Vec::new(),
            asked: Vec::new(),
            steering: Vec::new(),
        };
        for (index, run) in runs.iter().enumerate() {
            script.add_run(run, index + 1 == runs.len());
        }
        let place_of = |id: &String| script.asked.iter().position(|asked| asked == id);
        script
            .decisions
            .sort_by_key(|it| place_of(&it.record.pending.id));
        Ok(script)
    }

    fn add_run(&mut self, run: &RecordedRun, is_last: bool) {
        let earlier_tools = self.tools.len();
        // For each span: the tools that it is, or is part of.
        let mut within: Vec<Vec<usize>> = Vec::new();
        for (span, details) in &run.spans {
            let mut tools = span
                .parent
                .and_then(|parent| within.get(parent).cloned())
                .unwrap_or_default();
            match span.kind {
                SpanKind::Tool | SpanKind::Effect if !span.is_replayed => {
                    self.complete_decision(details);
                    tools.push(self.add_tool(span, details, earlier_tools))
                }
                SpanKind::Event if !span.is_replayed => self.add_event(details),
                _ if let Some(request) = details.whole_request() => {
                    for tool in &tools {
                        self.tools[*tool].has_requests = true;
                    }
                    let is_cut_short =
                        !matches!(span.outcome, Some(Outcome::Ok | Outcome::Failed(_)));
                    let has_ended_run = !is_last
                        && run.turn.outcome != Some(Outcome::Paused)
                        && is_unusable(details);
                    let is_dropped = is_cut_short
                        && matches!(run.turn.outcome, Some(Outcome::Ok | Outcome::Paused));
                    let waited = span.end.map(|end| end.saturating_sub(span.start));
                    self.exchanges.push(Exchange {
                        request,
                        reply: reply_of(span, details),
                        within: tools.clone(),
                        is_optional: is_cut_short || has_ended_run,
                        dropped_after: waited.filter(|_| is_dropped),
                    });
                }
                _ => {}
            }
            within.push(tools);
        }
    }

    /// Returns its place. It replaces the same call among the first `earlier` if that has no result.
    fn add_tool(&mut self, span: &Span, details: &Details, earlier: usize) -> usize {
        let respond = |result: &ToolResult| {
            let mut response = ToolResponse::from(result.clone());
            response.transfer_to.clone_from(&details.transfer_to);
            response
        };
        let response = details
            .tool_result
            .as_ref()
            .map(respond)
            .ok_or_else(|| failure_of(span));
        let call_id = details
            .tool_call
            .as_ref()
            .map(|call| call.id.clone())
            .unwrap_or_default();
        let is_unfinished = |tool: &RecordedTool| tool.call_id == call_id && tool.response.is_err();
        if let Some(place) = self.tools[..earlier].iter().position(is_unfinished) {
            self.tools[place].response = response;
            return place;
        }
        self.tools.push(RecordedTool {
            call_id,
            name: span.name.clone(),
            response,
            has_requests: false,
        });
        self.tools.len() - 1
    }

    fn add_event(&mut self, details: &Details) {
        match &details.event {
            Some(EventKind::Decided { decision, .. }) => {
                self.decisions.push(RecordedDecision {
                    record: (**decision).clone(),
                    answer: details.answer.clone(),
                });
            }
            Some(EventKind::Paused { waiting, .. }) => {
                self.asked.extend(waiting.iter().map(|it| it.id.clone()));
            }
            Some(EventKind::Steered { text, .. }) => {
                self.steering.push(Steering {
                    text: text.clone(),
                    after: self.exchanges.len(),
                });
            }
            _ => {}
        }
    }

    /// A decision is recorded without the arguments that it has changed. Its tool's span has those.
    fn complete_decision(&mut self, details: &Details) {
        let Some(call) = &details.tool_call else {
            return;
        };
        for RecordedDecision { record, .. } in &mut self.decisions {
            if let DecisionKind::ApprovedWith(changed) = &mut record.kind
                && changed.is_empty()
                && record.pending.call_id.as_ref() == Some(&call.id)
            {
                changed.clone_from(&call.arguments);
            }
        }
    }

    /// The place of the first exchange that a replay should have made by now.
    pub(super) fn first_left_out(
        &self,
        made: &HashSet<usize>,
        stood_in_for: &HashSet<usize>,
    ) -> Option<usize> {
        (0..self.exchanges.len()).find(|place| {
            let exchange = &self.exchanges[*place];
            let is_hidden = exchange
                .within
                .iter()
                .any(|tool| stood_in_for.contains(tool));
            !made.contains(place) && !exchange.is_optional && !is_hidden
        })
    }
}

/// Whether a later run of the turn would have asked again.
fn is_unusable(details: &Details) -> bool {
    details
        .reply
        .as_ref()
        .is_none_or(|reply| reply.finish != callspec_core::engine::Finish::Complete)
}

fn reply_of(span: &Span, details: &Details) -> Result<Completion, Box<ProviderError>> {
    let other_failure = || ProviderError::new(ProviderErrorKind::Rejected, failure_of(span));
    details
        .reply
        .clone()
        .ok_or_else(|| Box::new(details.provider_error.clone().unwrap_or_else(other_failure)))
}

fn failure_of(span: &Span) -> String {
    match &span.outcome {
        Some(Outcome::Failed(why)) => why.clone(),
        _ => "the recorded turn was cut short here".into(),
    }
}

/// Takes the first of `recorded` that was made on the same thing as `pending`.
pub(super) fn take_decision(
    recorded: &mut Vec<RecordedDecision>,
    pending: &Pending,
) -> Option<Decision> {
    let is_alike = |it: &RecordedDecision| match (&it.record.pending.need, &pending.need) {
        (Need::Approval { tool, .. }, Need::Approval { tool: same, .. }) => {
            tool == same && it.record.pending.call_id == pending.call_id
        }
        (Need::Question { .. }, Need::Question { .. }) => true,
        _ => false,
    };
    let same = recorded
        .iter()
        .position(|it| it.record.pending.need == pending.need);
    let place = same.or_else(|| recorded.iter().position(is_alike))?;
    let RecordedDecision { record, answer, .. } = recorded.remove(place);
    let id = &pending.id;
    Some(match record.kind {
        DecisionKind::Approved => Decision::approve(id),
        DecisionKind::ApprovedWith(json) => {
            Decision::approve_with(id, serde_json::from_str::<Value>(&json).ok()?)
        }
        DecisionKind::Rejected(reason) => Decision::reject(id, reason),
        _ => Decision::answer(id, answer),
    })
}
