//! A call's life: where it reads, what it keeps while it runs, and where it writes.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use tokio::time::Instant;
use tracing::Instrument;

use super::round::Round;
use super::watchers::Watchers;
use super::{Spec, prompt};
use crate::agent::{Blueprint, Typed};
use crate::budget::Meter;
use crate::engine::Deltas;
use crate::error::id::ErrorId;
use crate::error::{Partial, Rejection};
use crate::observe::Queue;
use crate::scope::{Conversation, Frame, WindDownWatch};
use crate::turn_context::{FinishedCall, Notice, Operation, OperationKind, Section, Update};
use crate::{
    Error, EventKind, History, Id, Item, Media, Outcome, Reply, Result, Role, Scope, Transfer,
    trace,
};

const DEFAULT_MAX_TURNS: u32 = 10;
/// Stops an agent that is its own tool before it overflows the stack.
const MAX_DEPTH: u8 = 32;

pub(super) async fn run(spec: Spec, queue: Option<Arc<Queue>>) -> Result<Reply<Option<Typed>>> {
    let (mut run, history) = Run::start(spec, queue)?;
    let span = trace::call(&run.scope, &run.agent.name);
    let scope = run.scope.clone();
    let answered = {
        let mut conversing = pin!(scope.enter(run.converse(history)).instrument(span.clone()));
        let mut wind_down = WindDownWatch::default();
        poll_fn(|cx| {
            if !wind_down.poll(&scope.0, cx) {
                return conversing.as_mut().poll(cx).map(Some);
            }
            // A step in it goes on, and the call ends where it hosts that.
            let has_running_step = || {
                scope
                    .0
                    .turn
                    .as_ref()
                    .is_some_and(|it| it.has_running_step())
            };
            if has_running_step() && conversing.as_mut().poll(cx).is_pending() {
                return Poll::Pending;
            }
            Poll::Ready(None)
        })
        .await
    };
    let Some(answered) = answered else {
        drop(run);
        return pending().await;
    };
    if let Err(error) = &answered {
        run.note_refused_reply(error);
    }
    let result = answered.and_then(|output| run.write(output));
    trace::record_usage(&span, &run.meter.usage());
    trace::record_result(&span, &result);
    run.end(Outcome::of(&result));
    result
}

/// A running call. Dropping it reports its end.
pub(super) struct Run {
    /// What its tools, layers, hooks and guardrails run in.
    pub(super) scope: Scope,
    pub(super) meter: Arc<Meter>,
    /// The agent that the call was made on, whose roster holds the team.
    pub(super) team: Arc<Blueprint>,
    /// The agent that has the call now.
    pub(super) agent: Arc<Blueprint>,
    /// What the call will write: its prompt, then whole tool rounds, then its answer.
    pub(super) items: History,
    /// The tools that are running.
    pub(super) round: Option<Box<Round>>,
    pub(super) transfers: Vec<Transfer>,
    /// Takes the text of the reply that is under way.
    pub(super) deltas: Deltas,
    /// How often the model was shown a mistake and asked again.
    pub(super) corrections: u32,
    pub(super) max_turns: u32,
    /// False if the call was given its history.
    pub(super) sees_session: bool,
    /// Whether its history starts with the session's.
    pub(super) continues_session: bool,
    /// Earlier attachments that its provider has refused.
    pub(super) refused_attachments: Mutex<Vec<Media>>,
    /// Whether it has reached a limit, and has its last reply or is about to ask for it.
    pub(super) is_wrapping_up: bool,
    /// How often it has looked for steering messages.
    pub(super) steering_checks: u32,
    /// For a typed answer: where it is in the JSON that the model writes.
    pub(super) answer_root: Option<&'static str>,
    /// Where the call writes.
    pub(super) destination: Conversation,
    /// Set only if someone is watching.
    pub(super) started: Option<Instant>,
    pub(super) has_ended: AtomicBool,
}

