use std::convert::Infallible;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response, StatusCode};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use serde::Serialize;

use callspec_util::json::WriteJson;

/// A response with any body.
pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

/// A request that is turned down. Its reply is `{"error": message}`, with an `error_category` if it
/// has one.
#[derive(Debug, Clone, Serialize)]
pub struct Refusal {
    /// The HTTP status.
    #[serde(skip)]
    pub status: StatusCode,
    /// What is wrong, in words that the client may see.
    #[serde(rename = "error")]
    pub message: String,
    /// A word for programs to go by.
    #[serde(rename = "error_category", skip_serializing_if = "Option::is_none")]
    pub category: Option<&'static str>,
}

impl Refusal {
    /// A refusal with no category.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            category: None,
        }
    }

    /// 400.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// 404, for a kind of thing.
    pub fn not_found(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no such {what}"))
    }

    /// Sets the category.
    #[must_use]
    pub fn category(self, category: &'static str) -> Self {
        Self {
            category: Some(category),
            ..self
        }
    }

    /// The reply.
    pub fn into_reply(self) -> Reply {
        json(self.status, &self)
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

pub(crate) fn reply(
    content_type: &'static str,
    body: impl Body<Data = Bytes, Error = Infallible> + Send + 'static,
) -> Reply {
    let mut reply = Response::new(body.boxed_unsync());
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}

/// 200 with these bytes.
pub fn bytes(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    reply(content_type, Full::new(body.into()))
}

/// A JSON reply.
pub fn json(status: StatusCode, value: &(impl Serialize + ?Sized)) -> Reply {
    let mut body = Vec::with_capacity(256);
    body.json(value);
    let mut reply = bytes("application/json", body);
    *reply.status_mut() = status;
    reply
}
