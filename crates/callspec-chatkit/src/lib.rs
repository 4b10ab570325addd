//! Any runner as a backend for OpenAI's ChatKit. Threads live in the runner's own session store.
//!
//! ```no_run
//! use callspec_chatkit::ChatKit;
//!
//! # async fn run(runner: callspec_runner::Runner) -> callspec_core::Result<()> {
//! // The proxy in front has checked who this is.
//! let chat = ChatKit::new(runner, |request| {
//!     let user = request.headers.get("x-user")?.to_str().ok()?;
//!     Some(user.to_owned())
//! });
//! chat.serve("127.0.0.1:8000").await
//! # }
//! ```

mod action;
mod attachments;
mod catch_up;
mod pending_input;
mod request;
mod service;
mod signals;
mod threads;
mod turn;
mod view;
mod writer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use action::{Action, Feedback, Reaction};
use callspec_core::error::BoxError;
use callspec_core::{BoxFuture, Error, Result};
use callspec_http_server as server;
pub use callspec_http_server::termination;
use callspec_runner::Runner;
use callspec_runner::Turn;
use futures_util::FutureExt;
use futures_util::future::Shared;
pub use http::request::Parts;
pub use pending_input::{ClientTool, client_tool};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use signals::{effect, progress, widget};
use tokio::net::{TcpListener, ToSocketAddrs};

const DEFAULT_MAX_ATTACHMENT_BYTES: usize = 10 << 20;
/// With the time for effects, this is within the 30 s after which Kubernetes kills a process.
const DEFAULT_SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// For clients to read the ends of their streams.
const TIME_TO_FLUSH: Duration = Duration::from_secs(3);

/// What a runner may answer with. Text is shown as it is, and anything else as JSON.
pub trait Answer: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Answer for T {}

/// A ChatKit backend: a tower `Service` for one URL, which takes every method. Cheap to clone.
#[must_use]
pub struct ChatKit<T = String> {
    runner: Runner<T>,
    prepare: Arc<Prepare<T>>,
    options: Arc<Options>,
}

type Handler<I, O> = Arc<dyn Fn(I) -> BoxFuture<'static, Result<O>> + Send + Sync>;
type Prepare<T> = dyn Fn(Turn<T>, &Parts) -> Turn<T> + Send + Sync;
type Identify = dyn Fn(&Parts) -> Option<String> + Send + Sync;

#[derive(Clone)]
struct Options {
    identify: Arc<Identify>,
    is_local: bool,
    origins: Vec<String>,
    public_url: Option<String>,
    max_attachment_bytes: usize,
    on_action: Option<Handler<Action, Reaction>>,
    on_feedback: Option<Handler<Feedback, ()>>,
    shutdown_signal: Shared<BoxFuture<'static, ()>>,
    shutdown_grace: Duration,
}

impl<T: Answer> ChatKit<T> {
    /// A backend for many users. `identify` gives the id of the user that a request is from, or
    /// `None` for 401. If finding that out is async, do it in a layer and leave the user in the
    /// request's extensions.
    pub fn new(
        runner: Runner<T>,
        identify: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let options = Options {
            identify: Arc::new(identify),
            is_local: false,
            origins: Vec::new(),
            public_url: None,
            max_attachment_bytes: DEFAULT_MAX_ATTACHMENT_BYTES,
            on_action: None,
            on_feedback: None,
            shutdown_signal: std::future::pending().boxed().shared(),
            shutdown_grace: DEFAULT_SHUTDOWN_GRACE,
        };
        Self {
            runner,
            prepare: Arc::new(|turn, _| turn),
            options: Arc::new(options),
        }
    }

    /// A backend for the one person at this machine. It answers only requests that are addressed to
    /// loopback.
    pub fn single_user(runner: Runner<T>) -> Self {
        let mut chat = Self::new(runner, |request| {
            server::is_loopback_host(request).then(|| "local".into())
        });
        Arc::make_mut(&mut chat.options).is_local = true;
        chat
    }

    /// Adjusts each turn from its request, such as to give it a [context](Turn::context).
    pub fn prepare(
        self,
        prepare: impl Fn(Turn<T>, &Parts) -> Turn<T> + Send + Sync + 'static,
    ) -> Self {
        Self {
            prepare: Arc::new(prepare),
            ..self
        }
    }

    /// Lets pages at this origin, such as `https://app.example.com`, call the backend with their
    /// credentials.
    pub fn allow_origin(mut self, origin: &str) -> Self {
        let origin = origin.trim().trim_end_matches('/').to_ascii_lowercase();
        Arc::make_mut(&mut self.options).origins.push(origin);
        self
    }

