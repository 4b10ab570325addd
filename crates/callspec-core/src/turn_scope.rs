//! The scope that a turn's flow runs in, for a runner to set up.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{Instrument, Span};
use uuid::Uuid;

use crate::budget::Meter;
use crate::layer::Layer;
use crate::observe::Audience;
use crate::scope::{CallOptions, Conversation, Frame};
use crate::turn_context::{Steering, TurnContext};
use crate::{
    BoxFuture, Budget, DecisionRecord, Error, Event, EventKind, Events, Guardrail, Outcome, Pause,
    Reply, Result, RunConfig, Scope, Usage, UsageBreakdown, trace,
};

/// The turn that this code runs in, if any.
pub fn current() -> Option<Arc<dyn TurnContext>> {
    Scope::try_current()?.0.turn.clone()
}

/// Reports a decision where this code runs.
pub fn report_decision(decision: DecisionRecord) {
    Scope::current().0.report_as(false, || EventKind::Decided {
        decision: Box::new(decision),
    });
}

/// What a turn gives to all the calls in it.
#[derive(Clone, Default)]
pub struct TurnSetup {
    budget: Budget,
    options: CallOptions,
    audience: Audience,
}

impl TurnSetup {
    /// Limits the whole turn.
    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
    }

    /// Sets the default of [`Call::max_turns`](crate::Call::max_turns) for the calls that the flow
    /// makes.
    pub fn set_max_turns(&mut self, requests: u32) {
        self.options.max_turns = Some(requests);
    }

    /// Adds a value for [`Scope::context`].
    pub fn add_context<C: Any + Send + Sync>(&mut self, value: C) {
        self.options.context.insert(value);
    }

    /// Merges `config` over the configuration so far.
    pub fn add_config(&mut self, config: RunConfig) {
        self.options.add_config(config);
    }

    /// Adds a layer in front of all the others.
    pub fn add_outermost_layer(&mut self, layer: Arc<dyn Layer>) {
        let config = self.options.config.get_or_insert_default();
        Arc::make_mut(config).layers.insert(0, layer);
    }

    /// Adds a layer right in front of the engine and of each tool's code. It sees only what is
    /// really sent or run, and nothing that a resumed turn replays. A tool runs with the arguments
    /// that were approved, whatever such a layer makes of them.
    pub fn add_innermost_layer(&mut self, layer: Arc<dyn Layer>) {
        let config = self.options.config.get_or_insert_default();
        Arc::make_mut(config).innermost_layers.push(layer);
    }

    /// Sets the [compaction](crate::layer::Layered::compaction) for agents that have none.
    pub fn set_default_compaction(&mut self, layer: impl Layer + 'static) {
        self.options.default_compaction = Some(Arc::new(layer));
    }

    /// Adds a handler for the turn's events.
    pub fn add_handler(&mut self, handler: impl Fn(&Event) + Send + Sync + 'static) {
        self.audience.add_handler(Arc::new(handler));
    }

    /// Whether every call in the turn has an input guardrail.
    pub fn has_input_guardrails(&self) -> bool {
        let config = self.options.config.as_deref();
        config.is_some_and(|config| config.guardrails.iter().any(Guardrail::is_on_input))
    }

    /// The turn that `run` makes of this set-up, as a stream of its events.
    pub fn into_events<T>(
        mut self,
        run: impl FnOnce(Self) -> BoxFuture<'static, Result<Reply<T>>>,
    ) -> Events<T> {
        Events::new(|queue| {
            self.audience.add_queue(queue);
            run(self)
        })
    }

    /// Reports the end of a turn that never started: it was refused, or had been committed before.
    pub fn report_unstarted<T>(&self, turn: Uuid, result: &Result<T>) {
        self.audience.send(|| Event {
            turn: Some(turn),
            phase: None,
            call: None,
            replayed: result.is_ok(),
            kind: EventKind::TurnEnded {
                outcome: Outcome::of(result),
                usage: Usage::default(),
                elapsed: Duration::ZERO,
            },
        });
    }

    /// Reports that `turn` has started, and returns its scope. A turn that is started inside a call
    /// counts towards that call's budget, and inherits nothing else from it.
    pub fn start(self, turn: Arc<dyn TurnContext>) -> TurnScope {
        let outer = Scope::current();
        let session = turn.info().session.clone();
        let meter = Meter::new(self.budget, outer.0.meter.clone());
        let mut audience = self.audience;
        audience.ambient = outer.0.audience.ambient.clone();
        let scope = Scope::from(Frame {
            turn: Some(turn),
            phase: None,
            call: None,
            depth: outer.0.depth,
            conversation: Conversation::Session,
            audience,
            meter: Some(meter.clone()),
            options: self.options,
            checkpoints: None,
        });
        scope.0.report_as(false, || EventKind::TurnStarted {
            session: session.to_string(),
        });
        TurnScope {
            span: trace::turn(&scope),
            scope,
            meter: UsageMeter(meter),
            started: Instant::now(),
            outcome: Outcome::Cancelled,
        }
    }
}

