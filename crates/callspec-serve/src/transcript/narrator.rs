//! From a turn's events to the parts of its transcript.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use callspec_core::{Citation, Event, EventKind, Id, Outcome};

use super::fields::Draft;
use super::{Content, Part, State, Transcript};

/// Whether the person may see the arguments and results of the tool with this name.
pub type ShowsTool = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Keeps the transcript of one run of a turn.
pub struct Narrator {
    /// What it has made of the events so far.
    pub transcript: Transcript,
    pub(super) shows_tool: ShowsTool,
    /// Whether the person has seen what a replay goes over.
    pub(super) is_continuation: bool,
    /// The parts from earlier runs that the replay has not come to yet.
    pub(super) unmatched: Vec<usize>,
    phases: HashMap<Id, usize>,
    pub(super) calls: HashMap<Id, Call>,
    /// The texts that stand.
    pub(super) messages: Vec<Message>,
    /// Those whose call has failed. They go unless the whole turn fails.
    lost_messages: Vec<usize>,
}

pub(super) struct Call {
    part: usize,
    pub(super) group: usize,
    is_silent: bool,
    is_answering: bool,
    /// A tool, hook or guardrail made it, so what it says is not for the person.
    is_inner: bool,
    /// The parts that it is writing.
    thought: Option<usize>,
    message: Option<usize>,
    draft: Option<Draft>,
    /// Its tool calls that have no result yet.
    pub(super) tools: Vec<usize>,
}

pub(super) struct Message {
    pub(super) part: usize,
    pub(super) call: Option<Id>,
    pub(super) phase: Option<Id>,
}

impl Narrator {
    /// For a run whose transcript starts with `earlier`. If it `is_continuation` after a pause, the
    /// person has seen what is replayed.
    pub fn new(earlier: Vec<Part>, is_continuation: bool, shows_tool: ShowsTool) -> Self {
        Self {
            unmatched: (0..earlier.len()).collect(),
            transcript: Transcript::new(earlier),
            shows_tool,
            is_continuation,
            phases: HashMap::new(),
            calls: HashMap::new(),
            messages: Vec::new(),
            lost_messages: Vec::new(),
        }
    }

    /// Takes in the turn's next event.
    pub fn apply(&mut self, event: &Event) {
        let is_replayed = event.replayed && self.is_continuation;
        match (&event.kind, event.phase, event.call) {
            (EventKind::TextDelta { text, .. }, _, Some(call))
                if let Some(part) = self.calls.get(&call).and_then(|call| call.message) =>
            {
                self.transcript.append(part, text);
            }
            (EventKind::TurnStarted { .. }, ..) => self.start_run(),
            (EventKind::PhaseStarted { label, parent, .. }, Some(id), call) => {
                if !call
                    .and_then(|call| self.calls.get(&call))
                    .is_some_and(|call| call.is_silent)
                {
                    self.start_phase(id, label, *parent, is_replayed);
                }
            }
            (EventKind::PhaseEnded { outcome, .. }, Some(id), _) => self.end_phase(id, outcome),
            (EventKind::CallStarted { .. }, _, Some(id)) => self.start_call(id, event, is_replayed),
            (EventKind::ToolProgress { id, progress, .. }, ..) => self.note_progress(id, progress),
            (EventKind::Decided { decision, .. }, ..) => self.note_decision(decision),
            // It is taken out, so that the call and the narrator can both be changed.
            (_, _, Some(id)) if let Some(mut call) = self.calls.remove(&id) => {
                if let EventKind::CallEnded { outcome, .. } = &event.kind {
                    return self.end_call(id, call, outcome, event.phase);
                }
                self.follow_call(&mut call, event, is_replayed);
                self.calls.insert(id, call);
            }
            _ => {}
        }
    }

    pub(crate) fn start_run(&mut self) {
        let part = self.transcript.add(Content::Run, None);
        self.transcript.set_state(part, State::Done);
    }

    /// Takes the first part from an earlier run that `is_it`.
    pub(super) fn take_unmatched(&mut self, is_it: impl Fn(&Part) -> bool) -> Option<usize> {
        let parts = &self.transcript.parts;
        let place = self
            .unmatched
            .iter()
            .position(|index| is_it(&parts[*index]))?;
        Some(self.unmatched.remove(place))
    }

