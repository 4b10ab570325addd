//! A node: describing it, starting it and shutting it down.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::engine::SecretString;
use callspec_core::{Error, Result};
use callspec_http::Client;
use callspec_http_server as server;
use callspec_mesh_protocol::{MAX_ID_BYTES, is_name};
use callspec_util::lock;
use callspec_util::setting::{tidy, variable};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::execution::LocalNode;
use crate::member::Member;
use crate::plane::{Message, Planes};
use crate::registration::Registration;
use crate::reporter::Reporter;
use crate::serve::{self, Server};
use crate::{Execution, Function, MeshCall, new_key};

const DEFAULT_PLANE: &str = "http://127.0.0.1:8080";

const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(3);

/// A running member of a mesh. Cheap to clone; dropping the last clone stops it at once.
#[derive(Clone)]
pub struct Node(Arc<Running>);

struct Running {
    state: Arc<Server>,
    /// Tells this process from its replicas.
    instance: String,
    url: String,
    server: Mutex<Option<JoinHandle<()>>>,
    heartbeat: JoinHandle<()>,
    reporter: JoinHandle<()>,
    closing: watch::Sender<()>,
}

/// Says what a [`Node`] serves, and where.
#[must_use = "call `.start()` to get the node"]
#[derive(Debug)]
pub struct NodeBuilder {
    id: String,
    planes: Vec<String>,
    key: Option<SecretString>,
    token: Option<SecretString>,
    listen: String,
    advertise: Option<String>,
    client: Option<Client>,
    functions: Vec<Function>,
}

impl Node {
    /// Starts describing a node. Processes with one id are replicas, which share its calls.
    pub fn builder(id: impl AsRef<str>) -> NodeBuilder {
        NodeBuilder {
            id: id.as_ref().trim().to_owned(),
            planes: Vec::new(),
            key: None,
            token: None,
            listen: "127.0.0.1:0".into(),
            advertise: None,
            client: None,
            functions: Vec::new(),
        }
    }

    /// Describes a call to `node.function`. Nothing runs until it is awaited.
    ///
    /// Inside an execution it carries on that one's run, session, actor and deadline. A function of
    /// this node runs in this process. A failure is a [`MeshError`](crate::MeshError).
    pub fn call<T>(&self, target: impl Into<String>, input: impl Serialize) -> MeshCall<T> {
        MeshCall::new(self.local().clone(), None, target.into(), &input)
    }

    /// Where the plane reaches it.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// Takes no more calls, gives those under way 30 s to finish, and sends its last reports.
    pub async fn shutdown(&self) {
        let Running {
            state,
            instance,
            server,
            heartbeat,
            closing,
            ..
        } = &*self.0;
        let member = &state.node.member;
        lock(&state.jobs).is_draining = true;
        heartbeat.abort();
        let notice = json!({
            "reason": "signal",
            "instance_id": instance,
            "timeout_seconds": DRAIN_TIMEOUT.as_secs(),
        });
        let notice = Message::post(format!("nodes/{}/shutdown", member.id), notice.to_string());
        let _ = tokio::join!(
            timeout(FAREWELL_TIMEOUT, member.planes.ask(&notice)),
            timeout(DRAIN_TIMEOUT, state.stopping.closed())
        );
        state.stopping.send_replace(true);
        closing.send_replace(());
        let server = lock(server).take();
        let farewell = async {
            tokio::join!(
                futures_util::future::join_all(server),
                state.stopping.closed(),
                member.reporter.flush()
            )
        };
        let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
    }

    pub(crate) fn local(&self) -> &Arc<LocalNode> {
        &self.0.state.node
    }
}

impl NodeBuilder {
    /// Adds a control plane's URL; of several, each stands in for the others. With none, the node
    /// goes by `CALLSPEC_MESH_URL` (a comma-separated list, by default `http://127.0.0.1:8080`) and
    /// `CALLSPEC_MESH_KEY`.
    pub fn plane(mut self, url: impl Into<String>) -> Self {
        self.planes.push(url.into());
        self
    }

    /// The plane's key.
    pub fn api_key(self, key: impl AsRef<str>) -> Self {
        Self {
            key: Some(tidy(key.as_ref()).into()),
            ..self
        }
    }

    /// The bearer token that calls must carry, for AgentField's own plane. Ours is given a random
    /// one.
    pub fn plane_token(self, token: impl AsRef<str>) -> Self {
        Self {
            token: Some(tidy(token.as_ref()).into()),
            ..self
        }
    }

    /// The address to listen on; the default is a free port on loopback.
    pub fn listen(self, address: impl AsRef<str>) -> Self {
        Self {
            listen: tidy(address.as_ref()).to_owned(),
            ..self
        }
    }

