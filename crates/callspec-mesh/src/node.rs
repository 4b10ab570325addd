use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::engine::{ExposeSecret, SecretString};
use callspec_core::{Error, Result};
use callspec_http::Client;
use callspec_http_server as server;
use callspec_util::lock;
use callspec_util::setting::{tidy, variable};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::plane::{Message, Planes};
use crate::reporter::{self, Reporter};
use crate::serve::{self, Jobs};
use crate::{Execution, Function, MeshCall, MeshError, new_key};
use callspec_mesh_protocol::{MAX_ID_BYTES, is_name};

const DEFAULT_PLANE: &str = "http://127.0.0.1:8080";
const HEARTBEAT: Duration = Duration::from_secs(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(3);

/// A running member of a mesh. Cheap to clone; dropping the last clone stops it at once.
#[derive(Clone)]
pub struct Node(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    url: String,
    server: Mutex<Option<JoinHandle<()>>>,
    heartbeat: JoinHandle<()>,
    reporter: JoinHandle<()>,
    closing: watch::Sender<()>,
}

pub(crate) struct Shared {
    pub(crate) id: String,
    instance: String,
    /// What the plane must show with each call.
    pub(crate) token: SecretString,
    pub(crate) functions: HashMap<String, Arc<Function>>,
    pub(crate) planes: Planes,
    /// Whether the plane is `callspec-control`, which knows idempotency keys and batches.
    pub(crate) plane_is_ours: AtomicBool,
    pub(crate) reporter: Reporter,
    pub(crate) jobs: Mutex<Jobs>,
    /// Each piece of work that a shutdown waits for holds a receiver; `true` ends it.
    pub(crate) stopping: watch::Sender<bool>,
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
        let (planes, key, token, advertise, client, functions) = Default::default();
        NodeBuilder {
            id: id.as_ref().trim().to_owned(),
            planes,
            key,
            token,
            listen: "127.0.0.1:0".into(),
            advertise,
            client,
            functions,
        }
    }

    /// Describes a call to `node.function`. Nothing runs until it is awaited.
    ///
    /// Inside an execution it carries on that one's run, session, actor and deadline. A function of this node runs in
    /// this process. A failure is a [`MeshError`].
    pub fn call<T>(&self, target: impl Into<String>, input: impl Serialize) -> MeshCall<T> {
        MeshCall::new(self.shared().clone(), None, target.into(), &input)
    }

    /// Where the plane reaches it.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// Takes no more calls, gives those under way 30 s to finish, and sends its last reports.
    pub async fn shutdown(&self) {
        let Running {
            shared,
            server,
            heartbeat,
            closing,
            ..
        } = &*self.0;
        lock(&shared.jobs).is_draining = true;
        heartbeat.abort();
        let notice = json!({ "reason": "signal", "instance_id": shared.instance, "timeout_seconds": DRAIN_TIMEOUT.as_secs() });
        let notice = Message::post(format!("nodes/{}/shutdown", shared.id), notice.to_string());
        let _ = tokio::join!(
            timeout(FAREWELL_TIMEOUT, shared.planes.ask(&notice)),
            timeout(DRAIN_TIMEOUT, shared.stopping.closed())
        );
        shared.stopping.send_replace(true);
        closing.send_replace(());
        let server = lock(server).take();
        let farewell = async {
            tokio::join!(
                futures_util::future::join_all(server),
                shared.stopping.closed(),
                shared.reporter.flush()
            )
        };
        let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }
}

impl NodeBuilder {
    /// Adds a control plane's URL; of several, each stands in for the others. With none, the node goes by
    /// `CALLSPEC_MESH_URL` (a comma-separated list, by default `http://127.0.0.1:8080`) and `CALLSPEC_MESH_KEY`.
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

    /// The bearer token that calls must carry, for AgentField's own plane. Ours is given a random one.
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

    /// Serves a function, such as `Function::agent("ask", &agent)`. It replaces an earlier one of its name.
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

