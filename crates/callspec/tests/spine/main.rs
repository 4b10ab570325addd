//! Agents, calls, phases, tools, events and turns, on the scripted engine.

mod agents;
mod calls;
#[path = "../common/mod.rs"]
mod common;
mod events;
mod phases;
mod scope_model;
mod stopping;
mod tasks;
mod tools;
mod turns;
