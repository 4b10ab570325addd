//! The path of a turn: open the session, run the flow, then commit, pause or roll back.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use callspec_util::lock;
use futures_util::FutureExt;
use serde_json::value::RawValue;
use tokio::time::Instant;
use tracing::{Instrument, Span};
use uuid::Uuid;

use super::control::Control;
use super::opening::{Opening, open};
use super::record::Record;
use super::resume::{Fate, Head, Standing};
use super::sessions::{Opened, detached};
use super::state::{Ledger, TurnState, Vetting};
use super::turn::{Codec, TurnSpec};
use super::{Companion, Entry, Turn};
use crate::budget::Meter;
use crate::journal::Journal;
use crate::scope::{Frame, Place};
use crate::store::Change;
use crate::{
    BoxFuture, Call, Error, Event, EventKind, Guardrail, Metadata, Outcome, Reply, Result, Scope,
    trace,
};

impl<T: Send + 'static> Turn<T> {
    pub(super) async fn drive(self) -> Result<Reply<T>> {
        let Turn {
            entry,
            mut spec,
            companion,
            codec,
        } = self;
        let _caller = Caller(spec.control.clone());
        let (id, outer) = (Uuid::new_v4(), Scope::current());
        let opening = Box::pin(open(
            &mut spec,
            id,
            outer.0.turn.as_deref(),
            companion.as_deref(),
        ))
        .await;
        let opening = match opening {
            Ok((Some(opened), _, Standing::Committed(stored))) => {
                Box::pin(opened.roll_back()).await;
                let output = codec
                    .ok_or(Error::Conflict)
                    .and_then(|codec| (codec.decode)(&stored.output));
                return spec.end_unstarted(id, output.map(|output| stored.with_output(output)));
            }
            Ok(opening) => opening,
            Err(refusal) => return spec.end_unstarted(id, Err(refusal)),
        };

        let (stream, max_turns, timeout) =
            (spec.stream, spec.options.max_turns, spec.options.timeout);
        let running = Box::new(Running::begin(
            spec,
            id,
            &outer,
            opening,
            matches!(entry, Entry::Agent(_)),
        ));
        let result = running
            .supervise(|| entry.start(&running, stream, max_turns), timeout)
            .await;
        detached(running.end(result, companion, codec)).await
    }
}

impl TurnSpec {
    /// Reports the end of a turn that was refused, or answered from its receipt.
    fn end_unstarted<T>(&self, id: Uuid, result: Result<Reply<T>>) -> Result<Reply<T>> {
        if let Some(observer) = &self.options.observer {
            let kind = EventKind::TurnEnded {
                outcome: Outcome::of(&result),
                usage: Default::default(),
                elapsed: Duration::ZERO,
            };
            observer.emit(Event {
                turn: Some(id),
                phase: None,
                call: None,
                replayed: result.is_ok(),
                kind,
            });
        }
        result
    }
}

impl<T: Send + 'static> Entry<T> {
    fn start(
        &self,
        running: &Running,
        stream: bool,
        max_turns: Option<u32>,
    ) -> BoxFuture<'static, Result<T>> {
        let message = &running.state.message;
        let team = match self {
            Entry::Flow(flow) => return flow(message.text().into_owned()),
            Entry::Agent(team) => team,
        };
        let stored = running
            .opened
            .as_ref()
            .and_then(|opened| opened.window.agent.as_deref());
        let active = stored.and_then(|name| team.member(name));
        if let (Some(stored), None) = (stored, &active) {
            running.scope.report(|| EventKind::AgentMissing {
                stored: stored.to_owned(),
            });
        }
        let call = Call::new(team.clone(), message.clone()).starting_at(active);
        let call = if stream { call.stream() } else { call };
        max_turns
            .into_iter()
            .fold(call, Call::max_turns)
            .into_future()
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
    /// Of a turn that has an id.
    head: Option<Box<Head>>,
    given_metadata: Metadata,
    /// Whether the agent that answers also answers the next turn.
    is_sticky: bool,
    span: Span,
    started: Instant,
    outcome: Outcome,
}

