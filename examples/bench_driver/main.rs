//! callspec under the benchmark's driver contract, through the facade with default settings:
//! `bench_driver WORKLOAD BASE_URL TURNS CONCURRENCY`.

mod tools;

use std::ops::AddAssign;
use std::process::ExitCode;
use std::sync::Arc;

use callspec::prelude::*;

const INSTRUCTIONS: &str = "You are a careful assistant for a small online shop. Use a tool when one fits, and answer briefly.";
const TURNS_PER_CONVERSATION: u64 = 20;
const UNSUPPORTED: u8 = 64;

enum Workload {
    Answer(Agent, History),
    Stream(Agent),
    Converse(Runner),
}

#[derive(Default)]
struct Tally {
    turns: u64,
    pieces: u64,
    sum: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let Ok([_, name, base_url, turns, concurrency]) =
        <[String; 5]>::try_from(Vec::from_iter(std::env::args()))
    else {
        anyhow::bail!("usage: bench_driver WORKLOAD BASE_URL TURNS CONCURRENCY");
    };
    let (turns, concurrency): (u64, u64) = (turns.parse()?, concurrency.parse()?);
    let plain = agent("Shop")
        .instructions(INSTRUCTIONS)
        .model(format!("bench-{name}"))
        .base_url(base_url)
        .api_key("bench");
    let equipped = plain.clone().tools(tools::all()).build()?;
    let workload = Arc::new(match name.as_str() {
        "tool" => Workload::Answer(equipped, History::new()),
        "history" => Workload::Answer(equipped, (0..200).map(earlier_message).collect()),
        "stream" | "hold" => Workload::Stream(plain.build()?),
        "sqlite" => {
            eprintln!(
                "note: journal_mode=wal synchronous=FULL; a lease and a fenced commit each turn"
            );
            Workload::Converse(
                Runner::agent(&equipped)
                    .store(SqliteStore::open(std::env::var("BENCH_DB")?).await?),
            )
        }
        _ => return Ok(UNSUPPORTED.into()),
    });

    let mut total = workload.turn(0).await?;
    // A worker takes whole conversations.
    let block = if name == "sqlite" {
        TURNS_PER_CONVERSATION
    } else {
        1
    };
    let start = |worker| {
        let workload = workload.clone();
        let blocks = (worker..turns / block).step_by(concurrency as usize);
        callspec::spawn(async move {
            let mut tally = Tally::default();
            for turn in blocks.flat_map(|b| b * block + 1..=(b + 1) * block) {
                tally += workload.turn(turn).await?;
            }
            Ok(tally)
        })
    };
    for worker in Vec::from_iter((0..concurrency.min(turns)).map(start)) {
        total += worker.await?;
    }
    println!(
        "turns={} pieces={} sum={}",
        total.turns, total.pieces, total.sum
    );
    Ok(ExitCode::SUCCESS)
}

impl Workload {
    async fn turn(&self, turn: u64) -> Result<Tally> {
        let prompt = format!("Turn {turn}: please work out the total of my last two orders.");
        let mut tally = Tally {
            turns: 1,
            ..Tally::default()
        };
        match self {
            Workload::Answer(agent, history) => {
                tally.piece(&agent.call(prompt).history(history).await?)
            }
            Workload::Converse(runner) => {
                tally.piece(
                    &runner
                        .run(turn.div_ceil(TURNS_PER_CONVERSATION).to_string(), prompt)
                        .await?
                        .output,
                );
            }
            Workload::Stream(agent) => {
                let mut events = agent.call(prompt).stream().events();
                while let Some(event) = events.next().await {
                    if let EventKind::TextDelta { text, .. } = event.kind {
                        tally.piece(&text);
                    }
                }
                events.finish().await?;
            }
        }
        Ok(tally)
    }
}

fn earlier_message(number: usize) -> Item {
    let line = "The parcel for the café left the depot on Monday, marked \"fragile\", and should arrive in two days.\n";
    let text = format!("[{number:03}] {}end", line.repeat(5));
    if number.is_multiple_of(2) {
        Item::user(text)
    } else {
        Item::assistant(text)
    }
}

impl Tally {
    fn piece(&mut self, text: &str) {
        self.pieces += 1;
        self.sum += self.pieces * text.bytes().map(u64::from).sum::<u64>();
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            turns: self.turns + other.turns,
            pieces: self.pieces + other.pieces,
            sum: self.sum + other.sum,
        };
    }
}
