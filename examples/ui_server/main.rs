//! One runner behind the AI SDK's `useChat` at `/api/chat`, and behind AG-UI at `/ag-ui`. The React
//! page in `page/` is a client of the first.

mod scenario;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use axum::http::HeaderName;

use callspec::ag_ui::AgUi;
use callspec::ai_sdk::{AiSdk, Parts, termination};
use callspec::prelude::*;
use callspec::serve::serve_app;
use callspec_examples::assistant::{Team, respond};
use callspec_examples::{ModelOptions, open_store};
use callspec_inspect::Inspector;
use clap::Parser;
use tower_http::services::ServeDir;

/// Short, so that a thread is soon free again after the server was killed.
const LEASE_TTL: Duration = Duration::from_secs(5);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 8000)]
    port: u16,
    #[command(flatten)]
    model: ModelOptions,
    /// Use a script in place of a model
    #[arg(long)]
    scripted: bool,
    /// Serve the agent that the protocols' checks expect, in place of the demo flow
    #[arg(long)]
    scenario: bool,
    /// An SQLite path or a Postgres URL; without it nothing outlasts the program
    #[arg(long, value_name = "PATH_OR_URL")]
    db: Option<String>,
    /// The header in which a proxy names the user; without it there is one user
    #[arg(long, value_name = "NAME")]
    user_header: Option<HeaderName>,
    /// The folder with the built page, to serve at `/`
    #[arg(long, value_name = "FOLDER")]
    page: Option<PathBuf>,
    /// Record every turn, and serve the inspector at `/inspect/`
    #[arg(long, conflicts_with = "user_header")]
    record: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(serve(Options::parse())).await
}

async fn serve(options: Options) -> Result<()> {
    let store = open_store(options.db.as_deref()).await?;
    let mut runner = runner(&options)?
        .store(store.clone())
        .lease_ttl(LEASE_TTL)
        .on_event(|event| {
            if let EventKind::TurnEnded {
                outcome: Outcome::Failed(why),
                ..
            } = &event.kind
            {
                eprintln!("a turn failed: {why}");
            }
        });
    let mut app = axum::Router::new();
    if options.record {
        runner = runner.observer(Recorder::new());
        app = app.nest_service("/inspect", Inspector::local(store));
    }

    let (chat, agent) = match options.user_header {
        Some(name) => {
            let user = move |request: &Parts| {
                Some(
                    str::from_utf8(request.headers.get(&name)?.as_bytes())
                        .ok()?
                        .into(),
                )
            };
            (
                AiSdk::new(runner.clone(), user.clone()),
                AgUi::new(runner.clone(), user),
            )
        }
        None => (
            AiSdk::single_user(runner.clone()),
            AgUi::single_user(runner.clone()),
        ),
    };
    // These tools have nothing to hide.
    app = app
        .nest_service("/api/chat", chat.show_tools(|_| true))
        .route_service("/ag-ui", agent.show_tools(|_| true));
    if let Some(folder) = options.page {
        app = app.fallback_service(ServeDir::new(folder));
    }

    let listener = tokio::net::TcpListener::bind(("127.0.0.1", options.port)).await;
    let listener = listener
        .map_err(|why| Error::other(format!("cannot listen on port {}: {why}", options.port)))?;
    println!("Open http://{}/", listener.local_addr()?);
    let shutdown = async move {
        termination().await;
        runner.shutdown(SHUTDOWN_GRACE).await;
    };
    serve_app(listener, app, shutdown).await;
    Ok(())
}

fn runner(options: &Options) -> Result<Runner> {
    if options.scenario {
        return Ok(Runner::agent(&scenario::agent()?));
    }
    let team = if options.scripted {
        Team::scripted()
    } else {
        Team::new(|name| options.model.agent(name))
    };
    Ok(Runner::flow_with(team?, respond))
}
