//! The tools of an MCP server, over stdio or streamable HTTP.
//!
//! ```no_run
//! use callspec_core::AgentBuilder;
//! use callspec_mcp::McpServer;
//!
//! # async fn run(builder: AgentBuilder) -> callspec_core::Result<()> {
//! let files = McpServer::stdio("mcp-server-filesystem", ["./notes"]).allow(["read_text_file"]);
//! let agent = builder.tools(files.connect().await?).build()?;
//! # Ok(())
//! # }
//! ```

mod http;
mod refusal;
mod stdio;
mod tool;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use callspec_core::error::BoxError;
use callspec_core::{Error, Result};
use callspec_http::Client;
use callspec_util::setting::tidy;
use rmcp::model::ProtocolVersion;
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService,
};
pub use tool::McpTool;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_TOOL_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_TOOLS: usize = 1024;
/// All that a child process inherits. The rest of the environment holds the application's keys.
const INHERITED: [&str; 10] = [
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "TMPDIR",
    "TEMP",
    "SYSTEMROOT",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
];

type Connection = RunningService<RoleClient, ()>;

/// What the tools of one server share.
struct Link {
    server: McpServer,
    connection: tokio::sync::Mutex<Arc<Connection>>,
}

impl Link {
    /// A server that has gone away is started or dialled again.
    async fn connection(&self) -> Result<Arc<Connection>, BoxError> {
        let mut connection = self.connection.lock().await;
        if connection.is_transport_closed() {
            *connection = Arc::new(self.server.open().await?);
        }
        Ok(connection.clone())
    }
}

/// Says where an MCP server is, and which of its tools to take.
#[must_use = "call `.connect()` to get the tools"]
pub struct McpServer {
    endpoint: Endpoint,
    env: Vec<(OsString, OsString)>,
    headers: Vec<(String, String)>,
    client: Option<Client>,
    allowed: Option<Vec<String>>,
    prefix: String,
    timeout: Duration,
}

enum Endpoint {
    Program(OsString, Vec<OsString>),
    Url(String),
}

impl McpServer {
    /// A server that runs as a child process, which ends when the last of its tools is dropped. Of
    /// the environment it gets only `PATH`, `HOME` and the like, and what is given to
    /// [`env`](McpServer::env).
    pub fn stdio(
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Self {
        let arguments = arguments
            .into_iter()
            .map(|argument| argument.as_ref().to_owned());
        Self::new(Endpoint::Program(
            program.as_ref().to_owned(),
            arguments.collect(),
        ))
    }

    /// A server that speaks streamable HTTP at `url`.
    pub fn http(url: impl AsRef<str>) -> Self {
        Self::new(Endpoint::Url(tidy(url.as_ref()).to_owned()))
    }

    fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            env: Vec::new(),
            headers: Vec::new(),
            client: None,
            allowed: None,
            prefix: String::new(),
            timeout: DEFAULT_TOOL_TIMEOUT,
        }
    }

    /// Gives the child process a variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Adds a header to every HTTP request. It is treated as a secret.
    pub fn header(mut self, name: &str, value: impl AsRef<str>) -> Self {
        self.headers
            .push((name.trim().to_owned(), value.as_ref().trim().to_owned()));
        self
    }

    /// The HTTP client, in place of the shared one.
    pub fn client(self, client: Client) -> Self {
        Self {
            client: Some(client),
            ..self
        }
    }

    /// Takes only the tools of these names, as the server spells them.
    pub fn allow(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            allowed: Some(names.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Puts `prefix` before each tool's name, so that the tools of two servers do not replace each
    /// other.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self {
            prefix: prefix.into(),
            ..self
        }
    }

    /// Fails a call whose tool runs longer than this; the default is 5 minutes.
    pub fn timeout(self, limit: Duration) -> Self {
        Self {
            timeout: limit,
            ..self
        }
    }

    /// Connects and lists the tools, which share the connection. It lives on the current runtime,
    /// and is made again at the next call if it ends.
    ///
    /// # Errors
    /// If the server cannot be started or reached within a minute, or lacks an allowed tool.
    pub async fn connect(self) -> Result<Vec<McpTool>> {
        let listing = async {
            let connection = self.open().await?;
            let tools = connection.list_all_tools().await?;
            Ok::<_, BoxError>((tools, Arc::new(connection)))
        };
        let listed = tokio::time::timeout(CONNECT_TIMEOUT, listing)
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let (mut listed, connection) =
            listed.map_err(|why| Error::Config(format!("{self:?} cannot be used: {why}")))?;

        if let Some(allowed) = &self.allowed {
            let offered = Vec::from_iter(listed.iter().map(|tool| &*tool.name));
            if let Some(missing) = allowed
                .iter()
                .find(|name| !offered.contains(&name.as_str()))
            {
                return Err(Error::Config(format!(
                    "{self:?} has no tool {missing:?}; it has {}",
                    offered.join(", ")
                )));
            }
            listed.retain(|tool| allowed.iter().any(|name| *name == tool.name));
        }
        if listed.len() > MAX_TOOLS {
            return Err(Error::Config(format!(
                "{self:?} has more than {MAX_TOOLS} tools: choose some with `allow`"
            )));
        }
        let link = Arc::new(Link {
            server: self,
            connection: connection.into(),
        });
        Ok(tool::from_listing(listed, &link))
    }

    /// Most servers start with `initialize`, and some end on any other first message, so that goes
    /// first. A server that refuses it may speak only the newer revision, which has none.
    async fn open(&self) -> Result<Connection, BoxError> {
        let refusal = match self.start(ClientLifecycleMode::Initialize).await {
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(ClientInitializeError::JsonRpcError(_))
                ) =>
            {
                error
            }
            opened => return opened,
        };
        let preferred_versions = vec![ProtocolVersion::NO_INITIALIZE];
        let discovered = self
            .start(ClientLifecycleMode::Discover { preferred_versions })
            .await;
        discovered.map_err(|error| format!("{refusal}; and without `initialize`: {error}").into())
    }

    async fn start(&self, lifecycle: ClientLifecycleMode) -> Result<Connection, BoxError> {
        match &self.endpoint {
            Endpoint::Program(program, arguments) => {
                let inherited = INHERITED
                    .iter()
                    .filter_map(|name| Some((name, std::env::var_os(name)?)));
                let mut command = tokio::process::Command::new(program);
                command
                    .args(arguments)
                    .env_clear()
                    .envs(inherited)
                    .envs(self.env.clone());
                Ok(
                    ().serve_with_lifecycle(stdio::transport(&mut command)?, lifecycle)
                        .await?,
                )
            }
            Endpoint::Url(url) => {
                let client = self.client.clone().map_or_else(Client::shared, Ok)?;
                let transport = http::transport(client, url, &self.headers)?;
                Ok(().serve_with_lifecycle(transport, lifecycle).await?)
            }
        }
    }
}

/// Shows neither arguments nor a URL's path, which may hold a secret.
impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.endpoint {
            Endpoint::Program(program, _) => write!(f, "the MCP server {}", program.display()),
            Endpoint::Url(url) => {
                let uri = url.parse::<callspec_http::http::Uri>().unwrap_or_default();
                write!(
                    f,
                    "the MCP server at {}",
                    uri.host().unwrap_or("a malformed URL")
                )
            }
        }
    }
}
