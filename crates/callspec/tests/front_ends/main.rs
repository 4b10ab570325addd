//! The AI SDK and AG-UI over real sockets. `cargo xtask acceptance` drives their own clients.

mod ag_ui;
mod ai_sdk;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod connections;
mod events;
mod safety;

use callspec::Value;
use callspec::ai_sdk::{AiSdk, Answer, Parts, session_id};
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use client::*;
use common::*;

fn user(request: &Parts) -> Option<String> {
    Some(request.headers.get("x-user")?.to_str().ok()?.to_owned())
}

/// Pay money back.
#[tool]
async fn refund(scope: &Scope, euros: u32) -> String {
    scope.progress("Asking the bank");
    format!("paid {euros} from account SECRET")
}

/// What the model remembers of the thread.
async fn remembered<T>(runner: &Runner<T>) -> Vec<String> {
    stored_in(runner, &session_id("ana", "t")).await
}
