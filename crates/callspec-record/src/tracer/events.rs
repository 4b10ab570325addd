//! The spans that a turn's events make.

use callspec_core::{
    DecisionKind, Event, EventKind, Id, Need, Outcome, Pending, Scope, ToolCall, ToolResult,
};
use callspec_util::lock;

use super::{Notes, TURN, Tracer};
use crate::format::{Details, SpanKind};

impl Tracer {
    pub(crate) fn note(&self, event: &Event) {
        let notes = || lock(&self.notes);
        match (&event.kind, event.phase, event.call) {
            (EventKind::TextDelta { text, .. }, _, Some(call)) => {
                if let Some(streamed) = notes().streamed.get_mut(&call) {
                    streamed.push_str(text);
                }
            }
            (EventKind::TurnEnded { outcome, .. }, ..) => {
                notes().end_turn(outcome);
                self.ended.notify_one();
            }
            (EventKind::PhaseStarted { label, parent, .. }, Some(id), call) => {
                notes().start_section(id, SpanKind::Phase, label, (*parent).max(call), event);
            }
            (
                EventKind::CallStarted {
                    agent,
                    parent,
                    answering,
                    ..
                },
                phase,
                Some(id),
            ) => {
                let kind = if *answering {
                    SpanKind::Call
                } else {
                    SpanKind::ScratchCall
                };
                notes().start_section(id, kind, agent, phase.max(*parent), event);
            }
            (EventKind::PhaseEnded { outcome, .. }, Some(id), _)
            | (EventKind::CallEnded { outcome, .. }, _, Some(id)) => {
                notes().end_section(id, outcome);
            }
            (
                EventKind::ToolCall {
                    id,
                    name,
                    arguments,
                    ..
                },
                _,
                Some(call),
            ) => {
                notes().start_tool(call, ToolCall::new(id, name, arguments), event.replayed);
            }
            (
                EventKind::ToolResult {
                    id,
                    name,
                    text,
                    is_error,
                    ..
                },
                _,
                Some(call),
            ) => {
                let mut result = ToolResult::new(&ToolCall::new(id, name, ""), text);
                result.is_error = *is_error;
                notes().end_tool(call, result);
            }
            (kind, ..) if let Some(name) = name_of_moment(kind) => notes().add_moment(name, event),
            _ => {}
        }
    }
}

/// For an event that says something which no request or reply does.
fn name_of_moment(kind: &EventKind) -> Option<&'static str> {
    Some(match kind {
        EventKind::AgentMissing { .. } => "agent missing",
        EventKind::AttachmentsUnseen { .. } => "attachments unseen",
        EventKind::Custom { .. } => "custom",
        EventKind::Decided { .. } => "decided",
        EventKind::Handoff { .. } => "handoff",
        EventKind::HostedCall { .. } => "hosted call",
        EventKind::LeftOut { .. } => "left out",
        EventKind::Paused { .. } => "paused",
        EventKind::Steered { .. } => "steered",
        EventKind::SteeringMissed { .. } => "steering missed",
        EventKind::Summarised { .. } => "summarised",
        EventKind::WrappingUp => "wrapping up",
        _ => return None,
    })
}

/// A person decides on a tool's arguments as layers have left them, perhaps with a secret. The tool's
/// own span has them as the model knows them.
fn without_arguments(mut event: EventKind) -> EventKind {
    let clear = |pending: &mut Pending| {
        if let Need::Approval { arguments, .. } | Need::Interrupted { arguments, .. } =
            &mut pending.need
        {
            arguments.clear();
        }
    };
    match &mut event {
        EventKind::Paused { waiting, .. } => waiting.iter_mut().for_each(clear),
        EventKind::Decided { decision, .. } => {
            clear(&mut decision.pending);
            if let DecisionKind::ApprovedWith(arguments) = &mut decision.kind {
                arguments.clear();
            }
        }
        _ => {}
    }
    event
}

impl Notes {
    /// `outer` is the phase or call around it. Of two, the one that started later is the inner.
    fn start_section(
        &mut self,
        id: Id,
        kind: SpanKind,
        name: &str,
        outer: Option<Id>,
        event: &Event,
    ) {
        let span = self.open(Some(self.span_around(outer)), kind, name);
        self.edit(span).is_replayed = event.replayed;
        self.sections.insert(id, span);
    }

    /// That of `section`, or of its tool if this code runs in one.
    fn span_around(&self, section: Option<Id>) -> usize {
        let tool = section.zip(Scope::current().tool_call_id().map(str::to_owned));
        let span = tool.and_then(|key| self.tools.get(&key)?.span);
        span.unwrap_or_else(|| self.span_of(section))
    }

    fn end_section(&mut self, id: Id, outcome: &Outcome) {
        let goes_on = |span| self.running_effects.contains(&span);
        let unfinished = self
            .tools
            .extract_if(|(call, _), tool| *call == id && !tool.span.is_some_and(goes_on));
        let unfinished = Vec::from_iter(unfinished);
        for span in unfinished.into_iter().filter_map(|(_, tool)| tool.span) {
            let cut_short = match outcome {
                Outcome::Failed(_) | Outcome::Panicked => Outcome::Cancelled,
                other => other.clone(),
            };
            self.close(span, cut_short);
        }
        if let Some(span) = self.sections.remove(&id) {
            self.close(span, outcome.clone());
        }
    }

    fn end_turn(&mut self, outcome: &Outcome) {
        self.close(TURN, outcome.clone());
        self.cancel_leftovers();
    }

    /// Ends what is still open, unless it is part of an effect that runs.
    pub(super) fn cancel_leftovers(&mut self) {
        for span in 0..self.spans.len() {
            let mut outwards = std::iter::successors(Some(span), |span| self.spans[*span].parent);
            if !outwards.any(|span| self.running_effects.contains(&span)) {
                self.close(span, Outcome::Cancelled);
            }
        }
    }

    fn start_tool(&mut self, call: Id, tool: ToolCall, is_replayed: bool) {
        let span = self.tool_span(call, &tool.id, &tool.name);
        self.edit(span).is_replayed = is_replayed;
        self.add(
            span,
            Details {
                tool_call: Some(tool),
                ..Details::default()
            },
        );
    }

    fn add_moment(&mut self, name: &str, event: &Event) {
        let mut details = Details {
            event: Some(without_arguments(event.kind.clone())),
            ..Details::default()
        };
        if let EventKind::Decided { decision, .. } = &event.kind {
            let given = self
                .decisions
                .iter()
                .find(|it| it.id() == decision.pending.id);
            details.answer = given.and_then(|it| it.given_answer().cloned());
        }
        let span = self.open(
            Some(self.span_around(event.phase.max(event.call))),
            SpanKind::Event,
            name,
        );
        self.edit(span).is_replayed = event.replayed;
        self.close(span, Outcome::Ok);
        self.add(span, details);
    }
}
