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

use std::sync::Arc;

pub use action::{Action, Feedback, Reaction};
use callspec_core::{BoxFuture, Result};
pub use callspec_serve::{Answer, ClientTool, Parts, client_tool, termination};
use callspec_serve::{Backend, Protocol, Routes, refuse};
pub use signals::{effect, progress, widget};

const DEFAULT_MAX_ATTACHMENT_BYTES: usize = 10 << 20;

/// A ChatKit backend: a tower `Service` for one URL, which takes every method. By itself it serves
/// at every path. Cheap to clone.
#[must_use]
pub struct ChatKit<T = String>(Backend<T, Options>);

callspec_serve::front_end!(ChatKit);

type Handler<I, O> = Arc<dyn Fn(I) -> BoxFuture<'static, Result<O>> + Send + Sync>;

#[derive(Clone)]
struct Options {
    public_url: Option<String>,
    max_attachment_bytes: usize,
    on_action: Option<Handler<Action, Reaction>>,
    on_feedback: Option<Handler<Feedback, ()>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            public_url: None,
            max_attachment_bytes: DEFAULT_MAX_ATTACHMENT_BYTES,
            on_action: None,
            on_feedback: None,
        }
    }
}

impl<T: Answer> Protocol<T> for Options {
    fn routes() -> Routes<T, Self> {
        axum::Router::new().fallback(service::answer)
    }
}

impl<T: Answer> ChatKit<T> {
    /// The backend's URL as browsers know it, for attachments. By default it is taken from each
    /// request, which is wrong behind a proxy or router that changes the path.
    pub fn public_url(self, url: &str) -> Self {
        Self(
            self.0
                .with_options(|options| options.public_url = Some(url.trim().to_owned())),
        )
    }

    /// The largest attachment; the default is 10 MiB. A thread holds ten times as much.
    pub fn max_attachment_bytes(self, limit: usize) -> Self {
        Self(
            self.0
                .with_options(|options| options.max_attachment_bytes = limit),
        )
    }

    /// Handles the actions of widgets and of the page.
    pub fn on_action<F>(self, handle: impl Fn(Action) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Reaction>> + Send + 'static,
    {
        Self(self.0.with_options(|options| {
            options.on_action = Some(Arc::new(move |action| Box::pin(handle(action))))
        }))
    }

    /// Hears of feedback once it is stored.
    pub fn on_feedback<F>(self, handle: impl Fn(Feedback) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self(self.0.with_options(|options| {
            options.on_feedback = Some(Arc::new(move |feedback| Box::pin(handle(feedback))))
        }))
    }
}

/// An id that sorts by the time at which it was made.
fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}
