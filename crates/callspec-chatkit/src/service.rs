//! From an HTTP request to what it asks for.

use std::ops::Deref;

use axum::body::Body;
use callspec_core::Result;
use callspec_http_server::{self as server, Refusal, Reply};
use callspec_serve::Rejection;
use http::{Method, StatusCode};
use serde_json::json;

use crate::request::Request;
use crate::threads::Threads;
use crate::{Answer, Options, refuse};

const MAX_REQUEST_BYTES: usize = 1 << 20;

/// One request of one user, with that user's threads.
pub(crate) struct Visit<T> {
    request: callspec_serve::Visit<T, Options>,
    pub(crate) threads: Threads,
}

impl<T> Deref for Visit<T> {
    type Target = callspec_serve::Visit<T, Options>;

    fn deref(&self) -> &Self::Target {
        &self.request
    }
}

pub(crate) async fn answer<T: Answer>(
    request: callspec_serve::Visit<T, Options>,
    body: Body,
) -> Result<Reply, Rejection> {
    let threads = Threads {
        store: request.store.clone(),
        user: request.user.clone(),
    };
    let visit = Visit { request, threads };
    let reply = match visit.head.method {
        Method::GET if visit.parameter("attachment").is_some() => visit.download().await,
        Method::PUT => {
            let bytes = server::read_body(body, visit.config.options.max_attachment_bytes).await?;
            visit.upload(bytes).await
        }
        Method::POST => {
            let request = server::parse_json(&visit.read_json(body, MAX_REQUEST_BYTES).await?)?;
            Box::pin(visit.route(request)).await
        }
        _ => refuse(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "ChatKit requests are POSTed",
        )),
    };
    Ok(reply?)
}

impl<T: Answer> Visit<T> {
    async fn route(self, request: Request) -> Result<Reply> {
        let threads = &self.threads;
        let body = match request {
            Request::Create { input } => return self.say(None, input, Vec::new()).await,
            Request::AddMessage { thread_id, input } => {
                return self.say(Some(thread_id), input, Vec::new()).await;
            }
            Request::Retry { thread_id, item_id } => return self.retry(thread_id, item_id).await,
            Request::AddToolOutput { thread_id, result } => {
                return self
                    .resume(thread_id, |asked| asked.take_output(result))
                    .await;
            }
            Request::AddAnswers {
                thread_id,
                item_id,
                input,
            } => {
                return self
                    .resume(thread_id, |asked| asked.take_answers(&item_id, input))
                    .await;
            }
            Request::Action(params) => return self.act(params, true).await,
            Request::SyncAction(params) => return self.act(params, false).await,
            Request::Get { thread_id } => threads.get(&self.open_thread(&thread_id).await?).await?,
            Request::ListThreads(paging) => threads.list(paging).await?,
            Request::ListItems { thread_id, paging } => {
                let session = self.open_thread(&thread_id).await?;
                threads.items(&session, paging).await?
            }
            Request::Rename { thread_id, title } => threads.rename(&thread_id, &title).await?,
            Request::Delete { thread_id } => {
                threads.delete(&thread_id).await?;
                json!({})
            }
            Request::Feedback {
                thread_id,
                item_ids,
                kind,
            } => {
                self.note_feedback(thread_id, item_ids, kind).await?;
                json!({})
            }
            Request::CreateAttachment {
                name,
                size,
                mime_type,
            } => self.announce(name, size, &mime_type).await?,
            Request::DeleteAttachment { attachment_id } => {
                self.discard(&attachment_id).await?;
                json!({})
            }
            Request::Transcribe {} => {
                return refuse(Refusal::bad_request(
                    "this server does not transcribe audio",
                ));
            }
        };
        Ok(server::json(StatusCode::OK, &body))
    }

    /// A parameter of the URL. Ours need no decoding.
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        let query = self.head.uri.query()?;
        query
            .split('&')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}
