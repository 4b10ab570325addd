//! What an HTTP response that is no success means.

use std::io;

use callspec_http::http::StatusCode;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ErrorData, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{StreamableHttpError, StreamableHttpPostResponse};
use serde_json::Value;

const MAX_QUOTED_BYTES: usize = 1000;

pub(crate) struct Refusal {
    pub(crate) status: StatusCode,

    pub(crate) body: String,
    /// Whether the request named a session.
    pub(crate) has_session: bool,
}

impl Refusal {
    /// The JSON-RPC error that answers `message`, if the body has one. An error about the session,
    /// the credentials or the server's health is not about the message, and stays a failure.
    pub(crate) fn into_reply(
        self,
        message: &ClientJsonRpcMessage,
    ) -> Result<StreamableHttpPostResponse, StreamableHttpError<io::Error>> {
        let is_about_message =
            matches!(self.status.as_u16(), 400 | 404) && !self.has_lost_session();
        match (message, self.rpc_error()) {
            (ClientJsonRpcMessage::Request(request), Some(error)) if is_about_message => {
                let reply = ServerJsonRpcMessage::error(error, Some(request.id.clone()));
                Ok(StreamableHttpPostResponse::Json(reply, None))
            }
            _ => Err(self.into()),
        }
    }

    fn rpc_error(&self) -> Option<ErrorData> {
        let mut reply: Value = serde_json::from_str(&self.body).ok()?;
        serde_json::from_value(reply.get_mut("error")?.take()).ok()
    }

    /// The protocol says 404, but the examples of its SDKs answer 400. The request has not run
    /// either way, so it can be sent again in a new session.
    fn has_lost_session(&self) -> bool {
        self.has_session
            && match self.status {
                StatusCode::NOT_FOUND => true,
                StatusCode::BAD_REQUEST
                    if self
                        .rpc_error()
                        .is_some_and(|error| error.code == ErrorCode::INVALID_PARAMS) =>
                {
                    false
                }
                StatusCode::BAD_REQUEST => self.body.to_ascii_lowercase().contains("session"),
                _ => false,
            }
    }

    fn advice(&self) -> &'static str {
        match self.status.as_u16() {
            300..400 => " (redirects are not followed: try the URL with or without a final slash)",
            404 | 405 => " (check the URL: on most servers it ends in /mcp, and not in /sse)",
            _ => "",
        }
    }
}

impl From<Refusal> for StreamableHttpError<io::Error> {
    fn from(refusal: Refusal) -> Self {
        if refusal.has_lost_session() {
            return Self::SessionExpired;
        }
        let body = refusal.body.trim();
        let said = &body[..body.floor_char_boundary(MAX_QUOTED_BYTES)];
        Self::UnexpectedServerResponse(
            format!("{}: {said}{}", refusal.status, refusal.advice()).into(),
        )
    }
}
