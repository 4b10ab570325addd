//! The path of a turn: open the session, run the flow, commit or roll back.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::{Instrument, Span};
use uuid::Uuid;

use super::commit::Commit;
use super::control::Control;
use super::record::{Record, decode_metadata};
use super::sessions::{Claim, Opened, detached};
use super::state::{Ledger, TurnState};
use super::turn::TurnSpec;
use super::{Entry, Turn};
use crate::budget::Meter;
use crate::scope::{Frame, Place};
use crate::store::check_id;
use crate::{BoxFuture, Call, Error, Event, EventKind, Outcome, Reply, Result, Scope, Usage, lock, trace};

impl<T: Send + 'static> Turn<T> {
    pub(super) async fn drive(self) -> Result<Reply<T>> {
        let Turn { entry, spec } = self;
        let _caller = Caller(spec.control.clone());
        let (stream, max_turns, timeout) = (spec.stream, spec.options.max_turns, spec.options.timeout);
        let running = Box::pin(Running::begin(spec)).await?;
        let start = || entry.start(&running, stream, max_turns);
        let result = running.supervise(start, timeout).await;
        let is_sticky = matches!(entry, Entry::Agent(_));
        let (output, reply) = detached(running.end(result, is_sticky)).await?;
        Ok(reply.with_output(output))
    }
}

impl<T: Send + 'static> Entry<T> {
    fn start(&self, running: &Running, stream: bool, max_turns: Option<u32>) -> BoxFuture<'static, Result<T>> {
        let message = &running.state.message;
        let team = match self {
            Entry::Flow(flow) => return flow(message.text().into_owned()),
            Entry::Agent(team) => team,
        };
        let stored = running.opened.as_ref().and_then(|opened| opened.window.agent.as_deref());
        let active = stored.and_then(|name| team.member(name));
        if let (Some(stored), None) = (stored, &active) {
            running.scope.report(|| EventKind::AgentMissing { stored: stored.to_owned() });
        }
        let call = Call::new(team.clone(), message.clone()).starting_at(active);
        let call = if stream { call.stream() } else { call };
        max_turns.into_iter().fold(call, Call::max_turns).into_future()
    }
}

/// Marks the turn as no longer waited for when the caller's future goes, even while the commit carries on.
struct Caller(Arc<Control>);

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.leave();
    }
}

/// A turn that holds its session. Dropping it rolls back, and reports the end.
struct Running {
    state: Arc<TurnState>,
    scope: Scope,
    meter: Arc<Meter>,
    opened: Option<Opened>,
    span: Span,
    started: Instant,
    outcome: Outcome,
}

impl Running {
    async fn begin(spec: TurnSpec) -> Result<Self> {
        let (id, outer) = (Uuid::new_v4(), Scope::current());
        let (opened, stored_metadata) = open(&spec, id, outer.0.turn.as_deref()).await.inspect_err(|error| {
            let (outcome, usage) = (Outcome::Failed(error.to_string()), Usage::default());
            let kind = EventKind::TurnEnded { outcome, usage, elapsed: Duration::ZERO };
            if let Some(observer) = &spec.options.observer {
                observer.emit(Event { turn: Some(id), phase: None, call: None, kind });
            }
        })?;
        let TurnSpec { session, message, owner, metadata, context, options, control, .. } = spec;
        let past = opened.as_ref().map(|opened| opened.window.history.clone()).unwrap_or_default();
        let meter = Meter::new(options.budget, outer.0.meter.clone());
        control.meter.get_or_init(|| meter.clone());
        let state = Arc::new(TurnState {
            id,
            session,
            owner,
            message,
            tasks: Default::default(),
            outer: outer.0.turn.clone(),
            control,
            tenure: opened.as_ref().map(|opened| opened.held.0.clone()),
            ledger: Mutex::new(Ledger { past, stored_metadata, metadata_changes: metadata, ..Ledger::default() }),
            handoffs: Default::default(),
            closed: Default::default(),
            stopping: Default::default(),
        });
        if let Some(tenure) = &state.tenure {
            tenure.turn.get_or_init(|| Arc::downgrade(&state));
        }
        let scope = Frame {
            turn: Some(state.clone()),
            place: Place::Session(state.clone()),
            observer: options.observer,
            meter: Some(meter.clone()),
            config: options.config,
            context,
            depth: outer.0.depth,
            ..Frame::default()
        }
        .into_scope();
        scope.report(|| EventKind::TurnStarted { session: state.session.to_string() });
        let span = trace::turn(&scope);
        Ok(Self { state, scope, meter, opened, span, started: Instant::now(), outcome: Outcome::Cancelled })
    }

