//! The items that a turn has put on the screen, and the events that change them. Nothing else owns a draft.

use std::time::Instant;

use callspec_http_server::write_event;
use callspec_util::json::WriteJson;
use serde_json::{Value, json};

use crate::{new_id, now};

/// A task's text is sent whole each time, so it is sent only once it has grown by this part of itself.
const GROWTH_BETWEEN_UPDATES: usize = 4;

pub(super) struct Board {
    thread: String,
    pub(super) out: Vec<u8>,
    /// In the order in which they first appeared.
    items: Vec<Shown>,
}

/// An item's place on the board.
pub(super) type Slot = usize;

struct Shown {
    id: String,
    created_at: String,
    content: Content,
    state: State,
}

#[derive(PartialEq)]
enum State {
    /// The client has not heard of it.
    Unsent,
    Draft,
    Done,
    Removed,
}

enum Content {
    Message(String),
    Workflow {
        title: Option<String>,
        tasks: Vec<Task>,
        started: Instant,
    },
    Fixed(Value),
}

pub(super) struct Task {
    is_thought: bool,
    title: String,
    text: String,
    sent_bytes: usize,
    status: &'static str,
}

impl Board {
    pub(super) fn new(thread: String) -> Self {
        Self {
            thread,
            out: Vec::new(),
            items: Vec::new(),
        }
    }

    pub(super) fn send(&mut self, event: &Value) {
        write_event(&mut self.out, event);
    }

    fn place(&mut self, prefix: &str, content: Content) -> Slot {
        self.items.push(Shown {
            id: new_id(prefix),
            created_at: now(),
            content,
            state: State::Unsent,
        });
        self.items.len() - 1
    }

    fn publish(&mut self, slot: Slot, state: State) {
        let kind = if state == State::Done {
            "thread.item.done"
        } else {
            "thread.item.added"
        };
        self.items[slot].state = state;
        self.send(&json!({ "type": kind, "item": self.item(slot) }));
    }

    /// An item that is whole at once. It is sent when it is [finished](Board::finish).
    pub(super) fn fixed(&mut self, prefix: &str, fields: Value) -> Slot {
        self.place(prefix, Content::Fixed(fields))
    }

    pub(super) fn open_message(&mut self) -> Slot {
        let slot = self.place("msg", Content::Message(String::new()));
        self.publish(slot, State::Draft);
        slot
    }

