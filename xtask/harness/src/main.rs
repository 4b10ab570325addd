//! The xtask commands that need callspec itself.

mod crash;
mod database;
mod replay;
mod turn_cost;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    Replay(replay::Options),
    Crash(crash::Options),
    #[command(hide = true)]
    CrashWorker {
        database: String,
        #[arg(long)]
        resume: bool,
    },
    TurnCost,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let tally = match Command::parse() {
        Command::Replay(options) => replay::run(options).await,
        Command::Crash(options) => crash::run(options).await,
        Command::CrashWorker { database, resume } => crash::work(&database, resume).await,
        Command::TurnCost => turn_cost::run().await,
    };
    match tally {
        Ok(Tally { passed, failed }) => {
            println!("{passed} passed, {failed} failed");
            u8::from(failed > 0 || passed == 0).into()
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

impl Tally {
    fn record(&mut self, name: impl std::fmt::Display, outcome: anyhow::Result<()>) {
        match outcome {
            Ok(()) => self.passed += 1,
            Err(why) => {
                self.failed += 1;
                println!("FAILED {name}: {why:#}");
            }
        }
    }
}
