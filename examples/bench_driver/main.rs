//! callspec under the benchmark's driver contract, through the facade with default settings:
//! `bench_driver WORKLOAD BASE_URL TURNS CONCURRENCY`.

#[path = "../../xtask/bench/drivers/contract.rs"]
mod contract;
mod tools;

use std::sync::Arc;

use callspec::Events;
use callspec::ai_sdk::AiSdk;
use callspec::prelude::*;
use contract::{Args, Checksum, HISTORY_LEN, INSTRUCTIONS, JOB_ROUNDS};

enum Workload {
    Answer(Agent, History),
    Stream(Agent),
    Converse(Runner),
}

fn main() -> Result<()> {
    let mut args = Args::parse(&[
        "tool", "stream", "history", "hold", "sqlite", "paced", "job", "browsers",
    ]);
    let is_server = args.workload == "browsers";
    if is_server {
        args.workload = "paced".into();
    }
    args.block_on(async {
        if is_server {
            return serve(&args).await;
        }
        let shared = Arc::new((Workload::new(&args).await?, args.clone()));
        let work = |turns| {
            let shared = shared.clone();
            callspec::standalone(async move {
                let (workload, args) = &*shared;
                let mut sum = Checksum::default();
                for turn in turns {
                    workload
                        .turn(args, turn, &mut sum)
                        .await
                        .expect("a turn has failed");
                }
                sum
            })
        };
        args.run(work).await;
        Ok(())
    })
}

fn shop(args: &Args) -> Result<Agent> {
    let tools = args.has_tools().then(tools::all);
    agent("Shop")
        .instructions(INSTRUCTIONS)
        .model(args.model())
        .base_url(&args.base_url)
        .api_key("bench")
        .tools(tools.into_iter().flatten())
        .build()
}

/// Prints its address, and serves until its input ends.
async fn serve(args: &Args) -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let end_of_input = tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin()));
    AiSdk::single_user(Runner::agent(&shop(args)?))
        .show_tools(|_| true)
        .shutdown_on(async { drop(end_of_input.await) })
        .serve_on(listener)
        .await
}

impl Workload {
    async fn new(args: &Args) -> Result<Self> {
        let shop = shop(args)?;
        Ok(match args.workload.as_str() {
            "tool" => Self::Answer(shop, History::new()),
            "history" => Self::Answer(shop, (0..HISTORY_LEN).map(earlier_message).collect()),
            "stream" | "hold" => Self::Stream(shop),
            "sqlite" => {
                eprintln!(
                    "note: journal_mode=wal synchronous=FULL; a lease and a fenced commit each turn"
                );
                let path = std::env::var("BENCH_DB").map_err(Error::other)?;
                Self::Converse(Runner::agent(&shop).store(SqliteStore::open(path).await?))
            }
            "job" => Self::Converse(Runner::agent(&shop).max_turns(JOB_ROUNDS as u32 + 1)),
            _ => Self::Converse(Runner::agent(&shop)),
        })
    }

    async fn turn(&self, args: &Args, turn: u64, sum: &mut Checksum) -> Result<()> {
        let prompt = contract::prompt(turn);
        sum.turns += 1;
        let answer = match self {
            Self::Answer(agent, history) => agent.call(prompt).history(history).await?,
            Self::Stream(agent) => return read(agent.call(prompt).stream().events(), sum).await,
            Self::Converse(runner) => {
                let session = args.conversation(turn).to_string();
                if args.streaming() {
                    let events = runner.run(session, prompt).events();
                    return read(events, sum).await;
                }
                runner.run(session, prompt).await?.output
            }
        };
        sum.piece(1, answer.as_bytes());
        Ok(())
    }
}

async fn read(mut events: Events, sum: &mut Checksum) -> Result<()> {
    let mut deltas = 0;
    while let Some(event) = events.next().await {
        if let EventKind::TextDelta { text, .. } = event.kind {
            deltas += 1;
            sum.piece(deltas, text.as_bytes());
        }
    }
    events.finish().await.map(drop)
}

fn earlier_message(number: usize) -> Item {
    let text = contract::history_text(number);
    if number.is_multiple_of(2) {
        Item::user(text)
    } else {
        Item::assistant(text)
    }
}
