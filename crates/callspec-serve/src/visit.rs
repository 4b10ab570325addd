//! One request of one user.

use std::fmt;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use callspec_core::store::SessionStore;
use callspec_core::{Error, Result};
use callspec_http_server::{self as server, Refusal, header};
use callspec_runner::Turn;
use serde_json::{Map, Value};

use crate::{Answer, Config, Parts, Protocol, Rejection};

/// A request whose user is known: the first argument of a route's handler.
pub struct Visit<T, P> {
    /// The backend's settings.
    pub config: Arc<Config<T, P>>,
    /// The request's head.
    pub head: Parts,
    /// Who it is from.
    pub user: String,
    /// The runner's store.
    pub store: Arc<dyn SessionStore>,
}

/// The fields of a request's JSON besides its messages, in the extensions that `prepare` is given.
/// They are the caller's words, and no model sees them.
#[derive(Debug, Clone, Default)]
pub struct RequestFields(pub Map<String, Value>);

impl<T: Answer, P: Protocol<T>> FromRequestParts<Arc<Config<T, P>>> for Visit<T, P> {
    type Rejection = Rejection;

    async fn from_request_parts(
        head: &mut Parts,
        config: &Arc<Config<T, P>>,
    ) -> Result<Self, Rejection> {
        let Some(user) = (config.identify)(head).filter(|user| !user.trim().is_empty()) else {
            let why = "the request does not say who it is from";
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, why).into());
        };
        let Some(store) = config.runner.session_store().cloned() else {
            return Err(Error::Config("a front end needs a runner with a store".into()).into());
        };
        Ok(Self {
            config: config.clone(),
            head: head.clone(),
            user,
            store,
        })
    }
}

impl<T, P> Visit<T, P> {
    /// `turn` as the application wants it for this request, and as this user's.
    pub fn prepare(&self, turn: Turn<T>) -> Turn<T> {
        (self.config.prepare)(turn, &self.head).owner(&self.user)
    }

    /// Reads a body that must be JSON. No form can send that type, and a script on another site
    /// can only if it is allowed.
    ///
    /// # Errors
    /// 415, or 413 past `limit` bytes.
    pub async fn read_json(&self, body: Body, limit: usize) -> Result<Bytes, Refusal> {
        let media_type =
            header(&self.head.headers, "content-type").and_then(|given| given.split(';').next());
        if !media_type.is_some_and(|given| given.trim().eq_ignore_ascii_case("application/json")) {
            let why = "send Content-Type: application/json";
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        server::read_body(body, limit).await
    }
}

impl<T, P> fmt::Debug for Visit<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visit")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}
