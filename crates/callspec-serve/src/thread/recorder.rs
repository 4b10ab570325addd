//! Writes a thread's messages in step with its turn.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use callspec_core::store::{
    Change, HISTORY, Select, Session, SessionStore, SessionStoreExt, Uuid, WAITING_MARK,
};
use callspec_core::{BoxFuture, Error, Event, Metadata, Pause, Result, ToolResult};
use callspec_runner::{Companion, Watched, discard_unfinished_turn};
use callspec_util::lock;
use futures_util::FutureExt;
use tokio::time::timeout;

use super::message::{MESSAGES, is_stop, user_key};
use super::{AnswerMessage, Failure, Status, Thread, ThreadOptions, UserMessage};
use crate::transcript::{Narrator, Part, State};
use crate::{Answer, Visit, stored};

const TIME_TO_READ_EVENTS: Duration = Duration::from_secs(1);

/// How a run comes about.
pub(super) enum Opening {
    Message(UserMessage),
    /// With the paused answer, and the person's answers in it.
    Resume(AnswerMessage),
}

pub(super) struct Recorder<T, P> {
    thread: Thread<T, P>,
    opening: Opening,
    /// Set when the run begins: the answer as it is stored then.
    run: Mutex<Option<(AnswerMessage, Narrator)>>,
    /// The answer as the run's end has stored it.
    ended: Mutex<Option<AnswerMessage>>,
    run_id: OnceLock<Uuid>,
}

impl<T: Answer, P: AsRef<ThreadOptions>> Recorder<T, P> {
    pub(super) fn new(thread: Thread<T, P>, opening: Opening) -> Self {
        Self {
            thread,
            opening,
            run: Mutex::default(),
            ended: Mutex::default(),
            run_id: OnceLock::new(),
        }
    }

    pub(super) fn apply(&self, event: &Event) {
        if let Some((_, narrator)) = &mut *lock(&self.run) {
            narrator.apply(event);
        }
        if let Some(run) = event.turn {
            self.run_id.get_or_init(|| run);
        }
    }

    pub(super) fn answer_at_start(&self) -> Option<AnswerMessage> {
        lock(&self.run).as_ref().map(|(answer, _)| answer.clone())
    }

    /// Returns the turns that the history keeps. Fails with [`Error::Conflict`] if a pause must end
    /// first.
    async fn make_room(
        &self,
        session: &Session,
        message: &UserMessage,
        changes: &mut Vec<Change>,
        metadata: &mut Metadata,
    ) -> Result<u32> {
        let may_be_paused = session.metadata.contains(WAITING_MARK);
        let (store, session) = (&self.thread.visit.store, &*session.id);
        let Some(known) = store
            .find(session, MESSAGES, &user_key(&message.id))
            .await?
        else {
            // Even if the pause has expired, its work must get into the history first, or the new
            // turn's place there would not be known.
            if may_be_paused {
                return Err(Error::Conflict);
            }
            changes.extend(self.close_newest_answer().await?);
            let newest = Select::Before {
                position: u32::MAX,
                limit: 1,
            };
            return Ok(store
                .read(session, HISTORY, &newest)
                .await?
                .first()
                .map_or(0, |turn| turn.position));
        };
        let select = Select::After {
            position: known.position,
            limit: 2,
        };
        let later = store.read(session, MESSAGES, &select).await?;
        let answer: AnswerMessage = stored::decode(later.first().ok_or(Error::Conflict)?)?;
        changes.push(Change::Cut {
            log: MESSAGES.into(),
            after: known.position - 1,
        });
        // Only a retry of the last message carries its journal on. After a pause that would only lead
        // to the same pause.
        if later.len() > 1
            || answer.status == Status::Paused
            || stored::decode::<UserMessage>(&known)? != *message
        {
            let (discard, fields) = discard_unfinished_turn(&**store, session).await?;
            changes.extend(discard);
            metadata.extend(fields);
        }
        Ok(answer.after_turn)
    }