impl Running {
    fn begin(
        spec: TurnSpec,
        id: Uuid,
        outer: &Scope,
        (opened, stored_metadata, standing): Opening,
        is_sticky: bool,
    ) -> Self {
        let TurnSpec {
            session,
            message,
            owner,
            metadata,
            options,
            control,
            ..
        } = spec;
        let (head, earlier) = if let Standing::Unfinished(head, past) = standing {
            (Some(head), Some(past))
        } else {
            (None, None)
        };
        let tenure = opened.as_ref().map(|opened| opened.held.0.clone());
        let past = opened
            .as_ref()
            .map(|opened| opened.window.history.clone())
            .unwrap_or_default();
        let meter = Meter::new(options.budget, outer.0.meter.clone());
        control.meter.get_or_init(|| meter.clone());
        let is_guarded = options
            .config
            .iter()
            .flat_map(|config| &config.guardrails)
            .any(Guardrail::is_on_input);
        let vetting = if is_guarded {
            Vetting::Due
        } else {
            Vetting::Unguarded
        };
        let state = Arc::new(TurnState {
            id,
            session,
            owner,
            message,
            tasks: Default::default(),
            journal: tenure
                .clone()
                .map(|tenure| Journal::new(tenure, control.clone(), earlier)),
            outer: outer.0.turn.clone(),
            control,
            tenure,
            ledger: Mutex::new(Ledger {
                past,
                stored_metadata,
                metadata_changes: metadata.clone(),
                vetting,
                ..Ledger::default()
            }),
            handoffs: Default::default(),
            closed: Default::default(),
        });
        if let Some(tenure) = &state.tenure {
            tenure.turn.get_or_init(|| Arc::downgrade(&state));
        }
        let scope = Frame {
            turn: Some(state.clone()),
            place: Place::Session(state.clone()),
            position: state.journal.as_ref().map(|_| Arc::default()),
            observer: options.observer,
            meter: Some(meter.clone()),
            config: options.config,
            context: options.context,
            ambient: outer.0.ambient.clone(),
            depth: outer.0.depth,
            ..Frame::default()
        }
        .into_scope();
        scope.report_live(|| EventKind::TurnStarted {
            session: state.session.to_string(),
        });
        let (span, started, outcome) = (trace::turn(&scope), Instant::now(), Outcome::Cancelled);
        Self {
            state,
            scope,
            meter,
            opened,
            head,
            given_metadata: metadata,
            is_sticky,
            span,
            started,
            outcome,
        }
    }

