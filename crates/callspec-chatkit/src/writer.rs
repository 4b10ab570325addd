//! Writes the thread in step with the turn, so that what the person sees and what the model
//! remembers agree.
//!
//! A message is stored when its turn begins, together with a notice that it has no answer. The
//! turn's end removes the notice, unless the turn fails. A process that dies thus leaves it too.

use std::sync::{Arc, Mutex};

use callspec_core::store::{Change, HISTORY, Select, Session, SessionStore};
use callspec_core::{BoxFuture, Error, Metadata, Pause, Result, ToolResult};
use callspec_runner::{Companion, discard_unfinished_turn};
use callspec_serve::stored::title_field;
use callspec_util::lock;
use serde_json::{Value, json};

use crate::attachments::{FILES, File, upload_session};
use crate::pending_input::{PendingInput, SentAnswer, not_waiting};
use crate::threads::{self, ITEMS, StoredItem, Threads, id_of, put_item, remove_item};
use crate::view::{Ending, View, stream_options};
use crate::{Answer, now};

/// How a turn comes about.
pub(crate) enum Opening {
    Message(NewMessage),
    Retry { item_id: String },
    Resume(Box<Answered>),
}

pub(crate) struct NewMessage {
    pub(crate) item: Value,
    pub(crate) files: Vec<File>,
    /// Set if the message starts a thread.
    pub(crate) title: Option<String>,
    /// Events to send before it.
    pub(crate) lead: Vec<Value>,
}

/// A pending input, and what the person has answered.
pub(crate) struct Answered {
    pub(crate) input: PendingInput,
    pub(crate) sent: SentAnswer,
    /// False if the turn has this answer already, from a run that did not get to its end.
    pub(crate) is_new: bool,
}

/// Reads what the thread's session waits for.
pub(crate) type ReadPause = BoxFuture<'static, Result<Option<Pause>>>;

pub(crate) struct ThreadWriter {
    threads: Threads,
    view: Arc<Mutex<View>>,
    /// Taken when the turn begins.
    opening: Mutex<Option<(Opening, ReadPause)>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The uploads that the thread now has copies of.
    taken_uploads: Vec<String>,
    /// The notice that there is no answer.
    notice: Option<Value>,
    /// What a resumed turn was answered.
    answered: Option<PendingInput>,
    /// Where in the thread a resumed turn first paused.
    paused_since: Option<u32>,
    /// To be written when the turn ends.
    changes_at_end: Vec<Change>,
    /// The input that lapses if this turn ends an earlier one's pause.
    standing_input: Option<PendingInput>,
    /// The messages that then have one more turn before them.
    messages_since_pause: Vec<StoredItem>,
    /// The messages that failed while this turn was paused. Its commit comes before them.
    overtaken_messages: Vec<StoredItem>,
}

/// What a message finds of an earlier turn's pause.
#[derive(Default)]
struct MetInput {
    changes: Vec<Change>,
    /// Set if the pause has ended elsewhere: how many turns the history has now. A stop has put the
    /// paused turn among them, so they all come before the messages that were sent since.
    turns: Option<u32>,
}

impl ThreadWriter {
    pub(crate) fn new(
        threads: Threads,
        view: Arc<Mutex<View>>,
        opening: Opening,
        read_pause: ReadPause,
    ) -> Self {
        Self {
            threads,
            view,
            opening: Mutex::new(Some((opening, read_pause))),
            state: Mutex::default(),
        }
    }

    pub(crate) async fn drop_uploads(&self) {
        let taken = std::mem::take(&mut lock(&self.state).taken_uploads);
        for id in taken {
            // One that stays goes when the user has too many.
            let _ = self.threads.store.delete(&upload_session(&id)).await;
        }
    }

    fn send(&self, event: &Value) {
        lock(&self.view).send(event);
    }

    fn withdraw(&self, id: &str) -> Change {
        self.send(&json!({ "type": "thread.item.removed", "item_id": id }));
        remove_item(id)
    }

    fn replace(&self, item: Value) -> Change {
        self.send(&json!({ "type": "thread.item.replaced", "item": item }));
        put_item(item)
    }

    /// The notice that `item` has no answer. Its id follows from the item's, so there is only one.
    fn notice_for(&self, item: &Value) -> Value {
        let notice = json!({
            "type": "task",
            "id": format!("{}_unanswered", id_of(item)),
            "thread_id": item["thread_id"],
            "created_at": now(),
            "task": {
                "type": "custom",
                "status_indicator": "none",
                "title": "This message was not answered",
                "content": "The assistant will not remember it. What a tool has done stays done.",
            },
        });
        lock(&self.state).notice = Some(notice.clone());
        notice
    }

    fn start_thread(&self, message: &NewMessage) -> Metadata {
        let title = message.title.as_deref().unwrap_or_default();
        let id = message.item["thread_id"].as_str().unwrap_or_default();
        self.send(&json!({ "type": "thread.created", "thread": threads::thread(id, title) }));
        title_field(title)
    }

