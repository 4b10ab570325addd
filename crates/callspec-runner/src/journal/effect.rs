//! An operation that is an effect: looking for it in the session's record, and adding it there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::SystemTime;

use callspec_core::turn::{Output, Work};
use callspec_core::{BoxFuture, Metadata, ToolResult};
use callspec_util::lock;
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::position::{Heard, TOOL};
use super::running::Running;
use super::{Journal, JournalOperation, Position, StoredOutput, remove_entry};
use crate::digest::digest;
use crate::effects::{
    EffectRecord, FORMAT, ModelsView, Outcome, Precedent, ShownResult, signature,
};

const BUSY: &str = "Not run: an earlier call of this tool is still running.";

/// An effect that has yet to run.
pub(super) struct PlannedEffect {
    pub(super) record: EffectRecord,
    pub(super) plan: Plan,
    is_blocking: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Plan {
    Run,
    /// Run, unless the earlier run under its key turns out to have finished.
    RunAgain,
    /// An earlier run of this turn has its result on record, but not in the journal.
    UseOwnResult,
    /// The record under its key stands in for it.
    Recall,
    /// A step that may have run: only a person can say.
    AskFirst,
}

/// An effect that is on record as started. It counts as running for as long as this lives.
pub(super) struct RunningEffect {
    journal: Arc<Journal>,
    position: Arc<Position>,
    key: String,
    /// Set until its code really runs.
    pub(super) undo: Option<Undo>,
}

pub(super) struct Undo {
    previous: Option<EffectRecord>,
    start_mark: Option<Arc<Position>>,
}

impl PlannedEffect {
    pub(super) fn has_result(&self) -> bool {
        matches!(self.plan, Plan::UseOwnResult | Plan::Recall)
    }

    /// Notes the arguments that a person has approved in place of those that were asked for.
    pub(super) fn change_arguments(&mut self, arguments: &str, for_model: &str) {
        let record = &mut self.record;
        record
            .signatures
            .push(signature::of_tool(&record.name, for_model));
        arguments.clone_into(&mut record.input);
        if let Some(call) = &mut record.call {
            for_model.clone_into(&mut call.arguments);
        }
    }
}

impl JournalOperation {
    pub(super) fn plan_effect(&self, work: &Work<'_>) -> PlannedEffect {
        let mut record = self.draft_record(work);
        let mut effects = lock(&self.journal.effects);
        let precedent = effects.find_precedent(&record.place, &record.signatures[0]);
        let mut plan = Plan::Run;
        if let Some(precedent) = precedent
            && let Some(earlier) = effects.get(precedent.key())
        {
            record.key.clone_from(&earlier.key);
            plan = choose_plan(&precedent, earlier, &record, work);
        }
        // Work that is not repeatable runs again only because someone who knows has said so.
        if plan == Plan::AskFirst && self.position.bodies().any(|(_, body)| !body.is_repeatable) {
            plan = Plan::Run;
        }
        drop(effects);
        self.note_effect_call(&record.key);
        PlannedEffect {
            record,
            plan,
            is_blocking: work.tool.is_some_and(|tool| tool.is_blocking),
        }
    }

    fn draft_record(&self, work: &Work<'_>) -> EffectRecord {
        let name = self.position.name();
        let place = self.journal.place_of(&self.position);
        let within = self
            .position
            .bodies()
            .find_map(|(_, body)| body.effect_key.clone());
        let is_in_tool = self
            .position
            .with_ancestors()
            .any(Position::is_tool_with_effect);
        let is_for_message = work.tool.is_none() && !is_in_tool;
        let message = is_for_message.then(|| digest(&self.journal.info.message));
        let signature = match work.tool {
            // What a layer adds, such as a time, may differ from one turn to the next.
            Some(tool) => signature::of_tool(name, &tool.call.arguments),
            None => {
                let cause = within.as_deref().or(message.as_deref());
                signature::of_step(name, work.input, cause.unwrap_or_default())
            }
        };
        let call = work.tool.map(|tool| ModelsView {
            id: tool.call.id.clone(),
            arguments: tool.call.arguments.clone(),
            is_scratch: tool.is_scratch,
            result: if tool.is_result_checked {
                ShownResult::Withheld
            } else {
                ShownResult::AsReturned
            },
        });
        EffectRecord {
            format: FORMAT,
            key: place.clone(),
            after_turn: 0,
            turn: self.journal.nonce,
            place,
            attempt: self.position.key().to_owned(),
            within,
            message,
            is_set_aside: false,
            signatures: vec![signature],
            name: name.to_owned(),
            input: work.input.to_owned(),
            call,
            started_at: SystemTime::UNIX_EPOCH,
            outcome: Outcome::Unknown,
            metadata: Metadata::new(),
            phase_data: BTreeSet::new(),
            replaces: None,
        }
    }

