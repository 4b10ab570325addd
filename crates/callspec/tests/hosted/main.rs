//! Today's hosted models: what they take, what they cost, and their own tools.

mod clouds;
#[path = "../common/mod.rs"]
mod common;
mod money;
mod own_tools;
mod replies;
mod reports;
mod rules;
mod table;

use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, Step};
use common::mock::{add, adding, last_body};
use common::mock::{named, on};
use serde_json::Value;

/// A whole reply of Anthropic's.
fn message(content: Value, stop_reason: &str, usage: Value) -> MockResponse {
    MockResponse::json(json!({ "content": content, "stop_reason": stop_reason, "usage": usage }))
}