impl fmt::Debug for TurnSetup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TurnSetup")
            .field("budget", &self.budget)
            .finish_non_exhaustive()
    }
}

/// The scope of a turn that has started. Dropping it reports the turn's end.
#[derive(Debug)]
pub struct TurnScope {
    scope: Scope,
    meter: UsageMeter,
    span: Span,
    started: Instant,
    outcome: Outcome,
}

impl TurnScope {
    /// Runs the turn's flow.
    pub fn run<F: Future>(&self, flow: F) -> impl Future<Output = F::Output> + use<F> {
        self.scope.run(flow).instrument(self.span.clone())
    }

    /// What counts the turn's usage.
    pub fn meter(&self) -> &UsageMeter {
        &self.meter
    }

    /// Reports that the session's active agent no longer exists.
    pub fn report_missing_agent(&self, name: &str) {
        self.scope.0.report(|| EventKind::AgentMissing {
            stored: name.to_owned(),
        });
    }

    /// Reports that some attachments of the turn's message reached no call.
    pub fn report_unseen_attachments(&self, count: usize) {
        tracing::warn!(
            parent: &self.span,
            count,
            "attachments reached no call: see `Call::attachments`"
        );
        self.scope
            .0
            .report_as(false, || EventKind::AttachmentsUnseen { count });
    }

    /// Reports that the turn has paused.
    pub fn report_pause(&self, pause: &Pause) {
        self.scope.0.report_as(false, || EventKind::Paused {
            waiting: pause.waiting.clone(),
        });
    }

    /// What reports a steering message that has come too late.
    pub fn missed_steering_reporter(&self) -> impl Fn(&Steering) + Send + Sync + use<> {
        let scope = self.scope.clone();
        move |steering| scope.0.report_as(false, || steering.missed(None))
    }

    /// The events that are still to come if `result` is saved, for storing them with it.
    pub fn last_events<T>(&self, result: &Result<T>) -> Vec<Event> {
        let mut kinds = Vec::new();
        if let Err(Error::Paused(pause)) = result {
            kinds.push(EventKind::Paused {
                waiting: pause.waiting.clone(),
            });
        }
        kinds.push(self.ended(Outcome::of(result)));
        kinds
            .into_iter()
            .map(|kind| self.scope.0.origin().event(false, kind))
            .collect()
    }

    fn ended(&self, outcome: Outcome) -> EventKind {
        EventKind::TurnEnded {
            outcome,
            usage: self.meter.usage(),
            elapsed: self.started.elapsed(),
        }
    }

    /// Notes how the turn ended. Without this it counts as cancelled.
    pub fn set_result<T>(&mut self, result: &Result<T>) {
        trace::record_result(&self.span, result);
        self.outcome = Outcome::of(result);
    }
}

impl Drop for TurnScope {
    fn drop(&mut self) {
        trace::record_usage(&self.span, &self.meter.usage());
        self.scope
            .0
            .report_as(false, || self.ended(self.outcome.clone()));
    }
}

/// Counts a turn's usage. Clones share the count, which outlives the turn.
#[derive(Debug, Clone)]
pub struct UsageMeter(Arc<Meter>);

impl UsageMeter {
    /// What this run of the turn has used so far.
    pub fn usage(&self) -> Usage {
        self.0.usage()
    }

    /// That, and what earlier runs spent on the results that this one has replayed.
    pub fn usage_with_replays(&self) -> Usage {
        self.0.usage_with_replays()
    }

    /// That usage by model and by phase. Take it once, when the turn has ended.
    pub fn take_breakdown(&self) -> UsageBreakdown {
        self.0.take_breakdown()
    }
}
