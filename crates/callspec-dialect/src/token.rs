//! Credentials that change.

use std::sync::Arc;

use callspec_core::engine::SecretString;
use callspec_core::error::{BoxError, ProviderError, ProviderErrorKind};
use callspec_core::{BoxFuture, Result};

/// Gives the bearer token for a request.
#[derive(Clone)]
pub(crate) struct TokenSource(
    Arc<dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>,
);

impl TokenSource {
    pub(crate) fn new<F>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        Self(Arc::new(move || Box::pin(fetch())))
    }

    /// A failure counts as the provider's, so that it is retried and a fallback takes over.
    pub(crate) async fn get(&self) -> Result<SecretString> {
        match (self.0)().await {
            Ok(token) => Ok(callspec_util::setting::tidy(&token).into()),
            Err(why) => {
                let message = format!("no token could be had: {why}");
                Err(ProviderError::new(ProviderErrorKind::Unavailable, message).into())
            }
        }
    }
}
