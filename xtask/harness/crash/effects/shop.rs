//! A bank, and a model that has it pay order after order. The bank prints `paid SESSION ORDER` at
//! the moment that money moves, and those lines are the ledger.

use std::collections::BTreeSet;
use std::time::Duration;

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

const RECEIPT: &str = "paid";
const NOTE: &str = "[Record from the application";
const NOT_RUN: &str = "result: Not run: the turn ended first";

#[data]
struct Order {
    order: u32,
}

/// Pay an order.
#[tool]
async fn pay(order: u32, scope: &Scope) -> &'static str {
    tokio::time::sleep(jitter(4)).await;
    println!("paid {} {order}", scope.session_id().unwrap_or_default());
    tokio::time::sleep(jitter(20)).await;
    RECEIPT
}

pub(super) fn jitter(most_millis: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..most_millis))
}

/// With `is_unrecorded` the payments pass for read-only, so nothing of them outlives a rollback.
pub(super) fn clerk(reads_notes: bool, is_unrecorded: bool) -> Result<Agent> {
    let engine = ScriptedEngine::from_fn(move |sent| {
        let step = if fastrand::u32(..12) == 0 {
            Step::fail("overloaded")
        } else if sent.tool_result() == Some(RECEIPT) {
            Step::text("Done.")
        } else {
            let known = known_orders(&sent.transcript(), reads_notes);
            let next = (1..).find(|order| !known.contains(order));
            Step::call("pay", json!({ "order": next }))
        };
        step.after(jitter(6))
    });
    let tool = pay().needs_approval_if(|Order { order }| order.is_multiple_of(3));
    let tool = if is_unrecorded {
        tool.read_only()
    } else {
        tool
    };
    agent("Clerk").engine(engine).tool(tool).build()
}

/// The orders of which a conversation says that they were paid, or may have been.
pub(super) fn known_orders(transcript: &[String], reads_notes: bool) -> BTreeSet<u32> {
    let mut known = BTreeSet::new();
    for (index, line) in transcript.iter().enumerate() {
        let result = transcript.get(index + 1);
        let is_answered_call =
            line.starts_with("call:") && result.is_some_and(|it| !it.starts_with(NOT_RUN));
        if is_answered_call || reads_notes && line.contains(NOTE) {
            let numbers = line.split(r#"{"order":"#).skip(1);
            known.extend(numbers.filter_map(|rest| rest.split('}').next()?.parse::<u32>().ok()));
        }
    }
    known
}
