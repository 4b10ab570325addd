//! How far each tool call of one reply has got, so that a stop can keep them one by one.

use std::sync::Mutex;
use std::time::SystemTime;

use callspec_util::lock;

use crate::effect::describe_time;
use crate::turn_context::{NOT_FINISHED, NOT_RUN};
use crate::{History, Item, Part, Role, ToolCall, ToolResult};

pub(super) struct Round {
    pub(super) reply: Item,
    /// In the order of the reply's calls.
    progress: Vec<Mutex<Progress>>,
}

/// What is known of one call.
#[derive(Clone, Default)]
pub(super) struct Progress {
    pub(super) has_started: bool,
    /// The arguments that a person has put in place of the model's.
    pub(super) approved_arguments: Option<String>,
    /// Set if the result is that of an earlier turn's call: when that started.
    pub(super) recalled_from: Option<SystemTime>,
    pub(super) result: Option<ToolResult>,
}

impl Round {
    pub(super) fn new(reply: Item) -> Self {
        let progress = reply.tool_calls().map(|_| Mutex::default()).collect();
        Self { reply, progress }
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = (&ToolCall, &Mutex<Progress>)> + Send {
        self.reply.tool_calls().zip(&self.progress)
    }

    pub(super) fn has_results(&self) -> bool {
        self.progress
            .iter()
            .any(|progress| lock(progress).result.is_some())
    }

    /// The results as the tools gave them.
    pub(super) fn results(&self) -> Vec<ToolResult> {
        self.progress
            .iter()
            .filter_map(|progress| lock(progress).result.clone())
            .collect()
    }

    /// As [`into_items`](Round::into_items), while the calls may still be running.
    pub(super) fn to_items(&self) -> History {
        let copy = |progress| Mutex::new(Progress::clone(&lock(progress)));
        let round = Self {
            reply: self.reply.clone(),
            progress: self.progress.iter().map(copy).collect(),
        };
        round.into_items()
    }

    /// The reply, and an item that answers each of its calls, finished or not.
    pub(super) fn into_items(mut self) -> History {
        let calls = self.reply.parts.iter_mut().filter_map(|part| match part {
            Part::ToolCall(call) => Some(call),
            _ => None,
        });
        let mut results = Vec::with_capacity(self.progress.len());
        for (call, progress) in calls.zip(&self.progress) {
            let mut progress = std::mem::take(&mut *lock(progress));
            if let Some(arguments) = progress.approved_arguments.take() {
                call.arguments = arguments;
            }
            results.push(Part::ToolResult(progress.into_result(call)));
        }
        let results = Item {
            role: Role::Tool,
            parts: results,
            origin: self.reply.origin.clone(),
        };
        let mut items = History::new();
        items.push_round(self.reply, results);
        items
    }
}

impl Progress {
    /// What the model is told of a result.
    pub(super) fn text_for_model(&self, result: &ToolResult) -> String {
        match self.recalled_from {
            Some(time) => format!(
                "[Not run again: this same call already ran on {}, and this is what it returned. \
                 Call it once more only if it should be done a second time.]\n{}",
                describe_time(time),
                result.text
            ),
            None => result.text.clone(),
        }
    }

    fn into_result(mut self, call: &ToolCall) -> ToolResult {
        match self.result.take() {
            Some(mut result) => {
                if self.recalled_from.is_some() {
                    result.text = self.text_for_model(&result);
                }
                result
            }
            None if self.has_started => ToolResult::mistake(call, NOT_FINISHED),
            None => ToolResult::mistake(call, NOT_RUN),
        }
    }
}
