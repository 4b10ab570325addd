//! The contracts and the agent loop of callspec: no HTTP, no SQL and no runner.
//!
//! Applications depend on the `callspec` facade. Depend on this crate to write an
//! [`Engine`](engine::Engine), a [`Tool`](tool::Tool), a [`Layer`](layer::Layer) or a
//! [`SessionStore`](store::SessionStore); it follows semver for that reason.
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

// The contracts. They import nothing from the groups below.
mod budget;
mod checkpoint;
mod effect;
mod encodings;
pub mod engine;
pub mod error;
mod event;
mod history;
mod hosted;
mod item;
mod media;
mod note;
mod pause;
mod prefix_cache;
mod prices;
mod reply;
mod schema;
mod settings;
mod size;
pub mod store;
mod summary;
mod tool_definition;
mod turn_context;
mod usage;

// What a call runs in, and what can be plugged into it.
mod connection;
mod guardrail;
mod hook;
pub mod layer;
mod observe;
mod run_config;
mod scope;
pub mod tool;
mod trace;

// What flows are made of.
mod agent;
mod blocking;
mod call;
mod join;
mod phase;
mod question;
mod spawn;
mod step;
mod turn_scope;
mod waker_id;

pub use agent::{Agent, AgentBuilder};
pub use blocking::{block_on, is_in_blocking_call};
pub use budget::Budget;
pub use call::Call;
pub use effect::{Effect, EffectKind, EffectOutcome};
pub use error::{Error, Result};
pub use event::{Event, EventKind, Id, Omission, Outcome};
pub use futures_util::future::BoxFuture;
pub use guardrail::{Guardrail, Verdict};
pub use history::History;
pub use hook::Hook;
pub use hosted::{Citation, HostedCall, HostedTool};
pub use item::{Item, Opaque, Origin, Part, Role, ToolCall, ToolResult};
pub use join::try_join_all;
pub use media::{Media, MediaSource};
pub use note::EffectNote;
pub use observe::Events;
pub use pause::{DecisionKind, DecisionRecord, Need, Pause, Pending};
pub use phase::{Phase, PhaseFuture, phase};
pub use prices::Prices;
pub use question::{Question, ask};
pub use reply::{Reply, Transfer};
pub use run_config::{RunConfig, Tracing};
pub use schema::Schema;
pub use scope::Scope;
pub use settings::{Effort, ModelSettings, ToolChoice};
pub use spawn::{Task, spawn, standalone};
pub use step::{FlowStep, step};
pub use summary::Summary;
pub use usage::{Usage, UsageBreakdown};

/// How calls reach the turn around them. Only a runner needs this module.
///
/// A runner implements [`TurnContext`](turn::TurnContext), gives it to
/// [`TurnSetup::start`](turn::TurnSetup::start), and runs the flow in the scope that this returns.
pub mod turn {
    pub use crate::checkpoint::Checkpoints;
    pub use crate::error::id::{ErrorId, watch_missed_downcasts};
    pub use crate::error::recorded::RecordedError;
    pub use crate::observe::when_woken;
    pub use crate::prefix_cache::PrefixCache;
    pub use crate::size::Measurement;
    pub use crate::turn_context::{
        Clearance, Ending, FitCheck, Operation, OperationKind, Output, Start, ToolWork, Work,
    };
    pub use crate::turn_context::{
        FinishedCall, NOT_FINISHED, NOT_RUN, Notice, PartialAnswer, Section, Status, Steering,
        SteeringSource, TurnContext, TurnInfo, Update,
    };
    pub use crate::turn_scope::{TurnScope, TurnSetup, UsageMeter, current, report_decision};
}

/// A session's metadata. It is never sent to a model.
pub type Metadata = serde_json::Map<String, serde_json::Value>;
