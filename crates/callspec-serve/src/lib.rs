//! What callspec's front ends share. ChatKit, the AI SDK and AG-UI are built on it, and so can one of
//! your own be.
//!
//! - A [`Backend`] knows who a request is from, which origins may ask, and how to shut down. A
//!   [`Protocol`] gives it its routes.
//! - A [`transcript`] is what a person sees of a turn, whatever the protocol.
//! - A [`thread`] keeps such transcripts in a session, and starts its turns.
//!
//! ```
//! use axum::Router;
//! use axum::routing::get;
//! use callspec_serve::{Answer, Backend, Protocol, Routes, Visit};
//!
//! #[derive(Clone, Default)]
//! struct Greeting;
//!
//! impl<T: Answer> Protocol<T> for Greeting {
//!     fn routes() -> Routes<T, Self> {
//!         Router::new().route("/", get(async |visit: Visit<T, Self>| format!("Hello, {}.", visit.user)))
//!     }
//! }
//!
//! /// Greets whoever asks.
//! pub struct Greeter<T = String>(Backend<T, Greeting>);
//! callspec_serve::front_end!(Greeter);
//! ```

mod app;
mod backend;
mod client_tool;
mod front_end;
mod rejection;
pub mod stored;
pub mod thread;
pub mod transcript;
mod visit;

pub use app::serve_app;
pub use axum::http::request::Parts;
pub use backend::{Backend, Config, Protocol, Routes};
pub use callspec_http_server::termination;
pub use client_tool::{ClientTool, client_tool};
pub use rejection::{Rejection, cause_for_log, refuse};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use visit::{RequestFields, Visit};

/// What a runner may answer with. Text is shown as it is, and anything else as JSON.
pub trait Answer: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Answer for T {}

/// The names that [`front_end!`] needs.
#[doc(hidden)]
pub mod names {
    pub use axum::body::{Bytes, HttpBody};
    pub use axum::http::Request;
    pub use axum::response::Response;
    pub use callspec_core::error::BoxError;
    pub use callspec_core::{BoxFuture, Result};
    pub use callspec_runner::{Runner, Turn};
    pub use tokio::net::{TcpListener, ToSocketAddrs};
    pub use tower::Service;
}
