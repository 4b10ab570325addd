//! A turn that outlives its process: `refund_desk "Refund 80 euros for order 7"` pauses and exits,
//! and `refund_desk --approve ID` carries on. With no model named, it runs on a script.

use std::process::ExitCode;

use callspec::prelude::*;
use callspec_examples::terminal::{print, print_activity};
use callspec_examples::{ModelOptions, open_store, refunds};
use clap::Parser;

const SESSION: &str = "customer";

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    model: ModelOptions,
    /// An SQLite path or a Postgres URL
    #[arg(long, default_value = "refunds.db")]
    db: String,
    /// Allow what waits under this id
    #[arg(long, value_name = "ID")]
    approve: Vec<String>,
    /// Refuse what waits under this id
    #[arg(long, value_name = "ID")]
    reject: Vec<String>,
    /// What the model is told of a refusal
    #[arg(long, default_value = "")]
    reason: String,
    #[arg(required_unless_present_any = ["approve", "reject"], conflicts_with_all = ["approve", "reject"])]
    message: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(desk(Options::parse())).await
}

async fn desk(
    Options {
        model,
        db,
        approve,
        reject,
        reason,
        message,
    }: Options,
) -> Result<()> {
    let base = if model.model.is_some() {
        model.agent("Clerk")
    } else {
        agent("Clerk").engine(refunds::script())
    };
    let runner = Runner::agent(&refunds::clerk(base).build()?)
        .store(open_store(Some(&db)).await?)
        .on_event(print_activity);

    let decisions = approve
        .iter()
        .map(Decision::approve)
        .chain(reject.iter().map(|id| Decision::reject(id, &reason)));
    let turn = message.map_or_else(
        || runner.resume(SESSION, decisions),
        |message| runner.run(SESSION, message),
    );
    match turn.or_pause().await? {
        Progress::Done(reply) => print(&format!("{}\n", reply.output)),
        Progress::Paused(pause) => {
            pause.waiting.iter().for_each(|pending| {
                print(&format!("{}\n  --approve {}\n", pending.need, pending.id))
            });
        }
    }
    Ok(())
}
