//! The xtask commands that need callspec itself.

mod bench;
mod crash;
mod database;
mod release;
mod replay;
mod sample_turns;
mod samples;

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
        #[command(flatten)]
        workload: crash::Workload,
    },
    #[cfg(feature = "temporal")]
    #[command(hide = true)]
    TemporalWorker {
        database: String,
        temporal: String,
    },
    ReleaseCheck,
    #[command(hide = true)]
    SampleRequests {
        file: std::path::PathBuf,
    },
    #[command(hide = true)]
    SampleTurns {
        database: String,
    },
    Bench(bench::Options),
    #[command(hide = true)]
    BenchRole {
        role: bench::Role,
        behind: String,
        port: u16,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Replay(options) => replay::run(options).await.map(Tally::report),
        Command::Crash(options) => crash::run(options).await.map(Tally::report),
        Command::CrashWorker { database, workload } => {
            crash::work(&database, workload).await.map(Tally::report)
        }
        #[cfg(feature = "temporal")]
        Command::TemporalWorker { database, temporal } => {
            crash::temporal::work(&database, &temporal)
                .await
                .map(|()| ExitCode::SUCCESS)
        }
        Command::SampleRequests { file } => samples::write(&file).await.map(|()| ExitCode::SUCCESS),
        Command::SampleTurns { database } => sample_turns::write(&database)
            .await
            .map(|()| ExitCode::SUCCESS),
        Command::ReleaseCheck => release::check().await.map(Tally::report),
        Command::Bench(options) => bench::run(options).await.map(|()| ExitCode::SUCCESS),
        Command::BenchRole { role, behind, port } => bench::play(role, behind, port)
            .await
            .map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

impl Tally {
    fn report(self) -> ExitCode {
        println!("{} passed, {} failed", self.passed, self.failed);
        u8::from(self.failed > 0 || self.passed == 0).into()
    }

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
