//! What a client is told when its request fails.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use callspec_core::{Error, Result};
use callspec_http_server::Refusal;

/// The error of a route. `?` makes one of any [`Error`], with nothing internal in it.
#[derive(Debug)]
pub struct Rejection(Refusal);

/// Ends a request with a status of its own, where other errors give 500.
///
/// # Errors
/// Always.
pub fn refuse<T>(refusal: Refusal) -> Result<T> {
    Err(Error::other(refusal))
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self(explain(&error))
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        self.0.into_reply().into_response()
    }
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
            let cause = cause_for_log(error);
            tracing::error!(code = error.code(), cause, "a front end's request failed");
            let status = if error.is_retryable() {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            };
            Refusal::new(status, "the server could not do that")
        }
    }
}

/// The error's message, unless it is of a kind that quotes the person or the model.
pub fn cause_for_log(error: &Error) -> Option<String> {
    match error {
        Error::Input(_)
        | Error::Declined(_)
        | Error::BadDecision(_)
        | Error::Guardrail(_)
        | Error::Refused(_)
        | Error::InvalidOutput(_) => None,
        other => Some(other.to_string()),
    }
}
