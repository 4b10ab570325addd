//! Telling one error from another that has the same text.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::downcasts::DowncastWatch;
use super::{BoxError, Error, ToolFailure};

/// For runners: names one failure, wherever its error is passed on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ErrorId(u64);

/// An application's error, with an id. Nothing else about it changes.
pub(super) struct Identified {
    id: ErrorId,
    pub(super) cause: BoxError,
    pub(super) downcasts: DowncastWatch,
    /// The cause as a journal keeps it, if a step has named its type.
    pub(super) json: Option<String>,
}

impl Identified {
    pub(super) fn wrap(cause: BoxError, json: Option<String>) -> Error {
        Error::Other(Box::new(Self {
            id: ErrorId::next(),
            cause,
            downcasts: DowncastWatch::default(),
            json,
        }))
    }
}

impl ErrorId {
    pub(crate) fn next() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(ISSUED.fetch_add(1, Relaxed))
    }

    /// The id of `error`, if it is of a kind that has one.
    pub fn of(error: &Error) -> Option<Self> {
        match error {
            Error::Provider(error) => Some(error.id),
            Error::Tool(failure) => Some(failure.id),
            Error::Guardrail(rejection) => Some(rejection.id),
            Error::Other(cause) => Some(cause.downcast_ref::<Identified>()?.id),
            other => Some(other.partial()?.id),
        }
    }

    /// Gives an [`Error::Other`] an id, unless it has one.
    pub fn attach(error: Error) -> Error {
        match error {
            Error::Other(cause) if !cause.is::<Identified>() => Identified::wrap(cause, None),
            error => error,
        }
    }

    /// Undoes [`attach`](ErrorId::attach), for an error that leaves its turn.
    pub fn detach(error: Error) -> Error {
        match error {
            Error::Other(cause) => Error::Other(split(cause).1),
            error => error,
        }
    }
}

/// For runners: has each [`Error::downcast_ref`] on `error` that finds nothing tell `watcher` the name
/// of the type. It replaces any earlier one, and needs an error with an [`ErrorId`].
pub fn watch_missed_downcasts(
    error: &Error,
    watcher: impl Fn(&'static str) + Send + Sync + 'static,
) {
    match error {
        Error::Tool(failure) => failure.downcasts.set(Arc::new(watcher)),
        Error::Other(cause) if let Some(identified) = cause.downcast_ref::<Identified>() => {
            identified.downcasts.set(Arc::new(watcher))
        }
        _ => {}
    }
}

impl ToolFailure {
    /// The failure of the tool of this name.
    pub fn new(tool: impl Into<String>, cause: impl Into<BoxError>) -> Self {
        // A tool that passes on the error of a step fails by that same failure.
        let (id, cause) = split(cause.into());
        Self {
            tool: tool.into(),
            cause,
            id: id.unwrap_or_else(ErrorId::next),
            downcasts: DowncastWatch::default(),
        }
    }
}

fn split(cause: BoxError) -> (Option<ErrorId>, BoxError) {
    match cause.downcast::<Identified>() {
        Ok(identified) => (Some(identified.id), identified.cause),
        Err(cause) => (None, cause),
    }
}

impl fmt::Debug for Identified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.cause, f)
    }
}

impl fmt::Display for Identified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.cause, f)
    }
}

impl std::error::Error for Identified {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}
