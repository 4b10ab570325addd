//! What a turn had done by its last pause, and how a later run's work compares with that.

use std::sync::Arc;

use callspec_core::store::TurnDetails;
use callspec_core::turn::{NOT_FINISHED, NOT_RUN};
use callspec_core::{History, Item, Metadata, Part, Role, Usage};
use serde::{Deserialize, Serialize};

/// What a paused turn commits if a new message ends its pause.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PausedWork {
    pub(crate) items: History,
    /// Who answers the next turn.
    pub(crate) agent: Option<Arc<str>>,
    pub(crate) metadata: Metadata,
    pub(crate) usage: Usage,
    /// What the history notes of it.
    #[serde(default)]
    pub(crate) details: Option<TurnDetails>,
}

impl PausedWork {
    /// Its items, with each tool call as far as it has got there or in `later`. `None` if that
    /// run has gone on to other messages.
    pub(crate) fn merged_with(&self, later: &History) -> Option<History> {
        let mut pairs = self.items.iter().zip(later.iter());
        if later.len() > self.items.len() || !pairs.all(|(own, later)| is_same_message(own, later))
        {
            return None;
        }
        let mut later = later.iter();
        let mut merged = self.items.clone();
        merged.update(|own| {
            let later = later.next().filter(|later| later.role == Role::Tool)?;
            let mut item = own.clone();
            for (own, later) in item.parts.iter_mut().zip(&later.parts) {
                if stage_of(later) >= stage_of(own) {
                    own.clone_from(later);
                }
            }
            Some(item)
        });
        Some(merged)
    }

    /// Leaves only the text of a last round in which no tool has finished, as a stop does. Its
    /// calls may have been started since the pause.
    pub(crate) fn drop_unanswered_round(&mut self) {
        let items = Vec::from_iter(self.items.iter());
        let [earlier @ .., reply, results] = &items[..] else {
            return;
        };
        if results.role == Role::Tool
            && results
                .parts
                .iter()
                .all(|part| stage_of(part) < Stage::Finished)
        {
            let said = Some(Item::assistant(reply.text())).filter(|text| !text.is_blank());
            self.items = earlier.iter().copied().cloned().chain(said).collect();
        }
    }
}

fn is_same_message(own: &Item, later: &Item) -> bool {
    match later.role {
        Role::Tool => own.role == Role::Tool,
        // What was shown of a reply whose tools have no results yet.
        Role::Assistant if later.tool_calls().next().is_none() => own.text() == later.text(),
        _ => own == later,
    }
}

/// How far a tool call has got.
#[derive(PartialEq, PartialOrd)]
enum Stage {
    NotRun,
    NotFinished,
    Finished,
}

fn stage_of(result: &Part) -> Stage {
    match result {
        Part::ToolResult(result) if result.text == NOT_RUN => Stage::NotRun,
        Part::ToolResult(result) if result.text == NOT_FINISHED => Stage::NotFinished,
        _ => Stage::Finished,
    }
}
