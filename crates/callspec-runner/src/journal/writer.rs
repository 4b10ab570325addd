//! Getting the journal and the effects into the store, and out of it again at the commit.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use callspec_core::store::Change;
use callspec_core::{Error, History, Metadata, Pause, Result};
use callspec_util::lock;
use tokio::sync::MutexGuard;

use super::failures::Cause;
use super::header::put_checkpoint;
use super::{Fate, Journal, JournalHeader, PausedWork, discard, remove_entry};

/// How a run's journal comes about.
pub(crate) enum Start {
    /// The turn has no id, and gets a header only if it has something to write.
    Anonymous {
        /// What the turn was given to set.
        metadata: Metadata,
        /// The key of the newest turn in the history.
        after: Option<Arc<str>>,
        takeover: Option<Box<Takeover>>,
    },
    Named(Box<JournalHeader>, Option<Box<Takeover>>),
    Resumed(Box<JournalHeader>),
}

/// What a new turn's first write does to the journal of an earlier one.
#[derive(Default)]
pub(crate) struct Takeover {
    pub(crate) changes: Vec<Change>,
    pub(crate) metadata: Metadata,
    /// Set if that turn is paused. It gives what the companions write then.
    pub(crate) end_pause: Option<Box<dyn FnOnce() -> Vec<Change> + Send>>,
}

#[derive(Default)]
pub(crate) struct Writer {
    header: Option<Box<JournalHeader>>,
    /// For the header of a turn that has none yet.
    given_metadata: Metadata,
    after: Option<Arc<str>>,
    ttl: Duration,
    is_header_outdated: bool,
    takeover: Option<Box<Takeover>>,
    /// What may not have landed yet. Writing it twice equals writing it once.
    changes: Vec<Change>,
    metadata: Metadata,
    /// The turn is committed, and only effects are written from here on.
    is_closed: bool,
    /// How many of the turn's checkpoints are in the journal.
    pub(super) written_checkpoints: usize,
}

/// What the journal adds to a commit. Nothing else is written while it lives.
pub(crate) struct Commit<'a> {
    pub(crate) changes: Vec<Change>,
    pub(crate) metadata: Metadata,
    _writer: MutexGuard<'a, Writer>,
}

impl Writer {
    pub(super) fn new(start: Start, ttl: Duration) -> Self {
        let mut writer = Self {
            ttl,
            is_header_outdated: true,
            ..Self::default()
        };
        match start {
            Start::Anonymous {
                metadata,
                after,
                takeover,
            } => {
                writer.given_metadata = metadata;
                writer.after = after;
                writer.takeover = takeover;
            }
            Start::Named(header, takeover) => {
                writer.header = Some(header);
                writer.takeover = takeover;
            }
            Start::Resumed(header) => writer.header = Some(header),
        }
        writer
    }

    pub(super) fn header(&self) -> Option<&JournalHeader> {
        self.header.as_deref()
    }

    /// The header, to change.
    fn edit_header(&mut self, journal: &Journal) -> &mut JournalHeader {
        self.is_header_outdated = true;
        self.header.get_or_insert_with(|| {
            let mut header = JournalHeader::new(
                journal.info.id.to_string(),
                journal.nonce,
                journal.info.message.clone(),
                std::mem::take(&mut self.given_metadata),
                self.after.as_deref(),
            );
            header.is_anonymous = true;
            Box::new(header)
        })
    }

    fn stage_takeover(&mut self) {
        let Some(takeover) = self.takeover.take() else {
            return;
        };
        discard(&mut self.changes, &mut self.metadata);
        self.changes.extend(takeover.changes);
        self.metadata.extend(takeover.metadata);
        if let Some(end_pause) = takeover.end_pause {
            self.changes.extend(end_pause());
        }
    }

    fn stage_entries(&mut self, journal: &Journal) -> Result<()> {
        let mut state = lock(&journal.state);
        let notes = std::mem::take(&mut state.notes);
        let mut other_changes = std::mem::take(&mut state.other_changes);
        let new_missed_downcasts = std::mem::take(&mut state.new_missed_downcasts);
        let has_acted = state.has_acted;
        state.is_stored = true;
        drop(state);
        if self.is_closed {
            return Ok(());
        }

        self.stage_takeover();
        if has_acted && self.header().is_none_or(|header| header.is_harmless) {
            self.edit_header(journal).is_harmless = false;
        }
        if !new_missed_downcasts.is_empty() {
            self.edit_header(journal)
                .missed_downcasts
                .extend(new_missed_downcasts);
        }
        if std::mem::take(&mut self.is_header_outdated)
            && let Some(header) = &mut self.header
        {
            header.save(self.ttl, &mut self.changes, &mut self.metadata)?;
        }
        for note in notes {
            self.changes.push(note.into_change()?);
        }
        self.changes.append(&mut other_changes);
        for checkpoint in journal.info.checkpoints.after(self.written_checkpoints) {
            self.written_checkpoints += 1;
            self.changes
                .push(put_checkpoint(self.written_checkpoints, &checkpoint)?);
        }
        Ok(())
    }

    fn stage_effects(&mut self, journal: &Journal) {
        lock(&journal.effects).drain(&mut self.changes, &mut self.metadata);
        if journal.signals.ended().is_some() {
            journal.running.update_grace_mark(&mut self.metadata);
        }
    }

