//! A research agent that works for as long as it takes, behind a chat page.
//!
//! A lead sends out scouts, who search. Its long conversation is summarised, and its cost is limited.
//! Publishing needs an approval. A line that is typed in this terminal steers the running turn, and
//! the inspector shows all that happened.

mod script;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use callspec::ai_sdk::{AiSdk, session_id};
use callspec::prelude::*;
use callspec::serve::{serve_app, termination};
use callspec::store::List;
use callspec_examples::{ModelOptions, open_store};
use callspec_inspect::Inspector;
use clap::Parser;
use tower_http::services::ServeDir;

/// The name of the one user, on their own machine.
const USER: &str = "local";

#[derive(Parser)]
struct Options {
    /// Without a model, a script stands in for one
    #[command(flatten)]
    model: ModelOptions,
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The folder with the built chat page
    #[arg(long, default_value = "examples/ui_server/page/dist")]
    page: PathBuf,
}

/// Publish the finished report.
#[tool]
async fn publish(title: String, report: String) -> String {
    println!("# {title}\n\n{report}");
    format!("Published {title:?}.")
}

fn team(options: &ModelOptions) -> Result<Agent> {
    let (lead, scout) = match options.model {
        Some(_) => (
            options.agent("Lead"),
            options.agent("Scout").hosted_tool(HostedTool::WebSearch),
        ),
        None => (script::lead(), script::scout()),
    };
    let scout = scout
        .instructions("Search, and report what you find.")
        .build()?;
    let ask_scout = scout.as_tool("ask_scout", "Have a scout look into one question.");
    lead.instructions("Split the topic into questions for your scouts. Then publish a report.")
        .tool(ask_scout.max_turns(8).recoverable())
        .tool(publish().needs_approval())
        .build()
}

/// Gives each line of the terminal to whichever turn is running.
async fn steer(runner: Runner, store: Arc<dyn SessionStore>) -> Result<()> {
    let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::io::stdin()
            .lines()
            .try_for_each(|line| sender.send(line))
    });
    let threads = List {
        prefix: session_id(USER, ""),
        ..List::first(1000)
    };
    while let Some(line) = lines.recv().await.transpose()? {
        for thread in store.list(&threads).await? {
            match runner.steer(thread.id, line.as_str()).owner(USER).await {
                Ok(_) | Err(Error::NotRunning) => {}
                Err(error) => eprintln!("{error}"),
            }
        }
    }
    Ok(())
}

fn report_steering(event: &Event) {
    match &event.kind {
        EventKind::Steered { text, .. } if !event.replayed => println!("The agent has it: {text}"),
        EventKind::SteeringMissed { text, .. } => println!("Too late, so say it again: {text}"),
        _ => {}
    }
}

async fn serve(options: Options) -> Result<()> {
    let store = open_store(Some("research.db")).await?;
    let runner = Runner::agent(&team(&options.model)?)
        .store(store.clone())
        .max_turns(200)
        .budget(Budget::new().dollars(2.0))
        .run_config(RunConfig::new().wrap_up())
        .on_event(report_steering)
        .observer(Recorder::new());
    tokio::spawn(steer(runner.clone(), store.clone()));

    let chat = AiSdk::single_user(runner.clone()).show_tools(|_| true);
    let app = axum::Router::new()
        .nest_service("/api/chat", chat)
        .nest_service("/inspect", Inspector::local(store))
        .fallback_service(ServeDir::new(options.page));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", options.port)).await?;
    println!("Open http://{}/", listener.local_addr()?);
    println!("Name a topic there. While the agent works, type here to steer it.");
    let shutdown = async {
        termination().await;
        runner.shutdown(Duration::from_secs(10)).await;
    };
    serve_app(listener, app, shutdown).await;
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(serve(Options::parse())).await
}
