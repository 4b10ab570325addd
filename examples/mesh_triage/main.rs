//! A control plane and five nodes, in one process but over real sockets. A ticket goes through
//! them, and its graph is printed. With no model named, the one agent runs on a script.

use std::process::ExitCode;

use callspec::Value;
use callspec::http::{Body, Client, http, server};
use callspec::mesh::{Execution, Function, Node};
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use callspec_control::{Config, ControlPlane};
use callspec_examples::ModelOptions;
use callspec_examples::terminal::print;
use clap::Parser;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    model: ModelOptions,
    /// Where the plane and its dashboard listen
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: String,
    /// Do not stay for the dashboard
    #[arg(long)]
    exit: bool,
}

#[data]
struct Ticket {
    id: String,
    customer: String,
    message: String,
}

#[data]
struct Mood {
    is_angry: bool,
}

#[data]
struct Record {
    open_issues: u32,
}

async fn handle_ticket(execution: Execution, ticket: Ticket) -> Result<String> {
    let (mood, record): (Mood, Record) = try_join!(
        execution.call("sentiment.rate", &ticket),
        execution.call("history.recent_issues", &ticket)
    )?;
    if mood.is_angry || record.open_issues > 2 {
        let case: String = execution.call("escalation.open_case", &ticket).await?;
        execution
            .call::<()>("notification.alert", json!({ "case": case }))
            .await?;
        execution.note(format!("Escalated {} as {case}", ticket.id), ["triage"]);
    }
    Ok(execution.run_id().to_owned())
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(triage(Options::parse())).await
}

async fn triage(
    Options {
        model,
        listen,
        exit,
    }: Options,
) -> Result<()> {
    let folder = tempfile::tempdir().map_err(Error::other)?;
    let mut config = Config::default();
    (config.listen, config.database) =
        (listen, folder.path().join("mesh.db").display().to_string());
    let plane = ControlPlane::start(config).await?;

    let script = ScriptedEngine::from_fn(|_| {
        Step::text(json!({ "is_angry": true })).after(std::time::Duration::from_millis(20))
    });
    let rater = if model.model.is_some() {
        model.agent("Rater")
    } else {
        agent("Rater").engine(script)
    };
    let rater = rater
        .instructions("Judge the customer's mood.")
        .output::<Mood>()
        .build()?;
    let node = |id| Node::builder(id).plane(plane.url());
    let _nodes = try_join!(
        node("sentiment")
            .serve(Function::agent("rate", &rater))
            .start(),
        node("history")
            .skill("recent_issues", async |_, _: Ticket| Ok(Record {
                open_issues: 4
            }))
            .start(),
        node("escalation")
            .skill("open_case", async |_, ticket: Ticket| Ok(format!(
                "case-{}",
                ticket.id
            )))
            .start(),
        node("notification")
            .skill("alert", async |_, _: Value| Ok(()))
            .start(),
    )?;
    let desk = node("triage")
        .reasoner("handle_ticket", handle_ticket)
        .start()
        .await?;

    let ticket = Ticket {
        id: "T-1".into(),
        customer: "C-9".into(),
        message: "Checkout is down again!".into(),
    };
    let run: String = desk
        .call("triage.handle_ticket", ticket)
        .session("visit-1")
        .await?;
    // Reports travel in the background.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    print_tree(
        &graph(plane.url(), &run).await.map_err(Error::other)?["dag"],
        0,
    );
    print(&format!(
        "\nThe dashboard is at {}/#run={run} until you press Ctrl-C.\n",
        plane.url()
    ));
    if exit {
        Ok(())
    } else {
        tokio::signal::ctrl_c().await.map_err(Error::other)
    }
}

async fn graph(plane: &str, run: &str) -> anyhow::Result<Value> {
    let request = http::Request::get(format!("{plane}/api/ui/v1/workflows/{run}/dag"))
        .body(Body::default())?;
    let reply = Client::shared()?
        .send(request)
        .await
        .map_err(Error::other)?;
    Ok(server::parse_json(
        &server::read_body(reply.into_body(), 1 << 20).await?,
    )?)
}

fn print_tree(entry: &Value, depth: usize) {
    let text = |field: &str| entry[field].as_str().unwrap_or_default();
    let indent = "  ".repeat(depth);
    let name = if text("kind") == "agent" {
        format!("agent {}", text("reasoner_id"))
    } else {
        text("target").to_owned()
    };
    print(&format!(
        "{indent}{name}: {} in {} ms\n",
        text("status"),
        entry["duration_ms"]
    ));
    entry["notes"]
        .as_array()
        .into_iter()
        .flatten()
        .for_each(|note| print(&format!("{indent}  note: {}\n", note["message"])));
    entry["children"]
        .as_array()
        .into_iter()
        .flatten()
        .for_each(|child| print_tree(child, depth + 1));
}
