//! Finding, installing and running the programs that the project's commands need.

pub mod model;
pub mod programs;
pub mod services;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The workspace's folder.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Where cargo builds.
pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where downloads are kept: `CALLSPEC_CACHE`, or else `callspec` in the user's cache.
pub fn cache() -> Result<PathBuf> {
    let path = |variable| {
        std::env::var_os(variable)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let user = || {
        path("XDG_CACHE_HOME")
            .or_else(|| Some(path("HOME")?.join(".cache")))
            .map(|cache| cache.join("callspec"))
    };
    let cache = std::path::absolute(
        path("CALLSPEC_CACHE")
            .or_else(user)
            .unwrap_or_else(|| root().join("target/cache")),
    )?;
    std::fs::create_dir_all(&cache)
        .with_context(|| format!("cannot create {}; set CALLSPEC_CACHE", cache.display()))?;
    Ok(cache)
}

/// Cargo with these space-separated arguments, in the workspace.
pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // These describe xtask itself, and build scripts that watch them would run again.
    let inherited = std::env::vars_os().map(|(name, _)| name);
    for name in inherited.filter(|name| {
        ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|p| name.to_string_lossy().starts_with(p))
    }) {
        command.env_remove(name);
    }
    command.current_dir(root()).args(arguments.split(' '));
    command
}

/// Runs a command to its end, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command
        .status()
        .with_context(|| format!("cannot start {program}"))?;
    ensure!(
        status.success(),
        "{program} {} failed ({status})",
        command.get_args().next().unwrap_or_default().display()
    );
    Ok(())
}

/// Runs a command and gives what it printed. Its stderr is shown only if it fails.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot start {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
