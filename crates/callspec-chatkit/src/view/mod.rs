//! What a turn's events look like in a thread.

mod board;
mod ending;

use std::collections::HashMap;

use board::{Board, Slot};
use callspec_core::{Event, EventKind, Id, Outcome};
pub(crate) use ending::Ending;
use serde_json::{Value, json};

use crate::signals::SIGNAL;
use crate::threads::check_depth;

pub(crate) struct View {
    board: Board,
    /// By the id of an outermost phase, or of a call that is in none.
    groups: HashMap<Id, Group>,
    phases: HashMap<Id, Phase>,
    calls: HashMap<Id, Call>,
    /// Those that stand. They stay drafts until the turn is saved.
    messages: Vec<Message>,
    /// Whether the store has the items.
    pub(crate) is_saved: bool,
    is_paused: bool,
}

/// What shares one workflow.
struct Group {
    title: Option<String>,
    workflow: Option<Slot>,
}

type TaskAt = (Slot, usize);

struct Phase {
    group: Id,
    /// A nested phase is a task.
    task: Option<TaskAt>,
}

struct Call {
    agent: String,
    group: Id,
    is_silent: bool,
    is_answering: bool,
    /// A tool, hook or guardrail made it, so what it says is not for the person.
    is_inner: bool,
    task: Option<TaskAt>,
    thought: Option<TaskAt>,
    tools: HashMap<String, TaskAt>,
    message: Option<Slot>,
}

struct Message {
    slot: Slot,
    call: Id,
    phase: Option<Id>,
}

pub(crate) fn stream_options() -> Value {
    json!({ "type": "stream_options", "stream_options": { "allow_cancel": true } })
}

impl View {
    pub(crate) fn new(thread: String) -> Self {
        let (groups, phases, calls, messages) = Default::default();
        Self {
            board: Board::new(thread),
            groups,
            phases,
            calls,
            messages,
            is_saved: false,
            is_paused: false,
        }
    }

    pub(crate) fn send(&mut self, event: &Value) {
        self.board.send(event);
    }

    pub(crate) fn output_len(&self) -> usize {
        self.board.out.len()
    }

