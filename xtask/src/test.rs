use std::process::Command;

use anyhow::{Result, ensure};
use xtask::programs::{DENY, NodeTools, checks_python};
use xtask::services::{Postgres, Temporal, redis};
use xtask::{cargo, model, output, root, target};

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    if !arguments.is_empty() {
        return with_services(cargo("test").args(arguments));
    }
    step(&mut cargo("fmt --all --check"))?;
    step(&mut cargo(
        "clippy --locked --workspace --all-targets --all-features -- --deny warnings",
    ))?;
    step(
        cargo("doc --locked --workspace --all-features --no-deps")
            .env("RUSTDOCFLAGS", "--deny warnings"),
    )?;
    step(Command::new(DENY.ensure()?).current_dir(root()).args([
        "--log-level",
        "error",
        "check",
        "bans",
        "licenses",
        "sources",
    ]))?;
    check_page_scripts()?;
    check_small_build()?;
    with_services(&mut cargo(
        "test --locked --workspace --all-features --no-fail-fast",
    ))?;
    crate::acceptance::run()?;
    crate::long::run("debug")?;
    check_crashes()?;
    eprintln!("\nAll checks and tests passed.");
    Ok(())
}

pub(crate) fn step(command: &mut Command) -> Result<()> {
    eprintln!(
        "\n== {}",
        Vec::from_iter(
            command
                .get_args()
                .map(|argument| argument.to_string_lossy())
        )
        .join(" ")
    );
    xtask::run(command)
}

fn check_page_scripts() -> Result<()> {
    let node = NodeTools::ensure()?;
    for (program, arguments) in [
        (
            "oxlint",
            "--deny-warnings crates examples xtask/checks/pages",
        ),
        ("tsc", "--project xtask/checks"),
    ] {
        let mut check = Command::new(node.program(program));
        check.args(arguments.split(' ')).env("PATH", &node.path);
        step(check.current_dir(root()))?;
    }
    Ok(())
}

/// With the harness that the acceptance checks have built.
fn check_crashes() -> Result<()> {
    let crash = |options: &str| {
        let mut command = Command::new(target().join("debug/harness"));
        command
            .arg("crash")
            .args(options.split(' '))
            .args(["--seed", "1"]);
        command
    };
    for store in ["sqlite", "postgres"] {
        for workload in ["--kills 60", "--resume --kills 40", "--effects --kills 150"] {
            step(&mut crash(&format!("--store {store} {workload}")))?;
        }
    }
    step(&mut crash("--temporal --kills 12"))?;
    let unrecorded = crash("--effects --unrecorded --kills 40").output()?;
    ensure!(
        String::from_utf8_lossy(&unrecorded.stdout).contains("FAILED nothing is paid twice"),
        "the audit of effects passes even if they are not recorded"
    );
    Ok(())
}

/// One engine and the memory store must stay a small build, and one with no engine must build too.
fn check_small_build() -> Result<()> {
    const MAX_CRATES: usize = 100;
    for features in ["", "openai"] {
        step(
            cargo("clippy --package callspec --no-default-features --features")
                .args([features, "--", "--deny", "warnings"]),
        )?;
    }
    let mut tree = cargo(
        "tree --package callspec --no-default-features --features openai --edges normal --prefix none",
    );
    let tree = output(tree.args(["--format", "{p} {f}"]))?;
    let crates = std::collections::BTreeSet::from_iter(
        tree.lines()
            .map(|line| Vec::from_iter(line.split(' ').take(2))),
    );
    let heavy = tree.lines().find(|line| {
        line.starts_with("sqlx") || line.starts_with("hyper") && line.contains("server")
    });
    ensure!(
        heavy.is_none(),
        "one engine alone pulls in {}",
        heavy.unwrap_or_default()
    );
    ensure!(
        !tree.contains("preserve_order"),
        "serde_json's `preserve_order` is on, which changes the JSON of users' programs"
    );
    ensure!(
        crates.len() <= MAX_CRATES,
        "one engine alone needs {} crates; the limit is {MAX_CRATES}",
        crates.len()
    );
    eprintln!("One engine and the memory store: {} crates.", crates.len());
    Ok(())
}

fn with_services(test: &mut Command) -> Result<()> {
    let postgres = Postgres::start()?;
    let redis = redis()?;
    let temporal = Temporal::start()?;
    test.env("CALLSPEC_TEST_TEMPORAL", &temporal.service.url);
    let model = model::start(8192)?;
    let small_model = model::start(2048)?;
    test.env("CALLSPEC_TEST_SMALL_MODEL", &small_model.url);
    let pooler = postgres.pooler()?;
    test.env(
        "DATABASE_URL",
        std::env::var("DATABASE_URL")
            .as_ref()
            .unwrap_or(&postgres.service.url),
    );
    test.env("CALLSPEC_TEST_PGBOUNCER", &pooler.url)
        .env("CALLSPEC_TEST_REDIS", &redis.url);
    test.env("CALLSPEC_TEST_PYTHON", checks_python()?);
    let node = NodeTools::ensure()?;
    test.env("PATH", &node.path).env(
        "CALLSPEC_TEST_MCP_SERVER",
        node.program("mcp-server-everything"),
    );
    step(test.env("CALLSPEC_TEST_MODEL", &model.url))
}