    async fn flush(&mut self, journal: &Journal, more: Vec<Change>) -> Result<()> {
        self.stage_entries(journal)?;
        self.stage_effects(journal);
        let changes = self.changes.iter().cloned().chain(more).collect();
        journal.lease.write(changes, &self.metadata).await?;
        self.changes.clear();
        self.metadata.clear();
        Ok(())
    }
}

impl Journal {
    /// Writes what has been noted. It is safe to drop: what may not have landed is written again
    /// the next time.
    pub(crate) async fn flush(&self) -> Result<()> {
        self.flush_with(Vec::new()).await
    }

    /// The same, together with `changes`.
    pub(crate) async fn flush_with(&self, changes: Vec<Change>) -> Result<()> {
        self.writer.lock().await.flush(self, changes).await
    }

    /// Whether the turn has begun to write its journal.
    pub(crate) fn is_stored(&self) -> bool {
        let state = lock(&self.state);
        state.is_stored || state.has_acted
    }

    pub(crate) fn writes_each_entry(&self) -> bool {
        self.is_resumable && self.is_stored()
    }

    /// Whether a commit would end an earlier turn's pause.
    pub(crate) async fn would_end_pause(&self) -> bool {
        let writer = self.writer.lock().await;
        writer
            .takeover
            .as_ref()
            .is_some_and(|takeover| takeover.end_pause.is_some())
    }

    /// What the turn had done at its last pause.
    pub(crate) async fn paused_work(&self) -> Option<PausedWork> {
        let mut work = self.writer.lock().await.header()?.paused_work.clone()?;
        lock(&self.effects).correct_waiting_calls(self.nonce, &mut work.items);
        Some(work)
    }

    /// The id that the turn has, or gets if it pauses.
    pub(crate) async fn turn_id(&self) -> String {
        match self.writer.lock().await.header() {
            Some(header) => header.id.clone(),
            None => self.info.id.to_string(),
        }
    }

    /// The id by which someone knows the turn.
    pub(crate) async fn known_id(&self) -> Option<String> {
        self.writer.lock().await.header()?.known_id()
    }

    /// Stores the journal with what the turn waits for, and `changes`. A turn with no id gets one.
    pub(crate) async fn save_pause(
        &self,
        pause: &mut Pause,
        work: PausedWork,
        changes: Vec<Change>,
    ) -> Result<()> {
        let mut writer = self.writer.lock().await;
        let header = writer.edit_header(self);

        pause.message = header.message.clone();
        pause.items = work.items.clone();
        pause.usage = work.usage;
        header.waiting.clone_from(&pause.waiting);
        header.paused_work = Some(work);
        header.is_anonymous = false;
        header.is_harmless = false;
        writer.flush(self, changes).await
    }

    /// Stores `changes` and, if the journal is in the store, the rest of it. The failure that ended
    /// the flow is left out, so that the next run tries that operation again.
    pub(crate) async fn save_failure(&self, error: &Error, changes: Vec<Change>) -> Result<()> {
        if !self.is_stored() {
            return self.lease.write(changes, &Metadata::new()).await;
        }
        let mut writer = self.writer.lock().await;
        let cause = Cause::of(error);
        let (forgotten, is_stuck) = {
            let state = lock(&self.state);
            // These come from outside the flow, and say nothing of its failures.
            if state.is_halted
                || self.signals.has_timed_out.load(SeqCst)
                || self.signals.is_lease_lost()
            {
                (Vec::new(), matches!(error, Error::Diverged(_)))
            } else {
                let forgotten = state.failures.blame(&cause, None);
                let is_stuck = forgotten.is_empty() && !state.has_progressed;
                (forgotten, is_stuck)
            }
        };
        if is_stuck || !forgotten.is_empty() {
            let header = writer.edit_header(self);
            header.is_stuck = is_stuck;
            header.forgotten.extend(forgotten.iter().cloned());
            lock(&self.state)
                .failures
                .sum_usage(&forgotten, &mut header.discarded_usage);
        }
        // Like the header, they are written again if this write fails.
        let removals = forgotten.into_iter().map(remove_entry);
        lock(&self.state).other_changes.extend(removals);
        writer.flush(self, changes).await
    }

    /// The writes that remove the journal and settle the effects, for the turn's commit. A turn
    /// that was stopped says what it has `kept`. `fate` is asked only if the turn has an id.
    pub(crate) async fn close(
        &self,
        kept: Option<&History>,
        fate: impl FnOnce() -> Fate,
    ) -> Result<Commit<'_>> {
        let mut writer = self.writer.lock().await;
        writer.is_closed = true;
        writer.stage_takeover();
        let mut changes = std::mem::take(&mut writer.changes);
        let mut metadata = std::mem::take(&mut writer.metadata);

        changes.append(&mut lock(&self.state).other_changes);
        if self.is_stored() {
            discard(&mut changes, &mut metadata);
        }
        if let Some(header) = writer.header() {
            changes.extend(header.receipt(fate())?);
        }

        let running = self.running.keys();
        let is_running = |key: &str| running.iter().any(|running| running == key);
        let mut effects = lock(&self.effects);
        let has_effects = !effects.is_empty();
        match kept {
            Some(kept) => effects.carry_over_all_but(self.nonce, kept),
            None => effects.carry_over_unheard(&self.info.message, is_running),
        }
        if has_effects {
            effects.drain(&mut changes, &mut metadata);
            effects.write_count(&mut metadata);
        }
        self.running.update_grace_mark(&mut metadata);
        Ok(Commit {
            changes,
            metadata,
            _writer: writer,
        })
    }
}
