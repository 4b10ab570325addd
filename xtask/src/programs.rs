//! Programs from the machine, or else from Debian or conda-forge.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cache, output};

/// A program, and the packages that have it.
#[derive(Debug, Clone, Copy)]
pub struct Program {
    name: &'static str,
    debian: Option<&'static str>,
    conda: Option<&'static str>,
}

/// Postgres's `initdb`, beside which its other programs are.
pub const INITDB: Program = Program {
    name: "initdb",
    debian: Some("postgresql"),
    conda: Some("postgresql"),
};
/// PgBouncer.
pub const PGBOUNCER: Program = Program {
    name: "pgbouncer",
    debian: Some("pgbouncer"),
    conda: None,
};
/// Redis.
pub const REDIS: Program = Program {
    name: "redis-server",
    debian: Some("redis-server"),
    conda: Some("redis-server"),
};
/// llama.cpp's server.
pub const LLAMA: Program = Program {
    name: "llama-server",
    debian: None,
    conda: Some("llama.cpp"),
};
/// Temporal's command line, which has a server for development.
pub const TEMPORAL: Program = Program {
    name: "temporal",
    debian: None,
    conda: Some("temporalio-cli"),
};
/// cargo-deny.
pub const DENY: Program = Program {
    name: "cargo-deny",
    debian: None,
    conda: Some("cargo-deny"),
};
/// nginx.
pub const NGINX: Program = Program {
    name: "nginx",
    debian: Some("nginx-light"),
    conda: Some("nginx"),
};
/// Chromium.
pub const CHROMIUM: Program = Program {
    name: "chromium",
    debian: Some("chromium"),
    conda: None,
};
/// Firefox.
pub const FIREFOX: Program = Program {
    name: "firefox-esr",
    debian: Some("firefox-esr"),
    conda: None,
};
/// Python.
pub const PYTHON: Program = Program {
    name: "python3",
    debian: Some("python3-venv"),
    conda: Some("python"),
};
/// npm. Debian's comes with a Node.js that is too old.
const NPM: Program = Program {
    name: "npm",
    debian: None,
    conda: Some("nodejs"),
};
/// curl.
pub const CURL: Program = Program {
    name: "curl",
    debian: Some("curl"),
    conda: Some("curl"),
};