    async fn close_newest_answer(&self) -> Result<Option<Change>> {
        let newest = self.thread.stored_answer().await?;
        let Some(mut answer) =
            newest.filter(|it| matches!(it.status, Status::Running | Status::Paused))
        else {
            return Ok(None);
        };
        self.thread.catch_up(&mut answer, true).await?;
        Ok(Some(answer.put()))
    }
}

impl<T: Answer, P: AsRef<ThreadOptions> + Send + Sync + 'static> Companion<T> for Recorder<T, P> {
    fn begin<'a>(
        &'a self,
        store: &'a dyn SessionStore,
        session: Option<&'a Session>,
    ) -> BoxFuture<'a, Result<(Vec<Change>, Metadata)>> {
        Box::pin(async move {
            let (mut changes, mut metadata) = (Vec::new(), Metadata::new());
            let id = &*self.thread.session;
            let answer = match (&self.opening, session) {
                (Opening::Message(message), None) => {
                    metadata = stored::title_field(&stored::first_title(message.subject()));
                    changes.push(message.put());
                    AnswerMessage::new(0)
                }
                (Opening::Message(message), Some(session)) => {
                    let turns = self
                        .make_room(session, message, &mut changes, &mut metadata)
                        .await?;
                    let (rewind, restored) = stored::rewind(store, id, turns).await?;
                    changes.extend(rewind);
                    metadata.extend(restored);
                    changes.push(message.put());
                    AnswerMessage::new(turns)
                }
                (Opening::Resume(paused), _) => {
                    let newest = self.thread.stored_answer().await?;
                    if newest.is_none_or(|it| (&it.id, it.runs) != (&paused.id, paused.runs)) {
                        return Err(Error::NotResumable("it has been decided already"));
                    }
                    // So that a watcher gets the events of this run alone.
                    (changes, metadata) = stored::rewind(store, id, u32::MAX).await?;
                    AnswerMessage {
                        status: Status::Running,
                        changed_at: SystemTime::now(),
                        runs: paused.runs + 1,
                        ..paused.clone()
                    }
                }
            };
            changes.push(answer.put());
            *lock(&self.run) = Some((answer.clone(), self.thread.narrator(&answer)));
            Ok((changes, metadata))
        })
    }

    fn end(&self, result: Result<&T, &Error>) -> Vec<Change> {
        let Some((at_start, narrator)) = &mut *lock(&self.run) else {
            return Vec::new();
        };
        let mut answer = at_start.clone();
        answer.last_run = self.run_id.get().copied();
        match result {
            Err(Error::BadDecision(_)) if answer.runs > 1 => {
                answer.parts.iter_mut().for_each(Part::ask_again);
                answer.status = Status::Paused;
            }
            // It was not the person who stopped it.
            Err(error) if is_stop(error) && self.thread.visit.config.runner.is_shutting_down() => {
                settle(&mut answer, narrator, result);
                answer.status = Status::Failed(Failure::interrupted());
            }
            result => settle(&mut answer, narrator, result),
        }
        vec![lock(&self.ended).insert(answer).put()]
    }

    fn effects_ended(&self, results: &[ToolResult]) -> Vec<Change> {
        let mut run = lock(&self.run);
        let (Some((_, narrator)), Some(mut answer)) = (&mut *run, lock(&self.ended).take()) else {
            return Vec::new();
        };
        if narrator.finish_late(results).is_empty() {
            return Vec::new();
        }
        answer.parts = narrator.transcript.public_parts();
        vec![answer.put()]
    }
}

impl<T: Answer, P: AsRef<ThreadOptions>> Thread<T, P> {
    pub(super) fn narrator(&self, answer: &AnswerMessage) -> Narrator {
        Narrator::new(
            answer.parts.clone(),
            answer.runs > 1,
            self.options().shows_tool.clone(),
        )
    }

