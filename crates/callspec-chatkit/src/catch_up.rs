//! Bringing a thread up to date with a pause that was decided elsewhere, as by a supervisor.

use callspec_core::store::{Change, Expect, Session, Write};
use callspec_core::{DecisionKind, DecisionRecord, Error, Result};
use serde_json::{Value, json};

use crate::Answer;
use crate::pending_input::PendingInput;
use crate::service::Visit;
use crate::threads::{id_of, put_item, remove_item};
use crate::view::{Ending, View};

/// What is new in a thread: as writes, and as events for a page that is open.
#[derive(Default)]
struct News {
    changes: Vec<Change>,
    events: Vec<Value>,
}

impl News {
    fn put(&mut self, event: &str, item: Value) {
        self.events.push(json!({ "type": event, "item": item }));
        self.changes.push(put_item(item));
    }

    fn remove(&mut self, id: &str) {
        self.events
            .push(json!({ "type": "thread.item.removed", "item_id": id }));
        self.changes.push(remove_item(id));
    }
}

impl<T: Answer> Visit<T> {
    /// The session of a thread of this user's, with what its turn has come to since it paused.
    pub(crate) async fn open_thread(&self, thread: &str) -> Result<Session> {
        Ok(self.open_thread_with_news(thread).await?.0)
    }

    /// Also returns the events that show what this has added to the thread.
    pub(crate) async fn open_thread_with_news(
        &self,
        thread: &str,
    ) -> Result<(Session, Vec<Value>)> {
        let session = self.threads.open(thread).await?;
        let input = PendingInput::load(&self.threads, &session.id).await?;
        // With an answer from this thread, the run that got it writes the thread.
        if let Some(input) = input.filter(|input| input.sent.is_none())
            && let Some(news) = self.catch_up(thread, &session.id, &input).await?
        {
            let write = Write {
                expect: Expect::Version(session.version),
                ..Write::new(&session.id, news.changes)
            };
            match self.threads.store.write(&write).await {
                Ok(_) => return Ok((session, news.events)),
                // Another request has come first, or the next one does it.
                Err(Error::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        Ok((session, Vec::new()))
    }

    /// `None` unless `input` is decided, and its turn has committed or paused again.
    async fn catch_up(
        &self,
        thread: &str,
        session: &str,
        input: &PendingInput,
    ) -> Result<Option<News>> {
        let runner = &self.config.runner;
        let user = &self.threads.user;
        let decisions = runner.decisions(session).owner(user).await?;
        let Some(decision) = decisions
            .iter()
            .rfind(|it| it.pending.id == input.pending.id)
        else {
            return Ok(None);
        };

        let form = id_of(&input.item);
        let paused_since = input.paused_since(&self.threads, session).await?;
        let mut news = News::default();
        news.changes.push(PendingInput::remove());
        match input.closed_item(remark_on(decision)) {
            Some(closed) => news.put("thread.item.replaced", closed),
            None => news.remove(form),
        }

        let ending = if let Some(answer) = runner.output(session, &input.turn).owner(user).await? {
            for id in &input.provisional {
                news.remove(id);
            }
            Ending::answer(&answer)
        } else {
            match runner.paused(session).owner(user).await? {
                Some(pause) if !pause.waiting.contains(&input.pending) => Ending::pause(&pause),
                _ => return Ok(None),
            }
        };

        let (items, next_input) = View::new(thread.to_owned(), true).end(ending);
        let is_in_history = next_input.is_none();
        for message in self.threads.messages_after(session, paused_since).await? {
            news.changes
                .push(message.put_overtaken(&items, is_in_history));
        }
        for item in items {
            news.put("thread.item.done", item);
        }
        if let Some(mut next_input) = next_input {
            next_input.provisional.clone_from(&input.provisional);
            next_input.first_position = Some(paused_since);
            news.changes.push(next_input.put());
        }
        Ok(Some(news))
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
