//! Reads orders out of 2,000 mails, on two Temporal workers. `cargo xtask batch` starts all that it
//! needs.
//!
//! Each mail is one turn with an id. If the program is run again on the same database, no mail that
//! is done is paid for twice.

mod report;
mod sample;

use std::process::{ExitCode, Stdio};

use callspec::prelude::*;
use callspec_examples::{ModelOptions, open_store};
use callspec_temporal::{Fleet, Status};
use clap::Parser;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use report::Report;
use tokio::process::{Child, Command};

/// Enough to keep the workers busy.
const MAILS_UNDER_WAY: usize = 100;

#[derive(Parser)]
struct Options {
    /// Without a model, a script plays one
    #[command(flatten)]
    model: ModelOptions,
    /// Temporal's address
    #[arg(long, default_value = "http://localhost:7233")]
    temporal: String,
    /// An SQLite path or a Postgres URL
    #[arg(long, value_name = "PATH_OR_URL", default_value = "batch.db")]
    db: String,
    /// How many mails
    #[arg(long, default_value_t = 2000)]
    count: u64,
    /// How many all workers together start in a second
    #[arg(long, default_value_t = 50.0)]
    rate: f64,
    /// Be a worker, until the input ends
    #[arg(long)]
    worker: bool,
}

#[data]
struct Order {
    /// In the singular.
    product: String,
    quantity: u32,
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(run(Options::parse())).await
}

async fn run(options: Options) -> Result<()> {
    let script = sample::provider();
    let clerk = match options.model.model {
        Some(_) => options.model.agent("Clerk"),
        None => sample::agent_on(&script),
    };
    let clerk = clerk
        .instructions("Write down the order.")
        .output::<Order>()
        .build()?;
    let runner = Runner::agent(&clerk).store(open_store(Some(&options.db)).await?);
    let fleet = Fleet::connect(&options.temporal, "orders", runner).await?;
    if options.worker {
        let worker = fleet.worker().turns_per_second(options.rate);
        return worker.run_until(end_of_input()).await;
    }

    let workers = [start_worker()?, start_worker()?];
    let report = extract_all(&fleet, options.count).await?;
    print!("{report}");
    for mut worker in workers {
        // This closes its input.
        worker.wait().await?;
    }
    Ok(())
}

async fn extract_all(fleet: &Fleet<Order>, count: u64) -> Result<Report> {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} mails, {eta} left");
    let progress = ProgressBar::new(count).with_style(style.map_err(Error::other)?);
    let mut results = stream::iter(1..=count)
        .map(async |number| (number, extract(fleet, number).await))
        .buffer_unordered(MAILS_UNDER_WAY);
    let mut report = Report::default();
    while let Some((number, status)) = results.next().await {
        report.add(number, status?);
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(report)
}

async fn extract(fleet: &Fleet<Order>, number: u64) -> Result<Status<Order>> {
    let turn = fleet.submit(format!("mail-{number}"), sample::mail(number));
    turn.id("extraction").await?.wait().await
}

/// In real use, workers are processes on other machines.
fn start_worker() -> Result<Child> {
    let mut worker = Command::new(std::env::current_exe()?);
    worker.args(std::env::args_os().skip(1)).arg("--worker");
    Ok(worker.stdin(Stdio::piped()).spawn()?)
}

async fn end_of_input() {
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
}
