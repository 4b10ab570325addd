//! What a turn writes when its flow has ended: a commit, a pause, or what a failed turn keeps.

use callspec_core::store::{Change, TurnRecord};
use callspec_core::{Error, Metadata, Pause, Reply, Result};
use callspec_util::lock;
use serde_json::value::RawValue;

use super::Codec;
use super::drive::RunningTurn;
use crate::companion::Companions;
use crate::journal::{Fate, Journal, JournalHeader};
use crate::session::OpenSession;

impl RunningTurn {
    pub(super) async fn end<T: 'static>(
        mut self: Box<Self>,
        mut result: Result<T>,
        companions: Companions<T>,
        codec: Option<Codec<T>>,
    ) -> Result<Reply<T>> {
        let mut stored_output = None;
        if let (Ok(output), Some(codec)) = (&result, codec) {
            match (codec.encode)(output) {
                Ok(json) => stored_output = Some(json),
                Err(unwritable) => result = Err(unwritable),
            }
        }
        let unseen = self.unseen_attachments();
        if result.is_ok() && unseen > 0 {
            self.scope.report_unseen_attachments(unseen);
        }
        let changes = companions.end(result.as_ref());
        let saved = self
            .save(result.as_mut().err(), stored_output, changes)
            .await;
        if saved.is_ok() {
            companions.saved();
        }
        let result = match (result, saved) {
            (Ok(output), Ok(reply)) => Ok(reply.with_output(output)),
            // These three would say that something was saved.
            (Ok(_) | Err(Error::Stopped | Error::Paused(_)), Err(unsaved)) => Err(unsaved),
            (Err(error), _) => Err(error),
        };
        self.scope.set_result(&result);
        result
    }

    fn unseen_attachments(&self) -> usize {
        let seen = lock(&self.state.session).seen_attachments.len();
        self.state.info.message.media().count().saturating_sub(seen)
    }

    /// Writes what a flow that ended with `error`, or with none, leaves, together with `changes`.
    async fn save(
        &mut self,
        error: Option<&mut Error>,
        output: Option<Box<RawValue>>,
        changes: Vec<Change>,
    ) -> Result<Reply<()>> {
        let mut reply = Reply::new(());
        reply.unseen_attachments = self.unseen_attachments();
        // This also lets go of the stored history: the window grows in place only if it is not
        // shared.
        let mut writes = std::mem::take(&mut *lock(&self.state.session)).writes;
        if matches!(error, Some(Error::Stopped)) {
            writes.keep_partial_answers(&self.state.info.message);
        }
        reply.agent = writes.agent;
        reply.transfers = writes.transfers;
        reply.items = writes.items;
        reply.usage = self.scope.meter().usage();

        let (Some(session), Some(journal)) = (self.session.take(), &self.state.journal) else {
            return Ok(reply);
        };
        match error {
            None | Some(Error::Stopped) => {
                self.commit(session, &reply, output, changes, writes.metadata)
                    .await?
            }
            Some(Error::Paused(pause)) => {
                pause.usage = reply.usage;
                let header = self.header.take();
                let saved =
                    Box::pin(self.save_pause(&session, journal, header, pause, changes)).await;
                Box::pin(session.release()).await;
                saved?;
            }
            Some(error) => {
                let saved = Box::pin(save_failure(journal, error, changes)).await;
                Box::pin(session.release()).await;
                saved?;
            }
        }
        Ok(reply)
    }

    /// A turn with an id has an `output`, unless it was stopped.
    async fn commit(
        &self,
        session: OpenSession,
        reply: &Reply<()>,
        output: Option<Box<RawValue>>,
        mut changes: Vec<Change>,
        mut metadata: Metadata,
    ) -> Result<()> {
        if let Some(header) = &self.header {
            let fate = match output {
                Some(output) => Fate::Committed {
                    output,
                    agent: reply.agent.clone(),
                    transfers: reply.transfers.clone(),
                    usage: reply.usage,
                    unseen_attachments: reply.unseen_attachments,
                    turn: self.state.info.id.to_string(),
                },
                None => Fate::Stopped,
            };
            header.close(fate, &mut changes, &mut metadata)?;
        }
        let active_agent = match &reply.agent {
            Some(agent) if self.keeps_active_agent => Some(agent.clone()),
            _ => session.window.agent.clone(),
        };
        let record = TurnRecord::new(active_agent, reply.items.clone());
        session.commit(record, changes, &metadata).await
    }

    /// Stores the journal and what the turn waits for. A turn that had no id gets one.
    async fn save_pause(
        &self,
        session: &OpenSession,
        journal: &Journal,
        header: Option<Box<JournalHeader>>,
        pause: &mut Pause,
        mut changes: Vec<Change>,
    ) -> Result<()> {
        let info = &self.state.info;
        let mut header = match header {
            Some(header) => *header,
            None => JournalHeader::new(
                info.id.to_string(),
                journal.nonce,
                info.message.clone(),
                self.given_metadata.clone(),
                session.window.newest_key(),
            ),
        };
        pause.turn.clone_from(&header.id);
        header.waiting.clone_from(&pause.waiting);
        let mut metadata = Metadata::new();
        header.save(session.journal_ttl(), &mut changes, &mut metadata)?;
        journal.flush(changes, &metadata).await
    }
}

/// Stores `changes` and, if the turn has an id, the rest of its journal.
async fn save_failure(journal: &Journal, error: &Error, mut changes: Vec<Change>) -> Result<()> {
    let metadata = Metadata::new();
    if !journal.is_durable {
        return journal.lease.write(changes, &metadata).await;
    }
    // These come from outside the flow, and say nothing of its failures.
    let is_from_outside =
        matches!(error, Error::Timeout(_) | Error::LeaseLost) || journal.is_halted();
    if !is_from_outside {
        changes.extend(journal.forget_failures(error));
    }
    journal.flush(changes, &metadata).await
}
