use std::process::{Command, ExitCode};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use xtask::programs::PYTHON;
use xtask::{cache, cargo, root, target};

/// With no arguments, the yardstick and then every other part.
pub(crate) fn run(arguments: &[String]) -> Result<ExitCode> {
    // Thousands of streams are open at once.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;
    match arguments {
        [part, options @ ..] if part == "peers" => return crate::status(peers()?.args(options)),
        [part] if part == "long" => return long().map(|()| ExitCode::SUCCESS),
        [] => {
            xtask::run(&mut peers()?)?;
            long()?;
        }
        _ => {}
    }
    crate::status(crate::harness("release", "bench").args(arguments))
}

fn long() -> Result<()> {
    xtask::run(&mut cargo(
        "build --quiet --release --package callspec-examples --example long_driver",
    ))?;
    crate::long::run("release")
}

fn peers() -> Result<Command> {
    xtask::run(&mut cargo(
        "build --quiet --release --package callspec-examples --example bench_driver",
    ))?;
    let mut python = Command::new(PYTHON.ensure()?);
    python
        .arg(root().join("xtask/bench/run.py"))
        .arg("--cache")
        .arg(cache()?.join("bench"));
    python
        .arg("--driver")
        .arg(target().join("release/examples/bench_driver"));
    Ok(python)
}
