//! Keeping an application's error in a journal, for a step that names its type.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::id::Identified;
use super::{BoxError, Error};

/// Turns errors of one type into JSON and back.
#[derive(Clone, Copy)]
pub(crate) struct ErrorCodec {
    encode: fn(&BoxError) -> Option<String>,
    decode: fn(&str) -> Option<BoxError>,
}

impl ErrorCodec {
    pub(crate) fn of<E>() -> Self
    where
        E: std::error::Error + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        Self {
            encode: |cause| serde_json::to_string(cause.downcast_ref::<E>()?).ok(),
            decode: |json| Some(serde_json::from_str::<E>(json).ok()?.into()),
        }
    }

    /// Gives `error` the JSON that a journal keeps.
    pub(crate) fn encode(self, error: &mut Error) {
        if let Some(identified) = identified(error) {
            identified.json = (self.encode)(&identified.cause);
        }
    }

    /// Gives an `error` from a journal its type again.
    pub(crate) fn decode(self, error: &mut Error) {
        if let Some(identified) = identified(error)
            && let Some(cause) = identified.json.as_deref().and_then(self.decode)
        {
            identified.cause = cause;
            identified.downcasts.clear();
        }
    }
}

fn identified(error: &mut Error) -> Option<&mut Identified> {
    match error {
        Error::Other(cause) => cause.downcast_mut(),
        _ => None,
    }
}
