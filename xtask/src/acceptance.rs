//! The servers as processes, judged by other people's clients: the official Python types and a
//! browser.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::programs::{CHROMIUM, FIREFOX, NodeTools, build_chat_page, checks_python};
use xtask::services::{Postgres, Service, free_port, listener, nginx};
use xtask::{cargo, root, target};

use crate::test::step;

pub(crate) fn run() -> Result<()> {
    let python = Python(checks_python()?);
    step(python.command().args(["-m", "ruff", "check", "."]))?;
    step(
        python
            .command()
            .args(["-m", "ruff", "format", "--check", "."]),
    )?;
    step(python.command().args(["-m", "mypy", "."]))?;
    step(&mut cargo(
        "build --locked --workspace --all-features --all-targets",
    ))?;

    let samples = target().join("sample-requests.json");
    step(
        Command::new(target().join("debug/harness"))
            .arg("sample-requests")
            .arg(&samples),
    )?;
    python.check(&["checks/sdk_check.py", &samples.display().to_string()])?;

    let postgres = Postgres::start()?;
    for database in ["checks.db", &postgres.service.url] {
        let server = chat_server(&["--user-header", "x-user", "--db", database])?;
        python.check(&[
            "checks/chatkit_check.py",
            &format!("{}/chatkit", server.url),
            "--header=x-user: ana",
            "--other-header=x-user: bo",
        ])?;
        for key in [&[][..], &["--api-key", "a-key-for-the-checks"]] {
            let plane = serve(
                "callspec-control",
                &[&["--database", database], key].concat(),
            )?;
            python.check(&[&["checks/mesh_check.py", &plane.url], key].concat())?;
        }
    }
    crate::front_ends::run(&postgres.service.url)?;
    check_pages(&python)?;
    // Stopping half way through an answer works only if nginx passes the stream on as it comes.
    let server = chat_server(&[])?;
    python.browse("chat", &nginx(&[&server.url])?.url)?;
    python.browse("refunds", &chat_server(&["--refunds"])?.url)
}

/// The dashboard and the inspector, each in two browsers.
fn check_pages(python: &Python) -> Result<()> {
    let checks = root().join("xtask/checks");
    let mut tests = NodeTools::ensure()?.test(&checks.join("pages"))?;
    step(
        tests
            .env("CALLSPEC_CHROMIUM", CHROMIUM.ensure()?)
            .env("CALLSPEC_FIREFOX", FIREFOX.ensure()?)
            .env("CALLSPEC_PROGRAMS", target().join("debug"))
            .env("CALLSPEC_PYTHON", &python.0)
            .env("CALLSPEC_PYTHON_NODE", checks.join("mesh_bridge.py"))
            .env("CALLSPEC_CHAT_PAGE", build_chat_page()?.join("dist"))
            .env("CALLSPEC_SCREENSHOTS", target().join("screenshots")),
    )
}

fn serve(program: &str, options: &[&str]) -> Result<Service> {
    let mut command = Command::new(target().join("debug").join(program));
    let port = free_port()?;
    command
        .args(["--listen", &format!("127.0.0.1:{port}")])
        .args(options);
    listener(command, port)
}

fn chat_server(options: &[&str]) -> Result<Service> {
    let mut command = Command::new(target().join("debug/examples/chatkit_server"));
    let port = free_port()?;
    command
        .args(["--scripted", "--port", &port.to_string()])
        .args(options);
    listener(command, port)
}

struct Python(PathBuf);

impl Python {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.0);
        command.current_dir(root().join("xtask"));
        command
    }

    fn check(&self, arguments: &[&str]) -> Result<()> {
        eprintln!("\n== {}", arguments.join(" "));
        let output = self
            .command()
            .args(arguments)
            .stderr(std::process::Stdio::inherit())
            .output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        print!("{printed}");
        ensure!(
            output.status.success() && !printed.contains("SKIP"),
            "{} failed or skipped a check",
            arguments[0]
        );
        Ok(())
    }

    fn browse(&self, scenario: &str, url: &str) -> Result<()> {
        let [chromium, screenshots] = [CHROMIUM.ensure()?, target().join("screenshots")]
            .map(|path| path.display().to_string());
        self.check(&["checks/browser.py", &chromium, &screenshots, scenario, url])
    }
}
