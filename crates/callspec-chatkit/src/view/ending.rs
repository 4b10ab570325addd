//! The last events of a turn: before its commit, and after.

use std::collections::BTreeSet;

use callspec_core::{Error, Pause, Pending, ToolResult};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::View;
use super::items::ItemIndex;
use crate::pending_input::{self, PendingInput};

pub(crate) enum Ending {
    /// The flow's answer, in the layout in which it is shown.
    Answer(Box<RawValue>),
    Stopped,
    Paused {
        turn: String,
        pending: Pending,
    },
    Failed,
}

impl Ending {
    pub(crate) fn answer(answer: &impl Serialize) -> Self {
        let json = serde_json::to_string_pretty(answer).and_then(RawValue::from_string);
        Self::Answer(json.unwrap_or_default())
    }

    /// The thread asks for the first of what `pause` waits for.
    pub(crate) fn pause(pause: &Pause) -> Self {
        match pause.waiting.first() {
            Some(first) => Self::Paused {
                turn: pause.turn.clone(),
                pending: first.clone(),
            },
            None => Self::Failed,
        }
    }
}

impl View {
    /// Settles what stays on the screen, and gives it to be stored.
    pub(crate) fn end(&mut self, ending: Ending) -> (Vec<Value>, Option<PendingInput>) {
        for index in self.items.indices() {
            self.items.close_workflow(index);
        }
        let mut pending_input = None;
        match ending {
            Ending::Answer(answer) => self.answer(&answer),
            Ending::Stopped => {
                self.narrator.end_stopped();
                self.show_changes();
                self.settle_messages();
            }
            Ending::Paused { turn, pending } => pending_input = Some(self.pause(turn, pending)),
            Ending::Failed => self.narrator.end_failed(false),
        }
        self.show_changes();
        let remaining = self.items.indices();
        let items = remaining
            .into_iter()
            .map(|index| self.items.item(index))
            .collect();
        (items, pending_input)
    }

    /// Marks the tasks of tools that have succeeded after the turn's end, and gives their items to
    /// be stored again.
    pub(crate) fn finish_late(&mut self, results: &[ToolResult]) -> Vec<Value> {
        let parts = self.narrator.finish_late(results);
        let tasks = parts.iter().filter_map(|part| self.tasks.get(part));
        let changed = BTreeSet::from_iter(tasks.map(|task| self.items.complete_closed_task(*task)));
        changed
            .into_iter()
            .map(|index| self.items.item(index))
            .collect()
    }

    /// Adds the item that asks for what the turn waits for.
    fn pause(&mut self, turn: String, pending: Pending) -> PendingInput {
        self.is_paused = true;
        let messages = self.settle_messages().into_iter();
        let index = self
            .items
            .fixed("tc", pending_input::present(&pending.need));
        PendingInput {
            pending,
            turn,
            item: self.items.item(index),
            provisional: Vec::from_iter(messages.map(|item| self.items.id(item).to_owned())),
            first_position: None,
            sent: None,
        }
    }

    /// The assistant's messages that stay after a stop or a pause, in order. If that has cut a replay
    /// short, the history keeps all that was said before, so the thread shows it again.
    fn settle_messages(&mut self) -> BTreeSet<ItemIndex> {
        let shown = BTreeSet::from_iter(self.messages.values().copied());
        let is_cut_short = shown.len() + self.withdrawn_replays < self.said_before_pause.len()
            && shown.iter().all(|item| self.is_replay(*item));
        if !is_cut_short {
            return shown;
        }
        for item in shown {
            self.items.remove(item);
        }
        let said = std::mem::take(&mut self.said_before_pause);
        let restored = said.into_iter().map(|old| self.items.fixed("msg", old));
        restored.collect()
    }

    /// Makes the flow's answer the last item.
    fn answer(&mut self, json: &RawValue) {
        let part = self.narrator.end_with_answer(&json);
        self.show_changes();
        let item = part.and_then(|part| self.messages.get(&part).copied());
        if let Some(item) = item.filter(|item| self.items.indices().last() != Some(item)) {
            self.items.move_message_to_end(item);
        }
    }

    /// Finishes the drafts if they are stored, and takes everything back if not, so that a reload
    /// shows the same.
    pub(crate) fn conclude(&mut self, error: Option<&Error>) {
        for index in self.items.indices() {
            if self.is_saved {
                self.items.finish(index)
            } else {
                self.items.remove(index)
            }
        }
        let Some(error) = error else {
            return;
        };
        let is_interruption = self.is_paused || matches!(error, Error::Stopped);
        if !(self.is_saved && is_interruption) {
            let thread = &*self.items.thread;
            let cause = callspec_serve::cause_for_log(error);
            tracing::warn!(thread, code = error.code(), cause, "a ChatKit turn failed");
            if let Some(notice) = self.failure_notice.take() {
                self.items
                    .send(&json!({ "type": "thread.item.done", "item": notice }));
            }
            self.items.send(&error_event(error));
        }
    }
}

/// The error's own text may tell of the application's insides, so it is never shown.
fn error_event(error: &Error) -> Value {
    match error {
        Error::Input(_) => json!({
            "type": "error",
            "code": "custom",
            "message": "This message is too large, or has something in it that cannot be read.",
            "allow_retry": false,
        }),
        _ => json!({ "type": "error", "code": "stream.error", "allow_retry": true }),
    }
}
