//! What a turn's events look like in a thread.
//!
//! # How it works
//!
//! [`View::apply`] turns each event into changes to ChatKit items. What an answering call says
//! becomes a message. Other calls, nested phases, reasoning and tool calls become the tasks of a
//! workflow, which everything in one outermost phase shares. [`View::end`] gives the items to
//! store, and [`View::conclude`] tells the client whether they stay.
//!
//! # What must stay true
//!
//! - When the stream ends, the client shows what a reload would show. So a message stays a draft
//!   until the turn is saved, and is retracted if the history will not have it.
//! - The arguments and results of the server's tools are never shown as tasks.

mod ending;
mod items;

use std::collections::HashMap;

use callspec_core::{Event, EventKind, Id, Outcome};
pub(crate) use ending::Ending;
use items::{ItemIndex, ItemList, TaskIndex};
use serde_json::{Value, json};

use crate::signals::SIGNAL;
use crate::threads::check_depth;

pub(crate) struct View {
    items: ItemList,
    /// By the id of an outermost phase, or of a call that is in none.
    groups: HashMap<Id, Group>,
    phases: HashMap<Id, Phase>,
    calls: HashMap<Id, Call>,
    /// Those that stand. They stay drafts until the turn is saved.
    messages: Vec<Message>,
    /// Whether the store has the items.
    pub(crate) is_saved: bool,
    is_paused: bool,
    /// Set for a retry, which has taken away the items of the earlier run.
    pub(crate) shows_replay: bool,
    /// What the thread shows last if the turn fails.
    pub(crate) failure_notice: Option<Value>,
}

/// What shares one workflow.
#[derive(Default)]
struct Group {
    title: Option<String>,
    workflow: Option<ItemIndex>,
}

struct Phase {
    group: Id,
    /// A nested phase is a task.
    task: Option<TaskIndex>,
}

struct Call {
    agent: String,
    group: Id,
    is_silent: bool,
    is_answering: bool,
    /// A tool, hook or guardrail made it, so what it says is not for the person.
    is_inner: bool,
    task: Option<TaskIndex>,
    thought: Option<TaskIndex>,
    tools: HashMap<String, TaskIndex>,
    message: Option<ItemIndex>,
}

struct Message {
    index: ItemIndex,
    call: Id,
    phase: Option<Id>,
}

pub(crate) fn stream_options() -> Value {
    json!({ "type": "stream_options", "stream_options": { "allow_cancel": true } })
}

impl View {
    pub(crate) fn new(thread: String) -> Self {
        Self {
            items: ItemList::new(thread),
            groups: HashMap::new(),
            phases: HashMap::new(),
            calls: HashMap::new(),
            messages: Vec::new(),
            is_saved: false,
            is_paused: false,
            shows_replay: false,
            failure_notice: None,
        }
    }

    pub(crate) fn send(&mut self, event: &Value) {
        self.items.send(event);
    }

    pub(crate) fn output_len(&self) -> usize {
        self.items.out.len()
    }

