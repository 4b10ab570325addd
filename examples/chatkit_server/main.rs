//! The demo flow as a ChatKit backend at `/chatkit`, with a page of our own at `/` and OpenAI's
//! component at `/official`.

use std::process::ExitCode;
use std::time::Duration;

use axum::response::Html;
use axum::routing::get;

use callspec::chatkit::{ChatKit, client_tool, termination};
use callspec::prelude::*;
use callspec::serve::serve_app;
use callspec_examples::assistant::{Team, respond};
use callspec_examples::{ModelOptions, open_store, refunds};
use clap::Parser;

const PAGE: &str = concat!(
    include_str!("page.html"),
    "<style>",
    include_str!("page.css"),
    "</style><script type=module>",
    include_str!("page.js"),
    "</script>"
);

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 8000)]
    port: u16,
    #[command(flatten)]
    model: ModelOptions,
    /// Use a script in place of a model
    #[arg(long)]
    scripted: bool,
    /// Serve the refund desk, which asks for approvals and has a tool in the browser
    #[arg(long)]
    refunds: bool,
    /// An SQLite path or a Postgres URL; without it nothing outlasts the program
    #[arg(long, value_name = "PATH_OR_URL")]
    db: Option<String>,
    /// The header in which a proxy names the user; without it there is one user
    #[arg(long, value_name = "NAME")]
    user_header: Option<axum::http::HeaderName>,
}

#[data]
struct NoArguments {}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(serve(Options::parse())).await
}

async fn serve(options: Options) -> Result<()> {
    let runner = runner(&options)?
        .store(open_store(options.db.as_deref()).await?)
        .on_event(|event| {
            if let EventKind::TurnEnded {
                outcome: Outcome::Failed(why),
                ..
            } = &event.kind
            {
                eprintln!("a turn failed: {why}");
            }
        });
    let closing = runner.clone();
    let shutdown = async move {
        termination().await;
        closing.shutdown(Duration::from_secs(10)).await;
    };
    let chat = match options.user_header {
        Some(name) => ChatKit::new(runner, move |request| {
            Some(
                str::from_utf8(request.headers.get(&name)?.as_bytes())
                    .ok()?
                    .into(),
            )
        }),
        None => ChatKit::single_user(runner),
    };
    let app = axum::Router::new()
        .route_service("/chatkit", chat)
        .route("/", get(Html(PAGE)))
        .route("/official", get(Html(include_str!("official.html"))));

    let listener = tokio::net::TcpListener::bind(("127.0.0.1", options.port)).await;
    let listener = listener
        .map_err(|why| Error::other(format!("cannot listen on port {}: {why}", options.port)))?;
    println!(
        "Open http://{}/",
        listener.local_addr().map_err(Error::other)?
    );
    serve_app(listener, app, shutdown).await;
    Ok(())
}

fn runner(
    Options {
        model,
        scripted,
        refunds,
        ..
    }: &Options,
) -> Result<Runner> {
    if *refunds {
        let base = if *scripted {
            agent("Clerk").engine(refunds::script())
        } else {
            model.agent("Clerk")
        };
        let time_zone =
            client_tool::<NoArguments>("get_time_zone", "Get the customer's time zone.")
                .read_only();
        return Ok(Runner::agent(
            &refunds::clerk(base).tool(time_zone).build()?,
        ));
    }
    let team = if *scripted {
        Team::scripted()
    } else {
        Team::new(|name| model.agent(name))
    }?;
    Ok(Runner::flow_with(team, respond))
}