impl Run {
    /// Reports the call's start. The history is what its first request holds.
    fn start(spec: Spec, queue: Option<Arc<Queue>>) -> Result<(Self, History)> {
        let mut frame = if spec.is_isolated {
            Scope::current_frame()
        } else {
            Scope::inherited_frame()?
        };
        let agent = spec.team.first_agent(spec.first_agent.as_deref())?;
        if frame.depth >= MAX_DEPTH {
            return Err(Error::Config(format!(
                "calls are nested more than {MAX_DEPTH} deep"
            )));
        }
        let mut items = History::new();
        let sees_message = !spec.is_isolated && frame.conversation.reaches_session();
        let prompt = prompt::complete(
            spec.prompt,
            frame.turn.as_deref(),
            sees_message,
            spec.brings_attachments,
        )?;
        items.push(prompt);

        let sees_session = spec.history.is_none();
        let seen = match spec.history {
            Some(given) => given,
            None if spec.is_isolated => History::new(),
            None => frame.visible_history(),
        };
        let mut history = seen.clone();
        history.append(&items);
        if let Some(turn) = &frame.turn {
            prompt::note_attachments(&**turn, &history);
            // The session's earlier turns cannot change while this one can be resumed.
            let input = if sees_session {
                history.unsettled()
            } else {
                history.clone()
            };
            frame.enter(Section::Call {
                agent: &spec.team.name,
                input: &input,
            });
        }

        let outer_conversation =
            std::mem::replace(&mut frame.conversation, Conversation::Hidden(seen));
        let writes = !spec.is_isolated && !spec.is_snapshot;
        let destination = if writes {
            outer_conversation
        } else {
            Conversation::None
        };
        let budget = spec.budget.map(|budget| *budget).unwrap_or_default();
        let meter = Meter::new(budget, frame.meter.take());
        let parent = frame.call.replace(Id::next());
        frame.meter = Some(meter.clone());
        frame.depth += 1;
        frame.provide_checkpoints();
        let max_turns = spec.max_turns.or(frame.options.max_turns.take());
        frame.options.context.extend(spec.context);
        if let Some(config) = spec.config {
            frame.options.add_config(*config);
        }
        if let Some(queue) = queue {
            frame.audience.add_queue(queue);
        }
        frame.audience.is_silenced |= spec.is_silent;

        frame.report(|| EventKind::CallStarted {
            agent: agent.name.to_string(),
            parent,
            silent: frame.audience.is_silenced,
            answering: destination.keeps_answers(),
        });
        let run = Self {
            started: frame.audience.is_present().then(Instant::now),
            scope: frame.into(),
            meter,
            team: spec.team,
            agent,
            items,
            round: None,
            transfers: Vec::new(),
            deltas: Deltas::muted(spec.is_streamed),
            corrections: 0,
            max_turns: max_turns.unwrap_or(DEFAULT_MAX_TURNS),
            sees_session,
            continues_session: sees_session && sees_message,
            refused_attachments: Mutex::default(),
            is_wrapping_up: false,
            steering_checks: 0,
            answer_root: None,
            destination,
            has_ended: AtomicBool::new(false),
        };
        Ok((run, history))
    }

    pub(super) fn frame(&self) -> &Frame {
        &self.scope.0
    }

    /// Waits for a slow reader, and refuses to go on in a turn that can no longer commit.
    pub(super) async fn ready(&self) -> Result<()> {
        poll_fn(|cx| self.frame().audience.poll_ready(cx)).await;
        match &self.frame().turn {
            Some(turn) => turn.check_alive().await,
            None => Ok(()),
        }
    }

    pub(super) fn begin_operation(
        &self,
        kind: OperationKind,
        name: &str,
    ) -> Option<Box<dyn Operation>> {
        self.frame().turn.as_ref()?.begin(kind, name)
    }

    /// Starts a new reply, whose text is shown as it arrives if the call is streamed.
    pub(super) fn open_deltas(&mut self) {
        self.mute_deltas();
        if self.deltas.is_streamed && self.frame().audience.sees_content() {
            // A stop saves the text that was shown. A layer or a typed answer may make it untrue.
            let keeps_text =
                self.destination.keeps_answers() || self.has_layers() || self.answer_root.is_some();
            self.deltas =
                Deltas::shown_to(Watchers::of(self.frame()), keeps_text, self.answer_root);
        }
    }

    /// Starts a new reply that nobody is shown.
    pub(super) fn mute_deltas(&mut self) {
        self.deltas = Deltas::muted(self.deltas.is_streamed);
    }

    /// What an error keeps of a call that gives up after `last_reply`.
    pub(super) fn partial(
        &self,
        reason: impl Into<String>,
        last_reply: Option<Item>,
    ) -> Box<Partial> {
        let mut items = self.items.clone();
        if let Some(reply) = last_reply {
            items.push(reply);
        }
        let last_reply = items.iter().rfind(|item| item.role == Role::Assistant);
        Box::new(Partial {
            agent: self.agent.name.to_string(),
            reason: reason.into(),
            text: last_reply.map(Item::text).unwrap_or_default().into_owned(),
            items,
            usage: self.meter.usage(),
            id: ErrorId::next(),
        })
    }

    fn note_refused_reply(&self, error: &Error) {
        let is_about_reply = match error {
            Error::Truncated(_) | Error::Refused(_) | Error::InvalidOutput(_) => true,
            Error::Guardrail(rejection) => rejection.stage == Rejection::OUTPUT,
            _ => false,
        };
        if is_about_reply && let Some(id) = ErrorId::of(error) {
            self.frame().notify(Notice::ReplyRefused(id));
        }
    }

    /// Adds the call's items to its phase or session.
    fn write(&mut self, output: Option<Typed>) -> Result<Reply<Option<Typed>>> {
        let reply = Reply {
            output,
            agent: Some(self.agent.name.clone()),
            transfers: std::mem::take(&mut self.transfers),
            usage: self.meter.usage(),
            breakdown: self.meter.take_breakdown(),
            items: std::mem::take(&mut self.items),
            unseen_attachments: 0,
            is_wrapped_up: self.is_wrapping_up,
        };
        if self.is_wrapping_up {
            self.frame().notify(Notice::WrappedUp);
        }
        let finished = || FinishedCall {
            items: reply.items.clone(),
            agent: self.agent.name.clone(),
            transfers: reply.transfers.clone(),
            was_shown: self.frame().audience.sees_content(),
        };
        match (&self.destination, &self.frame().turn) {
            (Conversation::Session, Some(turn)) => turn.update(Update::AddCall(&finished()))?,
            (Conversation::Phase(phase), _) => phase.add_call(finished()),
            _ => {}
        }
        self.frame().show(|| EventKind::AgentResult {
            agent: self.agent.name.to_string(),
            text: reply
                .items
                .last()
                .map(Item::text)
                .unwrap_or_default()
                .into_owned(),
        });
        Ok(reply)
    }
}
