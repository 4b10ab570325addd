//! Installs callspec as a user would, in a project outside the checkout: from git, and from the
//! packaged archives.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use callspec::testkit::{MockProvider, Step};
use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::services::{free_port, listener};
use xtask::{cargo, output, root, run, target};

use crate::Tally;

const ANSWER: &str = "It left on Monday.";
const PROGRAMS: [&str; 2] = ["callspec-control", "callspec-inspect"];

pub(crate) async fn check() -> Result<Tally> {
    // The mock runs on this thread.
    let steps = || {
        [
            Step::text(json!({ "response": "Order" })),
            Step::call("order_status", json!({ "id": 7 })),
            Step::text("Monday."),
            Step::text(ANSWER),
        ]
    };
    let mock = MockProvider::new([steps(), steps()].concat());
    let url = mock.url();
    let mut tally = tokio::task::spawn_blocking(move || install_both_ways(&url)).await??;
    let results = mock
        .requests()
        .iter()
        .filter(|request| request.body.to_string().contains("Order 7 left"))
        .count();
    tally.record(
        "the example's tool ran both times",
        (results == 2)
            .then_some(())
            .context("its result was not sent"),
    );
    Ok(tally)
}

fn install_both_ways(provider: &str) -> Result<Tally> {
    let mut tally = Tally::default();
    let folder = TempDir::new()?;
    ensure!(
        output(
            Command::new("git")
                .current_dir(root())
                .args(["status", "--porcelain"])
        )?
        .is_empty(),
        "commit your changes first: git serves only what is committed"
    );

    let metadata: Value = serde_json::from_str(&output(&mut cargo(
        "metadata --no-deps --format-version 1",
    ))?)?;
    let published = Vec::from_iter(
        metadata["packages"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|package| package["publish"].is_null()),
    );
    let facade = published
        .iter()
        .find(|package| package["name"] == "callspec")
        .context("there is no facade")?;
    for feature in facade["features"]
        .as_object()
        .into_iter()
        .flat_map(|features| features.keys())
    {
        let mut check = cargo(&format!(
            "clippy --quiet --package callspec --no-default-features --features {feature} -- --deny warnings"
        ));
        tally.record(format!("the feature {feature} alone"), run(&mut check));
    }

    let git = format!("file://{}", root().display());
    let source = ["--git", &git];
    tally.record(
        "the README's example from git",
        try_example(&folder.path().join("git"), &source, &[], provider),
    );
    for program in PROGRAMS {
        let source = [&source[..], &[program]].concat();
        tally.record(
            format!("{program} from git"),
            try_program(&folder.path().join("git"), program, &source),
        );
    }

    // Each is built below, from its archive and beside the others.
    let mut pack = cargo("package --quiet --no-verify --locked");
    for package in &published {
        pack.args(["--package", package["name"].as_str().unwrap_or_default()]);
    }
    run(&mut pack)?;
    let unpacked = folder.path().join("archives");
    let mut patches = "[patch.crates-io]\n".to_owned();
    fs::create_dir(&unpacked)?;
    let home = |package: &str| {
        unpacked.join(format!(
            "{package}-{}",
            facade["version"].as_str().unwrap_or_default()
        ))
    };
    for package in &published {
        let name = package["name"].as_str().unwrap_or_default();
        let archive = target().join("package").join(format!(
            "{}.crate",
            home(name).file_name().unwrap_or_default().display()
        ));
        run(Command::new("tar")
            .current_dir(&unpacked)
            .arg("-xzf")
            .arg(archive))?;
        tally.record(
            format!("the archive of {name}"),
            is_complete(package, &home(name)),
        );
        patches += &format!("{name}.path = {:?}\n", home(name));
    }
    let config = unpacked.join("patches.toml").display().to_string();
    fs::write(&config, patches)?;
    let path_of = |package| home(package).display().to_string();
    tally.record(
        "the README's example from the archives",
        try_example(
            &unpacked,
            &["--path", &path_of("callspec")],
            &["--config", &config],
            provider,
        ),
    );
    for program in PROGRAMS {
        let source = ["--path", &path_of(program), "--config", &config];
        tally.record(
            format!("{program} from the archives"),
            try_program(&unpacked, program, &source),
        );
    }
    let names = published
        .iter()
        .filter_map(|package| package["name"].as_str());
    tally.record(
        "every crate from its archive",
        build_all(&unpacked, names.map(path_of), &config),
    );
    Ok(tally)
}

fn is_complete(package: &Value, home: &Path) -> Result<()> {
    for field in ["description", "license", "readme", "rust_version"] {
        ensure!(package[field].is_string(), "its manifest has no {field}");
    }
    for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
        ensure!(
            fs::metadata(home.join(file)).is_ok_and(|file| file.len() > 100),
            "it has no {file}"
        );
    }
    Ok(())
}

/// Cargo in a user's folder. The builds share a target folder, for speed.
fn users_cargo(arguments: &str, folder: &Path) -> Command {
    let mut command = cargo(arguments);
    command
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", target().join("release-check"));
    command
}

fn try_example(folder: &Path, source: &[&str], config: &[&str], provider: &str) -> Result<()> {
    let project = folder.join("shop");
    fs::create_dir_all(&project)?;
    run(&mut users_cargo("init --quiet --vcs none", &project))?;
    run(
        users_cargo("add --quiet callspec --features sqlite", &project)
            .args(source)
            .args(config),
    )?;
    run(users_cargo(
        "add --quiet tokio --features macros,rt-multi-thread",
        &project,
    )
    .args(config))?;
    let readme = fs::read_to_string(root().join("README.md"))?;
    let block = readme
        .split("```")
        .nth(1)
        .and_then(|block| block.split_once('\n'))
        .context("the README has no example")?;
    fs::write(project.join("src/main.rs"), block.1)?;
    let printed = output(
        users_cargo("run --quiet", &project)
            .args(config)
            .env("OPENAI_BASE_URL", provider)
            .env("OPENAI_API_KEY", "mock"),
    )?;
    ensure!(printed.trim() == ANSWER, "it printed {printed:?}");
    Ok(())
}

/// As dependencies of one project.
fn build_all(folder: &Path, crates: impl Iterator<Item = String>, config: &str) -> Result<()> {
    let project = folder.join("everything");
    fs::create_dir(&project)?;
    run(&mut users_cargo("init --quiet --vcs none", &project))?;
    for path in crates {
        run(users_cargo("add --quiet --path", &project).args([&path, "--config", config]))?;
    }
    // It uses none of them.
    let manifest = project.join("Cargo.toml");
    let lints = "\n[lints.cargo]\nunused_dependencies = \"allow\"\n";
    fs::write(&manifest, fs::read_to_string(&manifest)? + lints)?;
    run(users_cargo("build --quiet --config", &project).arg(config))
}

/// The inspector opens the store that the README's example has left in `folder`.
fn try_program(folder: &Path, name: &str, source: &[&str]) -> Result<()> {
    run(users_cargo("install --quiet --debug --root .", folder).args(source))?;
    let mut program = Command::new(folder.join("bin").join(name));
    if name == "callspec-inspect" {
        program.arg(folder.join("shop/chat.db"));
    }
    let port = free_port()?;
    program.args(["--listen", &format!("127.0.0.1:{port}")]);
    listener(program, port).map(drop)
}
