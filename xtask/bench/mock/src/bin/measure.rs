//! `measure SECONDS PROGRAM [ARG...]`: runs the program, kills it at the time limit, and prints its
//! resource usage as a last line of JSON.
//!
//! Linux carries a parent's peak RSS over into its child's `ru_maxrss`, so drivers are started from
//! this small process and not from Python.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::{TimeVal, TimeValLike};
use nix::unistd::Pid;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args());
    let [_, limit, program, rest @ ..] = &arguments[..] else {
        return Err("usage: measure SECONDS PROGRAM".into());
    };
    let (limit, started) = (Duration::from_secs(limit.parse()?), Instant::now());
    let mut child = Command::new(program).args(rest).spawn()?;
    let pid = Pid::from_raw(child.id().try_into()?);
    std::thread::spawn(move || {
        std::thread::sleep(limit);
        kill(pid, Signal::SIGKILL)
    });
    let (exit, wall) = (
        child.wait()?.code().unwrap_or(-1),
        started.elapsed().as_secs_f64(),
    );
    let (usage, seconds) = (getrusage(UsageWho::RUSAGE_CHILDREN)?, |time: TimeVal| {
        time.num_microseconds() as f64 / 1e6
    });
    let (user, sys) = (seconds(usage.user_time()), seconds(usage.system_time()));
    println!(
        "\n{}",
        serde_json::json!({ "exit": exit, "user": user, "sys": sys, "wall": wall, "rss_kib": usage.max_rss() })
    );
    Ok(())
}
