//! OpenAI's two protocols: [`ResponsesEngine`] for its own models, and [`ChatEngine`] for Chat
//! Completions and the many servers that speak it.
//!
//! ```
//! use callspec_core::AgentBuilder;
//! use callspec_engine_openai::{ChatEngine, Quirks};
//! use callspec_dialect::Endpoint;
//!
//! let engine = ChatEngine::new(Endpoint::new("http://localhost:8080/v1"), Quirks::LLAMA_CPP)?;
//! let agent = AgentBuilder::new("Local").engine(engine).model("local").build()?;
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod chat;
mod responses;
mod wire;

pub use chat::{ChatEngine, Quirks};
pub use responses::ResponsesEngine;
