//! What `?` turns into an [`Error`].

use super::{BoxError, ConfigError, Error};

/// Marks an error type of your own, so that `?` turns it into [`Error::Other`].
///
/// The common errors of the standard library, serde_json and tokio have it, and `anyhow::Error`
/// converts too. For any other error, write `.map_err(Error::other)?`. Either way,
/// [`Error::downcast_ref`] gets it back.
///
/// ```
/// use callspec::error::ApplicationError;
/// use callspec::prelude::*;
///
/// #[derive(Debug)]
/// struct SoldOut;
/// # impl std::fmt::Display for SoldOut {
/// #     fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { f.write_str("none") }
/// # }
///
/// impl std::error::Error for SoldOut {}
/// impl ApplicationError for SoldOut {}
///
/// fn reserve(stock: u32) -> Result<u32> {
///     Ok(stock.checked_sub(1).ok_or(SoldOut)?)
/// }
///
/// assert!(reserve(0).unwrap_err().downcast_ref::<SoldOut>().is_some());
/// ```
#[diagnostic::on_unimplemented(
    label = "implement `ApplicationError` for this error, or add `.map_err(Error::other)`",
    note = "implement it for a type of your own, or use `.map_err(Error::other)`"
)]
pub trait ApplicationError: std::error::Error + Send + Sync + 'static {}

impl<E: ApplicationError> From<E> for Error {
    fn from(error: E) -> Self {
        Error::Other(Box::new(error))
    }
}

impl ApplicationError for serde_json::Error {}
impl ApplicationError for std::env::VarError {}
impl ApplicationError for std::fmt::Error {}
impl ApplicationError for std::io::Error {}
impl ApplicationError for std::net::AddrParseError {}
impl ApplicationError for std::num::ParseFloatError {}
impl ApplicationError for std::num::ParseIntError {}
impl ApplicationError for std::num::TryFromIntError {}
impl ApplicationError for std::str::ParseBoolError {}
impl ApplicationError for std::str::Utf8Error {}
impl ApplicationError for std::string::FromUtf8Error {}
impl ApplicationError for std::time::SystemTimeError {}
impl ApplicationError for tokio::task::JoinError {}
impl ApplicationError for tokio::time::error::Elapsed {}

impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        Error::other(error)
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Error::Config(error.to_string())
    }
}

/// An [`Error`] that was passed through anyhow comes out as it went in, so that a caller can still
/// tell whether to retry. Any context that was added to it is dropped.
#[cfg(feature = "anyhow")]
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|other| {
            Error::Other(other.reallocate_into_boxed_dyn_error_without_backtrace())
        })
    }
}
