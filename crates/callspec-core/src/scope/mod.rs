//! Where code is running: in which turn, phase and call.
//!
//! # How it works
//!
//! A [`Scope`] is a pointer to a [`Frame`], held in a task-local. A turn, phase, call, tool or step
//! copies the current frame, changes what differs for it, and polls its work with the copy as the
//! current scope. That is how a call knows what to see and where to write without being told.
//!
//! # What must stay true
//!
//! - A frame never changes. What does change lies behind a pointer that the frames share: the turn,
//!   the phase's scratch work, the meter.
//! - The scope is read when work is first polled, never when it is described. A call that is made
//!   in one phase and awaited in another belongs to the second.
//! - The task-local is set only for the length of a poll, so work that runs side by side in one
//!   task cannot see each other's scope.
//! - A call never loses its conversation unnoticed. `tokio::spawn` drops the task-local, so a call
//!   that needs history fails in a spawned task that has no scope.
//! - Every task of a turn goes through [`Scope::run`]. The turn has to know when none of them is
//!   being polled, since only then can it tell that it must pause.

mod frame;
mod phase_state;
mod values;
mod wind_down;

use std::any::{Any, type_name};
use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use callspec_util::lock;
pub(crate) use frame::{CallOptions, Conversation, Frame, Origin};
pub(crate) use phase_state::{Persist, PhaseState, Scratch};
use serde_json::Value;
use tokio::task::futures::TaskLocalFuture;
pub(crate) use values::Values;
pub(crate) use wind_down::WindDownWatch;

use crate::observe::Ambient;
use crate::turn_context::{Notice, TurnContext, TurnInfo, Update};
use crate::{Effect, Error, Event, EventKind, History, Item, Metadata, Result, Usage};

tokio::task_local! {
    static CURRENT: Scope;
}

/// The turn, phase and call that code is running in. Cheap to clone.
///
/// It is a task-local, read when a call is awaited. [`spawn`](crate::spawn) carries it into another
/// task.
///
/// ```
/// # use callspec::prelude::*;
/// # callspec::block_on(async move {
/// let runner = Runner::flow(async |_| {
///     let scope = Scope::current();
///     scope.set_metadata("greeted", true)?;
///     Ok(format!("Hello, {}.", scope.owner().unwrap_or("guest")))
/// });
/// assert_eq!(runner.run("chat-7", "Hi").owner("ana").await?.output, "Hello, ana.");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Scope(pub(crate) Arc<Frame>);

impl Scope {
    /// The scope that this code runs in. Outside any turn, phase or call it is empty.
    pub fn current() -> Self {
        Self::try_current().unwrap_or_default()
    }