    /// Brings the record to where it stood after an earlier run had got `output` here.
    pub(super) fn replay_effect(&self, output: &StoredOutput) {
        let mut effects = lock(&self.journal.effects);
        let key = match output {
            StoredOutput::Recalled { key, .. } => {
                effects.note_recall(&self.journal.place_of(&self.position), key);
                key.clone()
            }
            _ => match effects.at_place(&self.journal.place_of(&self.position)) {
                Some(own) => own.key.clone(),
                None => return,
            },
        };
        effects.take(&key);
        let was_warned = match output {
            StoredOutput::Recalled { output, .. } => output.is_none(),
            StoredOutput::Tool(..) => effects
                .get(&key)
                .is_some_and(|own| matches!(own.outcome, Outcome::Unknown)),
            _ => false,
        };
        if was_warned {
            effects.note_warning(&key);
        }
        drop(effects);
        self.note_effect_call(&key);
    }

    /// The same for the effects inside a tool or step, which its replay does not visit.
    pub(super) fn replay_inner_effects(&self, inner: &BTreeMap<String, Heard>) {
        for (key, heard) in inner {
            self.position.note_effect(key, *heard);
            if *heard == Heard::ByLostCall {
                lock(&self.journal.effects).offer_again(key);
                continue;
            }
            lock(&self.journal.effects).take(key);
            lock(&self.journal.state)
                .effect_calls
                .push((self.position.clone(), key.clone()));
        }
    }

    fn note_effect_call(&self, key: &str) {
        if self.position.first_attempt().kind() == TOOL {
            self.position.note_effect(key, Heard::Yes);
            lock(&self.journal.state)
                .effect_calls
                .push((self.position.clone(), key.to_owned()));
        }
    }

    /// Puts on record what a person says that an interrupted effect returned.
    pub(super) fn note_answer(&self, effect: &PlannedEffect, answer: &Value) {
        let outcome = match (effect.record.tool_call(), answer) {
            (Some(call), json) => Outcome::Tool(
                ToolResult::new(&call, callspec_util::json::to_text(json)),
                None,
            ),
            (None, json) => {
                serde_json::value::to_raw_value(json).map_or(Outcome::Unknown, Outcome::Value)
            }
        };
        lock(&self.journal.effects).update(&effect.record.key, |record| record.outcome = outcome);
    }

    /// What the session's record has in place of a run, with the metadata that it had set.
    pub(super) async fn recall_effect(
        &self,
        effect: &PlannedEffect,
    ) -> Option<(StoredOutput, Metadata)> {
        let running = &self.journal.running;
        // A copy that has lost its caller may be about to give the result. And no thread is to be
        // started beside one that hangs.
        let is_in_the_way = |other: &Running| {
            let is_same_tool = other.is_blocking && other.position.name() == self.position.name();
            other.is_abandoned && (other.key == effect.record.key || is_same_tool)
        };
        let cleared = running.wait_until(|| !running.any(is_in_the_way));
        let is_blocked = timeout(running.grace, cleared).await.is_err();

        let mut effects = lock(&self.journal.effects);
        let earlier = effects.get(&effect.record.key);
        let output = earlier
            .and_then(EffectRecord::output)
            .map(StoredOutput::from);
        let metadata = earlier.map(|it| it.metadata.clone()).unwrap_or_default();
        let started_at = earlier.map_or_else(SystemTime::now, |it| it.started_at);
        let output = match (effect.plan, output) {
            (Plan::UseOwnResult, Some(output)) => return Some((output, metadata)),
            (Plan::Recall, output) | (Plan::RunAgain, output @ Some(_)) => output,
            _ if is_blocked && let Some(call) = effect.record.tool_call() => {
                return Some((
                    StoredOutput::Tool(ToolResult::mistake(&call, BUSY), None),
                    Metadata::new(),
                ));
            }
            _ => return None,
        };
        if output.is_none() {
            effects.note_warning(&effect.record.key);
        }
        effects.note_recall(&effect.record.place, &effect.record.key);
        let key = effect.record.key.clone();
        Some((
            StoredOutput::Recalled {
                key,
                started_at,
                output: output.map(Box::new),
            },
            metadata,
        ))
    }

    pub(super) fn begin_effect(
        &self,
        effect: &PlannedEffect,
        start_mark: Option<Arc<Position>>,
    ) -> RunningEffect {
        let key = effect.record.key.clone();
        let record = EffectRecord {
            started_at: SystemTime::now(),
            ..effect.record.clone()
        };
        let previous = lock(&self.journal.effects).begin(record);
        self.journal.running.add(Running {
            position: self.position.clone(),
            key: key.clone(),
            is_blocking: effect.is_blocking,
            is_abandoned: false,
        });
        RunningEffect {
            journal: self.journal.clone(),
            position: self.position.clone(),
            key,
            undo: Some(Undo {
                previous,
                start_mark,
            }),
        }
    }

