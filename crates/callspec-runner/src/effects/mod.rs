//! A session's record of the tools and steps that changed the world, which no rollback undoes.
//!
//! # How it works
//!
//! Each effect has one [record](EffectRecord), written before it runs and again when it ends. The
//! record says how many turns the history had at the time. It is **open** until the history has
//! more. A commit thus settles all open records without writing any, and a rewind opens them again,
//! whoever makes it.
//!
//! A turn loads the open records. It tells its models of them in a note, which it commits. Each
//! record also stands in for the first piece of work that has its [signature], which then does not
//! run.
//!
//! Some commits leave the history ignorant of an effect: that of a stopped turn, or of one with a
//! call that failed. They **carry** the record over, by counting one more turn in it. A step of
//! another message is [set aside](set_aside).
//!
//! # What must stay true
//!
//! - The counts never fall along the log, so the open records are those at its end.
//! - The session's metadata has the highest count, so a turn with no open record reads none.
//! - One idempotency key has one record. A run under an earlier key replaces that record.

mod record;
mod set_aside;
pub(crate) mod signature;

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::RandomState;

use callspec_core::store::Change;
use callspec_core::turn::{NOT_FINISHED, NOT_RUN};
use callspec_core::{Effect, EffectNote, History, Item, Metadata, Part, ToolResult};
use hashlink::LinkedHashMap;
pub(crate) use record::{EffectRecord, FORMAT, ModelsView, Outcome, ShownResult};
pub(crate) use set_aside::AwaitedMessages;
use uuid::Uuid;

use crate::digest::digest;

/// The field of the metadata that has the highest [`EffectRecord::after_turn`].
pub(crate) const NEWEST_EFFECT: &str = "$effects";

/// The open records, as one run of a turn knows them.
#[derive(Default)]
pub(crate) struct EffectLog {
    /// The turn's nonce.
    turn: Uuid,
    /// How many turns the history has.
    turns: u32,
    /// By key, in the order of the log.
    records: LinkedHashMap<String, EffectRecord, RandomState>,
    /// The keys of this turn's own records.
    by_place: HashMap<String, String>,
    /// The keys of the records that have stood in for work, by its place.
    recalled_at: HashMap<String, String>,
    /// Records that can stand in for work.
    offers: KeysBySignature,
    /// Records that have stood in for work, and are not offered any more.
    taken: HashSet<String>,
    /// Records with an unknown outcome of which a model has been told.
    warnings: KeysBySignature,
    /// Records of which only a call that was lost has heard.
    lost: HashSet<String>,
    awaited: AwaitedMessages,
    unwritten: Vec<Change>,
}

#[derive(Default)]
struct KeysBySignature(HashMap<String, VecDeque<String>>);

/// What the record has on a piece of work, under which key.
#[derive(Clone)]
pub(crate) enum Precedent {
    /// This turn has started it before, at this very place.
    Own(String),
    /// The same work was started elsewhere, and whoever asks for it now does not know.
    Unheeded(String),
    /// The model was told that the outcome is unknown, and wants it run all the same.
    Heeded(String),
}

impl Precedent {
    pub(crate) fn key(&self) -> &str {
        let (Self::Own(key) | Self::Unheeded(key) | Self::Heeded(key)) = self;
        key
    }
}

impl EffectLog {
    pub(crate) fn new(
        turn: Uuid,
        turns: u32,
        open: Vec<EffectRecord>,
        awaited: AwaitedMessages,
    ) -> Self {
        let mut log = Self {
            turn,
            turns,
            awaited,
            ..Self::default()
        };
        for mut record in open {
            // After a rewind, the next commit is what settles it.
            if record.after_turn > turns || record.is_set_aside {
                record.after_turn = turns;
                record.is_set_aside = false;
                log.unwritten.push(record.put());
            }
            if record.turn == turn {
                log.by_place
                    .insert(record.place.clone(), record.key.clone());
            } else {
                log.offers.add(&record);
            }
            log.records.insert(record.key.clone(), record);
        }
        log
    }

    /// Opens steps again that were set aside.
    pub(crate) fn reopen(&mut self, steps: Vec<EffectRecord>) {
        for mut record in steps {
            // A rewind may have opened it.
            if self.records.contains_key(&record.key) {
                continue;
            }
            record.after_turn = self.turns;
            record.is_set_aside = false;
            // It moves behind those that are settled.
            self.unwritten.push(EffectRecord::remove(&record.key));
            self.offers.add(&record);
            self.store(record);
        }
    }

