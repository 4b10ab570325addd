//! ChatKit over real sockets. `cargo xtask acceptance` checks the wire format against the official
//! types.

mod agreement;
mod attachments;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod effects;
mod load;
mod mapping;
mod pausing;
mod released;
mod replays;
mod safety;
mod shutdown;
mod widgets;