    pub(crate) fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.board.out)
    }

    /// Of a replay only the answers are shown: the thread has the rest from the run that paused.
    pub(crate) fn apply(&mut self, event: &Event) {
        match (&event.kind, event.phase, event.call) {
            (EventKind::PhaseStarted { label, parent, .. }, Some(id), _) => {
                self.start_phase(id, label, *parent, event)
            }
            (EventKind::PhaseEnded { outcome, .. }, Some(id), _) => {
                self.end_phase(id, outcome, event.replayed)
            }
            (
                EventKind::CallStarted {
                    agent,
                    parent,
                    silent,
                    answering,
                    ..
                },
                phase,
                Some(id),
            ) => {
                let outer = phase
                    .and_then(|phase| self.phases.get(&phase))
                    .map(|phase| phase.group);
                let group = outer
                    .or(parent
                        .and_then(|parent| self.calls.get(&parent))
                        .map(|parent| parent.group))
                    .unwrap_or(id);
                self.groups.entry(group).or_insert(Group {
                    title: None,
                    workflow: None,
                });
                let (task, thought, tools, message) = Default::default();
                let (agent, is_silent, is_answering) = (agent.clone(), *silent, *answering);
                let mut call = Call {
                    agent,
                    group,
                    is_silent,
                    is_answering,
                    is_inner: parent.is_some(),
                    task,
                    thought,
                    tools,
                    message,
                };
                if !is_silent && !event.replayed && (phase.is_some() || !is_answering) {
                    self.task_of(&mut call);
                }
                self.calls.insert(id, call);
            }
            (EventKind::Custom { name, data, .. }, ..) if name == SIGNAL && !event.replayed => {
                self.signal(data)
            }
            (EventKind::TextDelta { text, .. }, _, Some(id))
                if let Some(slot) = self.calls.get(&id).and_then(|c| c.message) =>
            {
                self.board.append(slot, text);
            }
            (.., Some(id)) if let Some(mut call) = self.calls.remove(&id) => match &event.kind {
                EventKind::CallEnded { outcome, .. } => {
                    self.end_call(id, call, outcome, event.phase)
                }
                _ => {
                    self.follow_call(id, &mut call, event);
                    self.calls.insert(id, call);
                }
            },
            _ => {}
        }
    }

    fn start_phase(&mut self, id: Id, label: &str, parent: Option<Id>, event: &Event) {
        let caller = event.call.and_then(|call| self.calls.get(&call));
        if caller.is_some_and(|call| call.is_silent) {
            return;
        }
        let outer = parent
            .and_then(|parent| self.phases.get(&parent))
            .map(|phase| phase.group);
        let task = outer
            .filter(|_| !event.replayed)
            .map(|group| self.add_task(group, label, false));
        self.groups.entry(outer.unwrap_or(id)).or_insert(Group {
            title: Some(label.to_owned()),
            workflow: None,
        });
        self.phases.insert(
            id,
            Phase {
                group: outer.unwrap_or(id),
                task,
            },
        );
    }

    fn end_phase(&mut self, id: Id, outcome: &Outcome, replayed: bool) {
        self.end_task(self.phases.get(&id).and_then(|phase| phase.task), outcome);
        if let Some(Group { title, workflow }) = self.groups.remove(&id) {
            let workflow =
                workflow.or_else(|| (!replayed).then(|| self.board.open_workflow(title)));
            workflow
                .into_iter()
                .for_each(|slot| self.board.close_workflow(slot));
        }
        if is_lost(outcome) {
            self.retract(|message| message.phase == Some(id));
        }
    }

    fn follow_call(&mut self, id: Id, call: &mut Call, event: &Event) {
        if !matches!(event.kind, EventKind::ReasoningDelta { .. }) {
            self.end_task(call.thought.take(), &Outcome::Ok);
        }
        match &event.kind {
            EventKind::TextDelta { text, .. } if call.is_answering => {
                self.speak(id, call, event.phase, text)
            }
            EventKind::AgentResult { text, .. } if call.is_answering && call.message.is_none() => {
                self.speak(id, call, event.phase, text)
            }
            EventKind::Retrying if let Some(slot) = call.message.take() => {
                self.retract(|message| message.slot == slot)
            }
            // What it says next is a message of its own.
            EventKind::ToolCall { .. } if call.message.take().is_some() => {
                self.follow_call(id, call, event)
            }
            _ if event.replayed => {}
            EventKind::TextDelta { .. }
            | EventKind::ReasoningDelta { .. }
            | EventKind::AgentResult { .. }
                if call.is_inner => {}
            EventKind::TextDelta { text, .. } => {
                let (slot, at) = self.task_of(call);
                self.board.grow_task(slot, at, text);
            }
            EventKind::AgentResult { text, .. } if !call.is_answering => {
                let (slot, at) = self.task_of(call);
                self.board.rewrite_task(slot, at, text);
            }
            EventKind::ReasoningDelta { text, .. } => {
                let (slot, at) = *call
                    .thought
                    .get_or_insert_with(|| self.add_task(call.group, "Thinking", true));
                self.board.grow_task(slot, at, text);
            }
            // Arguments and results may hold what only the model is meant to see.
            EventKind::ToolCall { id, name, .. } => {
                _ = call
                    .tools
                    .insert(id.clone(), self.add_task(call.group, name, false))
            }
            EventKind::ToolResult { id, is_error, .. } => {
                self.end_task(
                    call.tools.remove(id),
                    if *is_error {
                        &Outcome::Cancelled
                    } else {
                        &Outcome::Ok
                    },
                );
            }
            _ => {}
        }
    }

    fn end_call(&mut self, id: Id, call: Call, outcome: &Outcome, phase: Option<Id>) {
        call.tools
            .into_values()
            .map(Some)
            .chain([call.thought, call.task])
            .for_each(|task| self.end_task(task, outcome));
        self.groups
            .remove(&id)
            .and_then(|group| group.workflow)
            .into_iter()
            .for_each(|slot| self.board.close_workflow(slot));
        if is_lost(outcome) {
            self.retract(|message| message.call == id);
        } else if call.is_answering && *outcome == Outcome::Ok {
            self.supersede(phase, call.message);
        }
    }

    fn speak(&mut self, id: Id, call: &mut Call, phase: Option<Id>, text: &str) {
        self.supersede(phase, None);
        let slot = *call.message.insert(self.board.open_message());
        self.messages.push(Message {
            slot,
            call: id,
            phase,
        });
        self.board.append(slot, text);
    }

    /// A phase keeps only its last answer, so those that are not `kept` or still being written go.
    fn supersede(&mut self, phase: Option<Id>, kept: Option<Slot>) {
        let current = Vec::from_iter(
            self.calls
                .values()
                .filter_map(|call| call.message)
                .chain(kept),
        );
        self.retract(|message| {
            phase.is_some() && message.phase == phase && !current.contains(&message.slot)
        });
    }

    fn retract(&mut self, is_doomed: impl Fn(&Message) -> bool) {
        self.messages
            .extract_if(.., |message| is_doomed(message))
            .for_each(|message| self.board.remove(message.slot));
    }

    fn task_of(&mut self, call: &mut Call) -> TaskAt {
        *call
            .task
            .get_or_insert_with(|| self.add_task(call.group, &call.agent, false))
    }

    fn add_task(&mut self, group: Id, title: &str, is_thought: bool) -> TaskAt {
        // A task that has outlived its phase gets a workflow of its own.
        let group = self.groups.entry(group).or_insert(Group {
            title: None,
            workflow: None,
        });
        let slot = *group
            .workflow
            .get_or_insert_with(|| self.board.open_workflow(group.title.clone()));
        (slot, self.board.add_task(slot, title, is_thought))
    }

    fn end_task(&mut self, task: Option<TaskAt>, outcome: &Outcome) {
        task.into_iter()
            .for_each(|(slot, at)| self.board.end_task(slot, at, *outcome == Outcome::Ok));
    }

    fn signal(&mut self, data: &Value) {
        if data["type"] != "widget" {
            self.board.send(data);
        } else if check_depth(data)
            .inspect_err(|_| tracing::error!("a widget is nested too deeply to be stored"))
            .is_ok()
        {
            let slot = self.board.fixed("msg", data.clone());
            self.board.finish(slot);
        }
    }
}

/// Whether what a call or phase said is out of the history for good.
fn is_lost(outcome: &Outcome) -> bool {
    !matches!(outcome, Outcome::Ok | Outcome::Stopped | Outcome::Paused)
}
