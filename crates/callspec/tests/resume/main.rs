//! Turns that are run again by their id, and turns that pause.

mod approvals;
mod carried_over;
#[path = "../common/mod.rs"]
mod common;
mod interruptions;
mod layers;
mod ordering;
mod questions;
mod replays;

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use callspec::{Pending, Turn};
use common::*;

#[data]
struct Payment {
    euros: u32,
}

/// A tool that logs its amount and key, and takes as many milliseconds. It fails the first time
/// that it is given 13.
fn pay(log: &Log<(u32, String)>) -> FunctionTool {
    let log = log.clone();
    FunctionTool::new("pay", "Pay.", move |Payment { euros }| {
        let is_unlucky = euros == 13 && log.all().is_empty();
        log.push((euros, Scope::current().idempotency_key().unwrap()));
        async move {
            tokio::time::sleep(millis(euros.into())).await;
            if is_unlucky {
                Err("the bank is down".into())
            } else {
                Ok(format!("paid {euros}"))
            }
        }
    })
}

fn amounts(log: &Log<(u32, String)>) -> Vec<u32> {
    log.all().into_iter().map(|(euros, _)| euros).collect()
}

/// An agent that pays each number in its prompt, and answers with the results.
fn payer(tool: FunctionTool) -> (Agent, ScriptedEngine) {
    let engine = ScriptedEngine::from_fn(|sent| match sent.tool_result() {
        Some(_) => Step::text(
            Vec::from_iter(
                sent.history
                    .last()
                    .unwrap()
                    .tool_results()
                    .map(|r| &*r.text),
            )
            .join(", "),
        ),
        None => sent
            .prompt()
            .split(' ')
            .fold(Step::text(""), |step, euros| {
                step.and_call("pay", format!(r#"{{"euros":{euros}}}"#))
            }),
    });
    (
        agent("Payer")
            .engine(engine.clone())
            .tool(tool)
            .build()
            .unwrap(),
        engine,
    )
}

async fn waiting<T: Send + std::fmt::Debug + 'static>(turn: Turn<T>) -> Vec<Pending> {
    match turn.or_pause().await.unwrap() {
        Progress::Paused(pause) => pause.waiting,
        done => panic!("it did not pause: {done:?}"),
    }
}
