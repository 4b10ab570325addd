use std::process::{Command, ExitCode};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use xtask::programs::PYTHON;
use xtask::{cache, cargo, root, target};

/// With no arguments, the yardsticks and then every other part.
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
        [part, options @ ..] if part == "peers" => {
            return crate::status(yardstick("run.py")?.args(options));
        }
        [part, options @ ..] if part == "real" => return real(options),
        [part] if part == "long" => return long().map(|()| ExitCode::SUCCESS),
        [] => {
            xtask::run(&mut yardstick("real.py")?)?;
            xtask::run(&mut yardstick("run.py")?)?;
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

/// The comparisons with peers, and then that of the stores with their floors.
fn real(options: &[String]) -> Result<ExitCode> {
    let beside_peers = crate::status(yardstick("real.py")?.args(options))?;
    if options
        .iter()
        .any(|option| option == "--workloads" || option == "--help")
    {
        return Ok(beside_peers);
    }
    let check = options.iter().filter(|option| *option == "--check");
    let of_stores = crate::status(crate::harness("release", "bench durable").args(check))?;
    Ok(if beside_peers == ExitCode::SUCCESS {
        of_stores
    } else {
        beside_peers
    })
}

fn yardstick(script: &str) -> Result<Command> {
    xtask::run(&mut cargo(
        "build --quiet --release --package callspec-examples --example bench_driver",
    ))?;
    let mut python = Command::new(PYTHON.ensure()?);
    python
        .arg(root().join("xtask/bench").join(script))
        .arg("--cache")
        .arg(cache()?.join("bench"));
    python
        .arg("--driver")
        .arg(target().join("release/examples/bench_driver"));
    Ok(python)
}
