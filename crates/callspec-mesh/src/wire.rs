//! What nodes and `callspec-control` have to agree on. Not part of the API.

use std::time::Duration;

/// Unlike `X-Caller-DID`, which AgentField's plane refuses without a signature, it does not claim that anyone has checked.
pub const DID_LABEL: &str = "x-unverified-caller-did";
pub const DEPTH: &str = "x-execution-depth";
pub const TIMEOUT: &str = "x-timeout-ms";
/// Tells the plane that it need not look the idempotency key up.
pub const FIRST_ATTEMPT: &str = "x-first-attempt";
/// Marks the outcome of a call that had ended before it was submitted again.
pub const REPLAYED: &str = "idempotent-replayed";

pub const MAX_DEPTH: u32 = 32;
pub const MAX_TIMEOUT: Duration = Duration::from_hours(24);
/// Of a request's body, and of a node's reply.
pub const MAX_BODY_BYTES: usize = 8 << 20;
/// Also keeps the ids of a batch within what Postgres can announce at once.
pub const MAX_ID_BYTES: usize = 120;

/// Ids go into URLs and headers, so they are kept to what needs no escaping there.
pub fn is_id(id: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-:.@".contains(&byte);
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(is_legal) && !id.starts_with('.')
}

/// Whether it can name a node or a function.
pub fn is_name(name: &str) -> bool {
    is_id(name) && !name.contains('.')
}
