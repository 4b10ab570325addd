use futures_util::stream::FuturesUnordered;
use futures_util::{TryFutureExt, TryStreamExt};

use crate::{BoxFuture, Result};

/// Runs calls, phases or other work side by side, and gives their results in order. The first error
/// cancels the rest.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([
/// #     Step::text("chat"),
/// #     Step::text("chien"),
/// # ]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// # callspec::block_on(async move {
/// let calls = ["cat", "dog"].map(|word| clerk.call(format!("Translate: {word}")).snapshot());
/// assert_eq!(try_join_all(calls).await?, ["chat", "chien"]);
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
pub fn try_join_all<'a, T, F>(work: impl IntoIterator<Item = F>) -> BoxFuture<'a, Result<Vec<T>>>
where
    T: Send + 'a,
    F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'a>,
{
    // futures' function of this name holds an error back until all the work before it is done.
    let numbered = work
        .into_iter()
        .enumerate()
        .map(|(at, work)| work.into_future().map_ok(move |result| (at, result)));
    Box::pin(
        FuturesUnordered::from_iter(numbered)
            .try_collect()
            .map_ok(|mut results: Vec<_>| {
                results.sort_by_key(|(at, _)| *at);
                results.into_iter().map(|(_, result)| result).collect()
            }),
    )
}
