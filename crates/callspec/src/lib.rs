//! A framework for multi-agent LLM applications.
//!
//! A [`Call`] is a value that runs only when awaited. A [`phase`] keeps scratch work out of the
//! conversation. A [`Runner`] makes each turn one transaction on its store.
//!
//! ```
//! use callspec::prelude::*;
//! # use callspec::testkit::{ScriptedEngine, Step};
//! # let engine = ScriptedEngine::new([Step::text("Thursday, says the depot."), Step::text("On Thursday.")]);
//! # let agent = |name| agent(name).engine(engine.clone());
//!
//! let researcher = agent("Researcher").instructions("Find the facts.").model("gpt-5.2").build()?;
//! let writer = agent("Writer").instructions("Answer kindly.").model("claude-sonnet-5-6").build()?;
//!
//! let runner = Runner::flow_with((researcher, writer), async |(researcher, writer), message| {
//!     let notes = phase("Research", researcher.call(&message)).await?;
//!     let brief = format!("Question: {message}\nNotes: {notes}");
//!     phase("Answer", writer.call(brief).stream()).persist().await
//! });
//! assert_eq!(runner.run("user-123", "When will it arrive?").blocking()?.output, "On Thursday.");
//! # Ok::<(), Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `openai`, `anthropic`, `gemini` (default) | the engines; `openai` also covers the compatible servers |
//! | `anyhow` (default) | `?` on an `anyhow::Error`, and flows that return one, through `Runner::try_flow` |
//! | `sqlite`, `postgres` | the stores |
//! | `chatkit` | a runner as a ChatKit backend |
//! | `ai-sdk`, `ag-ui` | a runner as a backend for `useChat`, and as an AG-UI endpoint |
//! | `serve` | what those share, for a front end of your own |
//! | `mcp` | the tools of MCP servers |
//! | `mesh` | calls across services; the control plane is the crate `callspec-control` |
//! | `record` | a record of each turn, for the inspector and for replays |
//! | `testkit` | a scripted engine, a mock provider and the store conformance suite |

mod new_runner;
#[cfg(any(feature = "openai", feature = "anthropic", feature = "gemini"))]
mod resolve;

#[cfg(feature = "ag-ui")]
pub use callspec_ag_ui as ag_ui;
#[cfg(feature = "ai-sdk")]
pub use callspec_ai_sdk as ai_sdk;
#[cfg(feature = "chatkit")]
pub use callspec_chatkit as chatkit;
pub use callspec_context::Compaction;
pub use callspec_core::*;
#[cfg(any(feature = "openai", feature = "anthropic", feature = "gemini"))]
pub use callspec_dialect::models;
pub use callspec_handoffs::{Handoff, HandoffExt};
pub use callspec_runner::*;
#[cfg(feature = "serve")]
pub use callspec_serve as serve;

#[cfg(feature = "mesh")]
pub use callspec_mesh as mesh;
#[cfg(feature = "record")]
pub use callspec_record as record;
#[cfg(feature = "testkit")]
pub use callspec_testkit as testkit;
#[doc(hidden)]
pub use callspec_tools::__private;
pub use callspec_tools::{data, tool};
pub use new_runner::{FlowResult, NewRunner};
pub use serde_json::{Value, json};
pub use tokio::{join, try_join};

/// The engines, the contract that they keep, and wrappers over it.
pub mod engine {
    pub use callspec_core::engine::*;
    #[cfg(feature = "anthropic")]
    pub use callspec_engine_anthropic::AnthropicEngine;
    #[cfg(feature = "gemini")]
    pub use callspec_engine_gemini::GeminiEngine;
    #[cfg(feature = "openai")]
    pub use callspec_engine_openai::{ChatEngine, Quirks, ResponsesEngine};
}

/// How engines reach their providers.
#[cfg(any(feature = "openai", feature = "anthropic", feature = "gemini"))]
pub mod http {
    pub use callspec_dialect::{self as dialect, Cloud, Endpoint};
    pub use callspec_http::*;
    #[cfg(any(feature = "serve", feature = "mesh"))]
    pub use callspec_http_server as server;
}

/// The stores, and the contract that they keep.
pub mod store {
    pub use callspec_core::store::*;
    pub use callspec_store_memory::MemoryStore;
    #[cfg(feature = "postgres")]
    pub use callspec_store_postgres::{PgPool, PostgresStore};
    #[cfg(feature = "sqlite")]
    pub use callspec_store_sqlite::SqliteStore;
}

/// Tools from functions and agents, and the contract that they keep.
pub mod tool {
    pub use callspec_core::tool::*;
    #[cfg(feature = "mcp")]
    pub use callspec_mcp::{McpServer, McpTool};
    pub use callspec_tools::{AsTool, FunctionTool, IntoToolOutput};
}

/// What most programs need.
pub mod prelude {
    pub use callspec_tools::{data, tool};

    pub use crate::layer::Layered;
    #[cfg(feature = "record")]
    pub use crate::record::Recorder;
    #[cfg(feature = "postgres")]
    pub use crate::store::PostgresStore;
    #[cfg(feature = "sqlite")]
    pub use crate::store::SqliteStore;
    pub use crate::store::{MemoryStore, SessionStore, SessionStoreExt};
    #[cfg(feature = "mcp")]
    pub use crate::tool::McpServer;
    pub use crate::tool::{AfterTools, AsTool, FunctionTool, ToolError, ToolOutput};
    pub use crate::{
        Agent, AgentBuilder, Budget, Compaction, Decision, Effort, Error, Event, EventKind,
        Guardrail, Handoff, HandoffExt, History, Hook, HostedTool, Item, Media, ModelSettings,
        Need, NewRunner, Outcome, Progress, Reply, Result, RunConfig, Runner, Scope, ToolChoice,
        Verdict, agent, ask, json, phase, step, try_join, try_join_all,
    };
}

/// Starts an agent. Unless it is given an engine, `build()` finds one by its provider, base URL or
/// model name, in that order, and a key in the environment. The default model is
/// `gemini-3.5-flash-lite`. It has the default [`Compaction`].
pub fn agent(name: impl AsRef<str>) -> AgentBuilder {
    #[cfg(any(feature = "openai", feature = "anthropic", feature = "gemini"))]
    let resolve = resolve::resolve;
    #[cfg(not(any(feature = "openai", feature = "anthropic", feature = "gemini")))]
    let resolve = |_: &_| {
        Err(Error::Config(
            "enable callspec's `openai`, `anthropic` or `gemini` feature".into(),
        ))
    };
    let builder = AgentBuilder::new(name).resolver(std::sync::Arc::new(resolve));
    layer::Layered::compaction(builder, Compaction::new())
}
