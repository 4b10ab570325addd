//! The path of a turn: open the session, run the flow, then commit, pause or roll back.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};
use std::time::Duration;

use callspec_core::turn::{ErrorId, TurnScope};
use callspec_core::{BoxFuture, Error, Outcome, Reply, Result};
use futures_util::FutureExt;
use tokio::time::Instant;
use uuid::Uuid;

use super::deadline::{close_within, open_within};
use super::opening::{Opened, Opening, open};
use super::{Entrypoint, Intent, Turn, TurnSpec};
use crate::context::{FlowContext, TurnState};
use crate::detached::Publication;
use crate::grace::release_after_effects;
use crate::journal::StallWatch;
use crate::pending_writes::InputChecks;
use crate::session::OpenSession;
use crate::signals::Signals;
use crate::wait::uninterruptible;

impl<T: Send + 'static> Turn<T> {
    pub(super) async fn drive(self) -> Result<Reply<T>> {
        let Turn {
            entrypoint,
            mut spec,
            companions,
            codec,
        } = self;
        let _caller = NotifyOnLeaving(spec.signals.clone());
        let id = Uuid::new_v4();
        let outer = FlowContext::current_turn();

        let observers = std::mem::take(&mut spec.options.observers);
        let decisions = match &spec.intent {
            Intent::Resume(decisions) if !observers.is_empty() => decisions.clone(),
            _ => Vec::new(),
        };
        let timeout = spec.options.timeout;
        let signals = spec.signals.clone();
        let opening = Box::pin(open(&mut spec, id, outer.as_deref(), &companions));
        let opened = match timeout {
            Some(limit) => Box::pin(open_within(limit, &signals, opening)).await,
            None => opening.await,
        };
        let opening = match opened {
            Ok(Opened::Committed(stored)) => {
                let output = codec
                    .ok_or(Error::Conflict)
                    .and_then(|codec| (codec.decode)(&stored.output));
                return spec.end_unstarted(id, output.map(|output| stored.with_output(output)));
            }
            Ok(Opened::Ready(opening)) => opening,
            Err(refusal) => return spec.end_unstarted(id, Err(refusal)),
        };

        if !observers.is_empty()
            && let Some(start) = Box::pin(opening.start(&spec.metadata, decisions)).await
        {
            Box::pin(observers.begin(start, &mut spec.options.setup)).await;
        }
        let is_streamed = spec.is_streamed;
        let mut running = Box::new(RunningTurn::start(spec, outer, opening));
        running.keeps_active_agent = matches!(entrypoint, Entrypoint::Agent(_));
        let flow = entrypoint.start(&running, is_streamed);
        let started = Instant::now();
        let result = running.supervise(flow, timeout).await;
        let claims_to_save = matches!(result, Ok(_) | Err(Error::Stopped | Error::Paused(_)));
        let closing = uninterruptible(running.end(result, companions, codec));
        let closed = match timeout {
            Some(limit) => Box::pin(close_within(limit, started, claims_to_save, closing)).await,
            None => closing.await,
        };
        if !observers.is_empty() {
            Box::pin(observers.end(id)).await;
        }
        closed.map_err(ErrorId::detach)
    }
}

impl TurnSpec {
    /// Reports the end of a turn that was refused, or answered from its receipt.
    fn end_unstarted<T>(&self, id: Uuid, result: Result<T>) -> Result<T> {
        self.options.setup.report_unstarted(id, &result);
        result
    }
}

impl<T: Send + 'static> Entrypoint<T> {
    fn start(self, running: &RunningTurn, is_streamed: bool) -> BoxFuture<'static, Result<T>> {
        let message = &running.state.info.message;
        let agent = match self {
            Entrypoint::Flow(flow) => {
                let text = message.text().into_owned();
                // Even what it does before its first await happens in the turn's scope.
                return Box::pin(async move { flow(text).await });
            }
            Entrypoint::Agent(agent) => agent,
        };
        let mut call = agent.call(message.clone());
        match running
            .session
            .as_ref()
            .and_then(|session| session.window.agent.as_ref())
        {
            Some(active) if agent.has_in_team(active) => call = call.start_with(active.clone()),
            Some(missing) => running.scope.report_missing_agent(missing),
            None => {}
        }
        if is_streamed {
            call = call.stream();
        }

        call.into_future()
    }
}

/// Says that nobody waits for the turn once the caller's future goes, even while a commit goes on.
struct NotifyOnLeaving(Arc<Signals>);

impl Drop for NotifyOnLeaving {
    fn drop(&mut self) {
        self.0.caller_left();
    }
}

