//! An entry before it is hashed and encoded, which most turns never need.

use std::sync::Arc;
use std::time::Duration;

use callspec_core::store::Change;
use callspec_core::{Error, History, Item, Result, ToolResult, Usage};
use callspec_util::lock;

use super::{JOURNAL, Journal, JournalEntry, Position, StoredOutput};

/// A smaller result is not worth looking for.
const SHARE_FROM_BYTES: usize = 1 << 10;
/// How many notes of other work may stand among those of a round before the search ends.
const MAX_OTHER_NOTES: usize = 64;

pub(super) struct Note {
    position: Arc<Position>,
    begun: usize,
    gap: Duration,
    usage: Usage,
    output: StoredOutput,
    /// Set if a tool's `output` is without its text, which is here.
    shared_text: Option<SharedText>,
}

/// The text of a result in a round that its call keeps anyway.
struct SharedText {
    round: History,
    index: usize,
}

impl Note {
    pub(super) fn new(
        position: &Arc<Position>,
        gap: Duration,
        usage: Usage,
        output: StoredOutput,
    ) -> Self {
        Self {
            position: position.clone(),
            begun: position.begun(),
            gap,
            usage,
            output,
            shared_text: None,
        }
    }

    /// Gives up its own copy of the text, if it has the same as `result`. Returns whether it had.
    fn share(&mut self, result: &ToolResult, round: &History, index: usize) -> bool {
        match &mut self.output {
            StoredOutput::Tool(own, _) if own.text == result.text => own.text = String::new(),
            _ => return false,
        }
        self.shared_text = Some(SharedText {
            round: round.clone(),
            index,
        });
        true
    }

    pub(super) fn into_change(mut self) -> Result<Change> {
        if let (StoredOutput::Tool(own, _), Some(shared)) = (&mut self.output, &self.shared_text)
            && let Some(result) = results_in(&shared.round).nth(shared.index)
        {
            own.text.clone_from(&result.text);
        }
        let position = self.position;
        let changes = position.turn_changes();
        let entry = JournalEntry {
            fingerprint: position.fingerprint().to_owned(),
            within: position.within_key().to_owned(),
            begun: self.begun,
            gap: self.gap,
            metadata: changes.metadata,
            seen_attachments: changes.seen_attachments,
            phase_data: changes.phase_data,
            effects: changes.effects,
            usage: self.usage,
            output: self.output,
        };
        let json = serde_json::to_string(&entry).map_err(Error::other)?;
        Ok(Change::put(JOURNAL, position.key(), json))
    }
}

impl Journal {
    /// Saves a long turn from holding each of its tools' results twice.
    pub(crate) fn share_results(&self, round: &History) {
        let reach = results_in(round).count() * 2 + MAX_OTHER_NOTES;
        for (index, result) in results_in(round).enumerate() {
            if result.text.len() < SHARE_FROM_BYTES {
                continue;
            }
            let mut state = lock(&self.state);
            for note in state.notes.iter_mut().rev().take(reach) {
                if note.share(result, round, index) {
                    break;
                }
            }
        }
    }
}

fn results_in(round: &History) -> impl Iterator<Item = &ToolResult> {
    round.iter().flat_map(Item::tool_results)
}