    pub(crate) fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.items.out)
    }

    /// Of a replay only the answers are shown: the thread has the rest from the run that paused.
    pub(crate) fn apply(&mut self, event: &Event) {
        if event.replayed && self.shows_replay {
            let mut live = event.clone();
            live.replayed = false;
            return self.apply(&live);
        }
        match &event.kind {
            EventKind::PhaseStarted { label, parent, .. } if let Some(id) = event.phase => {
                self.start_phase(id, label, *parent, event)
            }
            EventKind::PhaseEnded { outcome, .. } if let Some(id) = event.phase => {
                self.end_phase(id, outcome, event.replayed)
            }
            EventKind::CallStarted {
                agent,
                parent,
                silent,
                answering,
                ..
            } if let Some(id) = event.call => {
                let call = Call {
                    agent: agent.clone(),
                    group: self.enclosing_group(event.phase, *parent).unwrap_or(id),
                    is_silent: *silent,
                    is_answering: *answering,
                    is_inner: parent.is_some(),
                    task: None,
                    thought: None,
                    tools: HashMap::new(),
                    message: None,
                };
                self.start_call(id, call, event);
            }
            EventKind::Custom { name, data, .. } if name == SIGNAL && !event.replayed => {
                self.signal(data)
            }
            EventKind::TextDelta { text, .. }
                if let Some(index) = self.open_message_of(event.call) =>
            {
                self.items.append(index, text);
            }
            _ => self.apply_to_call(event),
        }
    }

    fn apply_to_call(&mut self, event: &Event) {
        let Some(id) = event.call else {
            return;
        };
        // Taken out, so that the call and the view can both be changed.
        let Some(mut call) = self.calls.remove(&id) else {
            return;
        };
        if let EventKind::CallEnded { outcome, .. } = &event.kind {
            self.end_call(id, call, outcome, event.phase);
        } else {
            self.follow_call(id, &mut call, event);
            self.calls.insert(id, call);
        }
    }

    /// The message that `call` is writing.
    fn open_message_of(&self, call: Option<Id>) -> Option<ItemIndex> {
        self.calls.get(&call?)?.message
    }

    /// The group of a call's phase, or else of the call that made it.
    fn enclosing_group(&self, phase: Option<Id>, parent: Option<Id>) -> Option<Id> {
        if let Some(phase) = phase.and_then(|id| self.phases.get(&id)) {
            return Some(phase.group);
        }
        let parent = self.calls.get(&parent?)?;
        Some(parent.group)
    }

    fn start_call(&mut self, id: Id, mut call: Call, event: &Event) {
        self.groups.entry(call.group).or_default();
        let is_task = event.phase.is_some() || !call.is_answering;
        if is_task && !call.is_silent && !event.replayed {
            self.task_of(&mut call);
        }
        self.calls.insert(id, call);
    }

    fn start_phase(&mut self, id: Id, label: &str, parent: Option<Id>, event: &Event) {
        let caller = event.call.and_then(|call| self.calls.get(&call));
        if caller.is_some_and(|call| call.is_silent) {
            return;
        }
        let outer = parent
            .and_then(|parent| self.phases.get(&parent))
            .map(|phase| phase.group);
        let task = match outer {
            Some(group) if !event.replayed => Some(self.add_task(group, label, false)),
            _ => None,
        };
        let group = outer.unwrap_or(id);
        self.groups.entry(group).or_insert(Group {
            title: Some(label.to_owned()),
            workflow: None,
        });
        self.phases.insert(id, Phase { group, task });
    }

    fn end_phase(&mut self, id: Id, outcome: &Outcome, replayed: bool) {
        let task = self.phases.get(&id).and_then(|phase| phase.task);
        self.end_task(task, outcome);
        if let Some(group) = self.groups.remove(&id) {
            match group.workflow {
                Some(workflow) => self.items.close_workflow(workflow),
                None if replayed => {}
                // A phase with no tasks is still shown, by its title.
                None => {
                    let workflow = self.items.open_workflow(group.title);
                    self.items.close_workflow(workflow);
                }
            }
        }
        if is_lost(outcome) {
            self.retract(|message| message.phase == Some(id));
        }
    }

    fn follow_call(&mut self, id: Id, call: &mut Call, event: &Event) {
        if !matches!(event.kind, EventKind::ReasoningDelta { .. }) {
            self.end_task(call.thought.take(), &Outcome::Ok);
        }
        if matches!(event.kind, EventKind::ToolCall { .. }) {
            // What it says next is a message of its own.
            call.message = None;
        }
        match &event.kind {
            EventKind::TextDelta { text, .. } if call.is_answering => {
                self.speak(id, call, event.phase, text)
            }
            EventKind::AgentResult { text, .. } if call.is_answering && call.message.is_none() => {
                self.speak(id, call, event.phase, text)
            }
            EventKind::Retrying if let Some(index) = call.message.take() => {
                self.retract(|message| message.index == index)
            }
            _ if event.replayed => {}
            EventKind::TextDelta { .. }
            | EventKind::ReasoningDelta { .. }
            | EventKind::AgentResult { .. }
                if call.is_inner => {}
            EventKind::TextDelta { text, .. } => {
                let task = self.task_of(call);
                self.items.grow_task(task, text);
            }
            EventKind::AgentResult { text, .. } if !call.is_answering => {
                let task = self.task_of(call);
                self.items.rewrite_task(task, text);
            }
            EventKind::ReasoningDelta { text, .. } => {
                let task = *call
                    .thought
                    .get_or_insert_with(|| self.add_task(call.group, "Thinking", true));
                self.items.grow_task(task, text);
            }
            // Arguments and results may hold what only the model is meant to see.
            EventKind::ToolCall { id, name, .. } => {
                let task = self.add_task(call.group, name, false);
                call.tools.insert(id.clone(), task);
            }
            EventKind::ToolResult { id, is_error, .. } => {
                if let Some(task) = call.tools.remove(id) {
                    self.items.end_task(task, !is_error);
                }
            }
            _ => {}
        }
    }

    fn end_call(&mut self, id: Id, call: Call, outcome: &Outcome, phase: Option<Id>) {
        for task in call.tools.into_values() {
            self.end_task(Some(task), outcome);
        }
        self.end_task(call.thought, outcome);
        self.end_task(call.task, outcome);
        if let Some(group) = self.groups.remove(&id)
            && let Some(workflow) = group.workflow
        {
            self.items.close_workflow(workflow);
        }
        if is_lost(outcome) {
            self.retract(|message| message.call == id);
        } else if call.is_answering && *outcome == Outcome::Ok {
            self.supersede(phase, call.message);
        }
    }

    fn speak(&mut self, id: Id, call: &mut Call, phase: Option<Id>, text: &str) {
        self.supersede(phase, None);
        let index = self.items.open_message();
        call.message = Some(index);
        self.messages.push(Message {
            index,
            call: id,
            phase,
        });
        self.items.append(index, text);
    }

    /// A phase keeps only its last answer, so those that are not `kept` or still being written go.
    fn supersede(&mut self, phase: Option<Id>, kept: Option<ItemIndex>) {
        let being_written = self.calls.values().filter_map(|call| call.message);
        let current: Vec<_> = being_written.chain(kept).collect();
        self.retract(|message| {
            phase.is_some() && message.phase == phase && !current.contains(&message.index)
        });
    }

    fn retract(&mut self, should_remove: impl Fn(&Message) -> bool) {
        for message in self
            .messages
            .extract_if(.., |message| should_remove(message))
        {
            self.items.remove(message.index);
        }
    }

    fn task_of(&mut self, call: &mut Call) -> TaskIndex {
        *call
            .task
            .get_or_insert_with(|| self.add_task(call.group, &call.agent, false))
    }

    fn add_task(&mut self, group: Id, title: &str, is_thought: bool) -> TaskIndex {
        // A task that has outlived its phase gets a workflow of its own.
        let group = self.groups.entry(group).or_default();
        let workflow = *group
            .workflow
            .get_or_insert_with(|| self.items.open_workflow(group.title.clone()));
        self.items.add_task(workflow, title, is_thought)
    }

    fn end_task(&mut self, task: Option<TaskIndex>, outcome: &Outcome) {
        if let Some(task) = task {
            self.items.end_task(task, *outcome == Outcome::Ok);
        }
    }

    fn signal(&mut self, data: &Value) {
        if data["type"] != "widget" {
            self.items.send(data);
        } else if check_depth(data).is_err() {
            tracing::error!("a widget is nested too deeply to be stored");
        } else {
            let index = self.items.fixed("msg", data.clone());
            self.items.finish(index);
        }
    }
}

/// Whether what a call or phase said is out of the history for good.
fn is_lost(outcome: &Outcome) -> bool {
    !matches!(outcome, Outcome::Ok | Outcome::Stopped | Outcome::Paused)
}
