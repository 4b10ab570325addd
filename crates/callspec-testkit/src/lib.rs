//! For testing agents, engines and stores without a provider.
//!
//! ```
//! use callspec_core::AgentBuilder;
//! use callspec_testkit::{ScriptedEngine, Step};
//!
//! let engine = ScriptedEngine::new([Step::text("Paris.")]);
//! let agent = AgentBuilder::new("Guide")
//!     .instructions("Be brief.")
//!     .engine(engine.clone())
//!     .build()?;
//!
//! assert_eq!(agent.call("The capital of France?").blocking()?, "Paris.");
//! assert_eq!(engine.sent()[0].transcript(), ["user: The capital of France?"]);
//! # Ok::<(), callspec_core::Error>(())
//! ```

pub mod conformance;
mod mock;
mod replay;
mod scripted;

pub use mock::{MockProvider, MockRequest, MockResponse};
pub use replay::{Difference, Replay};
pub use scripted::{ScriptedEngine, Sent, Step, transcript};

/// The value of `variable`, which says where a service for a test is. If it is not set, the test
/// should return: this says that it is skipped.
///
/// # Panics
/// If it is not set and `CI` is, since nothing may be skipped there.
#[track_caller]
pub fn service(variable: &str) -> Option<String> {
    use std::io::Write;
    let value = std::env::var(variable).ok();
    if value.is_none() {
        assert!(
            std::env::var_os("CI").is_none(),
            "{variable} is not set, and no test may be skipped in CI"
        );
        // Not `eprintln!`, which the test harness hides for a test that passes.
        let _ = writeln!(
            std::io::stderr(),
            "SKIPPED {}: {variable} is not set",
            std::panic::Location::caller()
        );
    }
    value
}
