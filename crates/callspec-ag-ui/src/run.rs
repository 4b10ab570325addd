//! From a request to the run that answers it.

use axum::body::Body;
use callspec_http_server::{self as server, Refusal, Reply};
use callspec_serve::thread::{Posted, Reader, Status};
use callspec_serve::{Answer, Rejection, Visit};

use crate::Options;
use crate::encoder::EventEncoder;
use crate::request::{Fields, Message};

pub(crate) async fn answer<T: Answer>(
    mut visit: Visit<T, Options>,
    body: Body,
) -> Result<Reply, Rejection> {
    let is_result = |message: &Message| message.role == "tool";
    let Posted { fields, tail, .. }: Posted<Fields, _> = visit.read_posted(body, is_result).await?;
    let thread = visit.thread(&fields.thread_id)?;
    let encoder = EventEncoder::new(thread.clone(), &fields);
    let last_role = tail.first().map(|message| &*message.role);
    let answer = if last_role == Some("user") && !fields.resolves_anything() {
        thread.say(tail[0].to_user_message()?).await?
    } else {
        let decided = thread
            .decide(|call_id, request| fields.verdict_on(&tail, call_id, request))
            .await;
        let says_nothing = !fields.resolves_anything() && last_role != Some("tool");
        match decided {
            // That is how a page asks for the thread.
            Err(error) if says_nothing && error.downcast_ref::<Refusal>().is_some() => {
                let paused = thread
                    .newest_answer()
                    .await?
                    .filter(|it| it.status == Status::Paused);
                return Ok(server::bytes(
                    "text/event-stream",
                    encoder.snapshot_run(paused.as_ref()).await?,
                ));
            }
            decided => decided?,
        }
    };
    Ok(thread.follow(answer, encoder, Reader::StopsByLeaving))
}
