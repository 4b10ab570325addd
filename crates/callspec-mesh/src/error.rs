use std::fmt;

use callspec_core::Error;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// What an execution ends with: its result as JSON, or why it has none.
pub(crate) type Outcome = Result<Box<RawValue>, MeshError>;

/// Why a call has no result. It comes inside an [`Error`]: get it with
/// `error.downcast_ref::<MeshError>()`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MeshError {
    /// No node has registered that function.
    UnknownTarget(String),
    /// The plane or the node cannot be reached, is overloaded, or went away.
    Unavailable(String),
    /// The call's own timeout, or that of a caller above it, ran out.
    Timeout,
    /// The execution, or one above it, was cancelled.
    Cancelled,
    /// The function refused its input.
    InvalidInput(String),
    /// The function failed with this message.
    Remote(String),
    /// The plane refused the call: for its key, its size, its depth or the size of its run.
    Refused(String),
    /// The result does not fit the type that was asked for.
    InvalidOutput(String),
}

impl fmt::Display for MeshError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownTarget(target) => write!(f, "no node serves {target:?}"),
            Self::Unavailable(why) => write!(f, "the mesh is unavailable: {why}"),
            Self::Timeout => f.write_str("the call did not finish in time"),
            Self::Cancelled => f.write_str("the call was cancelled"),
            Self::InvalidInput(why) => write!(f, "the function refused its input: {why}"),
            Self::Remote(message) => f.write_str(message),
            Self::Refused(why) => write!(f, "the control plane refused: {why}"),
            Self::InvalidOutput(why) => write!(f, "the result has another type: {why}"),
        }
    }
}

impl std::error::Error for MeshError {}

impl From<MeshError> for Error {
    fn from(error: MeshError) -> Self {
        Error::Other(error.into())
    }
}