    /// Runs the flow until it ends or has to. Afterwards none of the turn's work is left running.
    async fn supervise<T>(
        &self,
        start: impl FnOnce() -> BoxFuture<'static, Result<T>>,
        timeout: Option<Duration>,
    ) -> Result<T> {
        let result = {
            let flow = self
                .scope
                .run(async { start().await })
                .instrument(self.span.clone());
            let mut flow = pin!(AssertUnwindSafe(flow).catch_unwind());
            let mut deadline = timeout.map(|limit| (limit, Box::pin(tokio::time::sleep(limit))));
            let result = std::future::poll_fn(|cx| {
                if let Poll::Ready(reason) = self.state.control.poll_interrupt(cx) {
                    return Poll::Ready(Err(reason));
                }
                if let Poll::Ready(result) = flow.as_mut().poll(cx) {
                    return Poll::Ready(
                        result
                            .unwrap_or_else(|panic| Err(Error::from_panic(panic)))
                            .map_err(not_ours),
                    );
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
            self.state.close(match result {
                Err(Error::Stopped) => Outcome::Stopped,
                Err(Error::Paused(_)) => Outcome::Paused,
                _ => Outcome::Cancelled,
            });
            result
        };
        self.state.tasks.all_ended().await;
        result
    }

    async fn end<T: 'static>(
        mut self: Box<Self>,
        mut result: Result<T>,
        companion: Option<Arc<dyn Companion<T>>>,
        codec: Option<Codec<T>>,
    ) -> Result<Reply<T>> {
        let output = result
            .as_ref()
            .ok()
            .zip(codec)
            .map(|(output, codec)| (codec.encode)(output));
        let output = output.transpose().unwrap_or_else(|unwritable| {
            result = Err(unwritable);
            None
        });
        let changes = companion
            .as_ref()
            .map(|companion| companion.end(result.as_ref()))
            .unwrap_or_default();
        let saved = self.save(result.as_mut().err(), output, changes).await;
        if let (Ok(_), Some(companion)) = (&saved, companion) {
            companion.saved();
        }
        let result = match (result, saved) {
            (Ok(output), Ok(reply)) => Ok(reply.with_output(output)),
            (Ok(_) | Err(Error::Stopped | Error::Paused(_)), Err(error)) | (Err(error), _) => {
                Err(error)
            }
        };
        trace::record_result(&self.span, &result);
        self.outcome = Outcome::of(&result);
        result
    }

    async fn save(
        &mut self,
        error: Option<&mut Error>,
        output: Option<Box<RawValue>>,
        mut changes: Vec<Change>,
    ) -> Result<Reply<()>> {
        let mut ledger = std::mem::take(&mut *lock(&self.state.ledger));
        // The window grows in place only if nothing else points at it.
        ledger.past = Default::default();
        if matches!(error, Some(Error::Stopped)) {
            ledger.keep_salvaged(&self.state.message);
        }
        let Ledger {
            items,
            agent,
            transfers,
            metadata_changes: mut metadata,
            ..
        } = ledger;
        let reply = Reply {
            output: (),
            agent,
            transfers,
            usage: self.meter.usage(),
            items,
        };
        let Some((opened, journal)) = self.opened.take().zip(self.state.journal.as_ref()) else {
            return Ok(reply);
        };
        match error {
            None | Some(Error::Stopped) => {
                if let Some(head) = &self.head {
                    let (agent, transfers, turn) = (
                        reply.agent.clone(),
                        reply.transfers.clone(),
                        self.state.id.to_string(),
                    );
                    let fate = |output| Fate::Committed {
                        output,
                        agent,
                        transfers,
                        usage: reply.usage,
                        turn,
                    };
                    head.close(
                        output.map_or(Fate::Stopped, fate),
                        &mut changes,
                        &mut metadata,
                    )?;
                }
                let active = reply
                    .agent
                    .clone()
                    .filter(|_| self.is_sticky)
                    .or_else(|| opened.window.agent.clone());
                opened
                    .commit(Record::new(active, reply.items.clone()), changes, &metadata)
                    .await?;
            }
            Some(Error::Paused(pause)) => {
                let (id, message, given) = (
                    self.state.id.to_string(),
                    self.state.message.clone(),
                    self.given_metadata.clone(),
                );
                let head = self.head.take().map_or_else(
                    || Head::new(id, journal.nonce, message, given, &opened),
                    |head| *head,
                );
                pause.usage = reply.usage;
                Box::pin(opened.pause(journal, head, pause, changes)).await?;
            }
            Some(error) => {
                // These come from outside the flow, and say nothing of its failures.
                let is_flows =
                    !matches!(error, Error::Timeout(_) | Error::LeaseLost) && !journal.is_halted();
                changes.extend(if journal.is_durable && is_flows {
                    journal.forget_failures(error)
                } else {
                    Vec::new()
                });
                Box::pin(opened.fail(journal, changes)).await?;
            }
        }
        Ok(reply)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.state.close(Outcome::Cancelled);
        self.opened = None;
        self.state.control.leave();
        let (outcome, usage) = (
            std::mem::replace(&mut self.outcome, Outcome::Ok),
            self.meter.usage(),
        );
        trace::record_usage(&self.span, &usage);
        self.scope.report_live(|| EventKind::TurnEnded {
            outcome,
            usage,
            elapsed: self.started.elapsed(),
        });
    }
}

/// These say what became of a turn's writes, so a nested turn's must not pass for this one's.
fn not_ours(error: Error) -> Error {
    match error {
        Error::Stopped | Error::Paused(_) | Error::CommitUnknown(_) => Error::Other(error.into()),
        error => error,
    }
}
