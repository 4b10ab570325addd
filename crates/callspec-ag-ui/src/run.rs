//! From a request to the run that answers it.

use axum::body::Body;
use callspec_core::{Error, Result};
use callspec_http_server::{self as server, Refusal, Reply};
use callspec_serve::thread::{Posted, Reader, Status, Thread, UserMessage};
use callspec_serve::{Answer, Rejection, Visit};
use tracing::Instrument;

use crate::encoder::EventEncoder;
use crate::request::{Fields, Message};
use crate::{Options, snapshot};

pub(crate) async fn answer<T: Answer>(
    mut visit: Visit<T, Options>,
    body: Body,
) -> Result<Reply, Rejection> {
    let Posted { fields, tail, .. }: Posted<Fields, _> =
        visit.read_posted(body, is_of_answer).await?;
    let thread = visit.thread(&fields.thread_id)?;
    // In a task, so that a turn gets the follower that stops it even if the client has gone by then.
    let starting = tokio::spawn(start(thread, fields, tail).in_current_span());
    starting.await.map_err(Error::other)?
}

/// A page may put each tool's result right after its call, so results are anywhere in the answer.
fn is_of_answer(message: &Message) -> bool {
    message.role != "user"
}

fn is_result(message: &Message) -> bool {
    message.role == "tool"
}

async fn start<T: Answer>(
    thread: Thread<T, Options>,
    fields: Fields,
    tail: Vec<Message>,
) -> Result<Reply, Rejection> {
    let encoder = EventEncoder::new(thread.clone(), &fields);
    let last = tail.first();
    if let Some(posted) = last.filter(|it| it.role == "user") {
        let mut message = posted.to_user_message()?;
        let known = thread.message(&message.id).await?;
        let is_known = known.is_some();
        // The page may have it from a snapshot that has left its files out.
        if let Some(known) = known.filter(|_| posted.is_plain_text()) {
            message.attachments = known.attachments;
        }
        if !(is_known && fields.has_resume())
            || asks_for_new_turn(&thread, &message, &fields).await?
        {
            if fields.resolves_anything() {
                let why = "send a new message and the answer to an interrupt in two runs";
                return Err(Refusal::bad_request(why).into());
            }
            let answer = thread.say(message).await?;
            return Ok(thread.follow(answer, encoder, Reader::StopsByLeaving));
        }
    }
    let is_only_results = last.is_some_and(is_result) && !fields.has_resume();
    match thread
        .decide(|call_id, request| fields.verdict_on(&tail, call_id, request))
        .await
    {
        // The page asks for the thread, or is behind another tab. This run brings it up to date.
        Err(error) if error.downcast_ref::<Refusal>().is_some() && !is_only_results => {
            let paused = thread
                .newest_answer()
                .await?
                .filter(|it| it.status == Status::Paused);
            Ok(server::bytes(
                "text/event-stream",
                encoder.snapshot_run(paused.as_ref()).await?,
            ))
        }
        decided => Ok(thread.follow(decided?, encoder, Reader::StopsByLeaving)),
    }
}

/// For a run that has a `resume`, and whose list ends with a `message` that the thread has.
///
/// That is how a page regenerates or edits while an interrupt is open. But a question adds no
/// message, so the list of a page that answers one may end likewise, even if that page is far behind.
async fn asks_for_new_turn<T: Answer>(
    thread: &Thread<T, Options>,
    message: &UserMessage,
    fields: &Fields,
) -> Result<bool> {
    let Some(newest) = thread.newest_answer().await? else {
        return Ok(false);
    };
    let mut requests = newest
        .parts
        .iter()
        .filter_map(|part| part.tool()?.request.as_ref());
    let is_up_to_date = matches!(newest.status, Status::Paused | Status::Failed(_))
        && requests.any(|request| fields.resumes(request));
    if !is_up_to_date {
        return Ok(false);
    }
    if thread.newest_answer_to(message).await?.is_none() {
        return Ok(true);
    }
    let shows_something = newest
        .parts
        .iter()
        .any(|part| !snapshot::of_part(&newest, part).is_empty());
    Ok(shows_something && !fields.resolves_anything())
}