    /// What this turn's tools have returned, as far as a model may be told. Errors are left out.
    pub(crate) fn successful_results(&self) -> Vec<ToolResult> {
        // Some providers use the same ids in every reply, and only the newest call can be late.
        let mut seen = HashSet::new();
        let own = self.records.values().rev().filter(|record| {
            let id = record.call.as_ref().map(|call| &call.id);
            record.turn == self.turn && seen.insert((id, &record.name))
        });
        let shown_if_successful = |record: &EffectRecord| match &record.outcome {
            Outcome::Tool(result, _) if !result.is_error => {
                let text = record.shown_result().unwrap_or_default();
                Some(ToolResult::new(&record.tool_call()?, text))
            }
            _ => None,
        };
        own.filter_map(shown_if_successful).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty() && self.unwritten.is_empty()
    }

    pub(crate) fn get(&self, key: &str) -> Option<&EffectRecord> {
        self.records.get(key)
    }

    pub(crate) fn at_place(&self, place: &str) -> Option<&EffectRecord> {
        self.get(self.by_place.get(place)?)
    }

    /// The records of earlier turns, the same in every run of this one.
    fn earlier(&self) -> impl Iterator<Item = &EffectRecord> {
        self.records.values().filter_map(|record| {
            if record.turn == self.turn {
                record.replaces.as_deref()
            } else {
                Some(record)
            }
        })
    }

    pub(crate) fn earlier_effects(&self) -> Vec<Effect> {
        self.earlier().map(EffectRecord::to_effect).collect()
    }

    pub(crate) fn note(&self) -> Option<Item> {
        EffectNote::new(self.earlier().filter_map(EffectRecord::to_effect_for_model))
            .map(Item::from)
    }

    /// Finds a record for work that is about to run. No other work gets the same one.
    pub(crate) fn find_precedent(&mut self, place: &str, signature: &str) -> Option<Precedent> {
        if let Some(own) = self.at_place(place) {
            return Some(Precedent::Own(own.key.clone()));
        }
        // A layer tries again, and the model has yet to hear.
        if let Some(key) = self.recalled_at.get(place) {
            return Some(Precedent::Unheeded(key.clone()));
        }
        while let Some(key) = self.offers.pop(signature) {
            if self.records.contains_key(&key) && self.taken.insert(key.clone()) {
                self.lost.remove(&key);
                return Some(Precedent::Unheeded(key));
            }
        }
        self.warnings.pop(signature).map(Precedent::Heeded)
    }

    /// Notes that a record has stood in for work in an earlier run of this turn.
    pub(crate) fn take(&mut self, key: &str) {
        self.taken.insert(key.to_owned());
        self.lost.remove(key);
    }

    pub(crate) fn note_recall(&mut self, place: &str, key: &str) {
        self.recalled_at.insert(place.to_owned(), key.to_owned());
    }

    /// Notes that a model has been told that this outcome is unknown.
    pub(crate) fn note_warning(&mut self, key: &str) {
        if let Some(record) = self.records.get(key) {
            self.warnings.add(record);
        }
    }

    /// Lets a record stand in once more, and keeps it open until it has. That is for one whose call
    /// is lost, or whose outcome a person has left in doubt.
    pub(crate) fn offer_again(&mut self, key: &str) {
        let Some(record) = self.records.get(key) else {
            return;
        };
        self.taken.remove(key);
        self.offers.add(record);
        self.lost.insert(key.to_owned());
    }

    /// Adds a record, and returns the one that it takes the place of.
    pub(crate) fn begin(&mut self, mut record: EffectRecord) -> Option<EffectRecord> {
        let previous = self.records.get(&record.key).cloned();
        if let Some(previous) = &previous {
            record.replaces = if previous.turn == self.turn {
                previous.replaces.clone()
            } else {
                Some(Box::new(EffectRecord {
                    replaces: None,
                    ..previous.clone()
                }))
            };
            self.by_place.remove(&previous.place);
            self.lost.remove(&record.key);
            if previous.turn != self.turn || previous.attempt != record.attempt {
                self.offer_steps_within(&record.key);
            }
        }
        record.after_turn = self.turns;
        self.by_place
            .insert(record.place.clone(), record.key.clone());
        self.store(record);
        previous
    }

    /// An effect that runs again finds the steps inside it as it had left them.
    fn offer_steps_within(&mut self, key: &str) {
        for record in self.records.values() {
            if record.call.is_none() && record.within.as_deref() == Some(key) {
                self.taken.remove(&record.key);
                self.offers.add(record);
            }
        }
    }

