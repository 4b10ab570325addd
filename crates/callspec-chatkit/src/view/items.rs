//! The items that a turn has put on the screen, and the events that change them. Nothing else owns
//! a draft.
//!
//! An item goes from unsent to draft to done, and may be removed at any point. Each change that the
//! client should see is written to `out` as a server-sent event. A removed item keeps its place in
//! the list, so an [`ItemIndex`] stays valid for the whole turn.

use std::time::Instant;

use callspec_http_server::write_event;
use callspec_util::json::WriteJson;
use serde_json::{Value, json};

use crate::{new_id, now};

/// A task's text is sent whole each time, so it is sent only once it has grown by this part of
/// itself.
const GROWTH_BETWEEN_UPDATES: usize = 4;

pub(super) struct ItemList {
    pub(super) thread: String,
    pub(super) out: Vec<u8>,
    /// In the order in which they first appeared.
    list: Vec<ThreadItem>,
}

/// An item's place in the [`ItemList`].
pub(super) type ItemIndex = usize;

/// Where a task is.
#[derive(Clone, Copy)]
pub(super) struct TaskIndex {
    workflow: ItemIndex,
    position: usize,
}

struct ThreadItem {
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
    Message {
        text: String,
        annotations: Vec<Value>,
    },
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
    status: &'static str,
}

impl ItemList {
    pub(super) fn new(thread: String) -> Self {
        Self {
            thread,
            out: Vec::new(),
            list: Vec::new(),
        }
    }

    pub(super) fn send(&mut self, event: &Value) {
        write_event(&mut self.out, event);
    }

    fn place(&mut self, prefix: &str, content: Content) -> ItemIndex {
        self.list.push(ThreadItem {
            id: new_id(prefix),
            created_at: now(),
            content,
            state: State::Unsent,
        });
        self.list.len() - 1
    }

    fn publish(&mut self, index: ItemIndex, state: State) {
        let kind = if state == State::Done {
            "thread.item.done"
        } else {
            "thread.item.added"
        };
        self.list[index].state = state;
        self.send(&json!({ "type": kind, "item": self.item(index) }));
    }

    /// An item that is whole at once. It is sent when it is [finished](ItemList::finish).
    pub(super) fn fixed(&mut self, prefix: &str, fields: Value) -> ItemIndex {
        self.place(prefix, Content::Fixed(fields))
    }

    pub(super) fn open_message(&mut self) -> ItemIndex {
        let content = Content::Message {
            text: String::new(),
            annotations: Vec::new(),
        };
        let index = self.place("msg", content);
        self.publish(index, State::Draft);
        index
    }

