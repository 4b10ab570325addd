//! What the nodes of a callspec mesh and its control plane agree on, beyond AgentField's
//! protocol: headers, limits and names.
//!
//! ```
//! use callspec_mesh_protocol::is_name;
//!
//! assert!(is_name("triage"));
//! assert!(!is_name("triage.sort"));
//! ```

use std::time::Duration;

/// The header that carries the caller's DID. Unlike `X-Caller-DID`, which AgentField's plane
/// refuses without a signature, it does not claim that anyone has checked.
pub const DID_LABEL: &str = "x-unverified-caller-did";
/// The header that says how many executions are above this one.
pub const DEPTH: &str = "x-execution-depth";
/// The header that says how many milliseconds the execution has left.
pub const TIMEOUT: &str = "x-timeout-ms";
/// The header that tells the plane that it need not look the idempotency key up.
pub const FIRST_ATTEMPT: &str = "x-first-attempt";
/// The header that marks the outcome of a call that had ended before it was submitted again.
pub const REPLAYED: &str = "idempotent-replayed";

/// How deep calls may be nested.
pub const MAX_DEPTH: u32 = 32;
/// The longest that a call may take.
pub const MAX_TIMEOUT: Duration = Duration::from_hours(24);
/// The most bytes in a request's body, and in a node's reply.
pub const MAX_BODY_BYTES: usize = 8 << 20;
/// The most bytes in an id. It keeps the ids of a batch within what Postgres can announce at once.
pub const MAX_ID_BYTES: usize = 120;

/// Whether `id` can name a run or an execution. Ids go into URLs and headers, so they are kept to
/// what needs no escaping there.
pub fn is_id(id: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-:.@".contains(&byte);
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(is_legal) && !id.starts_with('.')
}

/// Whether `name` can name a node or a function.
pub fn is_name(name: &str) -> bool {
    is_id(name) && !name.contains('.')
}