    /// For adapters: a scope outside any turn, to [`run`](Scope::run) a request in. Unlike those of
    /// other scopes, its context `value` and its `handler` also reach into the turns that start
    /// there. The handler is sure to hear only of starts, ends and usage.
    pub fn ambient(
        value: impl Any + Send + Sync,
        handler: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Self {
        let ambient = Ambient {
            value: Box::new(value),
            handler: Arc::new(handler),
        };
        let mut frame = Frame::default();
        frame.audience.ambient = Some(Arc::new(ambient));
        frame.into()
    }

    /// The conversation as a plain call would see it here. In a tool, layer, hook or guardrail: as
    /// the running call saw it when it started.
    pub fn history(&self) -> History {
        match &self.0.conversation {
            Conversation::Hidden(seen) => seen.clone(),
            _ => self.0.visible_history(),
        }
    }

    /// The message that started the turn, with its attachments.
    pub fn message(&self) -> Option<&Item> {
        Some(&self.turn_info()?.message)
    }

    /// The messages that the person has sent to the running turn, as far as its calls have taken
    /// them.
    pub fn steering(&self) -> Vec<Item> {
        let turn = self.0.turn.as_ref();
        turn.map(|turn| turn.taken_steering()).unwrap_or_default()
    }

    /// The turn's session id.
    pub fn session_id(&self) -> Option<&str> {
        Some(&self.turn_info()?.session)
    }

    /// The session's owner.
    pub fn owner(&self) -> Option<&str> {
        self.turn_info()?.owner.as_deref()
    }

    /// The session's metadata, with this turn's changes. Empty outside a turn.
    pub fn metadata(&self) -> Metadata {
        self.0
            .turn
            .as_ref()
            .map(|turn| turn.metadata())
            .unwrap_or_default()
    }

    /// Sets a field of the session's metadata, as part of the turn. `null` removes it.
    ///
    /// # Errors
    /// Outside a turn, where there is no session to keep it.
    pub fn set_metadata(&self, key: impl Into<String>, value: impl Into<Value>) -> Result<()> {
        let Some(turn) = &self.0.turn else {
            return Err(Error::Config("metadata can be set only in a turn".into()));
        };
        turn.update(Update::SetMetadata(key.into(), value.into()))
    }

    /// The value of this type that was given to `.context(..)` on the nearest call or turn.
    pub fn context<T: Any>(&self) -> Option<&T> {
        let ambient = || self.0.audience.ambient.as_ref()?.value.downcast_ref();
        self.0.options.context.get().or_else(ambient)
    }

    /// What the innermost call has used so far, with everything nested in it. In a flow, what the
    /// turn has used.
    ///
    /// In a resumed turn this includes what was replayed, so code that goes by it takes the same
    /// path again.
    pub fn usage(&self) -> Usage {
        self.0
            .meter
            .as_ref()
            .map(|meter| meter.of_call().usage_with_replays())
            .unwrap_or_default()
    }

    /// The innermost phase's label.
    pub fn phase_label(&self) -> Option<&str> {
        Some(&self.0.phase.as_ref()?.label)
    }

    /// The session as of the innermost phase's start.
    pub fn inherited_history(&self) -> History {
        self.0
            .phase
            .as_ref()
            .map(|phase| phase.inherited.clone())
            .unwrap_or_default()
    }

    /// What calls have added to the innermost phase.
    pub fn phase_items(&self) -> History {
        self.0
            .phase
            .as_ref()
            .map(|phase| lock(&phase.scratch).items.clone())
            .unwrap_or_default()
    }

    /// The innermost phase's value of this type.
    pub fn phase_data<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.notify(Notice::PhaseDataRead(type_name::<T>()));
        lock(&self.0.phase.as_ref()?.scratch).data.get_shared()
    }

    /// Gives the innermost phase a value, replacing any of the same type. It goes when the phase
    /// ends.
    ///
    /// A resumed turn does not run finished tools and steps again, so it lacks what they have set.
    /// Reading such a value fails the turn with [`Error::Diverged`].
    ///
    /// # Errors
    /// Outside a phase.
    pub fn set_phase_data<T: Any + Send + Sync>(&self, value: T) -> Result<()> {
        let Some(phase) = &self.0.phase else {
            return Err(Error::Config(
                "phase data can be set only in a phase".into(),
            ));
        };
        lock(&phase.scratch).data.insert(value);
        self.0.notify(Notice::PhaseDataSet(type_name::<T>()));
        Ok(())
    }

    /// In a tool or [`step`](crate::step) of a turn with a store: a key that is the same each time
    /// that this one is run, in any process, and differs for every other. Give it to services that
    /// can drop a repeated request.
    pub fn idempotency_key(&self) -> Option<String> {
        self.0.turn.as_ref()?.idempotency_key()
    }

    /// The [effects](crate::Effect) of the session's earlier turns that did not commit or were
    /// rewound, oldest first. They count as known once this turn commits.
    pub fn earlier_effects(&self) -> Vec<Effect> {
        self.0
            .turn
            .as_ref()
            .map(|turn| turn.earlier_effects())
            .unwrap_or_default()
    }