    /// The backend's URL as browsers know it, for attachments. By default it is taken from each
    /// request, which is wrong behind a proxy or router that changes the path.
    pub fn public_url(mut self, url: &str) -> Self {
        Arc::make_mut(&mut self.options).public_url = Some(url.trim().to_owned());
        self
    }

    /// The largest attachment; the default is 10 MiB. A thread holds ten times as much.
    pub fn max_attachment_bytes(mut self, limit: usize) -> Self {
        Arc::make_mut(&mut self.options).max_attachment_bytes = limit;
        self
    }

    /// Handles the actions of widgets and of the page.
    pub fn on_action<F>(mut self, handle: impl Fn(Action) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Reaction>> + Send + 'static,
    {
        Arc::make_mut(&mut self.options).on_action =
            Some(Arc::new(move |action| Box::pin(handle(action))));
        self
    }

    /// Hears of feedback once it is stored.
    pub fn on_feedback<F>(mut self, handle: impl Fn(Feedback) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Arc::make_mut(&mut self.options).on_feedback =
            Some(Arc::new(move |feedback| Box::pin(handle(feedback))));
        self
    }

    /// Has [`serve`](ChatKit::serve) stop listening when `signal` comes, such as [`termination`]. It
    /// then [shuts the runner down](Runner::shutdown), and returns.
    pub fn shutdown_on(mut self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        Arc::make_mut(&mut self.options).shutdown_signal = signal.boxed().shared();
        self
    }

    /// How long running turns then get to finish; the default is 10 s.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        Arc::make_mut(&mut self.options).shutdown_grace = grace;
        self
    }

    /// Serves the backend by itself, at every path of `address`, until it is
    /// [shut down](ChatKit::shutdown_on) or the future is dropped.
    ///
    /// # Errors
    /// If the address cannot be listened on, or is not loopback for a
    /// [`single_user`](ChatKit::single_user).
    pub async fn serve(self, address: impl ToSocketAddrs) -> Result<()> {
        let listener = TcpListener::bind(address)
            .await
            .map_err(|why| Error::Config(format!("cannot listen: {why}")))?;
        self.serve_on(listener).await
    }

    /// As [`serve`](ChatKit::serve), on a listener of your own.
    ///
    /// # Errors
    /// If its address is not loopback for a [`single_user`](ChatKit::single_user).
    pub async fn serve_on(self, listener: TcpListener) -> Result<()> {
        if self.options.is_local {
            let address = listener.local_addr().map_err(Error::other)?;
            if !address.ip().is_loopback() {
                let why = "`single_user` listens only on loopback: \
                           use `ChatKit::new` to serve others";
                return Err(Error::Config(why.into()));
            }
        }
        let signal = self.options.shutdown_signal.clone();
        let grace = self.options.shutdown_grace;
        let runner = self.runner.clone();
        let answer = move |request| self.clone().answer(request);
        let mut serving = std::pin::pin!(server::serve(listener, answer, signal.clone()));
        let mut shutting_down = std::pin::pin!(signal.then(|()| runner.shutdown(grace)));
        tokio::select! {
            // The turns of clients that have gone may still be finishing.
            () = &mut serving => shutting_down.await,
            () = &mut shutting_down => drop(tokio::time::timeout(TIME_TO_FLUSH, serving).await),
        }
        Ok(())
    }
}

impl<T, B> tower::Service<http::Request<B>> for ChatKit<T>
where
    T: Answer,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = server::Reply;
    type Error = std::convert::Infallible;
    type Future = BoxFuture<'static, Result<server::Reply, Self::Error>>;

    fn poll_ready(
        &mut self,
        _: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Result<(), Self::Error>> {
        std::task::Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let reply = self.clone().answer(request);
        Box::pin(reply.map(Ok))
    }
}

impl<T> Clone for ChatKit<T> {
    fn clone(&self) -> Self {
        Self {
            runner: self.runner.clone(),
            prepare: self.prepare.clone(),
            options: self.options.clone(),
        }
    }
}

impl<T> fmt::Debug for ChatKit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatKit")
            .field("origins", &self.options.origins)
            .finish_non_exhaustive()
    }
}

/// Ends a request with a status of its own, where other errors give 500.
fn refuse<T>(refusal: server::Refusal) -> Result<T> {
    Err(Error::other(refusal))
}

/// An id that sorts by the time at which it was made.
fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}
