//! The runtime alone: phases and snapshots on the memory store.

use anyhow::Result;
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

use super::instant::{QUESTION, clerk};
use super::{growth_row, heading, usage};

pub(super) async fn run() -> Result<()> {
    heading(&["CPU µs for a turn", "usual", "tenfold", "growth"]);
    growth_row(
        "five phases that see 100 / 1,000 turns",
        [phases(100).await?, phases(1000).await?],
    );
    growth_row(
        "100 / 1,000 snapshot calls at once",
        [snapshots(100).await?, snapshots(1000).await?],
    );
    for (name, has_id) in [
        ("100 / 1,000 calls in one conversation", false),
        ("the same, with an id", true),
    ] {
        growth_row(
            name,
            [
                conversation(100, has_id).await?,
                conversation(1000, has_id).await?,
            ],
        );
    }
    growth_row(
        "summarising an import of 1,000 / 10,000 turns in a window of 4,000",
        [backlog(1000).await?, backlog(10_000).await?],
    );
    Ok(())
}

async fn phases(window: u32) -> Result<f64> {
    let flow = async |clerk: Agent, mut text| {
        for label in ["Sort", "Research", "Draft", "Review"] {
            text = phase(label, clerk.call(text)).await?;
        }
        phase("Answer", clerk.call(text)).persist().await
    };
    cost(Runner::flow_with(clerk()?, flow), window).await
}

async fn snapshots(calls: usize) -> Result<f64> {
    let flow = move |clerk: Agent, message: String| async move {
        try_join_all((0..calls).map(|_| clerk.call(&message).snapshot())).await?;
        clerk.call(message).await
    };
    cost(Runner::flow_with(clerk()?, flow), 40).await
}

async fn conversation(calls: usize, has_id: bool) -> Result<f64> {
    let flow = move |clerk: Agent, message: String| async move {
        for _ in 0..calls {
            clerk.call(&message).await?;
        }
        Ok(())
    };
    let runner = Runner::flow_with(clerk()?, move |clerk, message| {
        phase("Talk", flow(clerk, message))
    });
    let turn = async || {
        let mut turn = runner.run("session", QUESTION);
        if has_id {
            turn = turn.id(fastrand::u64(..).to_string());
        }
        Ok(turn.await.map(drop)?)
    };
    usage::thread_micros(turn).await
}

async fn backlog(turns: usize) -> Result<f64> {
    let turn = async || {
        let engine =
            ScriptedEngine::from_fn(|_| Step::text("<summary>They asked about parcels.</summary>"));
        let clerk = agent("Clerk")
            .engine(engine)
            .compaction(Compaction::new().window(4000));
        let runner = Runner::agent(&clerk.build()?);
        let exchange = || [Item::user(QUESTION.repeat(50)), Item::assistant("Soon.")];
        runner
            .import("session", (0..turns).flat_map(|_| exchange()))
            .await?;
        Ok(runner.run("session", QUESTION).await.map(drop)?)
    };
    usage::thread_micros(turn).await
}

/// Of a turn whose window is full.
async fn cost(runner: Runner, window: u32) -> Result<f64> {
    let runner = runner.history_window(window);
    let turn = async || Ok(runner.run("session", QUESTION).await.map(drop)?);
    for _ in 0..window {
        turn().await?;
    }
    usage::thread_micros(turn).await
}