    async fn continue_thread(
        &self,
        session: &str,
        message: NewMessage,
        read_pause: ReadPause,
    ) -> Result<Vec<Change>> {
        let after_turn = self.turn_count(session).await?;
        let met = self.meet_pending_input(session, u32::MAX, read_pause);
        let mut changes = met.await?.changes;
        changes.extend(self.add_message(message, after_turn));
        Ok(changes)
    }

    async fn turn_count(&self, session: &str) -> Result<u32> {
        let newest = Select::Before {
            position: u32::MAX,
            limit: 1,
        };
        let newest = self.threads.store.read(session, HISTORY, &newest).await?;
        Ok(newest.first().map_or(0, |entry| entry.position))
    }

    fn add_message(&self, message: NewMessage, after_turn: u32) -> Vec<Change> {
        for event in &message.lead {
            self.send(event);
        }
        self.send(&json!({ "type": "thread.item.done", "item": message.item }));
        self.send(&stream_options());

        let mut changes: Vec<_> = message.files.iter().map(File::put).collect();
        let stored = StoredItem::new(message.item, Some(after_turn));
        changes.push(stored.put());
        changes.push(put_item(self.notice_for(&stored.item)));

        let mut state = lock(&self.state);
        state.taken_uploads = message.files.into_iter().map(|file| file.id).collect();
        state.messages_since_pause.push(stored);
        changes
    }

    /// Readies the thread's pending input for a message that comes after it, at `message_position`.
    async fn meet_pending_input(
        &self,
        session: &str,
        message_position: u32,
        read_pause: ReadPause,
    ) -> Result<MetInput> {
        let mut met = MetInput::default();
        let Some(input) = PendingInput::load(&self.threads, session).await? else {
            return Ok(met);
        };
        let paused_since = input.paused_since(&self.threads, session).await?;
        if paused_since > message_position {
            // The rewind takes its item away.
            met.changes.push(PendingInput::remove());
            return Ok(met);
        }

        let mut failed_messages = Vec::new();
        for (position, stored) in self.threads.items_after(session, paused_since).await? {
            if position < message_position && stored.is_users_message() {
                failed_messages.push(stored);
            }
        }

        if read_pause.await?.is_some() {
            lock(&self.state).standing_input = Some(input);
        } else {
            // Its turn has died or expired, or has failed or been stopped elsewhere.
            met.changes.push(PendingInput::remove());
            met.changes.push(match input.sent.clone() {
                Some(sent) => self.replace(sent.item),
                None => self.close(&input),
            });
            met.turns = Some(self.turn_count(session).await?);
            for message in &mut failed_messages {
                message.after_turn = met.turns;
                met.changes.push(message.put());
            }
        }
        lock(&self.state).messages_since_pause = failed_messages;
        Ok(met)
    }

    /// Shows that an input can no longer be answered.
    fn close(&self, input: &PendingInput) -> Change {
        match input.lapsed_item() {
            Some(item) => self.replace(item),
            None => self.withdraw(id_of(&input.item)),
        }
    }

    async fn rewind(
        &self,
        session: &str,
        item_id: &str,
        read_pause: ReadPause,
    ) -> Result<(Vec<Change>, Metadata)> {
        let (position, mut message) = self.threads.item(session, item_id).await?;
        let mut changes = vec![Change::Cut {
            log: ITEMS.into(),
            after: position,
        }];
        let later_items = self.threads.items_after(session, position).await?;
        for (_, later) in &later_items {
            if message
                .overtaken_by
                .iter()
                .any(|id| id == id_of(&later.item))
            {
                self.send(&json!({ "type": "thread.item.done", "item": later.item }));
                changes.push(later.put());
            }
        }
        let met = self
            .meet_pending_input(session, position, read_pause)
            .await?;
        changes.extend(met.changes);
        if met.turns.is_some() {
            message.after_turn = met.turns;
            changes.push(message.put());
        }
        let turns = message.after_turn.unwrap_or(u32::MAX);
        let (rewind, mut metadata) =
            callspec_serve::stored::rewind(&*self.threads.store, session, turns).await?;
        changes.extend(rewind);

        // A turn that is paused for a later message goes with that message.
        let mut from_next_message = later_items
            .iter()
            .skip_while(|(_, it)| !it.is_users_message());
        let cuts_pause = from_next_message.any(|(_, later)| later.item["status"] == "pending");
        if cuts_pause && lock(&self.state).standing_input.is_none() {
            let (discard, fields) = discard_unfinished_turn(&*self.threads.store, session).await?;
            metadata.extend(fields);
            changes.extend(discard);
        }
        for (_, later) in later_items {
            for file in later.item["attachments"].as_array().into_iter().flatten() {
                changes.push(Change::Remove {
                    log: FILES.into(),
                    key: id_of(file).into(),
                });
            }
        }
        changes.push(put_item(self.notice_for(&message.item)));
        lock(&self.state).messages_since_pause.push(message);

        self.send(&stream_options());
        Ok((changes, metadata))
    }