    /// Lets an effect that has lost its caller run for the grace period.
    pub(crate) fn finish_in_background(&self, rest: BoxFuture<'static, Option<Output>>) {
        let Some(effect) = lock(&self.running_effect).take() else {
            return;
        };
        // It waits for a person, and goes on when the turn is resumed.
        if self.position.waiters.load(SeqCst) > 0 {
            return;
        }
        let journal = self.journal.clone();
        let running = &journal.running;
        running.abandon(&self.position);
        let is_blocking =
            running.any(|it| it.is_blocking && Arc::ptr_eq(&it.position, &self.position));
        let deadline = match journal.signals.ended() {
            Some(_) => running.end_of_grace(),
            None => Instant::now() + running.grace,
        };
        self.journal.lease.runtime.spawn(async move {
            let output = if is_blocking {
                rest.await
            } else {
                timeout_at(deadline, rest).await.ok().flatten()
            };
            if let Some(output) = output {
                effect.end(Outcome::from(&output));
                if let Err(error) = journal.flush().await {
                    tracing::warn!(%error, "the result of an effect could not be recorded");
                }
            }
        });
    }

    /// Notes what the layers have made of a tool's result.
    pub(crate) fn note_shown_result(&self, text: &str) {
        if !self.position.may_act.load(SeqCst) {
            return;
        }
        let mut effects = lock(&self.journal.effects);
        let own = effects.at_place(&self.journal.place_of(&self.position));
        let Some(key) = own.map(|own| own.key.clone()) else {
            return;
        };
        effects.update(&key, |record| {
            let is_same =
                matches!(&record.outcome, Outcome::Tool(result, _) if result.text == text);
            if let Some(call) = &mut record.call {
                call.result = if is_same {
                    ShownResult::AsReturned
                } else {
                    ShownResult::Changed(text.to_owned())
                };
            }
        });
    }
}

fn choose_plan(
    precedent: &Precedent,
    earlier: &EffectRecord,
    new: &EffectRecord,
    work: &Work<'_>,
) -> Plan {
    let fits =
        |json: &str| serde_json::from_str(json).is_ok_and(|value| (work.fits)(&value).is_ok());
    match (precedent, &earlier.outcome) {
        (Precedent::Own(_), _) if earlier.is_finished() && earlier.attempt == new.attempt => {
            Plan::UseOwnResult
        }
        // A layer has seen that result, and wants another.
        (Precedent::Own(_), _) if earlier.is_finished() => Plan::Run,
        (Precedent::Own(_) | Precedent::Heeded(_), _) => Plan::RunAgain,
        // A model can be told that the outcome is unknown. A step cannot.
        (Precedent::Unheeded(_), _) if work.tool.is_some() => Plan::Recall,
        (_, Outcome::Value(json)) if fits(json.get()) => Plan::Recall,
        (_, Outcome::Failed) => Plan::Run,
        _ if work.is_repeatable => Plan::Run,
        _ => Plan::AskFirst,
    }
}

impl Journal {
    /// Lets later calls find the effects of one that has ended without an answer.
    pub(crate) fn note_lost_call(&self, call: &Position) {
        let mut state = lock(&self.state);
        let lost: Vec<_> = state
            .effect_calls
            .extract_if(.., |(it, _)| it.is_inside(call))
            .collect();
        drop(state);
        for (position, key) in lost {
            position.note_effect(&key, Heard::ByLostCall);
            lock(&self.effects).offer_again(&key);
        }
    }
}

impl RunningEffect {
    pub(super) fn end(&self, outcome: Outcome) {
        let changes = self.position.turn_changes();
        if !changes.phase_data.is_empty() {
            self.journal
                .note_effect_with_data(&self.key, &self.position);
        }
        lock(&self.journal.effects).update(&self.key, |record| {
            if !matches!(outcome, Outcome::Unknown | Outcome::Failed) {
                record.metadata = changes.metadata;
                record.phase_data = changes.phase_data;
            }
            record.outcome = outcome;
        });
    }
}

impl Drop for RunningEffect {
    fn drop(&mut self) {
        if let Some(undo) = self.undo.take() {
            lock(&self.journal.effects).withdraw(&self.key, undo.previous);
            let removal = undo
                .start_mark
                .map(|mark| remove_entry(mark.key().to_owned()));
            lock(&self.journal.state).other_changes.extend(removal);
        }
        self.journal.running.remove(&self.position);
    }
}