    fn group_of_phase(&self, phase: Option<Id>) -> Option<usize> {
        let part = *self.phases.get(&phase?)?;
        Some(self.transcript.parts[part].group.unwrap_or(part))
    }

    fn start_phase(&mut self, id: Id, label: &str, parent: Option<Id>, is_replayed: bool) {
        let content = Content::Phase(label.to_owned());
        let part = self
            .take_unmatched(|part| part.content == content)
            .unwrap_or_else(|| {
                let part = self.transcript.add(content, self.group_of_phase(parent));
                self.transcript.edit(part).is_replayed = is_replayed;
                part
            });
        if self.transcript.parts[part].state != State::Done {
            self.transcript.set_state(part, State::Running);
        }
        self.phases.insert(id, part);
    }

    fn end_phase(&mut self, id: Id, outcome: &Outcome) {
        if let Some(part) = self.phases.get(&id) {
            self.transcript.set_state(*part, state_after(outcome));
        }
        if is_lost(outcome) {
            self.lose(|message| message.phase == Some(id));
        }
    }

    fn start_call(&mut self, id: Id, event: &Event, is_replayed: bool) {
        let EventKind::CallStarted {
            agent,
            parent,
            silent,
            answering,
            ..
        } = &event.kind
        else {
            return;
        };
        let of_parent = || Some(self.calls.get(parent.as_ref()?)?.group);
        let group = self.group_of_phase(event.phase).or_else(of_parent);
        let is_task = (event.phase.is_some() || !answering) && !silent;
        let content = Content::Call {
            agent: agent.clone(),
            scratch: String::new(),
            is_task,
        };
        let part = self.transcript.add(content, group);
        self.transcript.edit(part).is_replayed = is_replayed;
        let call = Call {
            part,
            group: group.unwrap_or(part),
            is_silent: *silent,
            is_answering: *answering,
            is_inner: parent.is_some(),
            thought: None,
            message: None,
            draft: None,
            tools: Vec::new(),
        };
        self.calls.insert(id, call);
    }

    fn follow_call(&mut self, call: &mut Call, event: &Event, is_replayed: bool) {
        if !matches!(event.kind, EventKind::ReasoningDelta { .. }) {
            self.finish(call.thought.take());
        }
        if matches!(event.kind, EventKind::ToolCall { .. }) {
            // What it says next is a message of its own.
            self.finish(call.message.take());
        }
        match &event.kind {
            EventKind::TextDelta { text, .. } | EventKind::AgentResult { text, .. }
                if call.is_answering =>
            {
                if call.message.is_none() {
                    call.message = Some(self.speak(call.group, event, text));
                }
            }
            EventKind::Retrying => self.take_back_reply(call),
            EventKind::ToolCall {
                id,
                name,
                arguments,
                ..
            } => {
                self.start_tool(call, id, name, arguments, is_replayed);
            }
            EventKind::ToolResult {
                id, text, is_error, ..
            } => self.end_tool(call, id, text, *is_error),
            EventKind::Cited { citation, .. } if call.is_answering && !call.is_inner => {
                self.cite(call, citation)
            }
            EventKind::Steered { text, .. } => self.note_steering(call, text, event.replayed),
            _ if is_replayed => {}
            EventKind::ToolCallStarted { id, name, .. } => self.preview_tool(call, id, name),
            EventKind::ToolArgumentsDelta { id, text, .. } => {
                self.preview_arguments(call, id, text)
            }
            EventKind::HostedCall {
                name, arguments, ..
            } => self.add_hosted_call(call, name, arguments),
            _ if call.is_inner => {}
            EventKind::TextDelta { text, .. } => self.transcript.append(call.part, text),
            EventKind::AgentResult { text, .. } => {
                if let Content::Call { scratch, .. } = &mut self.transcript.edit(call.part).content
                {
                    scratch.clone_from(text);
                }
            }
            EventKind::ReasoningDelta { text, .. } => self.think(call, text),
            EventKind::AnswerField { path, value, .. } if call.is_answering => {
                let draft = call
                    .draft
                    .get_or_insert_with(|| Draft::new(&mut self.transcript, call.group));
                draft.set(&mut self.transcript, path, value);
            }

            _ => {}
        }
    }

