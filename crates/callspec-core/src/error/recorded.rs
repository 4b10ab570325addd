//! The stored form of callspec's own errors.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::id::Identified;
use super::{Error, ErrorId, Limit, Partial, Rejection, StoreError};
use crate::Pause;

/// For runners: an error as a journal keeps it, so that a flow which matches on it takes the same
/// path when it is resumed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordedError(Kind);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Config(String),
    Input(String),
    Truncated(Box<Partial>),
    Refused(Box<Partial>),
    MaxTurns(Box<Partial>),
    InvalidOutput(Box<Partial>),
    Guardrail {
        name: String,
        stage: String,
        reason: String,
    },
    Budget(Limit),
    HandoffLimit(u32),
    Store {
        cause: String,
        is_transient: bool,
    },
    Timeout(Duration),
    Paused(Box<Pause>),
    BadDecision(String),
    Declined(String),
    Diverged(String),
    Panicked(String),
    Application {
        message: String,
        json: String,
    },
    /// The [code](Error::code) of one of [`errors_without_data`].
    Code(String),
}

/// A step gets these from a turn that it runs on another session.
fn errors_without_data() -> impl Iterator<Item = Error> {
    [
        Error::SessionBusy,
        Error::SessionPaused,
        Error::SessionMoved,
        Error::NotRunning,
        Error::ShuttingDown,
        Error::ReentrantTurn,
        Error::NotOwner,
        Error::LeaseLost,
        Error::Conflict,
        Error::Stopped,
    ]
    .into_iter()
}

impl RecordedError {
    /// `None` for a provider's or a tool's error, which have forms of their own, and for one that can
    /// be kept only as its message, such as most of an application's.
    pub fn new(error: &Error) -> Option<Self> {
        Some(Self(match error {
            Error::Config(message) => Kind::Config(message.clone()),
            Error::Input(message) => Kind::Input(message.clone()),
            Error::Truncated(partial) => Kind::Truncated(partial.clone()),
            Error::Refused(partial) => Kind::Refused(partial.clone()),
            Error::MaxTurns(partial) => Kind::MaxTurns(partial.clone()),
            Error::InvalidOutput(partial) => Kind::InvalidOutput(partial.clone()),
            Error::Guardrail(rejection) => Kind::Guardrail {
                name: rejection.guardrail.clone(),
                stage: rejection.stage.into(),
                reason: rejection.reason.clone(),
            },
            Error::Budget(limit) => Kind::Budget(*limit),
            Error::HandoffLimit(limit) => Kind::HandoffLimit(*limit),
            Error::Store(failure) => Kind::Store {
                cause: failure.cause.to_string(),
                is_transient: failure.transient,
            },
            Error::Timeout(limit) => Kind::Timeout(*limit),
            Error::Paused(pause) => Kind::Paused(pause.clone()),
            Error::Diverged(place) => Kind::Diverged(place.clone()),
            Error::BadDecision(message) => Kind::BadDecision(message.clone()),
            Error::Declined(reason) => Kind::Declined(reason.clone()),
            Error::Panicked(message) => Kind::Panicked(message.clone()),
            Error::Other(cause) => Kind::Application {
                json: cause.downcast_ref::<Identified>()?.json.clone()?,
                message: cause.to_string(),
            },
            other => {
                let plain = errors_without_data().find(|it| it.code() == other.code())?;
                Kind::Code(plain.code().into())
            }
        }))
    }

    /// The error again. `None` if this release does not know it.
    pub fn to_error(&self) -> Option<Error> {
        Some(match self.0.clone() {
            Kind::Config(message) => Error::Config(message),
            Kind::Input(message) => Error::Input(message),
            Kind::Truncated(partial) => Error::Truncated(partial),
            Kind::Refused(partial) => Error::Refused(partial),
            Kind::MaxTurns(partial) => Error::MaxTurns(partial),
            Kind::InvalidOutput(partial) => Error::InvalidOutput(partial),
            Kind::Guardrail {
                name,
                stage,
                reason,
            } => {
                let stages = [Rejection::INPUT, Rejection::OUTPUT, Rejection::TOOL_CALL];
                Error::Guardrail(Box::new(Rejection {
                    guardrail: name,
                    stage: stages.into_iter().find(|it| *it == stage)?,
                    reason,
                    id: ErrorId::next(),
                }))
            }
            Kind::Budget(limit) => Error::Budget(limit),
            Kind::HandoffLimit(limit) => Error::HandoffLimit(limit),
            Kind::Store {
                cause,
                is_transient: true,
            } => StoreError::transient(cause),
            Kind::Store { cause, .. } => StoreError::permanent(cause),
            Kind::Timeout(limit) => Error::Timeout(limit),
            Kind::Paused(pause) => Error::Paused(pause),
            Kind::Diverged(place) => Error::Diverged(place),
            Kind::BadDecision(message) => Error::BadDecision(message),
            Kind::Declined(reason) => Error::Declined(reason),
            Kind::Panicked(message) => Error::Panicked(message),
            Kind::Application { message, json } => Identified::wrap(message.into(), Some(json)),
            Kind::Code(code) => errors_without_data().find(|it| it.code() == code)?,
        })
    }
}
