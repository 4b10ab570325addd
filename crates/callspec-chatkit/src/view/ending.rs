//! The last events of a turn: before its commit, and after.

use callspec_core::{Error, Pending};
use serde_json::{Value, json};

use super::View;
use crate::inquiry::{self, Inquiry};

pub(crate) enum Ending {
    Answer(Value),
    Stopped,
    Paused(Pending),
    Failed,
}

impl View {
    /// Settles what stays on the screen, and gives it to be stored.
    pub(crate) fn end(&mut self, ending: Ending) -> (Vec<Value>, Option<Inquiry>) {
        self.board
            .slots()
            .into_iter()
            .for_each(|slot| self.board.close_workflow(slot));
        let mut inquiry = None;
        match ending {
            Ending::Answer(answer) => self.answer(&answer),
            Ending::Stopped => {
                let blank = Vec::from_iter(
                    self.messages
                        .iter()
                        .map(|m| m.slot)
                        .filter(|&slot| self.board.text(slot).trim().is_empty()),
                );
                self.retract(|message| blank.contains(&message.slot));
            }
            Ending::Paused(pending) => {
                let slot = self.board.fixed("tc", inquiry::present(&pending.need));
                let provisional = self
                    .messages
                    .iter()
                    .map(|message| self.board.id(message.slot).to_owned())
                    .collect();
                (inquiry, self.is_paused) = (
                    Some(Inquiry {
                        pending,
                        item: self.board.item(slot),
                        provisional,
                    }),
                    true,
                );
            }
            Ending::Failed => self.retract(|_| true),
        }
        (
            self.board
                .slots()
                .into_iter()
                .map(|slot| self.board.item(slot))
                .collect(),
            inquiry,
        )
    }

    /// Makes the flow's answer the last item, and the only one with its text.
    fn answer(&mut self, answer: &Value) {
        let text = match answer {
            Value::Null => return,
            Value::String(text) => text.clone(),
            json => format!("```json\n{json:#}\n```"),
        };
        let is_part = |shown: &str| {
            text.contains(shown.trim())
                || !answer.is_string() && shown.trim_start().starts_with(['{', '`'])
        };
        let newest = self
            .messages
            .iter()
            .map(|message| message.slot)
            .rfind(|&slot| is_part(self.board.text(slot)));
        if let Some(slot) = newest {
            let is_last = self.board.slots().last() == Some(&slot);
            match text.strip_prefix(self.board.text(slot)).filter(|_| is_last) {
                Some("") => return,
                Some(rest) => return self.board.append(slot, rest),
                None => self.retract(|message| message.slot == slot),
            }
        }
        if !text.trim().is_empty() {
            let slot = self.board.open_message();
            self.board.append(slot, &text);
        }
    }

    /// Finishes the drafts if they are stored, and takes everything back if not, so that a reload shows the same.
    pub(crate) fn conclude(&mut self, error: Option<&Error>) {
        for slot in self.board.slots() {
            if self.is_saved {
                self.board.finish(slot)
            } else {
                self.board.remove(slot)
            }
        }
        if let Some(error) = error
            .filter(|error| !(self.is_saved && (self.is_paused || matches!(error, Error::Stopped))))
        {
            tracing::warn!(code = error.code(), "a ChatKit turn failed");
            self.board
                .send(&json!({ "type": "error", "code": "stream.error", "allow_retry": true }));
        }
    }
}
