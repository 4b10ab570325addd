//! Turns that run without their caller, and that any process can watch, steer and stop.
//!
//! # How it works
//!
//! The turn's [publisher] puts its events in a [feed], from which watchers in this process read. It
//! also writes them to the session, in [batches](batch). In another process a [mirror] reads those
//! into a feed of its own. The other way, steering messages, stops and word of a watcher go to the
//! session's [inbox]. Each side learns of the other's writes from a [poller].
//!
//! # What must stay true
//!
//! - An event has the same cursor in every process. Cursors only grow within a session.
//! - The last batch is part of the write that commits, pauses or fails the turn.
//! - A write to the inbox expects the version at which the turn was seen running, and the turn's
//!   last write expects the version at which it saw the inbox. So a steering message is either
//!   refused, or taken, or reported as missed.
//! - Nothing that a turn does waits for a watcher.

mod batch;
mod cleanup;
mod control;
mod feed;
mod hub;
mod inbox;
mod log;
mod mirror;
mod offsets;
mod poller;
mod publisher;
mod watch;

pub(crate) use batch::{remove_events, was_published};
pub use control::Control;
pub(crate) use hub::Hub;
pub(crate) use inbox::withdraw_stop;
pub(crate) use publisher::{Publication, Publisher, PublisherSetup};
pub use watch::{Watch, Watched};
