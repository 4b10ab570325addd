//! What a call asks of the turn around it.

mod operation;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Waker;

pub use operation::{
    Clearance, Ending, FitCheck, Operation, OperationKind, Output, Start, ToolWork, Work,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::AbortHandle;
use uuid::Uuid;

use crate::checkpoint::Checkpoints;
use crate::error::id::ErrorId;
use crate::{
    BoxFuture, Effect, EventKind, History, Id, Item, Metadata, Outcome, Part, Result, Transfer,
};

/// In a [`PartialAnswer`], the result of a tool call that never started.
pub const NOT_RUN: &str = "Not run: the turn ended first.";
/// In a [`PartialAnswer`], the result of a tool call that did start.
pub const NOT_FINISHED: &str =
    "The turn ended before this had a result. It may or may not have taken effect.";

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

    /// See [`Scope::earlier_effects`](crate::Scope::earlier_effects).
    fn earlier_effects(&self) -> Vec<Effect>;

    /// Whether the turn has ended, and the code here is polled only so that a step beside it or
    /// inside it can finish. Calls and phases must then end as if they were dropped.
    fn is_winding_down(&self) -> bool;

    /// Whether a step is running that dropping the call or tool here would cut short.
    fn has_running_step(&self) -> bool;

    /// Adds to what the turn will commit. Fails once the turn has ended.
    fn update(&self, update: Update<'_>) -> Result<()>;

    /// Tells the turn of something that it may need to know.
    fn notify(&self, notice: Notice);

    /// Fails if the turn can no longer commit, so that nothing more is spent on it.
    fn check_alive(&self) -> BoxFuture<'_, Result<()>>;

    /// Writes the turn's new [checkpoints](TurnInfo::checkpoints), if it writes its journal.
    fn save_checkpoints(&self) -> BoxFuture<'_, Result<()>>;

    /// The steering messages for the call here, which numbers the occasions on which it asks.
    /// `None` if there can be none.
    fn take_steering(
        &self,
        occasion: u32,
        source: SteeringSource,
    ) -> Option<BoxFuture<'_, Result<Vec<Steering>>>>;

    /// The steering messages that the turn's calls have taken so far.
    fn taken_steering(&self) -> Vec<Item>;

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
    /// What its calls have made of conversations that were too long.
    pub checkpoints: Checkpoints,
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
            checkpoints: Checkpoints::default(),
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
    /// What runs around a request for a summary. A resumed turn may not come here again, so none of
    /// it is journalled.
    Aside,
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
    /// Keep a steering message that a call has taken.
    AddSteering {
        /// The message.
        steering: &'a Steering,
        /// Whether it is among the items of a call that is in no phase.
        is_in_call: bool,
    },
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
    /// The turn was stopped or has paused, and may keep this much of an answer.
    CutShort(PartialAnswer),
    /// The call fails with this error because of its model's last reply, so that reply is not worth
    /// replaying.
    ReplyRefused(ErrorId),
    /// The call has ended without an answer, so no conversation gets its tools' results.
    CallLost,
    /// A model has replied to a call whose prompt has about this many tokens.
    PromptTaken(u64),
    /// The innermost phase has been given data of the type with this name.
    PhaseDataSet(&'static str),
    /// Its data of that type is about to be read. If a replay has lost that, the turn ends.
    PhaseDataRead(&'static str),
    /// A call has ended a round of tools, and keeps these items: the reply and its results.
    RoundEnded(History),
    /// A call has reached a limit, and has wrapped up.
    WrappedUp,
    /// A call or phase has to be polled again if the turn starts to wind down.
    WakeAtEnd(Waker),
    /// One of the turn's tasks is being polled, or is about to be for the first time.
    PollStarted,
    /// That poll has returned.
    PollEnded,
}

/// A message that the person sends to a running turn.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Steering {
    /// Names it in events.
    pub id: String,
    /// What it says.
    pub message: Item,
    /// Whether another call has taken it before, and failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_handed_on: bool,
}

impl Steering {
    pub(crate) fn missed(&self, rejection: Option<String>) -> EventKind {
        EventKind::SteeringMissed {
            id: self.id.clone(),
            text: self.message.text().into_owned(),
            rejection,
        }
    }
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
        let last = self.items.last();
        let mut answer = Item::assistant(last.map(Item::text).unwrap_or_default());
        let parts = last.into_iter().flat_map(|item| &item.parts);
        let citations = parts.filter(|part| matches!(part, Part::Citation(_)));
        answer.parts.extend(citations.cloned());
        answer
    }
}

/// What an answering call or a persisted phase had when its turn was stopped or paused.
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

/// Where a call gets steering messages from, on an occasion for which the journal has none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SteeringSource {
    /// Before a request: the store is asked.
    Store,
    /// After an answer: those that have arrived. A wait here would let parallel calls end in
    /// another order than the journal has their answers in.
    Arrived,
    /// After an answer that is replayed, on which later steps may have built.
    Nowhere,
}