    /// Runs the flow until it ends or has to. Afterwards none of the turn's work is left running.
    async fn supervise<T>(
        &self,
        start: impl FnOnce() -> BoxFuture<'static, Result<T>>,
        timeout: Option<Duration>,
    ) -> Result<T> {
        let flow = self.scope.enter(async { start().await }).instrument(self.span.clone());
        let mut flow = pin!(AssertUnwindSafe(flow).catch_unwind());
        let mut deadline = timeout.map(|limit| (limit, Box::pin(tokio::time::sleep(limit))));
        let result = std::future::poll_fn(|cx| {
            if let Poll::Ready(reason) = self.state.control.poll_interrupt(cx) {
                return Poll::Ready(Err(reason));
            }
            if let Poll::Ready(result) = flow.as_mut().poll(cx) {
                return Poll::Ready(result.unwrap_or_else(|panic| Err(Error::from_panic(panic))).map_err(not_ours));
            }
            let Some((limit, timer)) = &mut deadline else { return Poll::Pending };
            timer.as_mut().poll(cx).map(|()| Err(Error::Timeout(*limit)))
        })
        .await;
        self.state.close(matches!(result, Err(Error::Stopped)));
        self.state.tasks.all_ended().await;
        result
    }

    async fn end<T>(mut self, result: Result<T>, is_sticky: bool) -> Result<(T, Reply<()>)> {
        let mut ledger = std::mem::take(&mut *lock(&self.state.ledger));
        // The window grows in place only if nothing else points at it.
        ledger.past = Default::default();
        if self.state.is_stopping() {
            ledger.keep_salvaged(&self.state.message);
        }
        let Ledger { items, agent, transfers, metadata_changes: metadata, .. } = ledger;
        let saved = match self.opened.take() {
            Some(opened) if result.is_ok() || self.state.is_stopping() => {
                let active = agent.clone().filter(|_| is_sticky).or_else(|| opened.window.agent.clone());
                let owner = self.state.owner.as_deref().map(str::to_owned);
                Commit { owner, record: Record::new(active, items.clone()), metadata }.run(opened).await
            }
            Some(Opened { held, window, .. }) => {
                held.0.sessions.keep(&self.state.session, window);
                held.roll_back().await;
                Ok(())
            }
            None => Ok(()),
        };
        let result = saved.and(result);
        trace::record_result(&self.span, &result);
        self.outcome = Outcome::of(&result);
        Ok((result?, Reply { output: (), agent, transfers, usage: self.meter.usage(), items }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.state.close(false);
        self.opened = None;
        self.state.control.leave();
        let (outcome, usage) = (std::mem::replace(&mut self.outcome, Outcome::Ok), self.meter.usage());
        trace::record_usage(&self.span, &usage);
        self.scope.report(|| EventKind::TurnEnded { outcome, usage, elapsed: self.started.elapsed() });
    }
}

/// These two say what became of a turn's writes, so a nested turn's must not pass for this one's.
fn not_ours(error: Error) -> Error {
    match error {
        Error::Stopped | Error::CommitUnknown(_) => Error::Other(error.into()),
        error => error,
    }
}

async fn open(spec: &TurnSpec, token: Uuid, outer: Option<&TurnState>) -> Result<(Option<Opened>, crate::Metadata)> {
    let TurnSpec { session, owner, control, .. } = spec;
    check_id("session id", session)?;
    owner.iter().try_for_each(|owner| check_id("owner", owner))?;
    if spec.message.is_blank() {
        return Err(Error::Input("the message is empty".into()));
    }
    let Some(sessions) = &spec.sessions else { return Ok(Default::default()) };
    if outer.is_some_and(|outer| outer.holds(session, |held| Arc::ptr_eq(&held.sessions.store, &sessions.store))) {
        return Err(Error::ReentrantTurn);
    }
    // Two handles may lead to one database. If the id is ours and it is busy, we would be waiting for ourselves.
    let may_be_reentrant = outer.is_some_and(|outer| outer.holds(session, |_| true));
    let wait = spec.options.wait.filter(|_| !may_be_reentrant);
    let claim = Claim { session: session.clone(), owner: owner.clone(), token, wait, control: control.clone() };
    let opened = match sessions.open(claim).await {
        Err(Error::SessionBusy) if may_be_reentrant => return Err(Error::ReentrantTurn),
        opened => opened?,
    };
    let metadata = decode_metadata(opened.stored.as_ref().map_or("", |session| &session.metadata))?;
    Ok((Some(opened), metadata))
}
