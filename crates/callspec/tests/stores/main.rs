//! The stores, and the runner's promises when a store or a process fails.

#[path = "../common/mod.rs"]
mod common;
mod conformance;
mod durability;
mod faults;
mod files;
mod formats;
mod moving;
mod postgres;
mod sharing;
mod silence;

use common::database::fresh_database;
use common::tampered;
