//! Conversations that outgrow their model.

mod attachments;
mod backlog;
#[path = "../common/mod.rs"]
mod common;
mod data;
mod dialects;
mod flows;
mod growing;
mod live;
mod model;
mod oversized;
mod resuming;
mod stored;
mod summaries;
mod wrapping_up;

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Sent, Step};
use common::*;
use model::*;

/// Sends the messages with these numbers, each with a fact and about 250 tokens.
async fn chat(runner: &Runner, numbers: std::ops::Range<u32>) -> Result<()> {
    for number in numbers {
        runner
            .run("s", format!("FACT-{number} {}", filler(250)))
            .await?;
    }
    Ok(())
}

/// As many turns as [`chat`] would make, for an import.
fn earlier_turns(count: u32) -> impl Iterator<Item = Item> {
    let message = |number| Item::user(format!("FACT-{number} {}", filler(250)));
    (0..count).flat_map(move |number| [message(number), Item::assistant("Noted.")])
}

/// The facts that the model finds when it is asked for them.
async fn recalled(runner: &Runner) -> Result<usize> {
    Ok(facts_in(&runner.run("s", "recall").await?.output).len())
}

async fn checkpoints(runner: &Runner) -> Vec<String> {
    let entries = runner.session_store().unwrap().read_all("s", "checkpoints");
    entries
        .await
        .unwrap()
        .into_iter()
        .map(|entry| entry.data)
        .collect()
}

fn count(events: &Log<Event>, kind: &str) -> usize {
    events.kinds().iter().filter(|it| *it == kind).count()
}
