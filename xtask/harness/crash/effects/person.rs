//! What people do to a session: they write, retry, approve, stop and walk away.

use std::time::Duration;

use bytes::Bytes;
use callspec::chatkit::ChatKit;
use callspec::http::http;
use callspec::prelude::*;
use callspec::store::List;
use callspec::{Pending, Turn, Value};
use http_body_util::{BodyExt, Full};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::shop::jitter;

const DOUBT: &str = "It may have been made.";

/// One time in eight, a moment within a turn.
fn sometimes() -> Option<Duration> {
    (fastrand::u32(..8) == 0).then(|| jitter(30))
}

fn with_timeout(turn: Turn) -> Turn {
    match sometimes() {
        Some(limit) => turn.timeout(limit),
        None => turn,
    }
}

/// Does one thing through the runner.
pub(super) async fn use_runner(runner: &Runner, session: &str, has_ids: bool) -> Result<()> {
    let decide = |pending: &Pending| match pending.need {
        Need::Approval { .. } => Decision::approve(&pending.id),
        _ => Decision::reject(&pending.id, DOUBT),
    };
    // Few enough that each comes again.
    let message = format!("Pay {}", fastrand::u32(..3));
    let turn = match (runner.paused(session).await?, fastrand::u32(..4)) {
        (Some(pause), 1..) => runner.resume(session, pause.waiting.iter().map(decide)),
        _ if has_ids => {
            let id = format!("{message} after {}", runner.history(session).await?.len());
            runner.run(session, message).id(id)
        }
        (_, 1) => runner.run(session, message).retry(),
        _ => runner.run(session, message),
    };
    let turn = with_timeout(turn);
    if let Some(moment) = sometimes() {
        let handle = turn.handle();
        tokio::spawn(async move {
            sleep(moment).await;
            handle.stop();
        });
    }
    match timeout(sometimes().unwrap_or(Duration::MAX), turn).await {
        Ok(result) => result.map(drop),
        Err(_dropped) => Ok(()),
    }
}

/// Does one thing through ChatKit, in the newest thread of `user`.
pub(super) async fn use_chatkit(runner: &Runner, user: &str) -> anyhow::Result<()> {
    let name = user.to_owned();
    let chat = ChatKit::new(runner.clone(), move |_| Some(name.clone()))
        .prepare(|turn, _| with_timeout(turn));
    let input = json!({ "content": [{ "type": "input_text", "text": "Pay" }] });

    let store = runner.session_store().ok_or(Error::Conflict)?;
    let threads = store
        .list(&List {
            owner: Some(user.into()),
            ..List::first(1)
        })
        .await?;
    let Some(thread) = threads
        .first()
        .map(|session| session.id.trim_start_matches("chatkit:"))
    else {
        return post(&chat, "threads.create", json!({ "input": input }))
            .await
            .map(drop);
    };
    let page = post(&chat, "items.list", json!({ "thread_id": thread })).await?;
    let newest = |kind: &str| {
        page["data"]
            .as_array()?
            .iter()
            .find(|item| item["type"] == kind)
    };
    let form = newest("structured_input").filter(|form| form["status"] == "pending");

    let (request, mut params) = match (form, newest("user_message"), fastrand::u32(..4)) {
        (Some(form), _, 2..) => {
            let choice = if form.to_string().contains("interrupted") {
                DOUBT
            } else {
                "Approve"
            };
            let answers = json!({ "answers": { "answer": { "values": [choice] } } });
            (
                "threads.add_structured_input",
                json!({ "item_id": form["id"], "input": answers }),
            )
        }
        (_, Some(message), 1) => (
            "threads.retry_after_item",
            json!({ "item_id": message["id"] }),
        ),
        _ => ("threads.add_user_message", json!({ "input": input })),
    };
    params["thread_id"] = thread.into();
    // A tab that is closed drops the response.
    let patience = sometimes().unwrap_or(Duration::MAX);
    timeout(patience, post(&chat, request, params))
        .await
        .unwrap_or(Ok(Value::Null))
        .map(drop)
}

/// Reads the whole response. A stream gives null.
async fn post(chat: &ChatKit, kind: &str, params: Value) -> anyhow::Result<Value> {
    let body = Full::new(Bytes::from(
        json!({ "type": kind, "params": params }).to_string(),
    ));
    let request = http::Request::post("/")
        .header("content-type", "application/json")
        .body(body)?;
    let response = chat.clone().oneshot(request).await?;
    anyhow::ensure!(response.status() != 500, "{kind} gave 500");
    let body = response.into_body().collect().await?.to_bytes();
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}
