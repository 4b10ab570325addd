//! Keeps a record of each turn in its session: the tree of its phases, calls, requests and tools,
//! whether it commits or not.
//!
//! ```
//! use callspec::prelude::*;
//! use callspec::record::Records;
//! # use callspec::testkit::{ScriptedEngine, Step};
//! # let clerk = agent("Clerk").engine(ScriptedEngine::new([Step::fail("overloaded")])).build()?;
//!
//! let store = MemoryStore::new();
//! let runner = Runner::agent(&clerk).store(store.clone()).observer(Recorder::new());
//! # callspec::block_on(async move {
//! runner.run("chat-7", "Where is my parcel?").await.unwrap_err();
//!
//! let turns = Records::new(&store, "chat-7").turns().await?;
//! assert!(matches!(turns[0].outcome, Some(Outcome::Failed(_))));
//! # Ok(()) })?;
//! # Ok::<(), Error>(())
//! ```
//!
//! # How it works
//!
//! For each run of a turn, a tracer makes [`Span`]s of its events and of what passes its innermost
//! layer. A task of its own encodes them and writes them to three logs of the session: one of
//! [`RecordedTurn`]s, one of each turn's spans, and one of content. Content is named by its digest, so
//! what many requests share is stored once.
//!
//! # What must stay true
//!
//! - Nothing here can fail a turn, or bring back a session that was deleted or moved.
//! - Whatever a stored span or piece of content refers to is stored too. Every write expects the
//!   version at which that was checked.
//! - Every text has been redacted before it gets a name.

mod content;
mod encoder;
mod format;
mod reader;
mod recorder;
mod recording;
mod redact;
mod retention;
mod sessions;
mod tracer;
mod writer;

pub use format::{Details, RecordedTurn, Span, SpanKind, Spending};
pub use reader::Records;
pub use recorder::Recorder;
pub use recording::{RecordedRun, Recording};
pub use redact::Redaction;
pub use retention::remove_expired;
pub use sessions::{SessionPages, read_logs, turns_of};
