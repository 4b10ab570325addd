//! Any runner as an AG-UI endpoint, for CopilotKit and other clients. Threads live in the runner's own
//! store.
//!
//! ```
//! use callspec::ag_ui::AgUi;
//! use callspec::prelude::*;
//!
//! fn routes(runner: Runner) -> axum::Router {
//!     // The proxy in front has checked who this is.
//!     let agent = AgUi::new(runner, |request| Some(request.headers.get("x-user")?.to_str().ok()?.into()));
//!     axum::Router::new().route_service("/ag-ui", agent)
//! }
//! ```

mod encoder;
mod request;
mod run;
mod snapshot;

use axum::Router;
use axum::routing::post;

pub use callspec_serve::thread::session_id;
pub use callspec_serve::{Answer, ClientTool, Parts, RequestFields, client_tool, termination};
use callspec_serve::{Backend, Protocol, Routes};

/// An AG-UI endpoint: a tower `Service` for one URL. Cheap to clone.
#[must_use]
pub struct AgUi<T = String>(Backend<T, Options>);

callspec_serve::front_end!(AgUi);
callspec_serve::thread_settings!(AgUi, Options);

impl<T: Answer> Protocol<T> for Options {
    fn routes() -> Routes<T, Self> {
        Router::new().fallback(post(run::answer))
    }
}