/// Whether this process runs as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The program of this name on `PATH`, or where Debian keeps servers.
pub fn find(name: &str) -> Option<PathBuf> {
    let postgres = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|version| version.path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = postgres
        .chain(std::env::split_paths(&path))
        .chain(["/usr/sbin".into()]);
    folders
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

impl Program {
    /// Its path, after installing it if need be.
    pub fn ensure(self) -> Result<PathBuf> {
        let Self {
            name,
            debian,
            conda,
        } = self;
        let prefix = cache()?.join(conda.unwrap_or(name));
        let cached = prefix.join("bin").join(name);
        if let Some(found) = find(name).or_else(|| cached.is_file().then(|| cached.clone())) {
            return Ok(found);
        }
        if let (Some(package), Some(apt), true) = (debian, find("apt-get"), is_root()) {
            eprintln!("Installing {package} with apt-get…");
            output(Command::new(&apt).arg("update"))?;
            output(
                Command::new(apt)
                    .args(["install", "-y", "--no-install-recommends", package])
                    .env("DEBIAN_FRONTEND", "noninteractive"),
            )?;
            return find(name).with_context(|| format!("the package {package} has no {name}"));
        }
        let conda = conda.with_context(|| {
            format!("{name} is not installed: get it from your system's packages")
        })?;
        let installer = ["micromamba", "mamba", "conda"].into_iter().find_map(find);
        let installer = installer.with_context(|| {
            format!("{name} is not installed, nor micromamba, mamba or conda to get it")
        })?;
        eprintln!(
            "Installing {conda} from conda-forge into {}…",
            prefix.display()
        );
        output(
            Command::new(installer)
                .args([
                    "create",
                    "-q",
                    "-y",
                    "--override-channels",
                    "-c",
                    "conda-forge",
                    conda,
                    "-p",
                ])
                .arg(prefix),
        )?;
        Ok(cached)
    }
}

/// The interpreter of a Python environment with the clients and tools that the checks need, set up
/// if need be.
pub fn checks_python() -> Result<PathBuf> {
    let home = cache()?.join("python-checks");
    let requirements = include_str!("../checks/requirements.txt");
    let interpreter = home.join("bin/python");
    let wanted = home.join("wanted.txt");
    let installed = home.join("installed.txt");
    if std::fs::read_to_string(&installed).ok().as_deref() != Some(requirements) {
        eprintln!("Installing Python packages into {}…", home.display());
        output(
            Command::new(PYTHON.ensure()?)
                .args(["-m", "venv"])
                .arg(&home),
        )?;
        std::fs::write(&wanted, requirements)?;
        output(
            Command::new(&interpreter)
                .args(["-m", "pip", "install", "--requirement"])
                .arg(&wanted),
        )?;
        std::fs::rename(wanted, installed)?;
    }
    Ok(interpreter)
}

fn path_with_node() -> Result<OsString> {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        std::env::split_paths(&inherited).chain(NPM.ensure()?.parent().map(PathBuf::from));
    Ok(std::env::join_paths(folders)?)
}

/// npm with these arguments, in `folder`.
pub fn npm(folder: &Path, arguments: &str) -> Result<Command> {
    let mut npm = Command::new(NPM.ensure()?);
    npm.args(arguments.split(' '))
        .current_dir(folder)
        .env("PATH", path_with_node()?);
    Ok(npm)
}

/// Builds the chat page, and returns its folder. What is served is in `dist` there.
pub fn build_chat_page() -> Result<PathBuf> {
    let folder = crate::root().join("examples/ui_server/page");
    let lock = std::fs::read(folder.join("package-lock.json"))?;
    let installed = folder.join("node_modules/.installed");
    if std::fs::read(&installed).ok().as_ref() != Some(&lock) {
        eprintln!("Installing the page's npm packages…");
        output(&mut npm(&folder, "ci --engine-strict --ignore-scripts")?)?;
        std::fs::write(installed, lock)?;
    }
    output(&mut npm(&folder, "run build")?)?;
    Ok(folder)
}

/// The programs from npm that the checks need.
#[derive(Debug)]
pub struct NodeTools {
    home: PathBuf,
    /// A `PATH` on which they find their Node.js.
    pub path: OsString,
}

impl NodeTools {
    /// Installs them if need be.
    pub fn ensure() -> Result<Self> {
        let tools = Self {
            home: cache()?.join("node-checks"),
            path: path_with_node()?,
        };
        let manifest = include_str!("../checks/package.json");
        let installed = tools.home.join("installed.json");
        if std::fs::read_to_string(&installed).ok().as_deref() != Some(manifest) {
            eprintln!("Installing npm packages into {}…", tools.home.display());
            std::fs::create_dir_all(&tools.home)?;
            std::fs::write(tools.home.join("package.json"), manifest)?;
            output(&mut npm(
                &tools.home,
                "install --engine-strict --ignore-scripts",
            )?)?;
            std::fs::write(installed, manifest)?;
        }
        Ok(tools)
    }

    /// Runs `script` where it can import the packages.
    pub fn node(&self, script: &Path) -> Result<Command> {
        let copy = self
            .home
            .join(script.file_name().context("the script has no name")?);
        std::fs::copy(script, &copy)?;
        let mut node = Command::new("node");
        node.arg(copy).env("PATH", &self.path);
        Ok(node)
    }

    /// Runs the tests in `folder` where they can import the packages.
    pub fn test(&self, folder: &Path) -> Result<Command> {
        let copy = self.home.join("tests");
        if copy.exists() {
            std::fs::remove_dir_all(&copy)?;
        }
        std::fs::create_dir(&copy)?;
        for file in std::fs::read_dir(folder)? {
            let file = file?;
            std::fs::copy(file.path(), copy.join(file.file_name()))?;
        }
        let mut node = Command::new("node");
        node.args(["--test", "--test-reporter=spec", "--test-concurrency=2"]);
        node.current_dir(copy).env("PATH", &self.path);
        Ok(node)
    }

    /// The path of the one with this name.
    pub fn program(&self, name: &str) -> PathBuf {
        self.home.join("node_modules/.bin").join(name)
    }
}
