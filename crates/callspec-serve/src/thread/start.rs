//! Starting a thread's turn: for a message, or for decisions on its pause.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use callspec_core::store::SessionStoreExt;
use callspec_core::{Error, Result};
use callspec_http_server::Refusal;
use callspec_runner::{Decision, Detached, Turn};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::message::{MESSAGES, user_key};
use super::recorder::{Opening, Recorder};
use super::{AnswerMessage, Status, Thread, ThreadOptions, UserMessage};
use crate::stored::check_depth;
use crate::transcript::{Content, Request, RequestKind, State, Tool};
use crate::{Answer, Visit, cause_for_log, refuse};

/// A turn learns this late, at worst, that its client has hung up.
const WAIT_FOR_WATCHER_TO_GO: Duration = Duration::from_millis(1500);
const PAUSE_WHILE_BUSY: Duration = Duration::from_millis(100);
/// For the lease of a process that has died.
const WAIT_FOR_SESSION: Duration = Duration::from_secs(20);
const MAX_ATTEMPTS: usize = 5;

/// What a client says of a [`Request`].
#[derive(Debug, Clone)]
pub enum Verdict {
    /// The tool may run.
    Approve,
    /// It may not, or has failed in the browser, or the question is declined. With the reason.
    Reject(String),
    /// The answer to a question, or the result of a tool in the browser.
    Answer(Value),
}

