use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use callspec_core::Scope;
use callspec_http_server::header;
use http::HeaderMap;
use serde::Serialize;
use tokio::time::Instant;

use crate::node::Shared;
use crate::{MeshCall, new_key};
use callspec_mesh_protocol::{DEPTH, DID_LABEL, TIMEOUT};

/// One run of one function, and where it came from. Cheap to clone.
///
/// The session, actor and DID are what the first caller claimed: anyone with the mesh's key can claim any.
#[derive(Clone)]
pub struct Execution(pub(crate) Arc<Context>);

pub(crate) struct Context {
    pub(crate) node: Arc<Shared>,
    pub(crate) id: String,
    pub(crate) run: String,
    pub(crate) parent: Option<String>,
    pub(crate) depth: u32,
    pub(crate) identity: Identity,
    pub(crate) deadline: Option<Instant>,
}

#[derive(Clone, Default)]
pub(crate) struct Identity {
    pub(crate) session: Option<String>,
    pub(crate) actor: Option<String>,
    pub(crate) did: Option<String>,
}

impl Execution {
    /// The execution that this code runs in, also inside its turns and tools.
    pub fn current() -> Option<Self> {
        Scope::current().context().cloned()
    }

    /// Its own id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The id of its run, which is also the workflow's.
    pub fn run_id(&self) -> &str {
        &self.0.run
    }

    /// The id of the execution that called it.
    pub fn parent_id(&self) -> Option<&str> {
        self.0.parent.as_deref()
    }

    /// The caller's session.
    pub fn session_id(&self) -> Option<&str> {
        self.0.identity.session.as_deref()
    }

    /// Whom the caller acts for.
    pub fn actor_id(&self) -> Option<&str> {
        self.0.identity.actor.as_deref()
    }

    /// The caller's DID, as a label that nobody has verified.
    pub fn caller_did(&self) -> Option<&str> {
        self.0.identity.did.as_deref()
    }

    /// How long it has before it is cancelled.
    pub fn time_left(&self) -> Option<Duration> {
        self.0
            .deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Describes a call from this execution. See [`Node::call`](crate::Node::call).
    pub fn call<T>(&self, target: impl Into<String>, input: impl Serialize) -> MeshCall<T> {
        MeshCall::new(
            self.0.node.clone(),
            Some(self.clone()),
            target.into(),
            &input,
        )
    }

    /// Puts a note on this execution, in the background.
    pub fn note(&self, text: impl Into<String>, tags: impl IntoIterator<Item = impl Into<String>>) {
        self.0.node.reporter.note(
            &self.0,
            text.into(),
            tags.into_iter().map(Into::into).collect(),
        );
    }

    pub(crate) fn from_headers(node: Arc<Shared>, headers: &HeaderMap) -> Self {
        let text = |name| header(headers, name).map(str::to_owned);
        let millis = header(headers, TIMEOUT).and_then(|millis| millis.parse::<u32>().ok());
        Self(Arc::new(Context {
            node,
            id: text("x-execution-id").unwrap_or_else(|| format!("exec_{}", new_key())),
            run: text("x-run-id")
                .or_else(|| text("x-workflow-id"))
                .unwrap_or_else(|| format!("run_{}", new_key())),
            parent: text("x-parent-execution-id"),
            depth: header(headers, DEPTH)
                .and_then(|depth| depth.parse().ok())
                .unwrap_or_default(),
            identity: Identity {
                session: text("x-session-id"),
                actor: text("x-actor-id"),
                did: text(DID_LABEL).or_else(|| text("x-caller-did")),
            },
            deadline: millis.map(|millis| Instant::now() + Duration::from_millis(millis.into())),
        }))
    }

    /// The headers of a call that this execution makes.
    pub(crate) fn lineage(&self) -> [(&'static str, String); 5] {
        let Context { id, run, depth, .. } = &*self.0;
        let ids = [
            ("x-run-id", run),
            ("x-workflow-id", run),
            ("x-execution-id", id),
            ("x-parent-execution-id", id),
        ];
        let [run, workflow, own, parent] = ids.map(|(name, value)| (name, value.clone()));
        [
            run,
            workflow,
            own,
            parent,
            (DEPTH, depth.saturating_add(1).to_string()),
        ]
    }
}

impl Identity {
    pub(crate) fn or(self, inherited: Option<&Self>) -> Self {
        let Self {
            session,
            actor,
            did,
        } = inherited.cloned().unwrap_or_default();
        Self {
            session: self.session.or(session),
            actor: self.actor.or(actor),
            did: self.did.or(did),
        }
    }

    pub(crate) fn headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let all = [
            ("x-session-id", &self.session),
            ("x-actor-id", &self.actor),
            (DID_LABEL, &self.did),
        ];
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value.clone()?)))
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Execution")
            .field("id", &self.0.id)
            .field("run", &self.0.run)
            .finish_non_exhaustive()
    }
}