    pub(super) fn append(&mut self, slot: Slot, delta: &str) {
        let Shown {
            id,
            content: Content::Message(text),
            ..
        } = &mut self.items[slot]
        else {
            return;
        };
        text.push_str(delta);
        self.out
            .raw(r#"data: {"type":"thread.item.updated","item_id":""#)
            .raw(id);
        self.out.raw(r#"","update":{"type":"assistant_message.content_part.text_delta","content_index":0,"delta":"#);
        self.out.json(delta).raw("}}\n\n");
    }

    pub(super) fn text(&self, slot: Slot) -> &str {
        if let Content::Message(text) = &self.items[slot].content {
            text
        } else {
            ""
        }
    }

    /// A workflow, which is sent with its first task since ChatKit shows none that is empty.
    pub(super) fn open_workflow(&mut self, title: Option<String>) -> Slot {
        self.place(
            "wf",
            Content::Workflow {
                title,
                tasks: Vec::new(),
                started: Instant::now(),
            },
        )
    }

    pub(super) fn add_task(&mut self, slot: Slot, title: &str, is_thought: bool) -> usize {
        let Shown {
            content: Content::Workflow { tasks, .. },
            state,
            ..
        } = &mut self.items[slot]
        else {
            return 0;
        };
        let at = tasks.len();
        tasks.push(Task {
            is_thought,
            title: title.to_owned(),
            text: String::new(),
            sent_bytes: 0,
            status: "loading",
        });
        match state {
            State::Unsent => self.publish(slot, State::Draft),
            _ => self.send_task(slot, at, "workflow.task.added", |_| true),
        }
        at
    }

    pub(super) fn grow_task(&mut self, slot: Slot, at: usize, more: &str) {
        self.send_task(slot, at, "workflow.task.updated", |task| {
            task.text.push_str(more);
            task.text.len() > task.sent_bytes + task.sent_bytes / GROWTH_BETWEEN_UPDATES
        });
    }

    /// Replaces a task's text, to be sent with its next update.
    pub(super) fn rewrite_task(&mut self, slot: Slot, at: usize, text: &str) {
        self.send_task(slot, at, "", |task| {
            (task.text, task.sent_bytes) = (text.to_owned(), 0);
            false
        });
    }

    pub(super) fn end_task(&mut self, slot: Slot, at: usize, succeeded: bool) {
        self.send_task(slot, at, "workflow.task.updated", |task| {
            task.status = if succeeded { "complete" } else { "none" };
            true
        });
    }

    fn send_task(
        &mut self,
        slot: Slot,
        at: usize,
        kind: &str,
        change: impl FnOnce(&mut Task) -> bool,
    ) {
        let Shown {
            id,
            content: Content::Workflow { tasks, .. },
            state: State::Draft,
            ..
        } = &mut self.items[slot]
        else {
            return;
        };
        if let Some(task) = tasks.get_mut(at)
            && change(task)
        {
            task.sent_bytes = task.text.len();
            let update = json!({ "type": kind, "task_index": at, "task": task.json() });
            write_event(
                &mut self.out,
                &json!({ "type": "thread.item.updated", "item_id": id, "update": update }),
            );
        }
    }

    /// Fixes a workflow as it stands, with no task left loading, and sends it.
    pub(super) fn close_workflow(&mut self, slot: Slot) {
        let Content::Workflow {
            title,
            tasks,
            started,
        } = &mut self.items[slot].content
        else {
            return;
        };
        tasks
            .iter_mut()
            .filter(|task| task.status == "loading")
            .for_each(|task| task.status = "none");
        let summary = title.as_ref().map_or(
            json!({ "duration": started.elapsed().as_secs() }),
            |title| json!({ "title": title }),
        );
        let mut fields = workflow(title, tasks, false);
        fields["workflow"]["summary"] = summary;
        self.items[slot].content = Content::Fixed(fields);
        self.finish(slot);
    }

    pub(super) fn finish(&mut self, slot: Slot) {
        if matches!(self.items[slot].state, State::Unsent | State::Draft) {
            self.publish(slot, State::Done);
        }
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        if matches!(
            std::mem::replace(&mut self.items[slot].state, State::Removed),
            State::Draft | State::Done
        ) {
            self.send(&json!({ "type": "thread.item.removed", "item_id": self.items[slot].id }));
        }
    }

    /// What has not been removed, in order.
    pub(super) fn slots(&self) -> Vec<Slot> {
        (0..self.items.len())
            .filter(|&slot| self.items[slot].state != State::Removed)
            .collect()
    }

    pub(super) fn id(&self, slot: Slot) -> &str {
        &self.items[slot].id
    }

    pub(super) fn item(&self, slot: Slot) -> Value {
        let Shown {
            id,
            created_at,
            content,
            ..
        } = &self.items[slot];
        let mut item = match content {
            Content::Message(text) => {
                json!({ "type": "assistant_message", "content": [{ "type": "output_text", "text": text, "annotations": [] }] })
            }
            Content::Workflow { title, tasks, .. } => workflow(title, tasks, true),
            Content::Fixed(fields) => fields.clone(),
        };
        (item["id"], item["thread_id"], item["created_at"]) =
            (json!(id), json!(self.thread), json!(created_at));
        item
    }
}

fn workflow(title: &Option<String>, tasks: &[Task], expanded: bool) -> Value {
    let mut workflow = json!({ "type": "custom", "tasks": Vec::from_iter(tasks.iter().map(Task::json)), "expanded": expanded });
    title
        .iter()
        .for_each(|title| workflow["summary"] = json!({ "title": title }));
    json!({ "type": "workflow", "workflow": workflow })
}

impl Task {
    fn json(&self) -> Value {
        let kind = if self.is_thought { "thought" } else { "custom" };
        let mut task =
            json!({ "type": kind, "title": self.title, "status_indicator": self.status });
        if self.is_thought || !self.text.is_empty() {
            task["content"] = self.text.as_str().into();
        }
        task
    }
}
