//! The routes, and who may use them.

use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::QueryRejection;
use axum::extract::{OriginalUri, Query, Request, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use callspec_core::Error;
use callspec_core::store::List;
use callspec_http_server::{self as server, Refusal};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::index::Index;
use crate::search::Search;
use crate::turn::{Reader, idle_runner};

const PAGE: &[(&str, &str)] = callspec_pages::files!("page": "chart.js", "index.html", "inspector.css", "items.js", "list.js", "main.js", "span.js", "status.js", "turn.js");
const WAITING_PER_PAGE: u32 = 20;

#[derive(Clone)]
pub(crate) enum Access {
    Key(Arc<str>),
    Local,
    Anyone,
}

struct Failure(Refusal);

type Answer = Result<Response, Failure>;
type Parameters<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize)]
struct Address {
    turn: String,
    /// Without it, the turn is looked for in every session.
    session: Option<String>,
    #[serde(default)]
    span: usize,
}

#[derive(Deserialize)]
struct After {
    after: Option<String>,
}

pub(crate) fn all(index: Arc<Index>, access: Access) -> Router {
    Router::new()
        .route("/api/turns", get(turns))
        .route("/api/waiting", get(waiting))
        .route("/api/turn", get(turn))
        .route("/api/span", get(span))
        .route("/api/export", get(export))
        .route_layer(from_fn_with_state(access, guard))
        .fallback(get(file))
        .with_state(index)
}

async fn guard(State(access): State<Access>, request: Request, next: Next) -> Answer {
    let (head, body) = request.into_parts();
    match access {
        Access::Key(key)
            if !server::is_same_secret(callspec_pages::given_key(&head.headers), &key) =>
        {
            return Err(Failure(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "send the key in X-API-Key",
            )));
        }
        Access::Local if !callspec_pages::is_local(&head) => {
            return Err(Failure(Refusal::new(
                StatusCode::FORBIDDEN,
                "with no key, only local programs may ask",
            )));
        }
        _ => {}
    }
    let mut reply = next.run(Request::from_parts(head, body)).await;
    reply
        .headers_mut()
        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(reply)
}

async fn file(OriginalUri(whole): OriginalUri, own: Uri) -> Answer {
    // The page's addresses are relative to it.
    if own.path() == "/"
        && let Some(last) = whole.path().rsplit('/').next().filter(|it| !it.is_empty())
    {
        return Ok(Redirect::temporary(&format!("./{last}/")).into_response());
    }
    let file = callspec_pages::file(own.path(), PAGE);
    Ok(file.ok_or_else(|| missing("page"))?.into_response())
}

async fn turns(State(index): State<Arc<Index>>, search: Parameters<Search>) -> Answer {
    let Query(search) = search?;
    index
        .read_ahead(search.session.trim(), search.owner.trim())
        .await?;
    let (sessions, state) = index.sessions().await;
    if let Some(why) = state.failure {
        return Err(Error::other(why).into());
    }
    ok(&json!({ "found": search.run(&sessions), "is_whole": state.is_whole }))
}

async fn waiting(State(index): State<Arc<Index>>, after: Parameters<After>) -> Answer {
    let Query(After { after }) = after?;
    let page = List {
        after,
        ..List::first(WAITING_PER_PAGE + 1)
    };
    let mut sessions = idle_runner(index.store.clone()).waiting(page).await?;
    let has_more = sessions.len() > WAITING_PER_PAGE as usize;
    sessions.truncate(WAITING_PER_PAGE as usize);
    let rows = sessions
        .iter()
        .map(|it| json!({ "session": it.id, "owner": it.owner, "waiting": it.pause.waiting }));
    ok(&json!({ "sessions": Vec::from_iter(rows), "has_more": has_more }))
}

async fn turn(State(index): State<Arc<Index>>, address: Parameters<Address>) -> Answer {
    let Query(address) = address?;
    let view = address.open(&index).await?.turn(&address.turn).await?;
    ok(&view.ok_or_else(|| missing("turn"))?)
}

async fn span(State(index): State<Arc<Index>>, address: Parameters<Address>) -> Answer {
    let Query(address) = address?;
    let view = address
        .open(&index)
        .await?
        .span(&address.turn, address.span)
        .await?;
    ok(&view.ok_or_else(|| missing("span"))?)
}

async fn export(State(index): State<Arc<Index>>, address: Parameters<Address>) -> Answer {
    let Query(address) = address?;
    let recording = address
        .open(&index)
        .await?
        .records()
        .export(&address.turn)
        .await?;
    let json = serde_json::to_vec_pretty(&recording).map_err(Error::other)?;
    Ok(server::bytes("application/json", json).into_response())
}

impl Address {
    async fn open(&self, index: &Arc<Index>) -> Result<Reader, Failure> {
        let session = match &self.session {
            Some(session) => session.clone(),
            None => {
                let (sessions, _) = index.sessions().await;
                let found = sessions.iter().find(|it| it.has_turn(&self.turn));
                found.ok_or_else(|| missing("turn"))?.session.id.clone()
            }
        };
        Reader::open(index.store.clone(), &session)
            .await?
            .ok_or_else(|| missing("session"))
    }
}

fn ok(body: &impl Serialize) -> Answer {
    Ok(server::json(StatusCode::OK, body).into_response())
}

fn missing(what: &str) -> Failure {
    Failure(Refusal::not_found(what))
}

/// Whoever may see the records may see the store's errors.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Input(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(Refusal::new(status, error.to_string()))
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self(Refusal::bad_request(rejection.body_text()))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.0.into_reply().into_response()
    }
}
