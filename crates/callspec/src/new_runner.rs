//! The usual ways to make a runner.

use std::sync::Arc;

use crate::store::MemoryStore;
use crate::{Agent, Error, Result, Runner};

/// Makes a [`Runner`] that keeps its sessions in memory until it is given another
/// [`store`](Runner::store).
pub trait NewRunner<T> {
    /// A runner for a flow, which is given each message.
    ///
    /// A closure is cloned for each turn, so it may use the agents that it captures:
    ///
    /// ```
    /// use callspec::prelude::*;
    ///
    /// fn support(clerk: Agent) -> Runner {
    ///     Runner::flow(async move |message| clerk.call(message).await)
    /// }
    /// ```
    fn flow<F>(flow: impl FnOnce(String) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
        F::Output: FlowResult;

    /// A runner for a flow, which is given a clone of `team` with each message: its agents, and
    /// whatever else it needs.
    fn flow_with<S, F>(team: S, flow: impl Fn(S, String) -> F + Send + Sync + 'static) -> Self
    where
        Self: Sized,
        S: Clone + Send + Sync + 'static,
        F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
        F::Output: FlowResult,
    {
        let flow = Arc::new(flow);
        Self::flow(move |message| flow(team, message))
    }

    /// As [`flow`](NewRunner::flow), for a flow that has another error type: `anyhow::Error`, a
    /// boxed error, or an [`ApplicationError`](crate::error::ApplicationError).
    ///
    /// ```
    /// use anyhow::Context;
    /// use callspec::prelude::*;
    ///
    /// async fn double(message: String) -> anyhow::Result<u32> {
    ///     let number: u32 = message.parse().context("not a number")?;
    ///     Ok(number * 2)
    /// }
    ///
    /// assert_eq!(Runner::try_flow(double).run("chat-7", "21").blocking()?.output, 42);
    /// # Ok::<(), Error>(())
    /// ```
    fn try_flow<F, E>(flow: impl FnOnce(String) -> F + Clone + Send + Sync + 'static) -> Self
    where
        Self: Sized,
        F: IntoFuture<Output = Result<T, E>, IntoFuture: Send + 'static>,
        Error: From<E>,
    {
        Self::flow(move |message| {
            let running = flow(message).into_future();
            async { running.await.map_err(Error::from) }
        })
    }

    /// A runner that starts each session with `agent`. Whoever holds the conversation at the end of
    /// a turn answers the next.
    fn agent(agent: &Agent<T>) -> Self;
}

impl<T> NewRunner<T> for Runner<T> {
    fn flow<F>(flow: impl FnOnce(String) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
    {
        Runner::storeless_flow(move |message| flow.clone()(message)).store(MemoryStore::new())
    }

    fn agent(agent: &Agent<T>) -> Self {
        Runner::storeless_agent(agent).store(MemoryStore::new())
    }
}

/// What a flow returns: callspec's [`Result`]. It is here for the compiler's hint on anything else.
#[diagnostic::on_unimplemented(
    message = "this flow returns `{Self}`, not `callspec::Result`",
    note = "for another error type, such as anyhow's, use `Runner::try_flow`"
)]
pub trait FlowResult {}

impl<T> FlowResult for Result<T> {}
