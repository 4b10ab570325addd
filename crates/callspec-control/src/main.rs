//! Runs a control plane until it is told to stop. `RUST_LOG` chooses what is logged.

use std::process::ExitCode;

use callspec_control::{Config, ControlPlane};
use clap::Parser;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

#[tokio::main]
async fn main() -> ExitCode {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::WARN.into())
        .from_env_lossy();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .init();
    let plane = match ControlPlane::start(Config::parse()).await {
        Ok(plane) => plane,
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    };
    println!("The control plane and its dashboard are at {}", plane.url());
    callspec_http_server::termination().await;
    plane.shutdown().await;
    ExitCode::SUCCESS
}
