//! Why a request got no response.

use std::fmt;

use callspec_util::BoxError;

/// What became of a request that got no response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The client would not connect: its policy or its set-up forbids that.
    Forbidden,
    /// No connection could be made.
    Unreachable,
    /// The server had closed the connection before any of it was sent, or has said that it will not
    /// process it.
    Unsent,
    /// The server may have it.
    Unknown,
}

impl Delivery {
    /// Reads an error of [`Client::send`](crate::Client::send).
    pub fn of(error: &BoxError) -> Self {
        error
            .downcast_ref::<SendError>()
            .map_or(Self::Unknown, |failure| failure.delivery)
    }
}

/// A request failed while it connected, or on a connection from the pool.
#[derive(Debug)]
#[non_exhaustive]
pub struct SendError {
    /// What went wrong.
    pub cause: BoxError,
    /// Whether the server may have the request.
    pub delivery: Delivery,
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl std::error::Error for SendError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

/// The host resolves to an address that the client may not connect to.
#[derive(Debug)]
pub struct ForbiddenAddress(pub(crate) String);

impl fmt::Display for ForbiddenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ForbiddenAddress {}
