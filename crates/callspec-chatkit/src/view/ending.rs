//! The last events of a turn: before its commit, and after.

use callspec_core::{Error, Pause, Pending};
use serde::Serialize;
use serde_json::{Value, json};

use super::View;
use crate::pending_input::{self, PendingInput};

pub(crate) enum Ending {
    /// The flow's answer, as JSON text.
    Answer(String),
    Stopped,
    Paused {
        turn: String,
        pending: Pending,
    },
    Failed,
}

impl Ending {
    pub(crate) fn answer(answer: &impl Serialize) -> Self {
        Self::Answer(serde_json::to_string_pretty(answer).unwrap_or_default())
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
            Ending::Stopped => self.retract_blank_messages(),
            Ending::Paused { turn, pending } => pending_input = Some(self.pause(turn, pending)),
            Ending::Failed => self.retract(|_| true),
        }
        let remaining = self.items.indices();
        let items = remaining
            .into_iter()
            .map(|index| self.items.item(index))
            .collect();
        (items, pending_input)
    }

    fn retract_blank_messages(&mut self) {
        let blank: Vec<_> = self
            .messages
            .iter()
            .map(|message| message.index)
            .filter(|&index| self.items.text(index).trim().is_empty())
            .collect();
        self.retract(|message| blank.contains(&message.index));
    }

    /// Adds the item that asks for what the turn waits for.
    fn pause(&mut self, turn: String, pending: Pending) -> PendingInput {
        self.is_paused = true;
        let index = self
            .items
            .fixed("tc", pending_input::present(&pending.need));
        let provisional = self
            .messages
            .iter()
            .map(|message| self.items.id(message.index).to_owned())
            .collect();
        PendingInput {
            pending,
            turn,
            item: self.items.item(index),
            provisional,
            answered_item: None,
        }
    }

    /// Makes the flow's answer the last item, and the only one with its text.
    fn answer(&mut self, json: &str) {
        if json == "null" {
            return;
        }
        let plain: Option<String> = serde_json::from_str(json).ok();
        let is_plain = plain.is_some();
        let text = plain.unwrap_or_else(|| format!("```json\n{json}\n```"));
        let is_part = |shown: &str| {
            let looks_like_json = shown.trim_start().starts_with(['{', '`']);
            text.contains(shown.trim()) || (!is_plain && looks_like_json)
        };
        let newest = self
            .messages
            .iter()
            .map(|message| message.index)
            .rfind(|&index| is_part(self.items.text(index)));
        if let Some(index) = newest {
            let is_last = self.items.indices().last() == Some(&index);
            match text.strip_prefix(self.items.text(index)) {
                Some("") if is_last => return,
                Some(rest) if is_last => {
                    self.items.append(index, rest);
                    return;
                }
                _ => self.retract(|message| message.index == index),
            }
        }
        if !text.trim().is_empty() {
            let index = self.items.open_message();
            self.items.append(index, &text);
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
            tracing::warn!(code = error.code(), "a ChatKit turn failed");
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
