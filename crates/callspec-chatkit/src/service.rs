//! From an HTTP request to its reply: who may ask, and what they ask for.

use callspec_core::error::BoxError;
use callspec_core::{Error, Result};
use callspec_http_server::{self as server, Refusal, Reply, header};
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_REQUEST_HEADERS, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde_json::json;

use crate::request::Request;
use crate::threads::Threads;
use crate::{Answer, ChatKit, Parts, refuse};

const MAX_REQUEST_BYTES: usize = 1 << 20;

/// One request of one user.
pub(crate) struct Visit<T> {
    pub(crate) chat: ChatKit<T>,
    pub(crate) head: Parts,
    pub(crate) threads: Threads,
}

impl<T: Answer> ChatKit<T> {
    pub(crate) async fn answer(
        self,
        request: http::Request<impl http_body::Body<Error: Into<BoxError>>>,
    ) -> Reply {
        let (head, body) = request.into_parts();
        let allowed_origin = head
            .headers
            .get(ORIGIN)
            .filter(|origin| self.options.origins.iter().any(|known| *origin == known))
            .cloned();
        let wanted_headers = head.headers.get(ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let is_cross_site = header(&head.headers, "sec-fetch-site") == Some("cross-site");

        let mut reply = if head.method == Method::OPTIONS && allowed_origin.is_some() {
            server::bytes("text/plain", "")
        } else if is_cross_site && allowed_origin.is_none() {
            let why = "this origin is not allowed: see `allow_origin`";
            Refusal::new(StatusCode::FORBIDDEN, why).into_reply()
        } else {
            let result = self.admit(head, body).await;
            result.unwrap_or_else(|error| explain(&error).into_reply())
        };

        let headers = reply.headers_mut();
        headers.insert(VARY, ORIGIN.into());
        if let Some(origin) = allowed_origin {
            add_cors_headers(headers, origin, wanted_headers);
        }
        reply
    }

    async fn admit(
        self,
        head: Parts,
        body: impl http_body::Body<Error: Into<BoxError>>,
    ) -> Result<Reply> {
        let Some(user) = (self.options.identify)(&head).filter(|user| !user.trim().is_empty())
        else {
            return refuse(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "the request does not say who it is from",
            ));
        };
        let store = self
            .runner
            .session_store()
            .ok_or_else(|| Error::Config("ChatKit needs a runner with a store".into()))?;
        let visit = Visit {
            threads: Threads {
                store: store.clone(),
                user,
            },
            chat: self,
            head,
        };
        match visit.head.method {
            Method::GET if visit.parameter("attachment").is_some() => visit.download().await,
            Method::PUT => {
                let bytes = server::read_body(body, visit.chat.options.max_attachment_bytes).await;
                visit.upload(bytes.map_err(Error::other)?).await
            }
            // No form can send this type, and a script on another site can only if it is allowed.
            Method::POST if is_json(&visit.head.headers) => {
                let request = server::read_body(body, MAX_REQUEST_BYTES)
                    .await
                    .and_then(|body| server::parse_json(&body));
                Box::pin(visit.route(request.map_err(Error::other)?)).await
            }
            Method::POST => refuse(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send Content-Type: application/json",
            )),
            _ => refuse(Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "ChatKit requests are POSTed",
            )),
        }
    }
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

fn add_cors_headers(headers: &mut HeaderMap, origin: HeaderValue, wanted: Option<HeaderValue>) {
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(
        ACCESS_CONTROL_ALLOW_CREDENTIALS,
        HeaderValue::from_static("true"),
    );
    headers.insert(
        ACCESS_CONTROL_ALLOW_METHODS,
        HeaderValue::from_static("GET, POST, PUT"),
    );
    if let Some(wanted) = wanted {
        headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, wanted);
    }
}

fn is_json(headers: &HeaderMap) -> bool {
    let media_type = header(headers, "content-type").and_then(|given| given.split(';').next());
    media_type.is_some_and(|given| given.trim().eq_ignore_ascii_case("application/json"))
}

/// What the client is told of an error. Only its code is logged, since its message may quote the
/// conversation.
fn explain(error: &Error) -> Refusal {
    if let Some(refusal) = error.downcast_ref::<Refusal>() {
        return refusal.clone();
    }
    match error {
        Error::NotOwner => Refusal::not_found("thread"),
        Error::SessionBusy | Error::Conflict => {
            Refusal::new(StatusCode::CONFLICT, "the thread is busy with another turn")
        }
        Error::NotResumable(_)
        | Error::BadDecision(_)
        | Error::SessionPaused
        | Error::SessionMoved => Refusal::new(StatusCode::CONFLICT, error.to_string()),
        Error::ShuttingDown => {
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server is restarting")
        }
        Error::Input(message) => Refusal::bad_request(message),
        _ => {
            let cause =
                matches!(error, Error::Config(_) | Error::Store(_)).then(|| error.to_string());
            tracing::error!(code = error.code(), cause, "a ChatKit request failed");
            let status = if error.is_retryable() {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            };
            Refusal::new(status, "the server could not do that")
        }
    }
}
