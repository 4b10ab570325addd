//! What a layer needs of its call to keep requests within the model's context.

use std::sync::Arc;

use crate::checkpoint::{Checkpoint, Checkpoints};
use crate::{EventKind, History, Omission, Result, Scope};

/// For a [compaction](super::Layered::compaction) layer: the [`Checkpoint`]s of its turn. Outside
/// a turn, those of the outermost phase or call.
#[derive(Debug)]
pub struct Abridger {
    scope: Scope,
}

impl Abridger {
    /// That of the call whose request this code handles.
    pub fn current() -> Self {
        Self {
            scope: Scope::current(),
        }
    }

    fn checkpoints(&self) -> Option<&Checkpoints> {
        let frame = &self.scope.0;
        let of_turn = frame.turn.as_ref().map(|turn| &turn.info().checkpoints);
        of_turn.or(frame.checkpoints.as_ref().map(Arc::as_ref))
    }

    /// The checkpoint that covers the most of `history`. For a request that
    /// [is replayed](super::ModelRequest::is_replayed), the one that it had the first time.
    pub fn find(&self, history: &History, is_replayed: bool) -> Option<Checkpoint> {
        let checkpoints = self.checkpoints()?;
        if is_replayed {
            checkpoints.find_for_replay(history)
        } else {
            checkpoints.find(history)
        }
    }

    /// Keeps a checkpoint for the rest of the turn, and for any later run of it. If it applies to
    /// the session's own history, it is committed with the turn.
    ///
    /// # Errors
    /// If the turn has a journal that cannot be written.
    pub async fn add(&self, checkpoint: Checkpoint) -> Result<()> {
        if let Some(checkpoints) = self.checkpoints() {
            checkpoints.extend([checkpoint]);
        }
        match &self.scope.0.turn {
            Some(turn) => turn.save_checkpoints().await,
            None => Ok(()),
        }
    }

    /// Waits for any call that is summarising the same first `covers` items. Others wait in turn
    /// until the result is dropped.
    pub async fn lock(&self, history: &History, covers: usize) -> impl Send + use<> {
        match self.checkpoints() {
            Some(checkpoints) => Some(checkpoints.lock(history, covers).await),
            None => None,
        }
    }

    /// How many of the first items of `history` are the session's own.
    pub fn session_items(&self, history: &History) -> usize {
        let Some(turn) = &self.scope.0.turn else {
            return 0;
        };
        let session = turn.history();
        let pairs = session.iter().zip(history.iter());
        pairs
            .take_while(|(own, seen)| std::ptr::eq(*own, *seen) || own == seen)
            .count()
    }

    /// Whether the runner has a window of recent turns, and so would rather forget than pay.
    pub fn prefers_forgetting(&self) -> bool {
        self.checkpoints()
            .is_some_and(Checkpoints::prefers_forgetting)
    }

    /// Says how many tokens the model takes. A stop then keeps the message only if it fits.
    pub fn note_window(&self, tokens: u64) {
        if let Some(checkpoints) = self.checkpoints() {
            checkpoints.note_window(tokens);
        }
    }

    /// Says that there is more to summarise than one request takes. If the turn fails, the next
    /// goes on from what this one has summarised of the session's earlier turns.
    pub fn note_backlog(&self) {
        if let Some(checkpoints) = self.checkpoints() {
            checkpoints.note_backlog();
        }
    }

    /// Sends an [`EventKind::Summarised`].
    pub fn report_summary(&self, text: &str) {
        let frame = &self.scope.0;
        let text = if frame.audience.is_silenced { "" } else { text };
        frame.report_as(false, || EventKind::Summarised {
            text: text.to_owned(),
        });
    }

    /// Sends an [`EventKind::LeftOut`].
    pub fn report_omission(&self, what: Omission) {
        tracing::warn!(?what, "part of a conversation is not sent to its model");
        self.scope
            .0
            .report_as(false, || EventKind::LeftOut { what });
    }
}
