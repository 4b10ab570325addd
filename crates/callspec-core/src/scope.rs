//! What a call sees and where it writes.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use serde_json::Value;
use tokio::task::futures::TaskLocalFuture;

use crate::budget::Meter;
use crate::journal::{Input, Journal, Position};
use crate::observe::{Handler, Observer, call_handler};
use crate::phase::PhaseState;
use crate::runner::TurnState;
use crate::{Error, Event, EventKind, History, Id, Item, Metadata, Result, RunConfig, Tracing};

tokio::task_local! {
    static CURRENT: Scope;
}

/// The turn, phase and call that code is running in. Cheap to clone.
///
/// It is a task-local, read when a call is awaited. [`spawn`](crate::spawn) carries it into another task.
#[derive(Clone, Default)]
pub struct Scope(pub(crate) Arc<Frame>);

#[derive(Clone, Default)]
pub(crate) struct Frame {
    pub(crate) turn: Option<Arc<TurnState>>,
    /// The innermost phase, for its label and data. `place` says whether calls use its items.
    pub(crate) phase: Option<Arc<PhaseState>>,
    pub(crate) call: Option<Id>,
    pub(crate) place: Place,
    /// Set in a turn that has a journal.
    pub(crate) position: Option<Arc<Position>>,
    pub(crate) observer: Option<Arc<Observer>>,
    pub(crate) meter: Option<Arc<Meter>>,
    pub(crate) config: Option<Arc<RunConfig>>,
    pub(crate) context: Values,
    pub(crate) ambient: Option<Arc<Ambient>>,
    pub(crate) silent: bool,
    /// How many calls this is nested in.
    pub(crate) depth: u8,
}

/// What an adapter has put around everything that runs in a scope, turns included.
pub(crate) struct Ambient {
    value: Box<dyn Any + Send + Sync>,
    handler: Handler,
}

/// Where a plain call reads and writes.
#[derive(Clone, Default)]
pub(crate) enum Place {
    #[default]
    Nowhere,
    Session(Arc<TurnState>),
    Phase(Arc<PhaseState>),
    /// Inside a call that saw this. Calls made here see none of it.
    Call(History),
}

impl Place {
    pub(crate) fn view(&self) -> History {
        match self {
            Place::Session(turn) => turn.history(),
            Place::Phase(phase) => phase.view(),
            Place::Nowhere | Place::Call(_) => History::new(),
        }
    }

    /// The turn whose session a phase opened here starts from, and persists to.
    pub(crate) fn session(&self) -> Option<&Arc<TurnState>> {
        match self {
            Place::Session(turn) => Some(turn),
            Place::Phase(phase) => phase.session.as_ref(),
            Place::Nowhere | Place::Call(_) => None,
        }
    }

    /// The turn that keeps the answer of a call made here.
    pub(crate) fn answers_to(&self) -> Option<&Arc<TurnState>> {
        self.session()
            .filter(|_| !matches!(self, Place::Phase(phase) if !phase.persists()))
    }
}

/// Values found by type; the latest of a type wins.
#[derive(Clone, Default)]
pub(crate) struct Values(Vec<Arc<dyn Any + Send + Sync>>);

impl Values {
    pub(crate) fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        self.0.retain(|held| !held.is::<T>());
        self.0.push(Arc::new(value));
    }

    pub(crate) fn extend(&mut self, newer: Values) {
        self.0.extend(newer.0);
    }

    fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().rev().find_map(|held| held.downcast_ref())
    }

    pub(crate) fn share<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0
            .iter()
            .rev()
            .find_map(|held| held.clone().downcast().ok())
    }
}

impl Scope {
    /// The scope that this code runs in. Outside any turn, phase or call it is empty.
    pub fn current() -> Self {
        Self::try_current().unwrap_or_default()
    }

    /// For adapters: a scope outside any turn, to [`run`](Scope::run) a request in. Unlike those of other scopes, its
    /// context `value` and its `handler` also reach into the turns that start there. The handler is sure to hear only
    /// of starts, ends and usage.
    pub fn ambient(
        value: impl Any + Send + Sync,
        handler: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Self {
        let ambient = Ambient {
            value: Box::new(value),
            handler: Arc::new(handler),
        };
        Frame {
            ambient: Some(Arc::new(ambient)),
            ..Frame::default()
        }
        .into_scope()
    }

    /// The conversation as a plain call would see it here. In a tool, hook or guardrail: as the running call saw it
    /// when it started.
    pub fn history(&self) -> History {
        match &self.0.place {
            Place::Call(seen) => seen.clone(),
            place => place.view(),
        }
    }

    /// The message that started the turn, with its attachments.
    pub fn message(&self) -> Option<&Item> {
        self.0.turn.as_ref().map(|turn| &turn.message)
    }

    /// The turn's session id.
    pub fn session_id(&self) -> Option<&str> {
        self.0.turn.as_ref().map(|turn| &*turn.session)
    }

    /// The session's owner.
    pub fn owner(&self) -> Option<&str> {
        self.0.turn.as_ref()?.owner.as_deref()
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
        let turn = self
            .0
            .turn
            .as_ref()
            .ok_or_else(|| Error::Config("metadata can be set only in a turn".into()))?;
        let (key, value) = (key.into(), value.into());
        self.0
            .position
            .iter()
            .for_each(|position| position.note_metadata(&key, &value));
        turn.set_metadata(key, value)
    }

    /// The value of this type that was given to `.context(..)` on the nearest call or turn.
    pub fn context<T: Any>(&self) -> Option<&T> {
        self.0
            .context
            .get()
            .or_else(|| self.0.ambient.as_ref()?.value.downcast_ref())
    }

    /// The innermost phase's label.
    pub fn phase_label(&self) -> Option<&str> {
        self.0.phase.as_ref().map(|phase| phase.label.as_str())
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
            .map(|phase| phase.items())
            .unwrap_or_default()
    }

    /// The innermost phase's value of this type.
    pub fn phase_data<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.phase.as_ref()?.data()
    }

