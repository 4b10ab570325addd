//! The SDK's two routes, and those that a page needs beside them.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, patch, post};
use callspec_http_server::{self as server, Refusal, Reply};
use callspec_serve::thread::{AnswerMessage, Posted, Reader, Status, Thread};
use callspec_serve::{Answer, Rejection, Routes};
use serde::Deserialize;
use serde_json::json;

use crate::encoder::ChunkEncoder;
use crate::request::{Fields, Message};
use crate::{Options, history};

/// A client that was away when its turn ended would otherwise be left with half an answer.
const REPLAY_AFTER_END: Duration = Duration::from_mins(1);
const MAX_RENAME_BYTES: usize = 64 << 10;

type Visit<T> = callspec_serve::Visit<T, Options>;
type Handled<R = Reply> = Result<R, Rejection>;

pub(crate) fn all<T: Answer>() -> Routes<T, Options> {
    Router::new()
        .route("/", post(send).get(list))
        .route("/{thread}", patch(rename).delete(delete))
        .route("/{thread}/stream", get(resume))
        .route("/{thread}/stop", post(stop))
        .route("/{thread}/messages", get(messages))
}

async fn send<T: Answer>(mut visit: Visit<T>, body: Body) -> Handled {
    let mut posted: Posted<Fields, Message> = visit.read_posted(body, |_| false).await?;
    let thread = visit.thread(&posted.fields.id)?;
    match posted.tail.pop() {
        Some(message) if message.role == "user" => {
            let answer = thread.say(message.into_user_message()).await?;
            Ok(stream(thread, answer, ChunkEncoder::for_whole_message()))
        }
        Some(message) if message.role == "assistant" => {
            let answer = thread
                .decide(|call_id, request| message.verdict_on(call_id, request))
                .await?;
            Ok(stream(thread, answer, ChunkEncoder::for_continuation()))
        }
        _ => Err(Refusal::bad_request(
            "`messages` must end with a user's message or with decisions",
        )
        .into()),
    }
}

async fn resume<T: Answer>(visit: Visit<T>, Path(id): Path<String>) -> Handled<Response> {
    let thread = visit.thread(&id)?;
    let is_news = |answer: &AnswerMessage| {
        let age = answer.changed_at.elapsed().unwrap_or_default();
        matches!(answer.status, Status::Running | Status::Paused) || age < REPLAY_AFTER_END
    };
    Ok(match thread.newest_answer().await?.filter(is_news) {
        Some(answer) => stream(thread, answer, ChunkEncoder::for_whole_message()).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

fn stream<T: Answer>(
    thread: Thread<T, Options>,
    answer: AnswerMessage,
    encoder: ChunkEncoder,
) -> Reply {
    let mut reply = thread.follow(answer, encoder, Reader::MayReturn);
    reply.headers_mut().insert(
        "x-vercel-ai-ui-message-stream",
        HeaderValue::from_static("v1"),
    );
    reply
}

async fn stop<T: Answer>(visit: Visit<T>, Path(id): Path<String>) -> Handled<StatusCode> {
    visit.thread(&id)?.stop().await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Cursor {
    before: Option<String>,
    after: Option<String>,
}

async fn messages<T: Answer>(
    visit: Visit<T>,
    Path(id): Path<String>,
    Query(cursor): Query<Cursor>,
) -> Handled {
    let page = visit.thread(&id)?.history(cursor.before.as_deref()).await?;
    let messages = Vec::from_iter(page.rows.iter().flat_map(history::messages));
    Ok(server::json(
        StatusCode::OK,
        &json!({ "messages": messages, "hasMore": page.has_more }),
    ))
}

async fn list<T: Answer>(visit: Visit<T>, Query(cursor): Query<Cursor>) -> Handled {
    let page = visit.threads(cursor.after.as_deref()).await?;
    let threads = Vec::from_iter(
        page.rows
            .iter()
            .map(|(id, title)| json!({ "id": id, "title": title })),
    );
    Ok(server::json(
        StatusCode::OK,
        &json!({ "threads": threads, "hasMore": page.has_more }),
    ))
}

async fn rename<T: Answer>(
    visit: Visit<T>,
    Path(id): Path<String>,
    body: Body,
) -> Handled<StatusCode> {
    #[derive(Deserialize)]
    struct Rename {
        title: String,
    }
    let Rename { title } = server::parse_json(&visit.read_json(body, MAX_RENAME_BYTES).await?)?;
    visit.thread(&id)?.rename(title.trim()).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn delete<T: Answer>(visit: Visit<T>, Path(id): Path<String>) -> Handled<StatusCode> {
    visit.thread(&id)?.delete().await?;
    Ok(StatusCode::NO_CONTENT)
}
