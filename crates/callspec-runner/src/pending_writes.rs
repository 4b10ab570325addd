//! What a running turn will commit, held in memory until then.

use std::sync::Arc;

use callspec_core::turn::{FinishedCall, PartialAnswer, Steering, TurnInfo};
use callspec_core::{History, Item, Metadata, Transfer, Usage};

use crate::journal::{PausedWork, Position};
use crate::taken_steering::TakenSteering;

#[derive(Default)]
pub(crate) struct PendingWrites {
    pub(crate) items: History,
    pub(crate) metadata: Metadata,
    /// The agent that answered last.
    pub(crate) agent: Option<Arc<str>>,
    pub(crate) transfers: Vec<Transfer>,
    pub(crate) is_wrapped_up: bool,
    /// What the turn had used by its last pause, which this run may not have replayed.
    pub(crate) usage_at_pause: Option<Box<Usage>>,
    /// Whether `items` hold the turn's message.
    has_message: bool,
    input_checks: InputChecks,
    /// The tokens of the largest prompt that a model has replied to.
    largest_prompt: u64,
    pub(crate) steering: TakenSteering,
    /// What was under way when the turn was stopped.
    partial_answers: Vec<PartialAnswer>,
}

/// How far the turn's message has got with input guardrails.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InputChecks {
    #[default]
    None,
    Due,
    Passed,
}

impl PendingWrites {
    pub(crate) fn add_call(&mut self, call: &FinishedCall, turn: &TurnInfo) {
        let prompt = call.items.iter().next();
        self.has_message |= prompt.is_some_and(|prompt| turn.is_message(prompt));
        self.items.append(&call.items);
        self.credit(call);
    }

    pub(crate) fn add_answer(&mut self, call: &FinishedCall, turn: &TurnInfo) {
        self.add_message_once(&turn.message);
        self.items.push(call.answer());
        self.credit(call);
    }

    pub(crate) fn add_prompt_and_answer(&mut self, call: &FinishedCall, turn: &TurnInfo) {
        if let Some(prompt) = call.items.iter().next() {
            self.has_message |= turn.is_message(prompt);
            self.items.push(prompt.clone());
        }
        self.items.push(call.answer());
        self.credit(call);
    }

    pub(crate) fn add_steering(
        &mut self,
        steering: &Steering,
        call: &Arc<Position>,
        is_in_call: bool,
        turn: &TurnInfo,
    ) {
        if self.steering.add(steering, call, !is_in_call) {
            self.add_message_once(&turn.message);
            self.items.push(steering.message.clone());
        }
    }

    /// Adds the steering messages whose calls have left nothing.
    pub(crate) fn keep_steering(&mut self) {
        for message in self.steering.only_in_calls() {
            if !self.items.iter().any(|item| item == message) {
                self.items.push(message.clone());
            }
        }
    }

    pub(crate) fn note_input_checks(&mut self, reached: InputChecks) {
        self.input_checks = self.input_checks.max(reached);
    }

    pub(crate) fn note_prompt_taken(&mut self, tokens: u64) {
        self.largest_prompt = self.largest_prompt.max(tokens);
    }

    pub(crate) fn offer_partial_answer(&mut self, answer: PartialAnswer) {
        self.partial_answers.push(answer);
    }

    /// Whether a turn that is cut short now keeps its message. Stopping must not be a way to get one
    /// into the history that the guardrails or the model would have refused. Any model takes one of
    /// `safe_tokens`.
    pub(crate) fn admits_message(&self, message: &Item, safe_tokens: u64) -> bool {
        let fits = message.estimated_tokens() <= safe_tokens.max(self.largest_prompt);
        let has_answer = self
            .partial_answers
            .iter()
            .any(|answer| !answer.items.is_empty());
        has_answer || self.input_checks != InputChecks::Due && fits
    }

    /// Adds what a stopped turn keeps: the message, and the answers as far as they had got.
    pub(crate) fn keep_partial_answers(&mut self, message: &Item) {
        let mut answers = std::mem::take(&mut self.partial_answers);
        self.add_message_once(message);
        answers.sort_by_key(|answer| !answer.is_whole);
        for answer in &answers {
            // A phase keeps one answer, so the text of a later call replaces that of an earlier.
            let replaces_it = |later: &PartialAnswer| {
                !later.is_whole && later.has_text && later.phase == answer.phase
            };
            if answer.is_whole && answers.iter().any(replaces_it) {
                continue;
            }
            let mut items = answer.items.clone();
            items.retain(|item| !self.steering.in_turn().any(|kept| kept == item));
            self.items.append(&items);
            self.agent = Some(answer.agent.clone());
        }
    }

    /// Adds what this run has not replayed of the `work` before the turn's last pause.
    pub(crate) fn catch_up_with(&mut self, work: PausedWork) {
        if let Some(items) = work.merged_with(&self.items) {
            self.items = items;
            self.agent = work.agent;
        }
        for (key, value) in work.metadata {
            self.metadata.entry(key).or_insert(value);
        }
        self.usage_at_pause = Some(Box::new(work.usage));
    }

    fn credit(&mut self, call: &FinishedCall) {
        self.agent = Some(call.agent.clone());
        self.transfers.extend_from_slice(&call.transfers);
    }

    fn add_message_once(&mut self, message: &Item) {
        if !self.has_message {
            self.has_message = true;
            self.items.push(message.clone());
        }
    }
}
