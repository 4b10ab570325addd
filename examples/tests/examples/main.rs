//! The examples as their users run them: as processes.

mod chat;
mod demo;
mod refunds;
mod research;
mod teams;

use std::process::Stdio;

use callspec::testkit::MockProvider;
use tokio::process::Command;

/// An example with no keys in its environment. `cargo test` builds the examples unless it is given
/// a target.
fn example(name: &str) -> Command {
    let test = std::env::current_exe().unwrap();
    let mut places = test
        .ancestors()
        .map(|folder| folder.join("examples").join(name));
    let built = places.find(|path| path.is_file());
    let mut command = Command::new(built.expect("the examples are built"));
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

fn example_on(name: &str, server: &MockProvider) -> Command {
    let mut command = example(name);
    command.args(["--base-url", &server.url(), "--model", "mock"]);
    command
}

/// What it printed on stdout if it succeeded, and else on stderr.
async fn printed(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() {
        Ok(stdout)
    } else {
        Err(stderr)
    }
}