    /// The input stays pending until the run ends. If the process dies, the thread has a form in
    /// its place with which the person carries on.
    async fn resume(&self, session: &str, answered: Answered) -> Result<Vec<Change>> {
        let Answered {
            mut input,
            sent,
            is_new,
        } = answered;
        let item = sent.item.clone();
        let stored = PendingInput::load(&self.threads, session).await?;
        if stored.is_none_or(|stored| stored.item["id"] != item["id"]) {
            return not_waiting();
        }
        let paused_since = input.paused_since(&self.threads, session).await?;
        let failed_messages = self.threads.messages_after(session, paused_since).await?;
        let said_before_pause = input.provisional_items(&self.threads, session).await?;
        self.send(&stream_options());
        let notice = self.notice_for(&item);
        let mut at_end = vec![PendingInput::remove()];
        if input.sent.is_some() {
            self.withdraw(id_of(&notice));
        }
        // The replay shows those messages again, below the answer.
        lock(&self.view).said_before_pause = said_before_pause;
        at_end.extend(input.provisional.iter().map(|id| self.withdraw(id)));
        // A client tool's completion comes with no event.
        at_end.push(if item["type"] == "structured_input" {
            self.replace(item.clone())
        } else {
            put_item(item.clone())
        });

        let mut state = lock(&self.state);
        state.answered = Some(input.clone());
        state.paused_since = Some(paused_since);
        state.changes_at_end = at_end;
        state.overtaken_messages = failed_messages;
        if !is_new {
            return Ok(Vec::new());
        }
        let form = sent
            .form_to_carry_on()
            .unwrap_or_else(|| input.item.clone());
        input.sent = Some(sent);
        Ok(vec![input.put(), put_item(form), put_item(notice)])
    }
}

impl<T: Answer> Companion<T> for ThreadWriter {
    fn begin<'a>(
        &'a self,
        _: &'a dyn SessionStore,
        session: Option<&'a Session>,
    ) -> BoxFuture<'a, Result<(Vec<Change>, Metadata)>> {
        Box::pin(async move {
            let (opening, read_pause) = lock(&self.opening).take().ok_or(Error::Conflict)?;
            let changes = match (opening, session.map(|session| session.id.as_str())) {
                (Opening::Message(message), None) if message.title.is_some() => {
                    let metadata = self.start_thread(&message);
                    return Ok((self.add_message(message, 0), metadata));
                }
                (Opening::Message(message), Some(session)) if message.title.is_none() => {
                    self.continue_thread(session, message, read_pause).await?
                }
                (Opening::Retry { item_id }, Some(session)) => {
                    return self.rewind(session, &item_id, read_pause).await;
                }
                (Opening::Resume(answered), Some(session)) => {
                    self.resume(session, *answered).await?
                }
                // It was deleted just now.
                _ => return Err(Error::NotOwner),
            };
            Ok((changes, Metadata::new()))
        })
    }

    fn end(&self, result: Result<&T, &Error>) -> Vec<Change> {
        let mut state = lock(&self.state);
        let ending = match (result, state.answered.take()) {
            (Ok(answer), _) => Ending::answer(answer),
            (Err(Error::Stopped), _) => Ending::Stopped,
            (Err(Error::Paused(pause)), _) => Ending::pause(pause),
            (Err(Error::BadDecision(mistake)), Some(input)) => {
                self.send(&json!({ "type": "notice", "level": "warning", "message": mistake }));
                Ending::Paused {
                    turn: input.turn,
                    pending: input.pending,
                }
            }
            (Err(_), _) => Ending::Failed,
        };
        let has_failed = matches!(ending, Ending::Failed);
        let mut view = lock(&self.view);
        let (items, input) = view.end(ending);
        view.failure_notice = state.notice.clone();

        let mut changes = std::mem::take(&mut state.changes_at_end);
        let is_in_history = matches!(result, Ok(_) | Err(Error::Stopped));
        let overtaken = state.overtaken_messages.drain(..);
        changes.extend(overtaken.map(|message| message.put_overtaken(&items, is_in_history)));
        changes.extend(items.into_iter().map(put_item));
        if let Some(mut input) = input {
            input.first_position = state.paused_since;
            changes.push(input.put());
        }
        if let Some(notice) = state.notice.take() {
            // If it stays, it moves to the end.
            changes.push(remove_item(id_of(&notice)));
            changes.extend(has_failed.then(|| put_item(notice)));
        }
        changes
    }

    fn saved(&self) {
        lock(&self.view).is_saved = true;
    }

    fn effects_ended(&self, results: &[ToolResult]) -> Vec<Change> {
        let items = lock(&self.view).finish_late(results);
        items.into_iter().map(put_item).collect()
    }

    fn pause_ended(&self) -> Vec<Change> {
        let mut state = lock(&self.state);
        let mut changes = Vec::new();
        if let Some(input) = state.standing_input.take() {
            changes.push(PendingInput::remove());
            changes.push(self.close(&input));
        }
        let messages = state.messages_since_pause.drain(..);
        changes.extend(messages.map(|message| message.put_overtaken(&[], true)));
        changes
    }
}
