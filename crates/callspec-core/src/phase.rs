//! Scratch conversations.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tracing::Span;

use crate::scope::{Conversation, Persist, PhaseState, Scratch, Values, WindDownWatch};
use crate::turn_context::{Notice, PartialAnswer, Section, TurnContext, Update};
use crate::{Error, EventKind, History, Id, Outcome, Result, Scope, trace};

/// Runs `body` in a scratch conversation: its calls see the session and each other, and leave
/// nothing behind unless the phase is [persisted](Phase::persist).
///
/// `body` is one call, or an `async` block that returns [`Result`].
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([
/// #     Step::text("It left on Monday."),
/// #     Step::text("It is on its way."),
/// # ]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// # callspec::block_on(async move {
/// let runner = Runner::flow(async move |message| {
///     let notes = phase("Research", clerk.call(&message)).await?;
///     let brief = format!("Question: {message}\nNotes: {notes}");
///     phase("Answer", clerk.call(brief)).persist().await
/// });
/// runner.run("chat-7", "Where is order 7?").await?;
/// // The session has the message and the answer, and none of the notes.
/// assert_eq!(runner.history("chat-7").await?.len(), 2);
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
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

impl<F> Phase<F> {
    /// With `false`, calls see the session but not each other.
    pub fn share_context(mut self, shares: bool) -> Self {
        self.options.shares = shares;
        self
    }

    /// If the phase succeeds, saves its last answer to the session, after the message that started
    /// the turn.
    ///
    /// Isolated and snapshot calls, and those of nested phases, do not count; with no other call
    /// the phase fails.
    pub fn persist(mut self) -> Self {
        self.options.persist.get_or_insert(Persist::WithMessage);
        self
    }

    /// As [`persist`](Phase::persist), but saves the last call's own prompt in place of the
    /// person's message.
    pub fn persist_verbatim(mut self) -> Self {
        self.options.persist = Some(Persist::WithPrompt);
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
            winding_down: None,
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
        // Set once the turn has ended.
        winding_down: Option<Scope>,
    }
}

impl<T, F: Future<Output = Result<T>>> Future for PhaseFuture<F> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let mut this = self.project();
        if let Some(options) = this.options.take() {
            *this.open = Some(OpenPhase::start(options)?);
        }
        if let Some(open) = this.open
            && open.wind_down.poll(&open.scope.0, cx)
        {
            *this.winding_down = Some(open.scope.clone());
        }
        if let Some(scope) = this.winding_down {
            // Its calls end first, and a step in it goes on.
            if let Some(body) = this.body.as_mut().as_pin_mut()
                && scope.run_sync(|| body.poll(cx)).is_ready()
            {
                this.body.set(None);
            }
            *this.open = None;
            return Poll::Pending;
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
        let result = std::task::ready!(polled).and_then(|output| open.save().map(|()| output));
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
    wind_down: WindDownWatch,
}

impl OpenPhase {
    fn start(options: Options) -> Result<Self> {
        let mut frame = Scope::inherited_frame()?;
        let reaches_session = frame.conversation.reaches_session();
        let session = frame.turn.as_ref().filter(|_| reaches_session);
        let state = Arc::new(PhaseState {
            id: Id::next(),
            label: options.label,
            inherited: session.map(|turn| turn.history()).unwrap_or_default(),
            reaches_session,
            shares_context: options.shares,
            persist: options.persist,
            scratch: Mutex::new(Scratch {
                data: options.data,
                ..Scratch::default()
            }),
        });
        let parent = frame.phase.replace(state.clone()).map(|outer| outer.id);
        frame.conversation = Conversation::Phase(state.clone());
        frame.enter(Section::Phase(&state.label));
        frame.provide_checkpoints();
        frame.report(|| EventKind::PhaseStarted {
            label: state.label.clone(),
            parent,
        });
        let scope = Scope::from(frame);
        Ok(Self {
            span: trace::phase(&scope, &state.label),
            state,
            scope,
            started: Instant::now(),
            outcome: Outcome::Cancelled,
            wind_down: WindDownWatch::default(),
        })
    }

    /// The turn that keeps the phase's answer, if it is persisted.
    fn persisting_turn(&self) -> Option<&dyn TurnContext> {
        let frame = &self.scope.0;
        frame
            .turn
            .as_deref()
            .filter(|_| frame.conversation.keeps_answers())
    }

    fn save(&self) -> Result<()> {
        let Some(turn) = self.persisting_turn() else {
            return Ok(());
        };
        let Some(last_call) = self.state.take_last_call() else {
            return Err(Error::Config(format!(
                "the phase {:?} is persisted but has no answer to save: isolated and snapshot \
                 calls, and calls in nested phases, do not count",
                self.state.label
            )));
        };
        turn.update(match self.state.persist {
            Some(Persist::WithPrompt) => Update::AddPromptAndAnswer(&last_call),
            _ => Update::AddAnswer(&last_call),
        })
    }

    /// Offers a stopped or paused turn the last answer that the phase had shown.
    fn offer_partial_answer(&self) {
        if let Some(turn) = self.persisting_turn()
            && let Some(last_call) = self.state.take_last_call()
            && last_call.was_shown
        {
            turn.notify(Notice::CutShort(PartialAnswer {
                phase: Some(self.state.id),
                items: History::from([last_call.answer()]),
                agent: last_call.agent,
                has_text: true,
                is_whole: true,
            }));
        }
    }
}

impl Drop for OpenPhase {
    fn drop(&mut self) {
        let outcome = match &self.outcome {
            Outcome::Cancelled => self.scope.0.outcome_of_drop(),
            outcome => outcome.clone(),
        };
        if matches!(outcome, Outcome::Stopped | Outcome::Paused) {
            self.offer_partial_answer();
        }
        self.scope.0.report(|| EventKind::PhaseEnded {
            label: self.state.label.clone(),
            outcome,
            elapsed: self.started.elapsed(),
        });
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
