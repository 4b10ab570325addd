//! The path of a turn: open the session, run the flow, then commit, pause or roll back.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use callspec_core::turn::{TurnInfo, TurnScope};
use callspec_core::{BoxFuture, Error, Metadata, Outcome, Reply, Result};
use futures_util::FutureExt;
use uuid::Uuid;

use super::opening::{Opening, open};
use super::resume::Standing;
use super::{Entrypoint, Turn, TurnSpec};
use crate::context::{FlowContext, SessionView, TurnState};
use crate::journal::{Journal, JournalHeader};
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

        let opening = match Box::pin(open(&mut spec, id, outer.as_deref(), &companions)).await {
            Ok(Opening {
                session: Some(session),
                standing: Standing::Committed(stored),
                ..
            }) => {
                Box::pin(session.release()).await;
                let output = codec
                    .ok_or(Error::Conflict)
                    .and_then(|codec| (codec.decode)(&stored.output));
                return spec.end_unstarted(id, output.map(|output| stored.with_output(output)));
            }
            Ok(opening) => opening,
            Err(refusal) => return spec.end_unstarted(id, Err(refusal)),
        };

        let is_streamed = spec.is_streamed;

        let timeout = spec.options.timeout;
        let mut running = Box::new(RunningTurn::start(spec, id, outer, opening));
        running.keeps_active_agent = matches!(entrypoint, Entrypoint::Agent(_));
        let flow = async { entrypoint.start(&running, is_streamed).await };
        let result = running.supervise(flow, timeout).await;
        uninterruptible(running.end(result, companions, codec)).await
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
    fn start(&self, running: &RunningTurn, is_streamed: bool) -> BoxFuture<'static, Result<T>> {
        let message = &running.state.info.message;
        let agent = match self {
            Entrypoint::Flow(flow) => return flow(message.text().into_owned()),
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
    /// Set if the turn has an id.
    pub(super) header: Option<Box<JournalHeader>>,
    /// The metadata that the caller gave, which a resumed turn sets again.
    pub(super) given_metadata: Metadata,
    /// Whether the agent that answers also answers the next turn.
    pub(super) keeps_active_agent: bool,
}

impl RunningTurn {
    fn start(spec: TurnSpec, id: Uuid, outer: Option<Arc<TurnState>>, opening: Opening) -> Self {
        let (header, earlier_runs) = match opening.standing {
            Standing::Unfinished(header, earlier_runs) => (Some(header), Some(earlier_runs)),
            Standing::Anonymous | Standing::Committed(_) => (None, None),
        };
        let mut view = SessionView {
            stored_metadata: opening.metadata,
            ..SessionView::default()
        };
        view.writes.metadata = spec.metadata.clone();
        if spec.options.setup.has_input_guardrails() {
            view.writes.note_input_checks(InputChecks::Due);
        }
        let mut journal = None;
        if let Some(session) = &opening.session {
            view.stored_history = session.window.history.clone();
            journal = Some(Journal::new(
                session.lease().clone(),
                spec.signals.clone(),
                earlier_runs,
            ));
        }
        let state = Arc::new(TurnState {
            info: TurnInfo::new(id, spec.session, spec.owner, spec.message),
            signals: spec.signals,
            journal,
            session: Mutex::new(view),
            outer,
        });
        let scope = spec.options.setup.start(FlowContext::root(state.clone()));
        state.signals.meter.get_or_init(|| scope.meter().clone());
        Self {
            state,
            scope,
            session: opening.session,
            header,
            given_metadata: spec.metadata,
            keeps_active_agent: false,
        }
    }

    /// Runs the flow until it ends or has to. Afterwards none of the turn's work is left running.
    async fn supervise<T>(
        &self,
        flow: impl Future<Output = Result<T>>,
        timeout: Option<Duration>,
    ) -> Result<T> {
        let signals = &self.state.signals;
        let result = {
            let mut flow = pin!(AssertUnwindSafe(self.scope.run(flow)).catch_unwind());
            let mut deadline = timeout.map(|limit| (limit, Box::pin(tokio::time::sleep(limit))));
            let result = std::future::poll_fn(|cx| {
                if let Poll::Ready(reason) = signals.poll_interrupt(cx) {
                    return Poll::Ready(Err(reason));
                }
                match flow.as_mut().poll(cx) {
                    Poll::Ready(Ok(result)) => return Poll::Ready(result.map_err(disown)),
                    Poll::Ready(Err(panic)) => return Poll::Ready(Err(Error::from_panic(panic))),
                    Poll::Pending => {}
                }
                let Some((limit, timer)) = &mut deadline else {
                    return Poll::Pending;
                };
                timer
                    .as_mut()
                    .poll(cx)
                    .map(|()| Err(Error::Timeout(*limit)))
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

impl Drop for RunningTurn {
    /// The session is free by the time that `scope` reports the end.
    fn drop(&mut self) {
        self.state.signals.end_work(Outcome::Cancelled);
        self.session = None;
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