    /// Listens and registers. From then on the node registers again by itself whenever the plane has forgotten it.
    ///
    /// # Errors
    /// For an illegal name or address, or if the plane refuses or stays away for 15 s.
    pub async fn start(self) -> Result<Node> {
        if let Some(name) = self
            .functions
            .iter()
            .map(|function| &function.name)
            .chain([&self.id])
            .find(|name| !is_name(name))
        {
            return Err(Error::Config(format!(
                "{name:?} cannot name a node or function: use up to {MAX_ID_BYTES} ASCII letters, digits and `_-:@`"
            )));
        }
        let unusable = |why| Error::Config(format!("cannot listen on {}: {why}", self.listen));
        let listener = TcpListener::bind(&self.listen).await.map_err(unusable)?;
        let url = match (
            self.advertise.clone(),
            listener.local_addr().map_err(unusable)?,
        ) {
            (Some(url), _) => url,
            (None, address) if !address.ip().is_unspecified() => format!("http://{address}"),
            _ => {
                return Err(Error::Config(
                    "a node that listens on every address needs `.advertise(url)`".into(),
                ));
            }
        };
        let (reporter, reports) = Reporter::new();
        let shared = Arc::new(Shared {
            planes: self.planes()?,
            id: self.id,
            instance: new_key(),
            token: self
                .token
                .unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string().into()),
            functions: self
                .functions
                .into_iter()
                .map(|function| (function.name.clone(), Arc::new(function)))
                .collect(),
            plane_is_ours: AtomicBool::new(false),
            reporter,
            jobs: Mutex::default(),
            stopping: watch::Sender::new(false),
        });
        shared.register(&url).await?;

        let ((closing, mut closed), node) = (watch::channel(()), shared.clone());
        let serving = server::serve(
            listener,
            move |request| serve::answer(node.clone(), request),
            async move { drop(closed.changed().await) },
        );
        Ok(Node(Arc::new(Running {
            server: Mutex::new(Some(tokio::spawn(serving))),
            heartbeat: tokio::spawn(shared.clone().beat(url.clone())),
            reporter: tokio::spawn(reporter::run(shared.clone(), reports)),
            shared,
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
        Planes::new(
            urls,
            key.as_ref(),
            self.client.clone().map_or_else(Client::shared, Ok)?,
        )
    }
}

impl Shared {
    async fn register(&self, url: &str) -> Result<(), MeshError> {
        let listings = |skills: bool| -> Vec<&Value> {
            let mut chosen = Vec::from_iter(
                self.functions
                    .values()
                    .filter(|function| function.is_skill == skills),
            );
            chosen.sort_by_key(|function| &function.name);
            chosen
                .into_iter()
                .map(|function| &function.listing)
                .collect()
        };
        let registration = json!({
            "id": self.id,
            "team_id": "default",
            "base_url": url,
            "version": "1.0.0",
            "instance_id": self.instance,
            "lifecycle_status": "ready",
            "reasoners": listings(false),
            "skills": listings(true),
            "communication_config": { "protocols": ["http"], "heartbeat_interval": "2s" },
            "callspec_token": self.token.expose_secret(),
        });
        let reply = self
            .planes
            .ask(&Message::post("nodes/register", registration.to_string()))
            .await?;
        self.plane_is_ours.store(reply["callspec"] == true, Relaxed);
        Ok(())
    }

    async fn beat(self: Arc<Self>, url: String) {
        let body = json!({ "status": "ready", "version": "1.0.0", "instance_id": self.instance });
        let heartbeat = Message::post(format!("nodes/{}/heartbeat", self.id), body.to_string());
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let result = match self.planes.ask(&heartbeat).await {
                Err(MeshError::Refused(_)) => self.register(&url).await,
                result => result.map(drop),
            };
            result.unwrap_or_else(
                |error| tracing::warn!(%error, "the control plane has not heard from this node"),
            );
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.stopping.send_replace(true);
        lock(&self.server)
            .iter()
            .chain([&self.heartbeat, &self.reporter])
            .for_each(JoinHandle::abort);
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("id", &self.shared().id)
            .field("url", &self.url())
            .finish()
    }
}