    fn end_call(&mut self, id: Id, mut call: Call, outcome: &Outcome, phase: Option<Id>) {
        let state = state_after(outcome);
        self.end_tools(&mut call, state);
        self.finish(call.message);
        let draft = call.draft.map(|draft| draft.part);
        for part in call.thought.into_iter().chain(draft).chain([call.part]) {
            self.transcript.set_state(part, state);
        }
        if is_lost(outcome) {
            self.lose(|message| message.call == Some(id));
        } else if call.is_answering && *outcome == Outcome::Ok {
            self.supersede(phase, call.message);
        }
    }

    fn finish(&mut self, part: Option<usize>) {
        if let Some(part) = part {
            self.transcript.set_state(part, State::Done);
        }
    }

    fn speak(&mut self, group: usize, event: &Event, text: &str) -> usize {
        self.supersede(event.phase, None);
        self.remove_lost_messages();
        let content = Content::Text(text.to_owned());
        let shown_before = event
            .replayed
            .then(|| self.take_unmatched(|part| part.content == content));
        let part = shown_before
            .flatten()
            .unwrap_or_else(|| self.transcript.add(content, Some(group)));
        self.messages.push(Message {
            part,
            call: event.call,
            phase: event.phase,
        });
        part
    }

    fn think(&mut self, call: &mut Call, text: &str) {
        let kind = if call.is_answering {
            Content::Reasoning
        } else {
            Content::ScratchReasoning
        };
        let part = call
            .thought
            .get_or_insert_with(|| self.transcript.add(kind(String::new()), Some(call.group)));
        self.transcript.append(*part, text);
    }

    fn cite(&mut self, call: &Call, citation: &Citation) {
        let is_it = |known: &Citation| known.url == citation.url && known.title == citation.title;
        let mut parts = self.transcript.parts.iter();
        if !parts.any(|part| matches!(&part.content, Content::Source(known) if is_it(known))) {
            let part = self.transcript.add(
                Content::Source(Box::new(citation.clone())),
                Some(call.group),
            );
            self.finish(Some(part));
        }
    }

    fn note_steering(&mut self, call: &mut Call, text: &str, is_replayed: bool) {
        // What it says next is a message of its own.
        self.finish(call.message.take());
        let content = Content::Steering(text.to_owned());
        let shown_before = is_replayed.then(|| self.take_unmatched(|part| part.content == content));
        if shown_before.flatten().is_none() {
            let part = self.transcript.add(content, Some(call.group));
            self.transcript.edit(part).is_replayed = is_replayed && self.is_continuation;
            self.finish(Some(part));
        }
    }

    fn take_back_reply(&mut self, call: &mut Call) {
        self.remove_previews(call);
        if let Some(draft) = call.draft.take() {
            self.transcript.set_state(draft.part, State::Removed);
        }
        if let Some(part) = call.message.take() {
            self.retract(|message| message.part == part);
        }
    }

    /// A phase keeps only its last answer, so those that are not `kept` or still being written go.
    fn supersede(&mut self, phase: Option<Id>, kept: Option<usize>) {
        let being_written = self.calls.values().filter_map(|call| call.message);
        let current: Vec<_> = being_written.chain(kept).collect();
        self.retract(|message| {
            phase.is_some() && message.phase == phase && !current.contains(&message.part)
        });
    }

    pub(super) fn retract(&mut self, should_go: impl Fn(&Message) -> bool) {
        for message in self.messages.extract_if(.., |message| should_go(message)) {
            self.transcript.set_state(message.part, State::Removed);
        }
    }

    pub(super) fn lose(&mut self, is_lost: impl Fn(&Message) -> bool) {
        for message in self.messages.extract_if(.., |message| is_lost(message)) {
            self.transcript.set_state(message.part, State::Failed);
            self.lost_messages.push(message.part);
        }
    }

    pub(super) fn remove_lost_messages(&mut self) {
        for part in self.lost_messages.drain(..) {
            self.transcript.set_state(part, State::Removed);
        }
    }
}

fn state_after(outcome: &Outcome) -> State {
    match outcome {
        Outcome::Ok => State::Done,
        Outcome::Paused => State::Waiting,
        _ => State::Failed,
    }
}

/// Whether what a call or phase said is out of the history for good.
fn is_lost(outcome: &Outcome) -> bool {
    !matches!(outcome, Outcome::Ok | Outcome::Stopped | Outcome::Paused)
}

impl fmt::Debug for Narrator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Narrator").field(&self.transcript).finish()
    }
}
