//! Runs a flow or an agent one turn at a time, each turn a transaction on its session.
//!
//! Applications get all of this from the `callspec` facade.
//!
//! ```
//! use callspec::prelude::*;
//! # use callspec::testkit::{ScriptedEngine, Step};
//! # let engine = ScriptedEngine::new([Step::text("Hello, Ana."), Step::text("You are Ana.")]);
//! # let agent = |name| agent(name).engine(engine.clone());
//!
//! let runner = Runner::agent(&agent("Clerk").build()?);
//! runner.run("chat-7", "I am Ana.").blocking()?;
//! let reply = runner.run("chat-7", "Who am I?").blocking()?;
//! assert_eq!(reply.output, "You are Ana.");
//! # Ok::<(), Error>(())
//! ```

// What users call.
mod companion;
mod conversation;
mod decision;
mod detached;
mod lookup;
mod observer;
mod runner;
mod turn;

// A running turn.
mod context;
mod digest;
mod effects;
mod grace;
mod journal;
mod pending_writes;
mod signals;
mod taken_steering;
mod tasks;

// Its session.
mod lease;
mod metadata;
mod queue;
mod session;
mod wait;

pub use companion::{Companion, MessageNotKept, discard_unfinished_turn};
pub use conversation::{Edit, Page, StoredTurn, rewind_changes};
pub use decision::{Decision, Progress};
pub use detached::{Control, Watch, Watched};
pub use lookup::{Lookup, WaitingSession};
pub use observer::{Observer, TurnStart};
pub use runner::Runner;
pub use signals::TurnHandle;
pub use turn::{Detached, Turn};
