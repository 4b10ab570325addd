//! The demo flow in a terminal, saved in SQLite. `cargo xtask demo` runs this with a model that it
//! finds or sets up.

use std::process::ExitCode;

use callspec::prelude::*;
use callspec_examples::assistant::{Team, respond};
use callspec_examples::terminal::{activity, print, until_interrupted};
use callspec_examples::{ModelOptions, open_store};
use clap::Parser;

const SESSION: &str = "demo";

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    model: ModelOptions,
    /// Use a script in place of a model
    #[arg(long)]
    scripted: bool,
    /// An SQLite path or a Postgres URL
    #[arg(long, default_value = "demo.db")]
    db: String,
    #[arg(default_value = "What is the weather in Paris?")]
    message: String,
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(demo(Options::parse())).await
}

async fn demo(
    Options {
        model,
        scripted,
        db,
        message,
    }: Options,
) -> Result<()> {
    let team = if scripted {
        Team::scripted()
    } else {
        Team::new(|name| model.agent(name))
    }?;
    let runner = Runner::flow_with(team, respond).store(open_store(Some(&db)).await?);

    print(&format!(
        "The session has {} earlier messages.\n\n> {message}\n",
        runner.history(SESSION).await?.len()
    ));
    let reply = until_interrupted(&runner, runner.run(SESSION, message).on_event(show)).await?;
    let usage = reply.usage;
    print(&format!(
        "\nSaved. {} model requests, {} tokens.\n",
        usage.requests,
        usage.total_tokens()
    ));
    Ok(())
}

fn show(event: &Event) {
    match &event.kind {
        EventKind::PhaseStarted { label, .. } => print(&format!("\n── {label}\n")),
        EventKind::TextDelta { text, .. } => print(text),
        // Typed answers are not streamed.
        EventKind::AgentResult { agent, text, .. }
            if matches!(agent.as_str(), "Classifier" | "Reviewer") =>
        {
            print(&format!(
                "{}\n",
                text.split_whitespace().collect::<Vec<_>>().join(" ")
            ));
        }
        EventKind::AgentResult { .. } => print("\n"),
        _ => activity(event)
            .into_iter()
            .for_each(|line| print(&format!("{line}\n"))),
    }
}
