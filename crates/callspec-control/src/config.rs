use std::fmt;

use callspec_util::ConfigError;
use callspec_util::setting::tidy;

/// How a control plane runs. The default is that of the command line, without the environment.
#[derive(Clone, clap::Parser)]
#[command(
    name = "callspec-control",
    version,
    about = "The control plane of a callspec mesh",
    long_about = None
)]
#[non_exhaustive]
pub struct Config {
    /// Where to listen. Any address but loopback needs an API key
    #[arg(
        long,
        env = "CALLSPEC_CONTROL_LISTEN",
        value_name = "ADDR",
        default_value_t = Self::default().listen
    )]
    pub listen: String,
    /// An SQLite file, or a Postgres URL that several planes may share
    #[arg(
        long,
        env = "CALLSPEC_CONTROL_DATABASE",
        value_name = "PATH_OR_URL",
        hide_env_values = true,
        default_value_t = Self::default().database
    )]
    pub database: String,
    /// The key that every request must carry
    #[arg(
        long,
        env = "CALLSPEC_MESH_KEY",
        value_name = "KEY",
        hide_env_values = true
    )]
    pub api_key: Option<String>,
    /// A key that may call and read anything, but speak only for one node
    #[arg(
        long = "node-key",
        env = "CALLSPEC_CONTROL_NODE_KEYS",
        value_name = "NODE=KEY",
        value_delimiter = ',',
        hide_env_values = true
    )]
    pub node_keys: Vec<String>,
    /// With any, nodes may be only at these names, *.suffixes, addresses and CIDR ranges
    #[arg(
        long = "allow-host",
        env = "CALLSPEC_CONTROL_ALLOW_HOSTS",
        value_name = "HOST",
        value_delimiter = ','
    )]
    pub allow_hosts: Vec<String>,
    /// The most executions in one run
    #[arg(
        long,
        env = "CALLSPEC_CONTROL_MAX_RUN_SIZE",
        default_value_t = Self::default().max_run_size
    )]
    pub max_run_size: u32,
    /// The most async executions that have no parent and run at once on one node
    #[arg(
        long,
        env = "CALLSPEC_CONTROL_MAX_RUNNING",
        default_value_t = Self::default().max_running
    )]
    pub max_running: u32,
    /// The most open executions for one node; each 32 KiB of input counts as one more
    #[arg(long, env = "CALLSPEC_CONTROL_MAX_QUEUE", default_value_t = Self::default().max_queue)]
    pub max_queue: u32,
    /// How many hours a run is kept
    #[arg(
        long,
        env = "CALLSPEC_CONTROL_RETENTION_HOURS",
        default_value_t = Self::default().retention_hours
    )]
    pub retention_hours: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8080".into(),
            database: "callspec-control.db".into(),
            api_key: None,
            node_keys: Vec::new(),
            allow_hosts: Vec::new(),
            max_run_size: 50_000,
            max_running: 256,
            max_queue: 20_000,
            retention_hours: 7 * 24,
        }
    }
}

impl Config {
    pub(crate) fn checked(mut self) -> Result<Self, ConfigError> {
        let clean = |text: &str| tidy(text).to_owned();
        self.listen = clean(&self.listen);
        self.database = clean(&self.database);
        self.api_key = self.api_key.as_deref().map(clean);
        self.node_keys.retain(|pair| !pair.trim().is_empty());
        let mistake = if self.api_key.as_deref() == Some("") {
            // An unset shell variable must not open the plane.
            "the API key is empty"
        } else if self.api_key.is_none() && !self.node_keys.is_empty() {
            "node keys need an API key as well"
        } else if self.keys_of_nodes().count() < self.node_keys.len() {
            "a node key must look like NODE=KEY"
        } else if [self.max_running, self.max_queue, self.max_run_size].contains(&0) {
            "a limit cannot be 0"
        } else {
            return Ok(self);
        };
        Err(ConfigError::new(mistake))
    }

    pub(crate) fn keys_of_nodes(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self
            .node_keys
            .iter()
            .filter_map(|pair| pair.split_once('='));
        pairs
            .map(|(node, key)| (tidy(node), tidy(key)))
            .filter(|(node, key)| !node.is_empty() && !key.is_empty())
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("listen", &self.listen)
            .finish_non_exhaustive()
    }
}
