//! What a call asks of the turn around it.

use std::any::Any;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::task::AbortHandle;
use uuid::Uuid;

use crate::engine::Completion;
use crate::{
    BoxFuture, Error, History, Id, Item, Metadata, Need, Outcome, Result, ToolResult, Transfer,
    Usage,
};

/// A running turn, as seen from one place in its flow.
///
/// Each phase, call and task [enters](TurnContext::enter) a context of its own. That lets a runner
/// name the place where something happens, and find it again when the turn is resumed.
pub trait TurnContext: Any + Send + Sync {
    /// What never changes in the turn.
    fn info(&self) -> &TurnInfo;

    /// How the turn stands here and now.
    fn status(&self) -> Status;

    /// The session's conversation, with what this turn has added.
    fn history(&self) -> History;

    /// The session's metadata, with this turn's changes.
    fn metadata(&self) -> Metadata;

    /// The key of the tool or step that this place is in. See
    /// [`Scope::idempotency_key`](crate::Scope::idempotency_key).
    fn idempotency_key(&self) -> Option<String>;

    /// Adds to what the turn will commit. Fails once the turn has ended.
    fn update(&self, update: Update<'_>) -> Result<()>;

    /// Tells the turn of something that it may need to know.
    fn notify(&self, notice: Notice);

    /// Fails if the turn can no longer commit, so that nothing more is spent on it.
    fn check_alive(&self) -> BoxFuture<'_, Result<()>>;

    /// The context for a part of the flow that starts here.
    fn enter(self: Arc<Self>, section: Section<'_>) -> Arc<dyn TurnContext>;

    /// Begins something whose result a resumed turn needs again. `None` if the turn cannot be
    /// resumed, and then the work just runs.
    fn begin(&self, kind: OperationKind, name: &str) -> Option<Box<dyn Operation>>;

    /// Runs `task` in the background until it ends or the turn does.
    fn spawn(&self, task: BoxFuture<'static, ()>) -> AbortHandle;
}

/// What never changes in a turn.
#[derive(Debug)]
#[non_exhaustive]
pub struct TurnInfo {
    /// Names this run of the turn in events.
    pub id: Uuid,
    /// The session's id.
    pub session: Arc<str>,
    /// The session's owner.
    pub owner: Option<Arc<str>>,
    /// The message that started the turn.
    pub message: Item,
    handoffs: AtomicUsize,
}

impl TurnInfo {
    /// A turn in which `message` arrives in `session`.
    pub fn new(id: Uuid, session: Arc<str>, owner: Option<Arc<str>>, message: Item) -> Self {
        Self {
            id,
            session,
            owner,
            message,
            handoffs: AtomicUsize::new(0),
        }
    }

    /// Whether `prompt` says just what the turn's message says.
    pub fn is_message(&self, prompt: &Item) -> bool {
        prompt.text() == self.message.text()
    }

    /// Counts a handoff, and returns how many came before it.
    pub(crate) fn count_handoff(&self) -> usize {
        self.handoffs.fetch_add(1, SeqCst)
    }
}

/// How a turn stands.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Status {
    /// Set once the turn's work has ended: the outcome of the calls and phases that are cut short.
    pub ended: Option<Outcome>,
    /// See [`Scope::is_resumable`](crate::Scope::is_resumable).
    pub is_resumable: bool,
    /// See [`Scope::is_replaying`](crate::Scope::is_replaying).
    pub is_replaying: bool,
}

/// A part of a flow.
#[derive(Debug, Clone, Copy)]
pub enum Section<'a> {
    /// A phase with this label.
    Phase(&'a str),
    /// A call to an agent.
    #[non_exhaustive]
    Call {
        /// The agent's name.
        agent: &'a str,
        /// What the call is asked: all that it sees, but for the session's earlier turns.
        input: &'a History,
    },
    /// A spawned task.
    Task,
}

/// A change to what a turn will commit.
#[derive(Debug)]
pub enum Update<'a> {
    /// Keep all the items of a call that is in no phase.
    AddCall(&'a FinishedCall),
    /// Keep the answer of a persisted phase's last call, after the turn's message.
    AddAnswer(&'a FinishedCall),
    /// Keep the prompt and the answer of a persisted phase's last call.
    AddPromptAndAnswer(&'a FinishedCall),
    /// Set a field of the session's metadata. `null` removes it.
    SetMetadata(String, Value),
}

/// Something that a turn may need to know.
#[derive(Debug)]
#[non_exhaustive]
pub enum Notice {
    /// A call's input guardrails have begun.
    InputChecksStarted,
    /// They have all passed.
    InputChecksPassed,
    /// A call sees the attachment of the turn's message that has this index.
    AttachmentSeen(usize),
    /// The turn was stopped, and may keep this much of an answer.
    Stopped(PartialAnswer),
    /// One of the turn's tasks is being polled, or is about to be for the first time.
    PollStarted,
    /// That poll has returned.
    PollEnded,
}

/// A call that has its answer.
#[derive(Debug)]
#[non_exhaustive]
pub struct FinishedCall {
    /// The prompt, the tool rounds and the answer.
    pub items: History,
    /// The agent that answered.
    pub agent: Arc<str>,
    /// The handoffs, in order.
    pub transfers: Vec<Transfer>,
    /// Whether someone was shown the answer.
    pub was_shown: bool,
}

impl FinishedCall {
    /// The answer as plain text. Provider ids go with the reasoning, since providers refuse one
    /// without the other.
    pub fn answer(&self) -> Item {
        Item::assistant(self.items.last().map(Item::text).unwrap_or_default())
    }
}

/// What an answering call or a persisted phase had when its turn was stopped.
#[derive(Debug)]
#[non_exhaustive]
pub struct PartialAnswer {
    /// The innermost phase.
    pub phase: Option<Id>,
    /// The agent that was answering.
    pub agent: Arc<str>,
    /// The finished tool rounds, and the text that was shown.
    pub items: History,
    /// Whether the items end with text.
    pub has_text: bool,
    /// Whether it is the whole answer of an earlier call in the phase.
    pub is_whole: bool,
}

/// What an [`Operation`] does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OperationKind {
    /// Asks a model.
    Model,
    /// Runs a tool.
    Tool,
    /// Runs a [`step`](crate::step).
    Step,
    /// [Asks](crate::ask) the person.
    Question,
}

/// Checks that a value which the person gave has the type that is needed.
pub type FitCheck = fn(&Value) -> Result<()>;

/// One model request, tool call, step or question in a turn that can be resumed.
///
/// A tool or step is [cleared](Operation::clear), [started](Operation::start) and
/// [finished](Operation::finish). A model request needs no clearance. When the turn has to pause or
/// fail, the future that finds this out never returns, so that no flow can catch it.
///
/// The turn does not pause while an operation lives, unless that waits for a person too.
pub trait Operation: Send + Sync {
    /// Whether an earlier run of the turn left its result.
    fn is_recorded(&self) -> bool;

    /// The context for the layers and hooks around it.
    fn context(&self) -> Arc<dyn TurnContext>;

    /// Begins a further attempt at it, for a layer that retries.
    fn next_attempt(&self) -> Box<dyn Operation>;

    /// Gets whatever approval the work needs.
    fn clear<'a>(&'a self, work: Work<'a>) -> BoxFuture<'a, Clearance>;

    /// Gets the person's answer to a question.
    fn ask(&self, question: Need, fits: FitCheck) -> BoxFuture<'_, Clearance>;

    /// Finds the result of an earlier run, or else notes that the work starts.
    fn start(&self) -> BoxFuture<'_, Start>;

    /// Notes how the work ended, and what the calls inside it used.
    fn finish<'a>(&'a self, ending: Ending<'a>, usage: Usage) -> BoxFuture<'a, ()>;

    /// Fails the turn, because the recorded result does not fit the flow in the way described.
    fn diverge(&self, how: &'static str) -> BoxFuture<'_, Infallible>;
}

/// A tool call or step that wants to run.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Work<'a> {
    /// Its arguments or input, as JSON text.
    pub input: &'a str,
    /// Whether it may run again if it began and never ended.
    pub is_repeatable: bool,
    /// Whether a person has to approve it.
    pub needs_approval: bool,
    /// Checks a result that the person gives in its place.
    pub fits: FitCheck,
}

/// The person's word on an [`Operation`].
#[derive(Debug)]
pub enum Clearance {
    /// It may go ahead, or needed nobody's word.
    Granted,
    /// It was rejected, for this reason.
    Rejected(String),
    /// The person gave its result.
    Answered(Value),
}

/// What is to become of an [`Operation`] that is cleared.
pub enum Start {
    /// It runs, in this context.
    Run(Arc<dyn TurnContext>),
    /// It ran before.
    Replay {
        /// What it returned.
        result: Box<Result<Output>>,
        /// What it used.
        usage: Usage,
    },
}

impl std::fmt::Debug for Start {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Start::Run(_) => "Run",
            Start::Replay { .. } => "Replay",
        })
    }
}

/// The result of an [`Operation`].
#[derive(Debug)]
pub enum Output {
    /// A model's reply.
    Model(Completion),
    /// A tool's answer, and the agent that it transfers to.
    Tool(ToolResult, Option<String>),
    /// A step's value.
    Value(Box<RawValue>),
}

/// How an [`Operation`] ended.
#[derive(Debug)]
pub enum Ending<'a> {
    /// It succeeded.
    Output(Output),
    /// It returned an error of its own, so it may be tried again.
    Failed(&'a Error),
    /// It timed out or panicked, so nobody knows what it did.
    Interrupted(&'a Error),
}
