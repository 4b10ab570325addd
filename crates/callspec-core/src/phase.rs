use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use callspec_util::lock;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tracing::Span;

use crate::call::Exchange;
use crate::journal::Input;
use crate::runner::{Salvage, TurnState};
use crate::scope::{Frame, Place, Values};
use crate::{Error, EventKind, History, Id, Outcome, Result, Scope, trace};

/// Runs `body` in a scratch conversation: its calls see the session and each other, and leave nothing behind unless
/// the phase is [persisted](Phase::persist).
///
/// `body` is one call, or an `async` block that returns [`Result`].
pub fn phase<T, F: IntoFuture<Output = Result<T>>>(label: impl Into<String>, body: F) -> Phase<F> {
    let options = Options {
        label: label.into(),
        shares: true,
        persist: None,
        data: Values::default(),
    };
    Phase { options, body }
}

/// A phase that has not started. See [`phase`].
#[must_use = "a phase does nothing until it is awaited"]
pub struct Phase<F> {
    options: Options,
    body: F,
}

struct Options {
    label: String,
    shares: bool,
    persist: Option<Persist>,
    data: Values,
}

#[derive(Clone, Copy, PartialEq)]
enum Persist {
    WithMessage,
    Verbatim,
}

impl<F> Phase<F> {
    /// With `false`, calls see the session but not each other.
    pub fn share_context(mut self, shares: bool) -> Self {
        self.options.shares = shares;
        self
    }

    /// If the phase succeeds, saves its last answer to the session, after the message that started the turn.
    ///
    /// Isolated and snapshot calls, and those of nested phases, do not count; with no other call the phase fails.
    pub fn persist(mut self) -> Self {
        self.options.persist.get_or_insert(Persist::WithMessage);
        self
    }

    /// As [`persist`](Phase::persist), but saves the last call's own prompt in place of the person's message.
    pub fn persist_verbatim(mut self) -> Self {
        self.options.persist = Some(Persist::Verbatim);
        self
    }

    /// Starts the phase with a value for [`Scope::phase_data`].
    pub fn data<T: Any + Send + Sync>(mut self, value: T) -> Self {
        self.options.data.insert(value);
        self
    }
}

impl<T, F: IntoFuture<Output = Result<T>>> IntoFuture for Phase<F> {
    type Output = Result<T>;
    type IntoFuture = PhaseFuture<F::IntoFuture>;

    fn into_future(self) -> Self::IntoFuture {
        PhaseFuture {
            body: Some(self.body.into_future()),
            options: Some(self.options),
            open: None,
        }
    }
}

pin_project! {
    /// A running [`Phase`].
    #[must_use = "a phase does nothing until it is awaited"]
    pub struct PhaseFuture<F> {
        // Declared first, so that the calls inside end before the phase does.
        #[pin]
        body: Option<F>,
        options: Option<Options>,
        open: Option<OpenPhase>,
    }
}

impl<T, F: Future<Output = Result<T>>> Future for PhaseFuture<F> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let mut this = self.project();
        if let Some(options) = this.options.take() {
            *this.open = Some(OpenPhase::start(options)?);
        }
        let (Some(open), Some(body)) = (this.open.as_mut(), this.body.as_mut().as_pin_mut()) else {
            return Poll::Ready(Err(Error::Config(
                "a phase was polled after it had ended".into(),
            )));
        };
        // Stays if the body unwinds.
        open.outcome = Outcome::Panicked;
        let polled = open.span.in_scope(|| open.scope.run_sync(|| body.poll(cx)));
        open.outcome = Outcome::Cancelled;
        let result =
            std::task::ready!(polled).and_then(|output| open.state.save().map(|()| output));
        trace::record_result(&open.span, &result);
        open.outcome = Outcome::of(&result);
        this.body.set(None);
        *this.open = None;
        Poll::Ready(result)
    }
}

/// Reports the phase's end when dropped, however that comes about.
struct OpenPhase {
    state: Arc<PhaseState>,
    scope: Scope,
    span: Span,
    started: Instant,
    outcome: Outcome,
}

