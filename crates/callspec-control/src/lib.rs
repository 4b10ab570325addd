//! The control plane of a mesh: it knows the nodes, carries their calls and records each run's
//! graph. It speaks AgentField's protocol, so Python nodes join too. The binary of this crate runs
//! one.
//!
//! ```
//! use callspec_control::{Config, ControlPlane};
//!
//! # #[tokio::main] async fn main() -> Result<(), callspec_control::ConfigError> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("mesh.db").display().to_string();
//! let mut config = Config::default();
//! config.listen = "127.0.0.1:0".into();
//! config.database = path;
//! let plane = ControlPlane::start(config).await?;
//! println!("The dashboard is at {}", plane.url());
//! plane.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod admission;
mod api;
mod capacity;
mod config;
mod database;
mod dispatch;
mod execution;
mod janitor;
mod ledger;
mod policy;
mod registration;
mod registry;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_http_server::{self as server, Refusal};
pub use callspec_util::ConfigError;
pub use config::Config;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

type Answer<T> = Result<T, Refusal>;

/// A running control plane. Dropping it stops it as a crash would.
pub struct ControlPlane {
    plane: Arc<Plane>,
    url: String,
    server: JoinSet<()>,
    closing: watch::Sender<()>,
    _background: JoinSet<()>,
}

struct Plane {
    id: Arc<str>,
    config: Config,
    policy: Arc<policy::Policy>,
    client: callspec_http::Client,
    database: database::Database,
    registry: registry::Registry,
    ledger: ledger::Ledger,
    runs: Mutex<admission::RunSizes>,
    capacities: capacity::Capacities,
    /// Ends the tasks that the plane has spawned.
    stopped: watch::Sender<bool>,
}

impl ControlPlane {
    /// Opens the database, creating its tables if need be, and starts serving.
    ///
    /// # Errors
    /// If the address or the database cannot be used, or the address is not loopback and there is
    /// no key.
    pub async fn start(config: Config) -> Result<Self, ConfigError> {
        let config = config.checked()?;
        let unusable = |why| ConfigError::new(format!("cannot listen on {}: {why}", config.listen));
        let resolved = tokio::net::lookup_host(&config.listen).await;
        let addresses = Vec::from_iter(resolved.map_err(unusable)?);
        if config.api_key.is_none() && addresses.iter().any(|address| !address.ip().is_loopback()) {
            return Err(ConfigError::new(format!(
                "{} is not loopback, so it needs an API key",
                config.listen
            )));
        }
        let listener = TcpListener::bind(&*addresses).await.map_err(unusable)?;
        let url = format!("http://{}", listener.local_addr().map_err(unusable)?);

        let policy = Arc::new(policy::Policy::new(&config.allow_hosts)?);
        let permits = policy.clone();
        let plane = Arc::new(Plane {
            id: new_id("plane").into(),
            client: callspec_http::Client::builder()
                .address_policy(move |host, ip| permits.permits(host, ip))
                .build()?,
            policy,
            database: database::Database::open(&config.database).await?,
            registry: Default::default(),
            ledger: Default::default(),
            runs: Default::default(),
            capacities: capacity::Capacities::new(&config),
            stopped: watch::Sender::new(false),
            config,
        });
        plane
            .check_in()
            .await
            .map_err(|refusal| ConfigError::new(refusal.message))?;

        let (closing, mut closed) = watch::channel(());
        let shutdown = async move {
            let _ = closed.changed().await;
        };
        let serving = plane.clone();
        let answer = move |request| api::answer(serving.clone(), request);
        let mut server = JoinSet::new();
        server.spawn(server::serve(listener, answer, shutdown));

        let writing = plane.clone();
        let mut background = JoinSet::new();
        background.spawn(async move { writing.database.write_behind().await });
        background.spawn(plane.clone().run_maintenance());
        background.spawn(plane.clone().listen_to_other_planes());
        Ok(Self {
            plane,
            url,
            server,
            closing,
            _background: background,
        })
    }

    /// Where nodes and browsers reach it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Gives the requests under way a few seconds, stores its records and leaves its open
    /// executions to the next plane.
    pub async fn shutdown(mut self) {
        self.closing.send_replace(());
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.server.join_next()).await;
        self.plane.stopped.send_replace(true);
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.plane.database.retire(&self.plane.id))
            .await;
    }
}

impl Plane {
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut stopped = self.stopped.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = work => {}
                _ = stopped.wait_for(|stopped| *stopped) => {}
            }
        });
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.plane.stopped.send_replace(true);
    }
}

impl std::fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ControlPlane").field(&self.url).finish()
    }
}

/// Sorts by the time at which it was made, which keeps the indexes compact.
fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}

fn digest(text: &str) -> String {
    callspec_util::hex(&<sha2::Sha256 as sha2::Digest>::digest(text)[..16])
}

/// Microseconds since 1970.
fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

fn rfc3339(micros: i64) -> String {
    jiff::Timestamp::from_microsecond(micros)
        .unwrap_or_default()
        .to_string()
}