    /// Whether this is in a turn whose steps are journalled as they end: one that has an id, or has
    /// been resumed.
    pub fn is_resumable(&self) -> bool {
        self.0.status().is_resumable
    }

    /// Whether a resumed turn is going over what an earlier run of it did. Layers, hooks,
    /// guardrails and the flow's own code run again meanwhile.
    pub fn is_replaying(&self) -> bool {
        self.0.status().is_replaying
    }

    /// Sends an [`EventKind::Custom`] to whoever is watching.
    pub fn emit(&self, name: impl Into<String>, data: impl Into<Value>) {
        self.0.report(|| EventKind::Custom {
            name: name.into(),
            data: data.into(),
        });
    }

    /// The innermost call, as [events](Event::call) name it.
    pub fn call_id(&self) -> Option<crate::Id> {
        self.0.call
    }

    /// In a tool: the id that the model gave its call. It is known only while someone gets the
    /// call's events.
    pub fn tool_call_id(&self) -> Option<&str> {
        self.0.options.tool_call.as_deref()
    }

    /// In a tool: sends an [`EventKind::ToolProgress`] for its call. Front ends show it to the
    /// person.
    pub fn progress(&self, progress: impl Into<Value>) {
        if let Some(id) = &self.0.options.tool_call {
            self.0.report(|| EventKind::ToolProgress {
                id: id.to_string(),
                progress: progress.into(),
            });
        }
    }

    /// Runs `work` in this scope, as the whole of a task.
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let turn = self.0.turn.clone();
        // A task that has yet to start may still have something to do.
        let mut first_poll = turn.clone().map(PollGuard::new);
        let work = self.enter(work);
        async move {
            let mut work = pin!(work);
            std::future::poll_fn(|cx| {
                let _polling = first_poll
                    .take()
                    .or_else(|| turn.clone().map(PollGuard::new));
                work.as_mut().poll(cx)
            })
            .await
        }
    }

    /// Runs `function` in this scope, for code on another thread.
    pub fn run_sync<R>(&self, function: impl FnOnce() -> R) -> R {
        CURRENT.sync_scope(self.clone(), function)
    }

    /// Runs `work` in this scope, as part of the task that awaits it.
    pub(crate) fn enter<F: Future>(&self, work: F) -> TaskLocalFuture<Scope, F> {
        CURRENT.scope(self.clone(), work)
    }

    pub(crate) fn try_current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// A copy of the current frame, for work that needs no conversation.
    pub(crate) fn current_frame() -> Frame {
        CURRENT
            .try_with(|scope| Frame::clone(&scope.0))
            .unwrap_or_default()
    }

    /// A copy of the current frame, unless it may have been lost on the way into this task.
    pub(crate) fn inherited_frame() -> Result<Frame> {
        match CURRENT.try_with(|scope| Frame::clone(&scope.0)) {
            Ok(frame) => Ok(frame),
            Err(_) if tokio::task::try_id().is_none() => Ok(Frame::default()),
            Err(_) => Err(Error::Config(
                "this call or phase runs in a spawned task, which does not inherit the \
                 conversation: use `callspec::spawn` to carry it over, `.isolated()` for a call \
                 that needs none, or `callspec::standalone(future)` for code that has no session"
                    .into(),
            )),
        }
    }

    fn turn_info(&self) -> Option<&TurnInfo> {
        Some(self.0.turn.as_ref()?.info())
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("session", &self.session_id())
            .field("phase", &self.phase_label())
            .finish()
    }
}

/// Tells a turn that one of its tasks is being polled, for as long as it lives.
struct PollGuard(Arc<dyn TurnContext>);

impl PollGuard {
    fn new(turn: Arc<dyn TurnContext>) -> Self {
        turn.notify(Notice::PollStarted);
        Self(turn)
    }
}

impl Drop for PollGuard {
    fn drop(&mut self) {
        self.0.notify(Notice::PollEnded);
    }
}
