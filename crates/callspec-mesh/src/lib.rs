//! Calls across services. A [`Node`] serves typed functions and calls others by name, through a
//! control plane: `callspec-control`, whose wire protocol is AgentField's.
//!
//! ```no_run
//! use callspec_mesh::{Execution, Node};
//! use serde_json::{Value, json};
//!
//! # async fn run() -> callspec_core::Result<()> {
//! let node = Node::builder("triage")
//!     .reasoner("sort", async |execution: Execution, ticket: Value| {
//!         let mood: String = execution.call("sentiment.rate", &ticket).await?;
//!         execution.note(format!("The customer is {mood}."), ["triage"]);
//!         Ok(mood == "angry")
//!     })
//!     .start()
//!     .await?;
//! let is_urgent: bool = node.call("triage.sort", json!({ "text": "It broke again." })).await?;
//! node.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod call;
mod discovery;
mod error;
mod execution;
mod function;
mod graph;
mod member;
mod node;
mod plane;
mod positional;
mod registration;
mod reporter;
mod serve;

pub use call::MeshCall;
pub use discovery::MeshTool;
pub use error::MeshError;
pub use execution::Execution;
pub use function::Function;
pub use node::{Node, NodeBuilder};

/// Sorts by the time at which it was made, which keeps the plane's indexes compact.
fn new_key() -> String {
    uuid::Uuid::now_v7().simple().to_string()
}
