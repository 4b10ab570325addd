//! What a turn had done by its last pause, and how a later run's work compares with that.

use std::sync::Arc;

use callspec_core::store::TurnDetails;
use callspec_core::turn::{NOT_FINISHED, NOT_RUN};
use callspec_core::{History, Item, Metadata, Role, ToolResult, Usage};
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
    /// Whether `items` are only a start of it, with no result or text that it lacks.
    pub(crate) fn covers(&self, items: &History) -> bool {
        let mut pairs = self.items.iter().zip(items.iter());
        items.len() <= self.items.len() && pairs.all(|(own, item)| item_covers(own, item))
    }

    /// Leaves only the text of a last round in which no tool has finished, as a stop does. Its
    /// calls may have been started since the pause.
    pub(crate) fn drop_unanswered_round(&mut self) {
        let items = Vec::from_iter(self.items.iter());
        let [earlier @ .., reply, results] = &items[..] else {
            return;
        };
        let is_placeholder = |result: &ToolResult| [NOT_RUN, NOT_FINISHED].contains(&&*result.text);
        if results.role == Role::Tool && results.tool_results().all(is_placeholder) {
            let said = Some(Item::assistant(reply.text())).filter(|text| !text.is_blank());
            self.items = earlier.iter().copied().cloned().chain(said).collect();
        }
    }
}

fn item_covers(own: &Item, item: &Item) -> bool {
    match item.role {
        Role::Tool => {
            let mut pairs = own.tool_results().zip(item.tool_results());
            own.role == Role::Tool && pairs.all(|(own, result)| result_covers(own, result))
        }
        // What was shown of a reply whose tools have no results yet.
        Role::Assistant if item.tool_calls().next().is_none() => own.text() == item.text(),
        _ => own == item,
    }
}

/// A call is first not run, then not finished, and then has its result.
fn result_covers(own: &ToolResult, result: &ToolResult) -> bool {
    match &*result.text {
        NOT_RUN => true,
        NOT_FINISHED => own.text != NOT_RUN,
        _ => own == result,
    }
}