    /// Undoes [`begin`](EffectLog::begin), for an effect that never ran.
    pub(crate) fn withdraw(&mut self, key: &str, previous: Option<EffectRecord>) {
        match previous {
            Some(previous) => self.store(EffectRecord {
                after_turn: self.turns,
                ..previous
            }),
            None => {
                self.records.remove(key);
                self.unwritten.push(EffectRecord::remove(key));
            }
        }
    }

    pub(crate) fn update(&mut self, key: &str, change: impl FnOnce(&mut EffectRecord)) {
        if let Some(record) = self.records.get_mut(key) {
            change(record);
            self.unwritten.push(record.put());
        }
    }

    fn store(&mut self, record: EffectRecord) {
        self.unwritten.push(record.put());
        self.records.replace(record.key.clone(), record);
    }

    /// For the commit of a turn that succeeds with `message`: keeps open what no conversation has
    /// heard of.
    pub(crate) fn carry_over_unheard(&mut self, message: &Item, is_running: impl Fn(&str) -> bool) {
        self.set_aside_steps_of_others(message);
        let lost = std::mem::take(&mut self.lost);
        self.carry_over(|record| lost.contains(&record.key) || is_running(&record.key));
    }

    fn set_aside_steps_of_others(&mut self, message: &Item) {
        let own_message = LazyCell::new(|| digest(message));
        for record in self.records.values_mut() {
            if let Some(message) = &record.message
                && *message != *own_message
            {
                self.awaited.add(message);
                record.is_set_aside = true;
                self.unwritten.push(record.put());
            }
        }
    }

    /// For the commit of a `turn` that was cut short: keeps open all but those of its tools whose
    /// results are among the `kept` items.
    pub(crate) fn carry_over_all_but(&mut self, turn: Uuid, kept: &History) {
        // Some providers use the same ids in every reply.
        let calls = kept.iter().flat_map(Item::tool_calls);
        let results = kept.iter().flat_map(Item::tool_results);
        let kept: HashSet<_> = calls
            .zip(results)
            .map(|(call, result)| [&*call.id, &call.name, &call.arguments, &result.text])
            .collect();
        self.carry_over(|record| match (&record.call, record.shown_result()) {
            (Some(call), Some(text)) if record.turn == turn => {
                !kept.contains(&[&*call.id, &record.name, &call.arguments, text])
            }
            _ => true,
        });
    }

    /// Corrects the `items` of a paused `turn` for the waiting calls that a later run has started
    /// before it died.
    pub(crate) fn correct_waiting_calls(&self, turn: Uuid, items: &mut History) {
        let was_started = |result: &ToolResult| {
            self.records.values().any(|record| {
                let is_its_call = record
                    .call
                    .as_ref()
                    .is_some_and(|call| call.id == result.call_id);
                record.turn == turn && record.name == result.name && is_its_call
            })
        };
        let correct = |part: &Part| match part {
            Part::ToolResult(result) if result.text == NOT_RUN && was_started(result) => {
                let mut result = result.clone();
                result.text = NOT_FINISHED.into();
                Part::ToolResult(result)
            }
            other => other.clone(),
        };
        items.update(|item| {
            let mut item = item
                .tool_results()
                .any(|result| result.text == NOT_RUN)
                .then(|| item.clone())?;
            item.parts = item.parts.iter().map(correct).collect();
            Some(item)
        });
    }

    fn carry_over(&mut self, stays_open: impl Fn(&EffectRecord) -> bool) {
        self.turns += 1;
        self.records.retain(|_, record| stays_open(record));
        for record in self.records.values_mut() {
            record.after_turn = self.turns;
            // It moves behind those that are settled.
            self.unwritten
                .extend([EffectRecord::remove(&record.key), record.put()]);
        }
    }

    /// Adds what has yet to be written.
    pub(crate) fn drain(&mut self, changes: &mut Vec<Change>, metadata: &mut Metadata) {
        self.awaited.write_if_changed(metadata);
        if !self.unwritten.is_empty() {
            changes.append(&mut self.unwritten);
            self.write_count(metadata);
        }
    }

    pub(crate) fn write_count(&self, metadata: &mut Metadata) {
        // With nothing carried over, the commit has left every record behind.
        let newest = self.turns.saturating_sub(self.records.is_empty().into());
        metadata.insert(NEWEST_EFFECT.into(), newest.into());
    }
}

impl KeysBySignature {
    fn add(&mut self, record: &EffectRecord) {
        for signature in &record.signatures {
            let keys = self.0.entry(signature.clone()).or_default();
            if !keys.contains(&record.key) {
                keys.push_back(record.key.clone());
            }
        }
    }

    fn pop(&mut self, signature: &str) -> Option<String> {
        self.0.get_mut(signature)?.pop_front()
    }
}