    pub(super) fn append(&mut self, index: ItemIndex, delta: &str) {
        let ThreadItem {
            id,
            content: Content::Message { text, .. },
            ..
        } = &mut self.list[index]
        else {
            return;
        };
        text.push_str(delta);
        self.out
            .raw(r#"data: {"type":"thread.item.updated","item_id":""#)
            .raw(id);
        self.out
            .raw(r#"","update":{"type":"assistant_message.content_part.text_delta","#)
            .raw(r#""content_index":0,"delta":"#);
        self.out.json(delta).raw("}}\n\n");
    }

    pub(super) fn annotate(&mut self, index: ItemIndex, annotation: Value) {
        let ThreadItem {
            id,
            content: Content::Message { annotations, .. },
            ..
        } = &mut self.list[index]
        else {
            return;
        };
        let update = json!({
            "type": "assistant_message.content_part.annotation_added",
            "content_index": 0,
            "annotation_index": annotations.len(),
            "annotation": annotation,
        });
        annotations.push(annotation);
        let event = json!({ "type": "thread.item.updated", "item_id": id, "update": update });
        self.send(&event);
    }

    /// Takes a message back, and shows it again behind all other items.
    pub(super) fn move_message_to_end(&mut self, index: ItemIndex) {
        let Content::Message { text, annotations } = &mut self.list[index].content else {
            return;
        };
        let text = std::mem::take(text);
        let annotations = std::mem::take(annotations);
        self.remove(index);
        let last = self.open_message();
        self.append(last, &text);
        for annotation in annotations {
            self.annotate(last, annotation);
        }
    }

    pub(super) fn text(&self, index: ItemIndex) -> &str {
        if let Content::Message { text, .. } = &self.list[index].content {
            text
        } else {
            ""
        }
    }

    /// A workflow, which is sent with its first task since ChatKit shows none that is empty.
    pub(super) fn open_workflow(&mut self, title: Option<String>) -> ItemIndex {
        let content = Content::Workflow {
            title,
            tasks: Vec::new(),
            started: Instant::now(),
        };
        self.place("wf", content)
    }

    pub(super) fn add_task(
        &mut self,
        workflow: ItemIndex,
        title: &str,
        is_thought: bool,
    ) -> TaskIndex {
        let item = &mut self.list[workflow];
        let Content::Workflow { tasks, .. } = &mut item.content else {
            // The workflow is closed, so updates to this task are ignored too.
            return TaskIndex {
                workflow,
                position: 0,
            };
        };
        let index = TaskIndex {
            workflow,
            position: tasks.len(),
        };
        tasks.push(Task {
            is_thought,
            title: title.to_owned(),
            text: String::new(),
            status: "loading",
        });
        match item.state {
            State::Unsent => self.publish(workflow, State::Draft),
            _ => self.send_task(index, "workflow.task.added"),
        }
        index
    }

    /// For a task whose text so far is `text`.
    pub(super) fn grow_task(&mut self, index: TaskIndex, text: &str) {
        let sent_bytes = self
            .draft_task(index)
            .map_or(usize::MAX, |task| task.text.len());
        if text.len() > sent_bytes.saturating_add(sent_bytes / GROWTH_BETWEEN_UPDATES) {
            self.replace_task_text(index, text);
        }
    }

    pub(super) fn replace_task_text(&mut self, index: TaskIndex, text: &str) {
        if let Some(task) = self.draft_task(index) {
            text.clone_into(&mut task.text);
            self.send_task(index, "workflow.task.updated");
        }
    }

    pub(super) fn end_task(&mut self, index: TaskIndex, text: &str, succeeded: bool) {
        if let Some(task) = self.draft_task(index) {
            task.status = if succeeded { "complete" } else { "none" };
            self.replace_task_text(index, text);
        }
    }

    /// For a task whose workflow is closed, so the client is not told. Returns that workflow.
    pub(super) fn complete_closed_task(&mut self, index: TaskIndex) -> ItemIndex {
        if let Content::Fixed(fields) = &mut self.list[index.workflow].content
            && let Some(task) = fields["workflow"]["tasks"].get_mut(index.position)
        {
            task["status_indicator"] = "complete".into();
        }
        index.workflow
    }

    /// The task, unless its workflow can no longer change.
    fn draft_task(&mut self, index: TaskIndex) -> Option<&mut Task> {
        let item = &mut self.list[index.workflow];
        match &mut item.content {
            Content::Workflow { tasks, .. } if item.state == State::Draft => {
                tasks.get_mut(index.position)
            }
            _ => None,
        }
    }

    fn send_task(&mut self, index: TaskIndex, kind: &str) {
        let Some(task) = self.draft_task(index) else {
            return;
        };
        let update = json!({ "type": kind, "task_index": index.position, "task": task.json() });
        let id = self.id(index.workflow);
        let event = json!({ "type": "thread.item.updated", "item_id": id, "update": update });
        self.send(&event);
    }

    /// Fixes a workflow as it stands, with no task left loading, and sends it.
    pub(super) fn close_workflow(&mut self, index: ItemIndex) {
        let Content::Workflow {
            title,
            tasks,
            started,
        } = &mut self.list[index].content
        else {
            return;
        };
        for task in tasks.iter_mut() {
            if task.status == "loading" {
                task.status = "none";
            }
        }
        let summary = match title {
            Some(title) => json!({ "title": title }),
            None => json!({ "duration": started.elapsed().as_secs() }),
        };
        let mut fields = workflow(title, tasks, false);
        fields["workflow"]["summary"] = summary;
        self.list[index].content = Content::Fixed(fields);
        self.finish(index);
    }

    pub(super) fn finish(&mut self, index: ItemIndex) {
        if matches!(self.list[index].state, State::Unsent | State::Draft) {
            self.publish(index, State::Done);
        }
    }

    pub(super) fn remove(&mut self, index: ItemIndex) {
        let previous = std::mem::replace(&mut self.list[index].state, State::Removed);
        if matches!(previous, State::Draft | State::Done) {
            self.send(&json!({ "type": "thread.item.removed", "item_id": self.list[index].id }));
        }
    }

    /// What has not been removed, in order.
    pub(super) fn indices(&self) -> Vec<ItemIndex> {
        (0..self.list.len())
            .filter(|&index| self.list[index].state != State::Removed)
            .collect()
    }

    pub(super) fn id(&self, index: ItemIndex) -> &str {
        &self.list[index].id
    }

    pub(super) fn item(&self, index: ItemIndex) -> Value {
        let ThreadItem {
            id,
            created_at,
            content,
            ..
        } = &self.list[index];
        let mut item = match content {
            Content::Message { text, annotations } => {
                let part =
                    json!({ "type": "output_text", "text": text, "annotations": annotations });
                json!({ "type": "assistant_message", "content": [part] })
            }
            Content::Workflow { title, tasks, .. } => workflow(title, tasks, true),
            Content::Fixed(fields) => fields.clone(),
        };
        item["id"] = json!(id);
        item["thread_id"] = json!(self.thread);
        item["created_at"] = json!(created_at);
        item
    }
}

fn workflow(title: &Option<String>, tasks: &[Task], expanded: bool) -> Value {
    let tasks: Vec<_> = tasks.iter().map(Task::json).collect();
    let mut workflow = json!({ "type": "custom", "tasks": tasks, "expanded": expanded });
    if let Some(title) = title {
        workflow["summary"] = json!({ "title": title });
    }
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
