//! Tools and steps that change the world, in turns that do not commit.

#[path = "../common/mod.rs"]
mod common;
mod crossings;
mod everyday;
mod failures;
mod grace;
mod notes;
mod pauses;
mod phase_data;
mod repeats;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use callspec::Pause;
use callspec::prelude::*;
use callspec::store::{Change, HISTORY, Write};
use callspec::testkit::{ScriptedEngine, Step};
use common::*;

#[data]
struct Payment {
    euros: u32,
}

/// A bank, and a model that pays what it is asked to whatever any note says.
#[derive(Clone)]
struct Shop {
    /// `debit 5` and `credit 5`, for a payment of 5 euros.
    ledger: Log<String>,
    keys: Log<String>,
    engine: ScriptedEngine,
    is_down: Arc<AtomicBool>,
}

impl Shop {
    /// The model pays each number in its prompt and answers with the results. With `insist` in the
    /// prompt it calls again if it is told that the tool has not run.
    fn new() -> Self {
        let is_down = Arc::new(AtomicBool::new(false));
        let outage = is_down.clone();
        let engine = ScriptedEngine::from_fn(move |sent| {
            let prompt = sent.prompt();
            let results: Vec<_> = sent
                .history
                .last()
                .unwrap()
                .tool_results()
                .map(|it| &*it.text)
                .collect();
            let insists =
                prompt.contains("insist") && results.iter().any(|it| it.contains("Not run"));
            if !results.is_empty() && !insists {
                return match outage.load(SeqCst) {
                    true => Step::fail("overloaded"),
                    false => Step::text(results.join(", ")),
                };
            }
            let amounts = prompt
                .split(' ')
                .filter_map(|word| word.parse::<u32>().ok());
            amounts.fold(Step::text("On it."), |step, euros| {
                step.and_call("pay", json!({ "euros": euros }))
            })
        });
        Self {
            ledger: Log::new(),
            keys: Log::new(),
            engine,
            is_down,
        }
    }

    /// While it is down, the model fails on any tool's result.
    fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, SeqCst);
    }

    /// It takes as many milliseconds as it is euros.
    async fn transfer(&self, euros: u32) -> String {
        self.keys.push(Scope::current().idempotency_key().unwrap());
        self.ledger.push(format!("debit {euros}"));
        tokio::time::sleep(millis(euros.into())).await;
        self.ledger.push(format!("credit {euros}"));
        format!("paid {euros}")
    }

    fn pay(&self) -> FunctionTool {
        let shop = self.clone();
        FunctionTool::new("pay", "Pay.", move |Payment { euros }| {
            let shop = shop.clone();
            async move { Ok(shop.transfer(euros).await) }
        })
    }

    fn clerk(&self, tool: FunctionTool) -> AgentBuilder {
        agent("Clerk").engine(self.engine.clone()).tool(tool)
    }

    fn runner(&self) -> Runner {
        Runner::agent(&self.clerk(self.pay()).build().unwrap())
    }

    /// Runs a turn that pays and then fails.
    async fn fail(&self, runner: &Runner, message: &str) {
        self.set_down(true);
        refusal(runner.run("s", message).await, "overloaded");
        self.set_down(false);
    }

    fn debits(&self) -> usize {
        self.keys.all().len()
    }

    /// The notes in the model's last request.
    fn notes(&self) -> Vec<String> {
        notes_in(&self.engine)
    }
}

fn notes_in(engine: &ScriptedEngine) -> Vec<String> {
    last_sent(engine)
        .into_iter()
        .filter(|line| line.starts_with("user: [Record"))
        .collect()
}

async fn rewind<T>(runner: &Runner<T>, turns: u32) {
    let cut = Change::Cut {
        log: HISTORY.into(),
        after: turns,
    };
    runner
        .session_store()
        .unwrap()
        .write(&Write::new("s", vec![cut]))
        .await
        .unwrap();
}

#[track_caller]
fn pause<T: std::fmt::Debug>(result: Result<T>) -> Pause {
    match result {
        Err(Error::Paused(pause)) => *pause,
        other => panic!("it did not pause: {other:?}"),
    }
}
