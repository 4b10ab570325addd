//! Throwaway servers on loopback ports. Each stops when it is dropped.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::output;
use crate::programs::{INITDB, NGINX, PGBOUNCER, REDIS, TEMPORAL, is_root};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const NOBODY: u32 = 65534;

/// A running server.
#[derive(Debug)]
pub struct Service {
    /// Where to reach it.
    pub url: String,
    command: Command,
    child: Child,
    stop: Signal,
    folder: TempDir,
}

impl Service {
    /// Starts `command`, with its output in `folder`. `stop` is the signal that ends it and its
    /// children.
    pub fn start(mut command: Command, folder: TempDir, url: String, stop: Signal) -> Result<Self> {
        let log = File::create(folder.path().join("log"))?;
        let child = command
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn();
        let child =
            child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self {
            url,
            command,
            child,
            stop,
            folder,
        })
    }

    /// Waits until `is_ready`, and fails with the server's log if it exits or takes too long.
    pub fn wait_until(&mut self, is_ready: impl Fn() -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_ready() {
            if self.child.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                let tail = &log[log.floor_char_boundary(log.len().saturating_sub(2000))..];
                bail!(
                    "{} did not start:\n{tail}",
                    self.command.get_program().display()
                );
            }
            std::thread::sleep(Duration::from_millis(25));
        }
        Ok(())
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn restart(&mut self) -> Result<()> {
        self.stop();
        self.child = self.command.spawn()?;
        Ok(())
    }

    fn stop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), self.stop);
            let _ = self.child.wait();
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A port that nothing listens on just now.
pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Whether something listens on this loopback port.
pub fn listens(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// Postgres and PgBouncer refuse to run as root.
fn unprivileged(program: &Path, folder: &TempDir) -> Result<Command> {
    let mut command = Command::new(program);
    if is_root() {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY))?;
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder);
    Ok(command)
}

/// A Postgres server with default durability.
#[derive(Debug)]
pub struct Postgres {
    /// The server.
    pub service: Service,
    programs: PathBuf,
    port: u16,
}

impl Postgres {
    /// Creates and starts one.
    pub fn start() -> Result<Self> {
        let initdb = INITDB.ensure()?.canonicalize()?;
        let folder = TempDir::new()?;
        let port = free_port()?;
        let programs = initdb.with_file_name("");
        output(
            unprivileged(&initdb, &folder)?
                .args("-D data -U callspec -A trust -E UTF8 --no-locale --no-sync".split(' ')),
        )?;
        let mut command = unprivileged(&programs.join("postgres"), &folder)?;
        command.args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-N",
            "300",
            "-p",
            &port.to_string(),
        ]);
        // SIGQUIT is a crash as far as the data goes: the next start recovers from the log.
        let service = Service::start(
            command,
            folder,
            format!("postgres://callspec@127.0.0.1:{port}/postgres"),
            Signal::QUIT,
        )?;
        let mut postgres = Self {
            service,
            programs,
            port,
        };
        postgres.wait().map(|()| postgres)
    }

    /// Stops the server without a checkpoint, and starts it again.
    pub fn crash_and_restart(&mut self) -> Result<()> {
        self.service.restart()?;
        self.wait()
    }

    /// One of the programs that came with the server.
    fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    fn wait(&mut self) -> Result<()> {
        let probe = self.program("pg_isready");
        let url = self.service.url.clone();
        self.service
            .wait_until(|| output(Command::new(&probe).args(["-d", &url])).is_ok())
    }

    /// Starts PgBouncer in front of it, in transaction mode with few server connections.
    pub fn pooler(&self) -> Result<Service> {
        let folder = TempDir::new()?;
        let port = free_port()?;
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=callspec\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n\
             server_round_robin = 1\n",
            self.port
        );
        fs::write(folder.path().join("pgbouncer.ini"), config)?;
        let mut command = unprivileged(&PGBOUNCER.ensure()?, &folder)?;
        command.arg("pgbouncer.ini");
        let mut service = Service::start(
            command,
            folder,
            format!("postgres://callspec@127.0.0.1:{port}/postgres"),
            Signal::KILL,
        )?;
        service.wait_until(|| listens(port)).map(|()| service)
    }
}

/// Temporal's server for development, with its data in a file.
#[derive(Debug)]
pub struct Temporal {
    /// The server.
    pub service: Service,
    program: PathBuf,
}

impl Temporal {
    /// Starts one.
    pub fn start() -> Result<Self> {
        let program = TEMPORAL.ensure()?;
        let port = free_port()?;
        let mut command = Command::new(&program);
        command.args(
            "server start-dev --headless --ip 127.0.0.1 --db-filename temporal.db".split(' '),
        );
        command.args([
            "--sqlite-pragma",
            "journal_mode=wal",
            "--sqlite-pragma",
            "synchronous=normal",
        ]);
        command.args(["--port", &port.to_string()]);
        let url = format!("http://127.0.0.1:{port}");
        let service = Service::start(command, TempDir::new()?, url, Signal::KILL)?;
        let mut temporal = Self { service, program };
        temporal.wait().map(|()| temporal)
    }

    /// Kills the server, and starts it again.
    pub fn crash_and_restart(&mut self) -> Result<()> {
        self.service.restart()?;
        self.wait()
    }

    fn wait(&mut self) -> Result<()> {
        let address = self.service.url.replace("http://", "");
        let probe = ["workflow", "count", "--address", &address];
        self.service
            .wait_until(|| output(Command::new(&self.program).args(probe)).is_ok())
    }
}

/// Starts a Redis server.
pub fn redis() -> Result<Service> {
    let mut command = Command::new(REDIS.ensure()?);
    let port = free_port()?;
    command.args([
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--port",
        &port.to_string(),
    ]);
    let mut service = Service::start(
        command,
        TempDir::new()?,
        format!("redis://127.0.0.1:{port}"),
        Signal::KILL,
    )?;
    service.wait_until(|| listens(port)).map(|()| service)
}

/// Starts a program of ours that listens on `port`.
pub fn listener(command: Command, port: u16) -> Result<Service> {
    let mut service = Service::start(
        command,
        TempDir::new()?,
        format!("http://127.0.0.1:{port}"),
        Signal::KILL,
    )?;
    service.wait_until(|| listens(port)).map(|()| service)
}

/// Starts nginx, with one worker and its default buffering, in front of servers that it asks in turn.
pub fn nginx(urls: &[&str]) -> Result<Service> {
    let folder = TempDir::new()?;
    let port = free_port()?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid pid; error_log stderr; events {{ worker_connections 4096; }}
         http {{ access_log off; keepalive_requests 1000000; {temporary}
           upstream behind {{ {} keepalive 256; keepalive_requests 1000000; }}
           server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://behind; proxy_http_version 1.1;
             proxy_set_header Connection \"\"; proxy_set_header Host $http_host; }} }} }}",
        String::from_iter(urls.iter().map(|url| format!("server {};", url.trim_start_matches("http://"))))
    );
    fs::write(folder.path().join("nginx.conf"), config)?;
    let mut command = Command::new(NGINX.ensure()?);
    command
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(folder.path());
    let mut service = Service::start(
        command,
        folder,
        format!("http://127.0.0.1:{port}"),
        Signal::KILL,
    )?;
    service.wait_until(|| listens(port)).map(|()| service)
}
