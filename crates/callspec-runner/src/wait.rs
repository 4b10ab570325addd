//! Ways to wait for a store.

use std::time::Duration;

use callspec_core::error::StoreError;
use callspec_core::{Error, Result};
use futures_util::FutureExt;

const STORE_TIMEOUT: Duration = Duration::from_secs(30);

/// Gives up on a store that does not answer.
pub(crate) async fn with_store_timeout<T>(operation: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(STORE_TIMEOUT, operation).await {
        Ok(result) => result,
        Err(_) => Err(StoreError::transient(format!(
            "no answer within {STORE_TIMEOUT:?}"
        ))),
    }
}

/// Runs `work` to its end whether or not anyone keeps waiting. It gets a task of its own only if it
/// has to wait.
pub(crate) fn uninterruptible<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    // Outside the block, so that the caller's future has no room set aside for it.
    let mut work = Box::pin(work);
    async move {
        if let Some(result) = work.as_mut().now_or_never() {
            return result;
        }
        tokio::spawn(work).await.map_err(task_failure)?
    }
}

pub(crate) fn task_failure(error: tokio::task::JoinError) -> Error {
    error
        .try_into_panic()
        .map_or_else(Error::other, Error::from_panic)
}
