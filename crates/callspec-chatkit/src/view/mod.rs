//! What a turn's transcript looks like in a thread.
//!
//! # How it works
//!
//! [`View::apply`] gives each event to a narrator, and turns the parts that change into ChatKit items.
//! A text becomes a message. Calls, nested phases, reasoning and tool calls become the tasks of a
//! workflow, which everything in one outermost phase or call shares. [`View::end`] gives the items to
//! store, and [`View::conclude`] tells the client whether they stay.
//!
//! # What must stay true
//!
//! - When the stream ends, the client shows what a reload would show. So a message stays a draft
//!   until the turn is saved, and is retracted if the history will not have it.
//! - The arguments and results of the server's tools are never shown as tasks.

mod citation;
mod ending;
mod items;

use std::collections::HashMap;
use std::sync::Arc;

use callspec_core::{Citation, Event, EventKind};
use callspec_serve::transcript::{Content, Narrator, Part, State};
pub(crate) use ending::Ending;
use items::{ItemIndex, ItemList, TaskIndex};
use serde_json::{Value, json};

use crate::signals::SIGNAL;
use crate::threads::check_depth;

pub(crate) struct View {
    narrator: Narrator,
    items: ItemList,
    /// These three are by the index of a part. Messages stay drafts until the turn is saved.
    workflows: HashMap<usize, ItemIndex>,
    tasks: HashMap<usize, TaskIndex>,
    messages: HashMap<usize, ItemIndex>,
    /// The messages that a resumed turn had shown. They are off the screen until it replays them.
    pub(crate) said_before_pause: Vec<Value>,
    /// How many of those it has replayed and then withdrawn.
    withdrawn_replays: usize,
    is_continuation: bool,
    /// Whether the store has the items.
    pub(crate) is_saved: bool,
    is_paused: bool,
    /// What the thread shows last if the turn fails.
    pub(crate) failure_notice: Option<Value>,
}

pub(crate) fn stream_options() -> Value {
    json!({ "type": "stream_options", "stream_options": { "allow_cancel": true } })
}

impl View {
    /// Of the replay in a continuation only the answers are shown: the thread has the rest from the
    /// run that paused.
    pub(crate) fn new(thread: String, is_continuation: bool) -> Self {
        Self {
            narrator: Narrator::new(Vec::new(), is_continuation, Arc::new(|_| false)),
            items: ItemList::new(thread),
            workflows: HashMap::new(),
            tasks: HashMap::new(),
            messages: HashMap::new(),
            said_before_pause: Vec::new(),
            withdrawn_replays: 0,
            is_continuation,
            is_saved: false,
            is_paused: false,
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

    pub(crate) fn apply(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Custom { name, data, .. } if name == SIGNAL => {
                if !(event.replayed && self.is_continuation) {
                    self.signal(data);
                }
            }
            _ => {
                self.narrator.apply(event);
                self.show_changes();
            }
        }
    }

    fn show_changes(&mut self) {
        let mut transcript = std::mem::take(&mut self.narrator.transcript);
        let mut ended_groups = Vec::new();
        while let Some(index) = transcript.next_change() {
            let parts = transcript.parts();
            self.show(parts, index);
            if parts[index].group.is_none() && parts[index].state != State::Running {
                ended_groups.push(index);
            }
        }
        // After their last tasks.
        for index in ended_groups {
            self.close_group(index, &transcript.parts()[index]);
        }
        self.narrator.transcript = transcript;
    }

    fn show(&mut self, parts: &[Part], index: usize) {
        let part = &parts[index];
        let progress;
        let (title, text) = match &part.content {
            Content::Text(text) => return self.show_message(index, text, part.state),
            Content::Source(citation) => {
                return self.show_citation(&parts[..index], part, citation);
            }
            Content::Steering(text) if !part.is_replayed => return self.show_steering(text),
            Content::Phase(label) if part.group.is_some() && !part.is_replayed => {
                (label.as_str(), "")
            }
            Content::Call {
                agent,
                scratch,
                is_task,
            } if *is_task && !part.is_replayed || !scratch.is_empty() => {
                (agent.as_str(), scratch.as_str())
            }
            Content::Reasoning(text) | Content::ScratchReasoning(text) => {
                ("Thinking", text.as_str())
            }
            Content::Tool(tool) if tool.has_started => {
                progress = tool.progress.as_ref().map(callspec_util::json::to_text);
                (tool.name.as_str(), progress.as_deref().unwrap_or_default())
            }
            _ => return,
        };
        let task = *self.tasks.entry(index).or_insert_with(|| {
            let group = part.group.unwrap_or(index);
            // A task that has outlived its phase gets a workflow of its own.
            let workflow = self
                .workflows
                .entry(group)
                .or_insert_with(|| self.items.open_workflow(title_of(&parts[group])));
            let is_thought = matches!(
                part.content,
                Content::Reasoning(_) | Content::ScratchReasoning(_)
            );
            self.items.add_task(*workflow, title, is_thought)
        });
        match (&part.content, part.state) {
            (Content::Tool(_), State::Running) if !text.is_empty() => {
                self.items.replace_task_text(task, text)
            }
            (_, State::Running) => self.items.grow_task(task, text),
            (_, state) => self.items.end_task(task, text, state == State::Done),
        }
    }

    fn show_message(&mut self, index: usize, text: &str, state: State) {
        if matches!(state, State::Failed | State::Removed) {
            if let Some(item) = self.messages.remove(&index) {
                self.withdrawn_replays += usize::from(self.is_replay(item));
                self.items.remove(item);
            }
            return;
        }
        let item = *self
            .messages
            .entry(index)
            .or_insert_with(|| self.items.open_message());
        if let Some(more) = text
            .get(self.items.text(item).len()..)
            .filter(|more| !more.is_empty())
        {
            self.items.append(item, more);
        }
    }

    /// Whether this message is one from before the pause.
    fn is_replay(&self, message: ItemIndex) -> bool {
        let text = self.items.text(message);
        let mut said = self.said_before_pause.iter();
        said.any(|old| old["content"][0]["text"] == text)
    }

    /// It belongs to the newest message of its call among the `earlier` parts.
    fn show_citation(&mut self, earlier: &[Part], source: &Part, citation: &Citation) {
        let is_its_text =
            |part: &Part| part.group == source.group && matches!(part.content, Content::Text(_));
        let text = earlier.iter().rposition(is_its_text);
        if let Some(&item) = text.and_then(|text| self.messages.get(&text)) {
            let annotation = citation::annotation(citation, self.items.text(item));
            self.items.annotate(item, annotation);
        }
    }

    /// As a user's message, it would offer a retry of a turn that it has not started.
    fn show_steering(&mut self, text: &str) {
        let task = json!({ "type": "custom", "title": "You added", "content": text });
        let index = self
            .items
            .fixed("tsk", json!({ "type": "task", "task": task }));
        self.items.finish(index);
    }

    fn close_group(&mut self, index: usize, head: &Part) {
        match (self.workflows.remove(&index), &head.content) {
            (Some(workflow), _) => self.items.close_workflow(workflow),
            // A phase with no tasks is still shown, by its title.
            (None, Content::Phase(label)) if !head.is_replayed => {
                let workflow = self.items.open_workflow(Some(label.clone()));
                self.items.close_workflow(workflow);
            }
            _ => {}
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

fn title_of(group: &Part) -> Option<String> {
    match &group.content {
        Content::Phase(label) if group.state == State::Running => Some(label.clone()),
        _ => None,
    }
}