impl OpenPhase {
    fn start(
        Options {
            label,
            shares,
            persist,
            data,
        }: Options,
    ) -> Result<Self> {
        let outer = Scope::current_frame(true)?;
        let session = outer.place.session().cloned();
        let inherited = session
            .as_ref()
            .map(|turn| turn.history())
            .unwrap_or_default();
        let work = Mutex::new(Work {
            items: History::new(),
            last: None,
            data,
        });
        let state = Arc::new(PhaseState {
            id: Id::next(),
            label,
            inherited,
            session,
            shares,
            persist,
            work,
        });
        let parent = outer.phase.as_ref().map(|phase| phase.id);
        let position = outer.next("phase", &state.label, Input::default);
        let scope = Frame {
            phase: Some(state.clone()),
            place: Place::Phase(state.clone()),
            position,
            ..outer
        }
        .into_scope();
        scope.report(|| EventKind::PhaseStarted {
            label: state.label.clone(),
            parent,
        });
        let span = trace::phase(&scope, &state.label);
        Ok(Self {
            state,
            scope,
            span,
            started: Instant::now(),
            outcome: Outcome::Cancelled,
        })
    }
}

impl Drop for OpenPhase {
    fn drop(&mut self) {
        let Self { state, scope, .. } = &*self;
        let outcome = if self.outcome == Outcome::Cancelled {
            scope.0.outcome_of_drop()
        } else {
            self.outcome.clone()
        };
        if outcome == Outcome::Stopped {
            state.salvage();
        }
        scope.report(|| EventKind::PhaseEnded {
            label: state.label.clone(),
            outcome,
            elapsed: self.started.elapsed(),
        });
    }
}

pub(crate) struct PhaseState {
    pub(crate) id: Id,
    pub(crate) label: String,
    pub(crate) inherited: History,
    /// `None` outside a turn and inside a tool.
    pub(crate) session: Option<Arc<TurnState>>,
    shares: bool,
    persist: Option<Persist>,
    work: Mutex<Work>,
}

struct Work {
    items: History,
    last: Option<Exchange>,
    data: Values,
}

impl PhaseState {
    pub(crate) fn persists(&self) -> bool {
        self.persist.is_some()
    }

    pub(crate) fn view(&self) -> History {
        let mut view = self.inherited.clone();
        view.append(&lock(&self.work).items);
        view
    }

    pub(crate) fn items(&self) -> History {
        lock(&self.work).items.clone()
    }

    pub(crate) fn data<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        lock(&self.work).data.share()
    }

    pub(crate) fn set_data<T: Any + Send + Sync>(&self, value: T) {
        lock(&self.work).data.insert(value);
    }

    pub(crate) fn write(&self, exchange: Exchange) {
        let mut work = lock(&self.work);
        if self.shares {
            work.items.append(&exchange.items);
        }
        work.last = Some(exchange);
    }

    fn save(&self) -> Result<()> {
        let (Some(persist), Some(turn)) = (self.persist, &self.session) else {
            return Ok(());
        };
        let last = lock(&self.work).last.take().ok_or_else(|| {
            Error::Config(format!(
                "the phase {:?} is persisted but has no answer to save: isolated and snapshot calls, and calls in \
                 nested phases, do not count",
                self.label
            ))
        })?;
        turn.persist(&last, persist == Persist::Verbatim)
    }

    /// Offers the stopped turn the last answer that this phase had shown.
    fn salvage(&self) {
        let last = lock(&self.work)
            .last
            .take()
            .filter(|last| last.shown && self.persists());
        if let (Some(last), Some(turn)) = (last, &self.session) {
            let items = History::from([last.answer()]);
            turn.salvage(Salvage {
                phase: Some(self.id),
                finished: true,
                has_text: true,
                items,
                agent: last.agent,
            });
        }
    }
}

impl<F> fmt::Debug for Phase<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Phase")
            .field("label", &self.options.label)
            .finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for PhaseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PhaseFuture").finish_non_exhaustive()
    }
}
