//! A call's life: where it reads, how it ends and where it writes.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::Instrument;

use super::{Exchange, Spec};
use crate::agent::{Blueprint, Typed};
use crate::budget::Meter;
use crate::engine::Deltas;
use crate::error::Partial;
use crate::journal::Input;
use crate::observe::{Observer, Queue};
use crate::runner::Salvage;
use crate::scope::{Frame, Place};
use crate::{
    Error, EventKind, History, Id, Item, Outcome, Reply, Result, RunConfig, Scope, Transfer, trace,
};

/// Stops an agent that is its own tool before it overflows the stack.
const MAX_DEPTH: u8 = 32;

pub(super) async fn run(spec: Spec, queue: Option<Arc<Queue>>) -> Result<Reply<Option<Typed>>> {
    let mut run = Run::start(spec, queue)?;
    let span = trace::call(&run.scope, &run.agent.name);
    let result = run
        .scope
        .clone()
        .enter(run.converse())
        .instrument(span.clone())
        .await;
    let result = result.and_then(|output| run.write(output));
    trace::record_usage(&span, &run.meter.usage());
    trace::record_result(&span, &result);
    run.outcome = Some(Outcome::of(&result));
    result
}

/// A running call. Dropping it reports its end.
pub(super) struct Run {
    /// What tools, hooks and guardrails run in.
    pub(super) scope: Scope,
    pub(super) meter: Arc<Meter>,
    pub(super) team: Arc<Blueprint>,
    pub(super) agent: Arc<Blueprint>,
    /// What the model is sent.
    pub(super) view: History,
    /// False if the call was given its history.
    pub(super) sees_session: bool,
    /// What the call will write: its prompt, then whole tool rounds, then its answer.
    pub(super) items: History,
    pub(super) transfers: Vec<Transfer>,
    pub(super) deltas: Deltas,
    pub(super) stream: bool,
    pub(super) max_turns: u32,
    destination: Place,
    started: Option<Instant>,
    outcome: Option<Outcome>,
}

impl Run {
    fn start(spec: Spec, queue: Option<Arc<Queue>>) -> Result<Self> {
        let Spec {
            team,
            active,
            mut prompt,
            isolated,
            ..
        } = spec;
        let mut outer = Scope::current_frame(!isolated)?;
        team.roster.check_complete()?;
        if outer.depth >= MAX_DEPTH {
            return Err(Error::Config(format!(
                "calls are nested more than {MAX_DEPTH} deep"
            )));
        }
        // A flow is handed the message as text; passing that on brings the attachments along.
        if let Some(turn) = outer
            .place
            .session()
            .filter(|turn| !isolated && turn.is_message(&prompt))
            && prompt.media().next().is_none()
        {
            prompt = turn.message.clone();
        }
        if prompt.is_blank() {
            return Err(Error::Input("the prompt is empty".into()));
        }
        let is_given = spec.history.is_some();
        let seen = spec.history.unwrap_or_else(|| {
            if isolated {
                History::new()
            } else {
                outer.place.view()
            }
        });
        let destination = if isolated || spec.snapshot {
            Place::Nowhere
        } else {
            outer.place.clone()
        };
        let (mut view, mut items) = (seen.clone(), History::new());
        items.push(prompt);
        view.push_last_of(&items);

        // The session's earlier turns cannot change under a journal.
        let position = outer.next("call", &team.name, || {
            Input::Items(if is_given {
                view.clone()
            } else {
                view.unsettled()
            })
        });
        let meter = Meter::new(
            spec.budget.map(|budget| *budget).unwrap_or_default(),
            outer.meter,
        );
        let (parent, silent) = (outer.call, outer.silent || spec.silent);
        outer.context.extend(spec.context);
        let scope = Frame {
            call: Some(Id::next()),
            place: Place::Call(seen),
            position,
            observer: queue
                .map(|queue| Observer::queue(queue, outer.observer.clone()))
                .or(outer.observer),
            meter: Some(meter.clone()),
            config: spec
                .config
                .map(|config| Arc::new(config.over(outer.config.as_deref())))
                .or(outer.config),
            silent,
            depth: outer.depth + 1,
            ..outer
        }
        .into_scope();

        let agent = active.unwrap_or_else(|| team.clone());
        let answering = destination.answers_to().is_some();
        scope.report(|| EventKind::CallStarted {
            agent: agent.name.to_string(),
            parent,
            silent,
            answering,
        });
        Ok(Self {
            started: scope.is_observed().then(Instant::now),
            scope,
            meter,
            team,
            agent,
            view,
            sees_session: !is_given,
            items,
            transfers: Vec::new(),
            deltas: Deltas::new(false, None, false),
            stream: spec.stream,
            max_turns: spec.max_turns,
            destination,
            outcome: None,
        })
    }