/// A turn that holds its session. Dropping it rolls back, and reports the end.
pub(super) struct RunningTurn {
    pub(super) state: Arc<TurnState>,
    pub(super) scope: TurnScope,
    pub(super) session: Option<OpenSession>,
    pub(super) publication: Option<Publication>,
    context: Arc<FlowContext>,
    /// Whether the agent that answers also answers the next turn.
    pub(super) keeps_active_agent: bool,
    pub(super) only_ends_pause: bool,
}

impl RunningTurn {
    fn start(
        mut spec: Box<TurnSpec>,
        outer: Option<Arc<TurnState>>,
        opening: Box<Opening>,
    ) -> Self {
        let mut view = opening.view;
        view.writes.metadata = spec.metadata;
        if spec.options.setup.has_input_guardrails() {
            view.writes.note_input_checks(InputChecks::Due);
        }
        let publisher = opening.publication.as_ref().map(|it| it.publisher.clone());
        if let Some(publisher) = publisher.clone() {
            spec.options
                .setup
                .add_handler(move |event| publisher.record(event));
        }
        let state = Arc::new(TurnState {
            publisher,
            info: opening.info,
            signals: spec.signals,
            journal: opening.journal,
            session: Mutex::new(view),
            outer,
        });
        let context = FlowContext::root(state.clone());
        let scope = spec.options.setup.start(context.clone());
        state.signals.meter.get_or_init(|| scope.meter().clone());
        if let Some(started) = spec.publishing.and_then(|it| it.started) {
            let _ = started.send(());
        }
        Self {
            state,
            scope,
            session: opening.session,
            publication: opening.publication,
            context,
            keeps_active_agent: false,
            only_ends_pause: spec.options.only_ends_pause,
        }
    }

    /// Runs the flow until it ends or has to. Afterwards only effects are left running.
    async fn supervise<T: Send + 'static>(
        &self,
        flow: BoxFuture<'static, Result<T>>,
        timeout: Option<Duration>,
    ) -> Result<T> {
        let signals = &self.state.signals;
        let result = {
            let flow = self.context.graceful(Box::pin(self.scope.run(flow)));
            let mut flow = pin!(AssertUnwindSafe(flow).catch_unwind());
            let _end_before_flow = EndOnDrop(signals);
            let mut stall_watch = self.state.journal.as_deref().and_then(StallWatch::new);
            let mut deadline = timeout.map(|limit| (limit, Box::pin(tokio::time::sleep(limit))));
            let result = std::future::poll_fn(|cx| {
                if let Poll::Ready(reason) = signals.poll_interrupt(cx) {
                    return Poll::Ready(Err(reason));
                }
                let polled = match &mut stall_watch {
                    Some(watch) => watch.poll(flow.as_mut(), cx),
                    None => flow.as_mut().poll(cx),
                };
                if let Poll::Ready(ended) = polled {
                    signals.check_not_diverged()?;
                    return Poll::Ready(ended.map_err(Error::from_panic)?.map_err(disown));
                }
                let Some((limit, timer)) = &mut deadline else {
                    return Poll::Pending;
                };
                ready!(timer.as_mut().poll(cx));
                signals.has_timed_out.store(true, SeqCst);
                Poll::Ready(Err(Error::Timeout(*limit)))
            })
            .await;
            // Before the flow is dropped, so that its calls and phases know why they end.
            signals.end_work(match result {
                Err(Error::Stopped) => Outcome::Stopped,
                Err(Error::Paused(_)) => Outcome::Paused,
                _ => Outcome::Cancelled,
            });
            result
        };
        signals.tasks.all_ended().await;
        result
    }
}

/// Ends the work of a turn that is dropped, so that its flow knows when it is dropped in turn.
struct EndOnDrop<'a>(&'a Signals);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.end_work(Outcome::Cancelled);
    }
}

impl Drop for RunningTurn {
    /// The next turn may start by the time that `scope` reports the end.
    fn drop(&mut self) {
        self.state.signals.end_work(Outcome::Cancelled);
        if let Some(session) = self.session.take()
            && let Some(journal) = &self.state.journal
            && journal.is_stored()
        {
            release_after_effects(session, journal.clone(), None);
        }
        self.state.signals.caller_left();
    }
}

/// These errors say what became of a turn's writes, so a nested turn's must not pass for this
/// one's.
fn disown(error: Error) -> Error {
    match error {
        Error::Stopped | Error::Paused(_) | Error::CommitUnknown(_) => Error::Other(error.into()),
        error => error,
    }
}