    /// Gives the innermost phase a value, replacing any of the same type. It goes when the phase ends.
    ///
    /// # Errors
    /// Outside a phase.
    pub fn set_phase_data<T: Any + Send + Sync>(&self, value: T) -> Result<()> {
        let phase = self
            .0
            .phase
            .as_ref()
            .ok_or_else(|| Error::Config("phase data can be set only in a phase".into()));
        phase.map(|phase| phase.set_data(value))
    }

    /// In a tool or [`step`](crate::step) of a turn with a store: a key that is the same each time that this one is
    /// run, in any process, and differs for every other. Give it to services that can drop a repeated request.
    pub fn idempotency_key(&self) -> Option<String> {
        self.journal()?.idempotency_key(self.0.position.as_ref()?)
    }

    /// Whether this is in a turn whose steps are journalled as they end: one that has an id, or has been resumed.
    pub fn is_resumable(&self) -> bool {
        self.journal().is_some_and(|journal| journal.is_durable)
    }

    /// Whether a resumed turn is going over what an earlier run of it did. Hooks, guardrails and the flow's own code
    /// run again meanwhile.
    pub fn is_replaying(&self) -> bool {
        self.journal()
            .zip(self.0.position.as_ref())
            .is_some_and(|(journal, position)| journal.is_replaying(position))
    }

    /// Sends an [`EventKind::Custom`] to whoever is watching.
    pub fn emit(&self, name: impl Into<String>, data: impl Into<Value>) {
        self.report(|| EventKind::Custom {
            name: name.into(),
            data: data.into(),
        });
    }

    /// Runs `work` in this scope, as the whole of a task.
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        Journal::drive(self.journal().cloned(), self.enter(work))
    }

    /// Runs `function` in this scope, for code on another thread.
    pub fn run_sync<R>(&self, function: impl FnOnce() -> R) -> R {
        CURRENT.sync_scope(self.clone(), function)
    }

    pub(crate) fn enter<F: Future>(&self, future: F) -> TaskLocalFuture<Scope, F> {
        CURRENT.scope(self.clone(), future)
    }

    fn journal(&self) -> Option<&Arc<Journal>> {
        self.0.turn.as_ref()?.journal.as_ref()
    }

    pub(crate) fn try_current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// A copy of the current frame to build the next on. In a spawned task a missing scope may be a lost one.
    pub(crate) fn current_frame(needs_history: bool) -> Result<Frame> {
        CURRENT.try_with(|scope| Frame::clone(&scope.0)).or_else(|_| {
            if needs_history && tokio::task::try_id().is_some() {
                return Err(Error::Config(
                    "this call or phase runs in a spawned task, which does not inherit the conversation: use \
                     `callspec::spawn` to carry it over, `.isolated()` for a call that needs none, or \
                     `callspec::standalone(future)` for code that has no session"
                        .into(),
                ));
            }
            Ok(Frame::default())
        })
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.0.observer.is_some() || self.0.ambient.is_some()
    }

    /// Whether anyone is shown what calls say here.
    pub(crate) fn shows_content(&self) -> bool {
        self.0.observer.is_some() && !self.0.silent
    }

    pub(crate) fn tracing(&self) -> Tracing {
        self.0
            .config
            .as_ref()
            .map_or_else(Tracing::default, |config| config.tracing_level())
    }

    /// Builds and sends an event, only if someone is watching.
    pub(crate) fn report(&self, kind: impl FnOnce() -> EventKind) {
        self.send(|| (kind(), self.is_replaying()));
    }

    /// As [`report`](Scope::report), for an event that is never part of a replay.
    pub(crate) fn report_live(&self, kind: impl FnOnce() -> EventKind) {
        self.send(|| (kind(), false));
    }

    fn send(&self, content: impl FnOnce() -> (EventKind, bool)) {
        let Frame {
            turn,
            phase,
            call,
            observer,
            ambient,
            ..
        } = &*self.0;
        if observer.is_none() && ambient.is_none() {
            return;
        }
        let (turn, phase) = (
            turn.as_ref().map(|turn| turn.id),
            phase.as_ref().map(|phase| phase.id),
        );
        let (kind, replayed) = content();
        let event = Event {
            turn,
            phase,
            call: *call,
            replayed,
            kind,
        };
        ambient
            .iter()
            .for_each(|ambient| call_handler(&ambient.handler, &event));
        if let Some(observer) = observer {
            observer.emit(event);
        }
    }

    /// Sends an event that a silent call keeps to itself.
    pub(crate) fn show(&self, kind: impl FnOnce() -> EventKind) {
        if self.shows_content() {
            self.report(kind);
        }
    }

    pub(crate) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0
            .observer
            .as_ref()
            .map_or(Poll::Ready(()), |observer| observer.poll_room(cx))
    }
}

impl Frame {
    /// The position of the next thing of this kind and name here.
    pub(crate) fn next(
        &self,
        kind: &'static str,
        name: &str,
        input: impl FnOnce() -> Input,
    ) -> Option<Arc<Position>> {
        self.position
            .as_ref()
            .map(|position| position.child(kind, name, input()))
    }

    /// How a call or phase ends if it is dropped now.
    pub(crate) fn outcome_of_drop(&self) -> crate::Outcome {
        self.turn
            .as_ref()
            .and_then(|turn| turn.closed.get().cloned())
            .unwrap_or(crate::Outcome::Cancelled)
    }

    pub(crate) fn into_scope(self) -> Scope {
        Scope(Arc::new(self))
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
