//! Any runner as a backend for `useChat` of Vercel's AI SDK. Threads live in the runner's own store.
//!
//! ```
//! use callspec::ai_sdk::AiSdk;
//! use callspec::prelude::*;
//!
//! fn routes(runner: Runner) -> axum::Router {
//!     // The proxy in front has checked who this is.
//!     let chat = AiSdk::new(runner, |request| Some(request.headers.get("x-user")?.to_str().ok()?.into()));
//!     axum::Router::new().nest_service("/api/chat", chat)
//! }
//! ```

mod encoder;
mod history;
mod request;
mod routes;

pub use callspec_serve::thread::session_id;
pub use callspec_serve::{Answer, ClientTool, Parts, RequestFields, client_tool, termination};
use callspec_serve::{Backend, Protocol, Routes};

/// A backend for `useChat`: a tower `Service` to nest at a path. By itself it serves at `/api/chat`.
/// Cheap to clone.
#[must_use]
pub struct AiSdk<T = String>(Backend<T, Options>);

callspec_serve::front_end!(AiSdk);
callspec_serve::thread_settings!(AiSdk, Options);

impl<T: Answer> Protocol<T> for Options {
    const PATH: &str = "/api/chat";

    fn routes() -> Routes<T, Self> {
        routes::all()
    }
}
