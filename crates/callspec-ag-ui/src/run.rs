//! From a request to the run that answers it.

use axum::body::Body;
use callspec_core::Result;
use callspec_http_server::{self as server, Refusal, Reply};
use callspec_serve::thread::{Posted, Reader, Status, Thread, UserMessage};
use callspec_serve::{Answer, Rejection, Visit};

use crate::encoder::EventEncoder;
use crate::request::{Fields, Message};
use crate::{Options, snapshot};

pub(crate) async fn answer<T: Answer>(
    mut visit: Visit<T, Options>,
    body: Body,
) -> Result<Reply, Rejection> {
    let is_result = |message: &Message| message.role == "tool";
    let Posted { fields, tail, .. }: Posted<Fields, _> = visit.read_posted(body, is_result).await?;
    let thread = visit.thread(&fields.thread_id)?;
    let encoder = EventEncoder::new(thread.clone(), &fields);
    let last = tail.first();
    if let Some(message) = last.filter(|it| it.role == "user") {
        let message = message.to_user_message()?;
        if !fields.has_resume() || !is_all_of_the_newest_turn(&thread, &message, &fields).await? {
            if fields.resolves_anything() {
                let why = "send a new message and the answer to an interrupt in two runs";
                return Err(Refusal::bad_request(why).into());
            }
            let answer = thread.say(message).await?;
            return Ok(thread.follow(answer, encoder, Reader::StopsByLeaving));
        }
    }
    match thread
        .decide(|call_id, request| fields.verdict_on(&tail, call_id, request))
        .await
    {
        // The page asks for the thread, or is behind another tab. This run brings it up to date.
        Err(error) if error.downcast_ref::<Refusal>().is_some() && !last.is_some_and(is_result) => {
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

/// A question adds no message, so the list of a page that answers one may end with the turn's own.
/// With more to show, such a list and a cancelled interrupt ask for the turn to be run again.
async fn is_all_of_the_newest_turn<T: Answer>(
    thread: &Thread<T, Options>,
    message: &UserMessage,
    fields: &Fields,
) -> Result<bool> {
    let Some(answer) = thread.newest_answer_to(message).await? else {
        return Ok(false);
    };
    let shows_nothing = answer
        .parts
        .iter()
        .all(|part| snapshot::of_part(&answer, part).is_empty());
    Ok(shows_nothing || fields.resolves_anything())
}
