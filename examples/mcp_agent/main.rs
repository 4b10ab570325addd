//! An agent with the tools of an MCP server: `mcp_agent --allow get-sum "What is 20 plus 22?" --
//! npx -y @modelcontextprotocol/server-everything`.

use std::process::ExitCode;

use callspec::prelude::*;
use callspec_examples::ModelOptions;
use callspec_examples::terminal::{print, print_activity};
use clap::Parser;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    model: ModelOptions,
    /// A tool to take; without any, all are taken
    #[arg(long)]
    allow: Vec<String>,
    message: String,
    /// The server's URL, or its command line
    #[arg(last = true, required = true)]
    server: Vec<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(ask(Options::parse())).await
}

async fn ask(
    Options {
        model,
        allow,
        message,
        server,
    }: Options,
) -> Result<()> {
    let server = if server[0].contains("://") {
        McpServer::http(&server[0])
    } else {
        McpServer::stdio(&server[0], &server[1..])
    };
    let tools = if allow.is_empty() {
        server
    } else {
        server.allow(allow)
    }
    .connect()
    .await?;
    let assistant = model
        .agent("Assistant")
        .instructions("You are a helpful assistant.")
        .tools(tools)
        .build()?;
    let reply = Runner::agent(&assistant)
        .on_event(print_activity)
        .run("session", message)
        .await?;
    print(&format!("{}\n", reply.output));
    Ok(())
}
