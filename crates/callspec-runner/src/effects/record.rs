//! The stored form of one effect.

use std::collections::BTreeSet;
use std::time::SystemTime;

use callspec_core::error::StoreError;
use callspec_core::store::{Change, Entry, Select, SessionStore, SessionStoreExt};
use callspec_core::turn::Output;
use callspec_core::{Effect, EffectKind, EffectOutcome, Metadata, Result, ToolCall, ToolResult};
use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

pub(crate) const FORMAT: u32 = 1;
/// The log of a session's effects, by their idempotency keys.
pub(super) const EFFECTS: &str = "effects";
const PAGE: u32 = 32;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EffectRecord {
    pub(crate) format: u32,
    pub(crate) key: String,
    /// It is open until the history has more turns than this.
    pub(crate) after_turn: u32,
    /// The nonce of the turn that ran it.
    pub(crate) turn: Uuid,
    /// Names its place and input in that turn.
    pub(crate) place: String,
    /// The journal's key for it, which tells apart the attempts of a layer that retries.
    pub(crate) attempt: String,
    /// The key of the effect that it ran in.
    pub(crate) within: Option<String>,
    /// For a step that ran in no tool with an effect: the digest of its turn's message.
    pub(crate) message: Option<String>,
    /// Whether it [waits](super::set_aside) for that message to come again.
    #[serde(default)]
    pub(crate) is_set_aside: bool,
    /// What another turn's work must match to be the same: as asked for, and as approved.
    pub(crate) signatures: Vec<String>,
    pub(crate) name: String,
    pub(crate) input: String,
    /// `None` for a step.
    pub(crate) call: Option<ModelsView>,
    pub(crate) started_at: SystemTime,
    pub(crate) outcome: Outcome,
    /// What it set in the session's metadata.
    pub(crate) metadata: Metadata,
    /// The types of the phase data that it set.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) phase_data: BTreeSet<String>,
    /// An earlier turn's run under the same key.
    pub(crate) replaces: Option<Box<EffectRecord>>,
}

/// A tool call as its model knows it. Layers may add secrets to the arguments, or take them out of
/// the result.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ModelsView {
    pub(crate) id: String,
    pub(crate) arguments: String,
    pub(crate) result: ShownResult,
    #[serde(default)]
    pub(crate) is_scratch: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ShownResult {
    AsReturned,
    /// Layers or guardrails have yet to see it.
    Withheld,
    Changed(String),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Unknown,
    Failed,
    /// With the agent that it transfers to.
    Tool(ToolResult, Option<String>),
    Value(Box<RawValue>),
}

impl From<&Output> for Outcome {
    fn from(output: &Output) -> Self {
        match output {
            Output::Tool(result, target) => Self::Tool(result.clone(), target.clone()),
            Output::Value(json) => Self::Value(json.clone()),
            Output::Model(_) => Self::Unknown,
        }
    }
}

impl EffectRecord {
    pub(crate) fn output(&self) -> Option<Output> {
        match &self.outcome {
            Outcome::Tool(result, target) => Some(Output::Tool(result.clone(), target.clone())),
            Outcome::Value(json) => Some(Output::Value(json.clone())),
            Outcome::Unknown | Outcome::Failed => None,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        !matches!(self.outcome, Outcome::Unknown | Outcome::Failed)
    }

    /// `None` for a step.
    pub(crate) fn tool_call(&self) -> Option<ToolCall> {
        Some(ToolCall::new(
            &self.call.as_ref()?.id,
            &self.name,
            &self.input,
        ))
    }

    /// What the model was, or may be, told of a tool's result.
    pub(super) fn shown_result(&self) -> Option<&str> {
        match (&self.call.as_ref()?.result, &self.outcome) {
            (ShownResult::AsReturned, Outcome::Tool(result, _)) => Some(&result.text),
            (ShownResult::Changed(text), Outcome::Tool(..)) => Some(text),
            _ => None,
        }
    }

    /// What really ran, for the application.
    pub(crate) fn to_effect(&self) -> Effect {
        let kind = if self.call.is_some() {
            EffectKind::Tool
        } else {
            EffectKind::Step
        };
        let mut effect = Effect::new(kind, &self.name, &self.input, &self.key, self.started_at);
        effect.turn = Some(self.turn);
        effect.is_scratch = self.call.as_ref().is_some_and(|call| call.is_scratch);
        effect.outcome = match &self.outcome {
            Outcome::Unknown => EffectOutcome::Unknown,
            Outcome::Failed => EffectOutcome::Failed,
            Outcome::Tool(result, _) => EffectOutcome::Finished(result.text.clone()),
            Outcome::Value(json) => EffectOutcome::Finished(json.get().to_owned()),
        };
        effect
    }

    /// What a model may be told. `None` for a step.
    pub(crate) fn to_effect_for_model(&self) -> Option<Effect> {
        let call = self.call.as_ref()?;
        let mut effect = self.to_effect();
        effect.input.clone_from(&call.arguments);
        if let EffectOutcome::Finished(text) = &mut effect.outcome {
            self.shown_result().unwrap_or_default().clone_into(text);
        }
        Some(effect)
    }

    pub(super) fn put(&self) -> Change {
        // Nothing in it lacks a JSON form.
        Change::put(
            EFFECTS,
            &self.key,
            serde_json::to_string(self).unwrap_or_default(),
        )
    }

    pub(super) fn remove(key: &str) -> Change {
        Change::Remove {
            log: EFFECTS.into(),
            key: key.to_owned(),
        }
    }

    pub(crate) async fn load_all(store: &dyn SessionStore, session: &str) -> Result<Vec<Self>> {
        store
            .read_all(session, EFFECTS)
            .await?
            .iter()
            .map(Self::decode)
            .collect()
    }

    /// Those that are open in a history of `turns` turns, oldest first.
    pub(crate) async fn load_open(
        store: &dyn SessionStore,
        session: &str,
        turns: u32,
    ) -> Result<Vec<Self>> {
        let mut open = Vec::new();
        let mut position = u32::MAX;
        let mut may_have_more = true;
        while may_have_more {
            let page = store
                .read(
                    session,
                    EFFECTS,
                    &Select::Before {
                        position,
                        limit: PAGE,
                    },
                )
                .await?;
            may_have_more = page.len() == PAGE as usize;
            for entry in page {
                let record = Self::decode(&entry)?;
                if record.after_turn < turns {
                    may_have_more = false;
                    break;
                }
                position = entry.position;
                open.push(record);
            }
        }
        open.reverse();
        Ok(open)
    }

    fn decode(entry: &Entry) -> Result<Self> {
        read_versioned(&entry.data, FORMAT, |record: &Self| record.format).map_err(|why| {
            StoreError::permanent(format!("effect {} cannot be read: {why}", entry.position))
        })
    }
}
