//! Triage hands off to billing or technical support, and either hands back. Each message is one
//! turn, and whoever holds the conversation answers the next.

use std::process::ExitCode;

use callspec::prelude::*;
use callspec_examples::ModelOptions;
use callspec_examples::terminal::{print, print_activity};
use clap::Parser;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    model: ModelOptions,
    #[arg(default_values = ["Why is invoice 12 so high?", "Can I pay it next week?", "Also, my router keeps restarting."])]
    messages: Vec<String>,
}

/// Look up an invoice.
#[tool]
async fn invoice(number: u32) -> String {
    format!(
        "Invoice {number}: 30 euros for the line and 19 for a technician's visit, due in 14 days."
    )
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(desk(Options::parse())).await
}

async fn desk(Options { model, messages }: Options) -> Result<()> {
    let specialist = |name, job| {
        let back =
            Handoff::to_name("Triage").description("Hand back whatever is not your subject.");
        model.agent(name).instructions(job).handoff(back)
    };
    let billing = specialist("Billing", "Answer questions about invoices and payments.")
        .tool(invoice().read_only())
        .build()?;
    let technical = specialist("Technical", "Help with faulty devices and lines.").build()?;
    let triage = model
        .agent("Triage")
        .instructions("Hand the customer to the right team.");

    let runner = Runner::agent(&triage.handoff(&billing).handoff(&technical).build()?)
        .on_event(print_activity);
    for message in messages {
        print(&format!("> {message}\n"));
        let reply = runner.run("customer", message).await?;
        print(&format!(
            "{}: {}\n",
            reply.agent.as_deref().unwrap_or_default(),
            reply.output
        ));
    }
    Ok(())
}
