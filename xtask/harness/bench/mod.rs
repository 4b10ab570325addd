//! The benchmarks of every path but those of the yardstick. Each prints a Markdown table, and fails
//! only on a wrong result.

mod detached;
mod durable;
mod flows;
mod front_ends;
mod instant;
mod load;
mod mesh;
mod paths;
mod provider;
mod record;
mod stores;
mod usage;

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use xtask::services::{Service, free_port, listener};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// With none, all of them. `real`, `peers` and `long` are the yardsticks, and run by themselves
    parts: Vec<Part>,
    /// Fail if `durable` misses its goal
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    // First, while the process holds no memory from other parts.
    Soak,
    Paths,
    Flows,
    Stores,
    Durable,
    FrontEnds,
    Mesh,
    Threads,
    Detached,
    Record,
}

/// A server that runs in a process of its own, so that its cost is known.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Role {
    Chatkit,
    AiSdk,
    AgUi,
    Plane,
    Node,
}

pub(crate) async fn run(Options { parts, check }: Options) -> Result<()> {
    for part in if parts.is_empty() {
        Part::value_variants()
    } else {
        &parts
    } {
        match part {
            Part::Paths => paths::run().await,
            Part::Flows => flows::run().await,
            Part::Stores => stores::run().await,
            Part::Durable => durable::run(check).await,
            Part::FrontEnds => front_ends::run().await,
            Part::Record => record::run().await,
            Part::Mesh => mesh::run().await,
            Part::Threads => load::threads(),
            Part::Detached => detached::run().await,
            Part::Soak => load::soak().await,
        }?;
    }
    Ok(())
}

/// `behind` is what the server depends on: its provider, database or plane.
pub(crate) async fn play(role: Role, behind: String, port: u16) -> Result<()> {
    let address = format!("127.0.0.1:{port}");
    match role {
        Role::Chatkit | Role::AiSdk | Role::AgUi => front_ends::serve(role, behind, address).await,
        Role::Plane => mesh::plane(behind, address).await,
        Role::Node => mesh::node(behind, address).await,
    }
}

fn start_role(role: &str, behind: &str) -> Result<Service> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["bench-role", role]);
    start_server(command, behind)
}

fn start_server(mut command: Command, behind: &str) -> Result<Service> {
    let port = free_port()?;
    command.args([behind, &port.to_string()]);
    listener(command, port)
}

fn heading(columns: &[&str]) {
    println!(
        "\n| {} |\n|---|{}",
        columns.join(" | "),
        "--:|".repeat(columns.len() - 1)
    );
}

/// A row with the cost at the usual size and at ten times that.
fn growth_row(name: &str, [usual, tenfold]: [f64; 2]) {
    println!(
        "| {name} | {usual:.0} | {tenfold:.0} | {:.1} |",
        tenfold / usual
    );
}