    /// Brings the newest answer up to what has become of its turn outside the thread: a supervisor may
    /// have decided its pause. If the turn `has_ended` and says that it runs, its process has died.
    pub(super) async fn catch_up(&self, answer: &mut AnswerMessage, has_ended: bool) -> Result<()> {
        if !(answer.status == Status::Paused || answer.status == Status::Running && has_ended) {
            return Ok(());
        }
        let Visit { config, user, .. } = &*self.visit;
        let mut output = None;
        let pause = config.runner.paused(&*self.session).owner(user).await?;
        if let (None, Some(turn)) = (&pause, &answer.turn) {
            output = config
                .runner
                .output(&*self.session, turn)
                .owner(user)
                .await?;
        }
        let mut narrator = self.narrator(answer);
        let changed_at = answer.changed_at;
        self.note_decisions_of_others(answer, pause.as_ref(), &mut narrator)
            .await?;
        match (pause, output, &answer.status) {
            (Some(pause), ..) => {
                settle::<T>(answer, &mut narrator, Err(&Error::Paused(Box::new(pause))))
            }
            (None, Some(output), _) => settle(answer, &mut narrator, Ok(&output)),
            (None, None, Status::Paused) => {
                settle::<T>(answer, &mut narrator, Err(&Error::Stopped))
            }
            (None, None, _) => {
                self.replay_stored_events(&mut narrator).await;
                settle::<T>(answer, &mut narrator, Err(&Error::Stopped));
                answer.status = Status::Failed(Failure::interrupted());
            }
        }

        answer.changed_at = changed_at;
        Ok(())
    }

    /// Shows what has become of all that `answer` asks and the session no longer waits for.
    async fn note_decisions_of_others(
        &self,
        answer: &AnswerMessage,
        pause: Option<&Pause>,
        narrator: &mut Narrator,
    ) -> Result<()> {
        let waiting = pause.map(|it| &it.waiting[..]).unwrap_or_default();
        let asking = answer.parts.iter().filter(|it| it.state == State::Waiting);
        let mut requests = asking.filter_map(|part| part.tool()?.request.as_ref());
        if requests.all(|request| waiting.iter().any(|it| it.id == request.id)) {
            return Ok(());
        }
        let Visit { config, user, .. } = &*self.visit;
        for decision in config.runner.decisions(&*self.session).owner(user).await? {
            narrator.note_decision(&decision);
        }
        let effects = config.runner.effects(&*self.session).owner(user).await?;
        let shown = config
            .runner
            .effects_as_shown(&*self.session)
            .owner(user)
            .await?;
        for (effect, as_shown) in effects.iter().zip(&shown) {
            if effect.started_at >= answer.changed_at
                && effect.idempotency_key == as_shown.idempotency_key
            {
                narrator.note_approved_effect(effect, as_shown);
            }
        }
        Ok(())
    }

    /// All that is left of what a turn has shown before its process died.
    async fn replay_stored_events(&self, narrator: &mut Narrator) {
        let mut watch = self
            .visit
            .config
            .runner
            .watch(&self.session)
            .owner(&self.visit.user);
        // The first read gets them all.
        let mut next = timeout(TIME_TO_READ_EVENTS, watch.next()).await.ok();
        while let Some(Some(Ok(watched))) = next {
            match watched {
                Watched::Event { event, .. } => narrator.apply(&event),
                Watched::Gap { transcript, .. } => {
                    transcript.iter().for_each(|event| narrator.apply(event))
                }
                _ => {}
            }
            next = watch.next().now_or_never();
        }
    }
}

fn settle<T: Answer>(
    answer: &mut AnswerMessage,
    narrator: &mut Narrator,
    result: Result<&T, &Error>,
) {
    answer.status = match result {
        Ok(output) => {
            narrator.end_with_answer(output);
            Status::Done
        }
        Err(Error::Stopped) => {
            narrator.end_stopped();
            Status::Stopped
        }
        Err(Error::Paused(pause)) => {
            narrator.end_paused(&pause.waiting);
            answer.turn = Some(pause.turn.clone());
            Status::Paused
        }
        Err(error) => {
            narrator.end_failed(!matches!(error, Error::Refused(_) | Error::Guardrail(_)));
            Status::Failed(Failure::of(error))
        }
    };
    answer.parts = narrator.transcript.public_parts();
    answer.changed_at = SystemTime::now();
}