    pub(super) fn config(&self) -> Option<&RunConfig> {
        self.scope.0.config.as_deref()
    }

    pub(super) fn is_answering(&self) -> bool {
        self.destination.answers_to().is_some()
    }

    pub(super) fn record(&mut self, item: Item) {
        self.items.push(item);
        self.view.push_last_of(&self.items);
    }

    /// Waits for a slow reader, and refuses to go on in a turn that is over or has lost its session.
    pub(super) async fn may_go_on(&self) -> Result<()> {
        std::future::poll_fn(|cx| self.scope.poll_room(cx)).await;
        match &self.scope.0.turn {
            Some(turn) => turn.check_alive().await,
            None => Ok(()),
        }
    }

    pub(super) fn partial(&self, reason: impl Into<String>, last: Option<Item>) -> Box<Partial> {
        let mut items = self.items.clone();
        last.into_iter().for_each(|last| items.push(last));
        let last_reply = items
            .iter()
            .rfind(|item| item.role == crate::Role::Assistant);
        let text = last_reply.map(Item::text).unwrap_or_default().into_owned();
        let (agent, reason) = (self.agent.name.to_string(), reason.into());
        Box::new(Partial {
            agent,
            reason,
            text,
            items,
            usage: self.meter.usage(),
        })
    }

    fn write(&mut self, output: Option<Typed>) -> Result<Reply<Option<Typed>>> {
        let (items, transfers) = (
            std::mem::take(&mut self.items),
            std::mem::take(&mut self.transfers),
        );
        let (agent, shown) = (self.agent.name.clone(), self.scope.shows_content());
        let exchange = || Exchange {
            items: items.clone(),
            agent: agent.clone(),
            transfers: transfers.clone(),
            shown,
        };
        match &self.destination {
            Place::Session(turn) => turn.write(&exchange())?,
            Place::Phase(phase) => phase.write(exchange()),
            Place::Nowhere | Place::Call(_) => {}
        }
        let text = || {
            items
                .last()
                .map(Item::text)
                .unwrap_or_default()
                .into_owned()
        };
        self.scope.show(|| EventKind::AgentResult {
            agent: agent.to_string(),
            text: text(),
        });
        Ok(Reply {
            output,
            agent: Some(agent),
            transfers,
            usage: self.meter.usage(),
            items,
        })
    }

    /// Offers the stopped turn this call's finished tool rounds and the text that it had shown since.
    fn salvage(&self) {
        let Some(turn) = self.destination.answers_to() else {
            return;
        };
        let (mut items, text) = (self.items.after(1), self.deltas.take_kept());
        let has_text = !text.trim().is_empty();
        if has_text {
            items.push(Item::assistant(text));
        }
        let phase = self.scope.0.phase.as_ref().map(|phase| phase.id);
        turn.salvage(Salvage {
            phase,
            finished: false,
            has_text,
            items,
            agent: self.agent.name.clone(),
        });
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let dropped = || {
            if std::thread::panicking() {
                Outcome::Panicked
            } else {
                self.scope.0.outcome_of_drop()
            }
        };
        let outcome = self.outcome.clone().unwrap_or_else(dropped);
        if outcome == Outcome::Stopped {
            self.salvage();
        }
        let elapsed = || {
            self.started
                .map(|started| started.elapsed())
                .unwrap_or_default()
        };
        self.scope.report(|| EventKind::CallEnded {
            outcome,
            elapsed: elapsed(),
        });
    }
}
