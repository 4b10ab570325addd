//! The recorder, and replaying what it has recorded.

#[path = "../common/mod.rs"]
mod common;
mod keeping;
mod replay;
mod secrets;
mod tree;

use callspec::prelude::*;
use callspec::record::{Details, RecordedTurn, Recording, Records, SpanKind};
use callspec::testkit::{ScriptedEngine, Step, transcript};
use common::mock::{add, adding};
use common::*;

/// Pay money back.
#[tool]
async fn refund(euros: u32) -> String {
    format!("paid {euros}")
}

fn records<T>(runner: &Runner<T>) -> Records<'_> {
    Records::new(&**runner.session_store().unwrap(), "s")
}

async fn newest<T>(runner: &Runner<T>) -> Result<RecordedTurn> {
    Ok(records(runner)
        .turns()
        .await?
        .pop()
        .expect("no turn is on record"))
}

/// The id of the first thing that the paused turn waits for.
async fn first_waiting<T>(runner: &Runner<T>) -> Result<String> {
    let mut pause = runner.paused("s").await?.expect("no turn is paused");
    Ok(pause.waiting.remove(0).id)
}

async fn export<T>(runner: &Runner<T>) -> Result<Recording> {
    records(runner).export(&newest(runner).await?.id).await
}

/// The details of each span of this kind in the newest run.
async fn details_of<T>(runner: &Runner<T>, kind: SpanKind) -> Result<Vec<Details>> {
    let spans = export(runner)
        .await?
        .runs()?
        .pop()
        .unwrap()
        .spans
        .into_iter();
    Ok(spans
        .filter(|(span, _)| span.kind == kind)
        .map(|(_, details)| details)
        .collect())
}

/// All that the recorder has stored in the session.
async fn stored_text<T>(runner: &Runner<T>) -> Result<String> {
    let store = runner.session_store().unwrap();
    let mut text = String::new();
    for log in store.logs("s").await? {
        if log.starts_with("record.") {
            text.extend(
                store
                    .read_all("s", &log)
                    .await?
                    .into_iter()
                    .map(|entry| entry.data),
            );
        }
    }
    Ok(text)
}
