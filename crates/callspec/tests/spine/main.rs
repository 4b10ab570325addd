//! Agents, calls, phases, tools, events and turns, on the scripted engine.

mod agents;
mod attachments;
mod calls;
#[path = "../common/mod.rs"]
mod common;
mod companions;
mod events;
mod flows;
mod phases;
mod scope_model;
mod shortcuts;
mod stopping;
mod tasks;
mod tools;
mod turns;
mod validation;
