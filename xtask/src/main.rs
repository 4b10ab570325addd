//! The project's own commands: `cargo xtask --help`.

mod acceptance;
mod bench;
mod demo;
mod front_ends;
mod long;
mod test;

use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;
use xtask::cargo;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the demo flow on the provider whose key is set, or else on a small local model
    Demo {
        /// What to say
        #[arg(conflicts_with = "web")]
        message: Option<String>,
        /// Serve it as a chat page on port 8000
        #[arg(long)]
        web: bool,
    },
    /// Serve a long-running research agent as a chat page on port 8000
    Research(Forwarded),
    /// Run a batch of extractions on two workers, with a Temporal server of its own
    Batch(Forwarded),
    /// Run every check and test, with the servers that they need
    Test {
        /// With any, run only `cargo test` with these arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run only the checks that use other people's clients and browsers
    Acceptance,
    /// Play recorded provider traffic through the engines
    Replay(Forwarded),
    /// Kill and suspend processes that share a store, then audit it
    Crash(Forwarded),
    /// Measure callspec: beside its peers, and on each path that users call
    Bench(Forwarded),
    /// Install callspec from git and from its archives, as a user would
    ReleaseCheck,
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo { message, web } => demo::run(message, web),
        Task::Research(forwarded) => demo::run_research(&forwarded.arguments),
        Task::Batch(forwarded) => demo::run_batch(&forwarded.arguments),
        Task::Test { arguments } => test::run(&arguments).map(|()| ExitCode::SUCCESS),
        Task::Acceptance => acceptance::run().map(|()| ExitCode::SUCCESS),
        Task::Replay(forwarded) => status(harness("dev", "replay").args(forwarded.arguments)),
        Task::Crash(Forwarded { arguments }) => {
            let needs_temporal = arguments.iter().any(|it| it == "--temporal");
            let feature = if needs_temporal {
                "temporal"
            } else {
                "harness"
            };
            status(harness_with(feature, "dev", "crash").args(arguments))
        }
        Task::Bench(forwarded) => bench::run(&forwarded.arguments),
        Task::ReleaseCheck => status(&mut harness("dev", "release-check")),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn harness(profile: &str, command: &str) -> Command {
    harness_with("harness", profile, command)
}

fn harness_with(feature: &str, profile: &str, command: &str) -> Command {
    let mut harness = cargo(&format!(
        "run --quiet --profile {profile} --package xtask --features {feature} --bin harness -- {command}"
    ));
    // Paths among the arguments are the user's.
    harness.current_dir(".");
    harness
}

/// Runs a program that reports its own errors.
fn status(command: &mut Command) -> Result<ExitCode> {
    Ok(if command.status()?.success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