impl<T: Answer, P: AsRef<ThreadOptions> + Send + Sync + 'static> Thread<T, P> {
    /// Starts a turn for `message`, and returns its answer as it begins. If the thread has a message
    /// with that id, it and all that follows are replaced. A turn that nobody watches is stopped.
    ///
    /// # Errors
    /// 400 for a message that cannot be taken, and 409 while another turn is watched.
    pub async fn say(&self, message: UserMessage) -> Result<AnswerMessage> {
        let Visit {
            config,
            user,
            store,
            ..
        } = &*self.visit;
        let runner = &config.runner;
        let item = message.to_item(self.options())?;
        let asked_at = SystemTime::now();
        let mut may_wait = false;
        for _ in 0..MAX_ATTEMPTS {
            let known = store
                .find(&self.session, MESSAGES, &user_key(&message.id))
                .await?;
            let mut turn = runner.run(&self.session, item.clone());
            if known.is_some() {
                turn = turn.retry();
            }
            if may_wait {
                turn = turn.wait_in_line(WAIT_FOR_SESSION);
            }
            match self.start(turn, Opening::Message(message.clone())).await {
                Err(Error::Conflict) => runner
                    .end_pause(&self.session)
                    .owner(user)
                    .await
                    .map(drop)?,
                Err(Error::SessionBusy) if !may_wait => {
                    if self.stays_watched().await? {
                        return self
                            .newest_answer_to(&message)
                            .await?
                            .ok_or(Error::SessionBusy);
                    }
                    // A request that has come twice must not run twice.
                    if let Some(answer) = self.answer_since(&message, asked_at).await? {
                        return Ok(answer);
                    }
                    self.stop().await?;
                    may_wait = true;
                }
                started => return started,
            }
        }
        Err(Error::SessionBusy)
    }

    /// The newest answer, if it is to `message` and was finished after `moment`.
    async fn answer_since(
        &self,
        message: &UserMessage,
        moment: SystemTime,
    ) -> Result<Option<AnswerMessage>> {
        let is_new = |it: &AnswerMessage| {
            matches!(it.status, Status::Done | Status::Paused) && it.changed_at > moment
        };
        Ok(self.newest_answer_to(message).await?.filter(is_new))
    }

    /// Whether the turn that holds the session has a watcher, and shows by a write that it lives.
    async fn stays_watched(&self) -> Result<bool> {
        let Visit {
            config,
            user,
            store,
            ..
        } = &*self.visit;
        let version =
            async || Ok::<_, Error>(store.session(&self.session).await?.map(|it| it.version));
        let (since, first_version) = (Instant::now(), version().await?);
        loop {
            // A turn that has taken the session just now may not have said so yet.
            sleep(PAUSE_WHILE_BUSY).await;
            if !config.runner.is_watched(&*self.session).owner(user).await? {
                return Ok(false);
            }
            if since.elapsed() > WAIT_FOR_WATCHER_TO_GO && version().await? != first_version {
                return Ok(true);
            }
        }
    }

    /// Resumes the paused turn, and returns its answer as that run begins. `verdict_on` is asked about
    /// each thing that the turn waits for, and is given the id of its part.
    ///
    /// # Errors
    /// 409 if it has no verdict on any, or one of the wrong kind.
    pub async fn decide(
        &self,
        verdict_on: impl Fn(&str, &Request) -> Option<Verdict>,
    ) -> Result<AnswerMessage> {
        let not_waiting = || {
            refuse(Refusal::new(
                StatusCode::CONFLICT,
                "the thread does not wait for that",
            ))
        };
        let Visit { config, user, .. } = &*self.visit;
        let pause = config.runner.paused(&*self.session).owner(user).await?;
        let (Some(pause), Some(mut answer)) = (pause, self.stored_answer().await?) else {
            return not_waiting();
        };
        self.catch_up(&mut answer, true).await?;
        let mut decisions = Vec::new();
        for index in 0..answer.parts.len() {
            let id = answer.id_of(&answer.parts[index]);
            let part = &mut answer.parts[index];
            if let (Content::Tool(tool), State::Waiting) = (&mut part.content, part.state)
                && let Some(verdict) = tool
                    .request
                    .as_ref()
                    .and_then(|request| verdict_on(&id, request))
                && let Some(decision) = to_decision(tool, verdict)?
            {
                decision.check(&pause.waiting)?;
                decisions.push(decision.by(user));
            }
        }
        if decisions.is_empty() {
            return not_waiting();
        }
        self.start(
            config.runner.resume(&self.session, decisions),
            Opening::Resume(answer),
        )
        .await
    }

    async fn start(&self, turn: Turn<T>, opening: Opening) -> Result<AnswerMessage> {
        let recorder = Arc::new(Recorder::new(self.clone(), opening));
        let listening = recorder.clone();
        let turn = self.visit.prepare(turn).companion(recorder.clone());
        let turn = turn.on_event(move |event| listening.apply(event));
        let running = turn.detach().await?;
        tokio::spawn(log_failure(running, self.session.to_string()).in_current_span());
        recorder.answer_at_start().ok_or(Error::SessionBusy)
    }
}

async fn log_failure<T>(running: Detached<T>, session: String) {
    match running.finish().await {
        Ok(_) | Err(Error::Stopped | Error::Paused(_)) => {}
        Err(error) => {
            let cause = cause_for_log(&error);
            tracing::warn!(
                session,
                code = error.code(),
                cause,
                "the turn of a thread failed"
            );
        }
    }
}

/// `None` for a verdict of a kind that the request does not take, such as a result for a tool of
/// the server's.
fn to_decision(tool: &mut Tool, verdict: Verdict) -> Result<Option<Decision>> {
    let Some(Request {
        id,
        kind,
        is_granted,
    }) = &mut tool.request
    else {
        return Ok(None);
    };
    Ok(match (verdict, kind) {
        (Verdict::Reject(reason), _) => Some(Decision::reject(&*id, reason)),
        (Verdict::Approve, RequestKind::Approval { .. }) => {
            // A page that reloads while the tool runs must not ask again.
            *is_granted = Some(true);
            Some(Decision::approve(&*id))
        }
        (Verdict::Answer(value), RequestKind::BrowserTool | RequestKind::Question) => {
            check_depth(&value)?;
            tool.result = Some(callspec_util::json::to_text(&value));
            Some(Decision::answer(&*id, value))
        }
        _ => None,
    })
}