    /// The URL at which the plane reaches the node, if that is not the address that it listens on.
    pub fn advertise(self, url: impl AsRef<str>) -> Self {
        Self {
            advertise: Some(tidy(url.as_ref()).to_owned()),
            ..self
        }
    }

    /// The HTTP client, in place of the shared one.
    pub fn client(self, client: Client) -> Self {
        Self {
            client: Some(client),
            ..self
        }
    }

    /// Serves a function, such as `Function::agent("ask", &agent)`. It replaces an earlier one of
    /// its name.
    pub fn serve(mut self, function: Function) -> Self {
        self.functions.push(function);
        self
    }

    /// Serves a [`Function::reasoner`].
    pub fn reasoner<I, O, F>(
        self,
        name: &str,
        function: impl Fn(Execution, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: Serialize + JsonSchema,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        self.serve(Function::reasoner(name, function))
    }

    /// Serves a [`Function::skill`].
    pub fn skill<I, O, F>(
        self,
        name: &str,
        function: impl Fn(Execution, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: Serialize + JsonSchema,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        self.serve(Function::skill(name, function))
    }

    /// Listens and registers. From then on the node registers again by itself whenever the plane
    /// has forgotten it.
    ///
    /// # Errors
    /// For an illegal name or address, or if the plane refuses or stays away for 15 s.
    pub async fn start(self) -> Result<Node> {
        let function_names = self.functions.iter().map(|function| &function.name);
        let illegal = function_names.chain([&self.id]).find(|name| !is_name(name));
        if let Some(name) = illegal {
            return Err(Error::Config(format!(
                "{name:?} cannot name a node or function: \
                 use up to {MAX_ID_BYTES} ASCII letters, digits and `_-:@`"
            )));
        }
        let unusable = |why| Error::Config(format!("cannot listen on {}: {why}", self.listen));
        let listener = TcpListener::bind(&self.listen).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        let url = match &self.advertise {
            Some(url) => url.clone(),
            None if !address.ip().is_unspecified() => format!("http://{address}"),
            None => {
                return Err(Error::Config(
                    "a node that listens on every address needs `.advertise(url)`".into(),
                ));
            }
        };
        let (reporter, reports) = Reporter::new();
        let member = Member {
            planes: self.planes()?,
            id: self.id,
            reporter,
        };
        let by_name = self
            .functions
            .into_iter()
            .map(|function| (function.name.clone(), function));
        let functions: BTreeMap<String, Function> = by_name.collect();
        let callables = functions
            .iter()
            .map(|(name, function)| (name.clone(), Arc::new(function.clone()) as _));
        let node = Arc::new(LocalNode {
            member,
            functions: callables.collect(),
        });
        let random_token = || uuid::Uuid::new_v4().simple().to_string().into();
        let state = Arc::new(Server {
            node: node.clone(),
            token: self.token.unwrap_or_else(random_token),
            jobs: Mutex::default(),
            stopping: watch::Sender::new(false),
        });
        let instance = new_key();
        let registration = Registration::new(&state, &instance, &url, &functions);
        registration.send().await?;

        let (closing, mut closed) = watch::channel(());
        let answering = state.clone();
        let answer = move |request| serve::answer(answering.clone(), request);
        let shutdown = async move {
            let _ = closed.changed().await;
        };
        let serving = server::serve(listener, answer, shutdown);
        let reporting = async move {
            let member = &node.member;
            member.reporter.run(&member.planes, reports).await;
        };
        Ok(Node(Arc::new(Running {
            server: Mutex::new(Some(tokio::spawn(serving))),
            heartbeat: tokio::spawn(registration.keep_alive()),
            reporter: tokio::spawn(reporting),
            state,
            instance,
            url,
            closing,
        })))
    }

    /// A key from the environment goes only to a plane from there.
    fn planes(&self) -> Result<Planes> {
        let variable = |name| variable(name).filter(|_| self.planes.is_empty());
        let configured = variable("CALLSPEC_MESH_URL").unwrap_or(DEFAULT_PLANE.into());
        let urls = if self.planes.is_empty() {
            configured.split(',').map(str::to_owned).collect()
        } else {
            self.planes.clone()
        };
        let key = self
            .key
            .clone()
            .or_else(|| Some(variable("CALLSPEC_MESH_KEY")?.into()));
        let urls = urls
            .iter()
            .map(|url| tidy(url).trim_end_matches('/').to_owned())
            .collect();
        let client = match &self.client {
            Some(client) => client.clone(),
            None => Client::shared()?,
        };
        Planes::new(urls, key.as_ref(), client)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.state.stopping.send_replace(true);
        let server = lock(&self.server);
        if let Some(server) = &*server {
            server.abort();
        }
        self.heartbeat.abort();
        self.reporter.abort();
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("id", &self.local().member.id)
            .field("url", &self.url())
            .finish()
    }
}
