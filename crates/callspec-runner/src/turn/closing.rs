//! What a turn writes when its flow has ended: a commit, a pause, or what a failed turn keeps.

use callspec_core::store::{Change, TurnDetails, TurnRecord};
use callspec_core::{Error, Reply, Result};
use callspec_util::lock;
use serde_json::value::RawValue;

use super::Codec;
use super::drive::RunningTurn;
use crate::companion::{Companions, MessageNotKept};
use crate::grace::release_after_effects;
use crate::journal::{Fate, Journal, PausedWork};
use crate::metadata;

/// For a model of which nothing is known.
const ASSUMED_WINDOW: u64 = 8000;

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
        if let (Err(Error::Paused(pause)), Some(journal)) = (&mut result, &self.state.journal) {
            pause.turn = journal.turn_id().await;
        }
        let is_stopped = matches!(result, Err(Error::Stopped));
        if is_stopped || matches!(result, Err(Error::Paused(_))) {
            self.keep_partial_answers(is_stopped);
            self.keep_paused_work(is_stopped).await;
        }
        let has_lost_message = is_stopped && lock(&self.state.session).writes.items.is_empty();
        // Read before the companions are told: an effect that ends during the writes below must
        // still be shown as finished.
        let has_late_effects = self
            .state
            .journal
            .as_ref()
            .is_some_and(|journal| journal.running.need_session());
        let changes = if has_lost_message {
            companions.end(Err(&Error::other(MessageNotKept)))
        } else {
            companions.end(result.as_ref())
        };
        if let (Err(error), Some(session)) = (&result, &self.session) {
            // Without it, the next turn only has more to do.
            let _ = Box::pin(session.save_draft(&self.state.info.checkpoints, error)).await;
        }
        if let (Some(publication), Some(journal)) = (&mut self.publication, &self.state.journal) {
            let releases = !has_late_effects;
            Box::pin(publication.close(&self.scope, &result, releases, journal.is_resumable)).await;
        }
        let saved = self
            .save(
                result.as_mut().err(),
                stored_output,
                changes,
                &companions,
                has_late_effects,
            )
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

    /// Adds what a turn keeps that was stopped or has paused.
    fn keep_partial_answers(&self, is_stopped: bool) {
        let message = &self.state.info.message;
        let window = self
            .state
            .info
            .checkpoints
            .window()
            .unwrap_or(ASSUMED_WINDOW);
        let safe_tokens = if is_stopped { window / 2 } else { u64::MAX };
        let writes = &mut lock(&self.state.session).writes;
        if writes.admits_message(message, safe_tokens) {
            writes.keep_partial_answers(message);
        }
    }

    /// A resumed turn that ends during its replay keeps what it had at its last pause.
    async fn keep_paused_work(&self, is_stopped: bool) {
        if let Some(journal) = &self.state.journal
            && let Some(mut work) = journal.paused_work().await
        {
            if is_stopped {
                work.drop_unanswered_round();
            }
            lock(&self.state.session).writes.catch_up_with(work);
        }
    }

    async fn details(&self, reply: &Reply<()>, journal: &Journal) -> TurnDetails {
        let mut details = TurnDetails::new(self.scope.meter().usage_with_replays());
        details.answered_by.clone_from(&reply.agent);
        if journal.is_resumable {
            details.given_id = journal.known_id().await;
        }
        details
    }

    fn unseen_attachments(&self) -> usize {
        let seen = lock(&self.state.session).seen_attachments.len();
        self.state.info.message.media().count().saturating_sub(seen)
    }

    /// Writes what a flow that ended with `error`, or with none, leaves, together with `changes`.
    async fn save<T: 'static>(
        &mut self,
        error: Option<&mut Error>,
        output: Option<Box<RawValue>>,
        changes: Vec<Change>,
        companions: &Companions<T>,
        has_late_effects: bool,
    ) -> Result<Reply<()>> {
        let mut reply = Reply::new(());
        reply.unseen_attachments = self.unseen_attachments();
        // This also lets go of the stored history: the window grows in place only if it is not
        // shared.
        let (mut writes, note, stored_metadata) = {
            let view = std::mem::take(&mut *lock(&self.state.session));
            (view.writes, view.note, view.stored_metadata)
        };

        writes.keep_steering();
        // A turn that was cut short leaves the effects open, and the next one tells of them again.
        let settles_effects = error.is_none() && !self.only_ends_pause;
        if let Some(note) = note.filter(|_| settles_effects) {
            reply.items.push(note);
            reply.items.append(&writes.items);
        } else {
            reply.items = writes.items;
        }
        reply.agent = writes.agent;
        reply.transfers = writes.transfers;
        reply.is_wrapped_up = writes.is_wrapped_up;
        reply.usage = self.scope.meter().usage();
        reply.breakdown = self.scope.meter().take_breakdown();

        let (Some(session), Some(journal)) = (self.session.take(), &self.state.journal) else {
            return Ok(reply);
        };
        let agent = match &reply.agent {
            Some(agent) if self.keeps_active_agent => Some(agent.clone()),
            _ => session.window.agent.clone(),
        };
        let is_stopped = matches!(error, Some(Error::Stopped));
        // A message that was never let in must not end a pause.
        let is_void = is_stopped && reply.items.is_empty() && journal.would_end_pause().await;
        let mut details = self.details(&reply, journal).await;
        if let Some(at_pause) = writes.usage_at_pause
            && at_pause.requests > details.usage.requests
        {
            details.usage = *at_pause;
        }
        details.replaced_metadata = metadata::inverse(&stored_metadata, &writes.metadata);
        // An effect may also have lost its caller since the companions were told.
        let holds_session = || has_late_effects || journal.running.need_session();
        let saved = match error {
            Some(Error::Paused(pause)) => {
                let work = PausedWork {
                    items: reply.items.clone(),
                    agent,
                    metadata: writes.metadata,
                    usage: details.usage,
                    details: Some(details),
                };
                let saved = Box::pin(journal.save_pause(pause, work, changes)).await;
                saved.inspect(|()| self.scope.report_pause(pause))
            }
            Some(error) if !is_stopped || is_void => {
                Box::pin(journal.save_failure(error, changes)).await
            }
            _ => {
                let kept = (!settles_effects).then_some(&reply.items);
                let mut commit = journal.close(kept, || self.fate(&reply, output)).await?;
                commit.changes.extend(changes);
                commit.metadata.extend(writes.metadata);
                let mut record = TurnRecord::new(agent, reply.items.clone());
                record.details = Some(details);
                let info = &self.state.info;
                let turn = session.new_turn(info.id, record, &info.checkpoints);
                let changes = std::mem::take(&mut commit.changes);
                if !holds_session() {
                    session.commit(turn, changes, &commit.metadata).await?;
                    return Ok(reply);
                }
                Box::pin(session.commit_and_hold(turn, changes, &commit.metadata)).await
            }
        };
        if holds_session() {
            let late_changes = saved.is_ok().then(|| companions.on_effects_ended());
            release_after_effects(session, journal.clone(), late_changes);
        } else {
            Box::pin(session.release()).await;
        }
        saved.map(|()| reply)
    }

    /// A turn with an id has an `output`, unless it was stopped.
    fn fate(&self, reply: &Reply<()>, output: Option<Box<RawValue>>) -> Fate {
        let Some(output) = output else {
            return Fate::Stopped;
        };
        Fate::Committed {
            output,
            agent: reply.agent.clone(),
            transfers: reply.transfers.clone(),
            usage: Box::new(reply.usage),
            breakdown: reply.breakdown.clone(),
            unseen_attachments: reply.unseen_attachments,
            is_wrapped_up: reply.is_wrapped_up,
            turn: self.state.info.id.to_string(),
        }
    }
}
