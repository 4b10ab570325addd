//! What a provider can fail with.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Error, ErrorId};

/// A failure that a provider reported, or that happened on the way to it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProviderError {
    /// What can be done about it.
    pub kind: ProviderErrorKind,
    /// The provider's message, or a description of the failure.
    pub message: String,
    /// The host that was asked.
    pub host: Option<String>,
    /// The HTTP status. It is 200 for an error inside a reply.
    pub status: Option<u16>,
    /// The provider's error code or type.
    pub code: Option<String>,
    /// The id to quote to the provider's support.
    pub request_id: Option<String>,
    /// How long the provider asked to be left alone.
    pub retry_after: Option<Duration>,
    /// For a [`ContextOverflow`](ProviderErrorKind::ContextOverflow): the most tokens that the
    /// model takes, if the provider said so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u32>,
    /// Whether that overflow is of the account's tokens per minute, which no wait would help. It
    /// says nothing of the model, or of other keys.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_account_limit: bool,
    /// Whether a resumed turn has it from its journal.
    #[serde(skip)]
    pub is_replayed: bool,
    #[serde(skip, default = "ErrorId::next")]
    pub(super) id: ErrorId,
}

/// The class of a [`ProviderError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProviderErrorKind {
    /// Unreachable, overloaded, rate-limited, too slow or cut off: worth retrying.
    Unavailable,
    /// The request, key or account was refused: retrying cannot help.
    Rejected,
    /// The reply could not be understood.
    Malformed,
    /// The provider refused its own model's tool call. The run loop shows the model the message and
    /// asks again.
    ModelMistake,
    /// The request is larger than the model or its server takes.
    ContextOverflow,
}

impl ProviderError {
    /// An error with no further detail.
    pub fn new(kind: ProviderErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            kind,
            message,
            host: None,
            status: None,
            code: None,
            request_id: None,
            retry_after: None,
            context_window: None,
            is_account_limit: false,
            is_replayed: false,
            id: ErrorId::next(),
        }
    }
}

impl fmt::Display for ProviderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.host.as_deref().unwrap_or("the provider"))?;
        if let Some(status) = self.status.filter(|&status| status != 200) {
            write!(f, " answered {status}")?;
        }
        if let Some(code) = &self.code {
            write!(f, " ({code})")?;
        }
        write!(f, ": {}", self.message)?;
        if let Some(id) = &self.request_id {
            write!(f, " [request {id}]")?;
        }
        Ok(())
    }
}

impl std::error::Error for ProviderError {}

impl From<ProviderError> for Error {
    fn from(error: ProviderError) -> Self {
        Error::Provider(Box::new(error))
    }
}
