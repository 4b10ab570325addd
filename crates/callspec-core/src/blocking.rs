use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, mpsc};

use callspec_util::lock;
use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle};
use tracing::Instrument;

use crate::{Error, Result, Scope};

/// Runs `work` to its end and blocks until then: for programs with no async runtime, and for
/// blocking tools.
///
/// The work runs on one background thread that all callers share, so connections stay open between
/// calls.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("Hello.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// assert_eq!(callspec::block_on(clerk.call("Hi"))?, "Hello.");
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
/// The error of `work`, or [`Error::Panicked`].
pub fn block_on<T, F>(work: F) -> Result<T>
where
    T: Send + 'static,
    F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
{
    let runtime = background_runtime()?;
    if is_in_blocking_call() {
        return Err(Error::Config(
            "a blocking call inside async code would wait for ever: await it instead".into(),
        ));
    }
    let work =
        AssertUnwindSafe(Scope::current().run(work.into_future()).in_current_span()).catch_unwind();
    let (sender, result) = mpsc::sync_channel(1);
    runtime.spawn(work.map(move |result| drop(sender.send(result))));
    result
        .recv()
        .map_err(Error::other)?
        .unwrap_or_else(|panic| Err(Error::from_panic(panic)))
}

/// For stores: whether this code runs for [`block_on`]. The program's own runtime may then stand
/// still, and with it the connections that it has opened.
pub fn is_in_blocking_call() -> bool {
    std::thread::current().name() == Some(THREAD_NAME)
}

const THREAD_NAME: &str = "callspec-blocking";

fn background_runtime() -> Result<Handle> {
    static HANDLE: Mutex<Option<Handle>> = Mutex::new(None);
    let mut slot = lock(&HANDLE);
    if let Some(handle) = &*slot {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::other)?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name(THREAD_NAME.into());
    thread
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .map_err(Error::other)?;
    Ok(slot.insert(handle).clone())
}
