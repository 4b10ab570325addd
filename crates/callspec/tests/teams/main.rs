//! Handoffs, guardrails, hooks, budgets, traces and MCP.

mod budgets;
#[path = "../common/mod.rs"]
mod common;
mod guardrails;
mod handoffs;
mod hooks;
mod layers;
mod mcp;
mod tool_layers;
mod tool_use;
mod traces;

use callspec::AgentBuilder;
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

/// Starts agents that share one script.
fn cast(steps: impl IntoIterator<Item = Step>) -> (impl Fn(&str) -> AgentBuilder, ScriptedEngine) {
    let engine = ScriptedEngine::new(steps);
    let shared = engine.clone();
    (
        move |name: &str| {
            agent(name)
                .instructions(format!("Secret brief of {name}"))
                .engine(shared.clone())
        },
        engine,
    )
}

fn transfer(to: &str) -> Step {
    Step::call(&format!("transfer_to_{to}"), "{}")
}

/// A tool that logs its name, waits 10 ms and answers with its name.
fn logging(name: &'static str, log: &common::Log<String>) -> FunctionTool {
    #[data]
    struct Nothing {}
    let log = log.clone();
    FunctionTool::new(name, "Do it.", move |Nothing {}| {
        log.push(name.to_owned());
        async move {
            tokio::time::sleep(common::millis(10)).await;
            Ok(name)
        }
    })
}
