//! Tools from typed functions and closures, and agents as tools.
//!
//! ```
//! use callspec_core::tool::{Tool, ToolError};
//! use callspec_tools::tool;
//!
//! /// Look up an order by its id.
//! #[tool(crate = callspec_tools)]
//! async fn order_status(id: u64) -> Result<String, ToolError> {
//!     if id == 7 { Ok("shipped".into()) } else { Err(ToolError::for_model("There is no such order.")) }
//! }
//!
//! assert_eq!(order_status().definition().description, "Look up an order by its id.");
//! ```

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
mod agent;
mod function;
mod output;

pub use agent::AsTool;
pub use callspec_macros::{data, tool};
pub use function::FunctionTool;
pub use output::IntoToolOutput;
