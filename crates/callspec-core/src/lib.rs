//! The contracts and the run loop of callspec: no HTTP, no SQL.
//!
//! Applications depend on the `callspec` facade. Depend on this crate to write an [`Engine`](engine::Engine), a
//! [`Tool`](tool::Tool) or a [`SessionStore`](store::SessionStore); it follows semver for that reason.
//!
//! ```
//! use callspec_core::engine::{Completion, Engine, Request};
//! use callspec_core::{AgentBuilder, BoxFuture, Item, Result};
//!
//! struct Echo;
//!
//! impl Engine for Echo {
//!     fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
//!         let heard = request.history().last().map(Item::text).unwrap_or_default();
//!         Box::pin(async move { Ok(Completion::new(Item::assistant(heard))) })
//!     }
//! }
//!
//! let parrot = AgentBuilder::new("Parrot").engine(Echo).build()?;
//! assert_eq!(parrot.call("Hello").blocking()?, "Hello");
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod agent;
mod blocking;
mod budget;
mod cached;
mod call;
pub mod engine;
pub mod error;
mod event;
mod guardrail;
mod history;
mod hook;
mod item;
mod join;
mod journal;
mod observe;
mod phase;
mod reply;
mod run_config;
mod runner;
mod schema;
mod scope;
mod settings;
mod spawn;
pub mod store;
pub mod tool;
mod trace;

pub use agent::{Agent, AgentBuilder};
pub use blocking::block_on;
pub use budget::{Budget, Usage};
pub use call::Call;
pub use error::{Error, Result};
pub use event::{Event, EventKind, Id, Outcome};
pub use futures_util::future::BoxFuture;
pub use guardrail::{Guardrail, Verdict};
pub use history::History;
pub use hook::Hook;
pub use item::{Item, Media, MediaSource, Opaque, Origin, Part, Role, ToolCall, ToolResult};
pub use join::try_join_all;
pub use journal::{Decision, FlowStep, Need, Pause, Pending, Progress, Question, ask, step};
pub use observe::Events;
pub use phase::{Phase, PhaseFuture, phase};
pub use reply::{Reply, Transfer};
pub use run_config::{RunConfig, Tracing};
pub use runner::{Companion, Lookup, Runner, Turn, TurnHandle};
pub use schema::Schema;
pub use scope::Scope;
pub use settings::{Effort, ModelSettings, ToolChoice};
pub use spawn::{Task, spawn, standalone};

/// A session's metadata. It is never sent to a model.
pub type Metadata = serde_json::Map<String, serde_json::Value>;
