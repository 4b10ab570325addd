use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use callspec_core::{BoxFuture, Scope};
use callspec_http_server::header;
use http::HeaderMap;
use serde_json::json;

use tokio::time::Instant;

use crate::error::Outcome;
use crate::member::Member;
use crate::new_key;
use crate::plane::Message;
use callspec_mesh_protocol::{DEPTH, DID_LABEL, TIMEOUT};

/// One run of one function, and where it came from. Cheap to clone.
///
/// The session, actor and DID are what the first caller claimed: anyone with the mesh's key can
/// claim any.
#[derive(Clone)]
pub struct Execution(pub(crate) Arc<Context>);

/// What an execution can reach: the mesh, and the functions of its own node.
pub(crate) struct LocalNode {
    pub(crate) member: Member,
    pub(crate) functions: HashMap<String, Arc<dyn Callable>>,
}

/// A function that a node serves, as those who run it see it.
pub(crate) trait Callable: Send + Sync {
    /// `"reasoner"` or `"skill"`.
    fn kind(&self) -> &'static str;

    /// Runs it in a scope of its own, until it ends or its deadline passes.
    fn run<'a>(&'a self, execution: Execution, input: &'a str) -> BoxFuture<'a, Outcome>;
}

pub(crate) struct Context {
    pub(crate) node: Arc<LocalNode>,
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

    /// Puts a note on this execution, in the background.
    pub fn note(&self, text: impl Into<String>, tags: impl IntoIterator<Item = impl Into<String>>) {
        let member = &self.0.node.member;
        let tags: Vec<String> = tags.into_iter().map(Into::into).collect();
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let note = json!({
            "message": text.into(),
            "tags": tags,
            "timestamp": since_epoch.as_secs_f64(),
            "agent_node_id": member.id,
        });
        let mut message = Message::post("executions/note", note.to_string());
        message.headers.push(("x-execution-id", self.0.id.clone()));
        member.reporter.post(message);
    }

    pub(crate) fn from_headers(node: Arc<LocalNode>, headers: &HeaderMap) -> Self {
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
        [
            ("x-run-id", run.clone()),
            ("x-workflow-id", run.clone()),
            ("x-execution-id", id.clone()),
            ("x-parent-execution-id", id.clone()),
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
