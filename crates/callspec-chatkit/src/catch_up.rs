//! Bringing a thread up to date with a pause that was decided elsewhere, as by a supervisor.

use callspec_core::store::{Change, Expect, Session, Write};
use callspec_core::{DecisionKind, DecisionRecord, Error, Result};

use crate::Answer;
use crate::pending_input::PendingInput;
use crate::service::Visit;
use crate::threads::{id_of, put_item, remove_item};
use crate::view::{Ending, View};

impl<T: Answer> Visit<T> {
    /// The session of a thread of this user's, with what its turn has come to since it paused.
    pub(crate) async fn open_thread(&self, thread: &str) -> Result<Session> {
        let session = self.threads.open(thread).await?;
        let input = PendingInput::load(&self.threads, &session.id).await?;
        // With an answer from this thread, the run that got it writes the thread.
        if let Some(input) = input.filter(|input| input.answered_item.is_none())
            && let Some(changes) = self.catch_up(thread, &session.id, &input).await?
        {
            let write = Write {
                expect: Expect::Version(session.version),
                ..Write::new(&session.id, changes)
            };
            match self.threads.store.write(&write).await {
                // Another request has come first, or the next one does it.
                Ok(_) | Err(Error::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(session)
    }

    /// `None` unless `input` is decided, and its turn has committed or paused again.
    async fn catch_up(
        &self,
        thread: &str,
        session: &str,
        input: &PendingInput,
    ) -> Result<Option<Vec<Change>>> {
        let runner = &self.chat.runner;
        let user = &self.threads.user;
        let decisions = runner.decisions(session).owner(user).await?;
        let Some(decision) = decisions
            .iter()
            .rfind(|it| it.pending.id == input.pending.id)
        else {
            return Ok(None);
        };

        let form = id_of(&input.item);
        let mut changes = vec![PendingInput::remove()];
        changes.push(match input.closed_item(remark_on(decision)) {
            Some(closed) => put_item(closed, None),
            None => remove_item(form),
        });
        let ending = if let Some(answer) = runner.output(session, &input.turn).owner(user).await? {
            changes.extend(input.provisional.iter().map(|id| remove_item(id)));
            let position = self.threads.entry(session, form).await?.position;
            for (_, later) in self.threads.items_after(session, position).await? {
                if later.after_turn.is_some() {
                    changes.push(later.put_one_turn_later());
                }
            }
            Ending::answer(&answer)
        } else {
            match runner.paused(session).owner(user).await? {
                Some(pause) if !pause.waiting.contains(&input.pending) => Ending::pause(&pause),
                _ => return Ok(None),
            }
        };

        let (items, next_input) = View::new(thread.to_owned()).end(ending);
        changes.extend(items.into_iter().map(|item| put_item(item, None)));
        if let Some(mut next_input) = next_input {
            next_input.provisional.clone_from(&input.provisional);
            changes.push(next_input.put());
        }
        Ok(Some(changes))
    }
}

/// It names no person and no reason, which may not be meant for the thread's user.
fn remark_on(decision: &DecisionRecord) -> &'static str {
    match decision.kind {
        DecisionKind::Approved => "This was approved elsewhere.",
        DecisionKind::ApprovedWith(_) => "This was approved elsewhere, with changes.",
        DecisionKind::Rejected(_) => "This was rejected elsewhere.",
        _ => "This was answered elsewhere.",
    }
}
