//! Following one run of a turn. This runs on the turn's own path, so it only takes notes.

mod events;
mod layer;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;

use callspec_core::{Id, Outcome, ToolCall};
use callspec_runner::{Decision, TurnStart};
use callspec_util::lock;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::format::{Details, Span, SpanKind, Spending};

/// The id of the turn's own span.
const TURN: usize = 0;

pub(crate) struct Tracer {
    notes: Mutex<Notes>,
    /// Told when the turn ends, and when an effect does after that.
    pub(crate) ended: Notify,
}

struct Notes {
    started: Instant,
    spans: Vec<Span>,
    /// The spans that have changed since they were last taken, with what has been added to them.
    changed: BTreeMap<usize, Vec<Details>>,
    /// The spans of the open phases and calls.
    sections: HashMap<Id, usize>,
    /// The tool calls that have no result yet, by their agent call and their own id.
    tools: HashMap<(Id, String), OpenTool>,
    /// The spans of those whose result no request has carried yet.
    ended_tools: HashMap<(Id, String), usize>,
    /// The spans of the effects that run. They may outlive their call and their turn.
    running_effects: HashSet<usize>,
    /// By their call: the text so far of the requests that are under way.
    streamed: HashMap<Id, String>,
    decisions: Vec<Decision>,
    spending: Vec<Spending>,
}

/// A tool call is heard of from its model's reply, its events and the layer. A silent call has no
/// events, and a tool that is refused or replayed does not reach the layer.
#[derive(Default)]
struct OpenTool {
    as_written: Option<ToolCall>,
    span: Option<usize>,
}

/// What is new since the last time.
pub(crate) struct News {
    pub(crate) spans: Vec<(Span, Vec<Details>)>,
    pub(crate) turn: Span,
    pub(crate) spending: Vec<Spending>,
    pub(crate) elapsed: std::time::Duration,
    /// Whether nothing more will come.
    pub(crate) is_last: bool,
}

impl Tracer {
    pub(crate) fn new(turn: &TurnStart) -> Self {
        let mut notes = Notes {
            started: Instant::now(),
            spans: Vec::new(),
            changed: BTreeMap::new(),
            sections: HashMap::new(),
            tools: HashMap::new(),
            ended_tools: HashMap::new(),
            running_effects: HashSet::new(),
            streamed: HashMap::new(),
            decisions: turn.decisions.clone(),
            spending: Vec::new(),
        };
        notes.open(None, SpanKind::Turn, "turn");
        let start = Details {
            history: Some(turn.history.clone()),
            message: Some(turn.info.message.clone()),
            metadata: Some(turn.metadata.clone()),
            active_agent: turn.agent.clone(),
            size: turn.info.checkpoints.measurement(),
            ..Details::default()
        };
        notes.add(TURN, start);
        Self {
            notes: Mutex::new(notes),
            ended: Notify::new(),
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        lock(&self.notes).spans[TURN].outcome.is_some()
    }

    /// For a turn that was dropped before it could start, and so sends no events.
    pub(crate) fn abandon(&self) {
        lock(&self.notes).close(TURN, Outcome::Cancelled);
        self.ended.notify_one();
    }

    pub(crate) fn take_news(&self) -> News {
        let mut notes = lock(&self.notes);
        let changed = std::mem::take(&mut notes.changed).into_iter();
        let turn = notes.spans[TURN].clone();
        News {
            spans: changed
                .map(|(id, details)| (notes.spans[id].clone(), details))
                .collect(),
            spending: notes.spending.clone(),
            elapsed: turn.end.unwrap_or(notes.started.elapsed()),
            is_last: turn.outcome.is_some() && notes.running_effects.is_empty(),
            turn,
        }
    }
}

impl Notes {
    fn open(&mut self, parent: Option<usize>, kind: SpanKind, name: &str) -> usize {
        let id = self.spans.len();
        self.spans.push(Span {
            id,
            parent,
            kind,
            name: name.to_owned(),
            start: self.started.elapsed(),
            end: None,
            outcome: None,
            usage: None,
            is_replayed: false,
        });
        self.changed.entry(id).or_default();
        id
    }

    fn edit(&mut self, id: usize) -> &mut Span {
        self.changed.entry(id).or_default();
        &mut self.spans[id]
    }

    fn add(&mut self, id: usize, details: Details) {
        self.changed.entry(id).or_default().push(details);
    }

    /// The first end counts.
    fn close(&mut self, id: usize, outcome: Outcome) {
        if self.spans[id].outcome.is_none() {
            let now = self.started.elapsed();
            let span = self.edit(id);
            span.end = Some(now);
            span.outcome = Some(outcome);
        }
    }

    fn span_of(&self, section: Option<Id>) -> usize {
        section
            .and_then(|id| self.sections.get(&id).copied())
            .unwrap_or(TURN)
    }

    /// The span of a tool call, which is opened if need be.
    fn tool_span(&mut self, call: Id, id: &str, name: &str) -> usize {
        let key = (call, id.to_owned());
        let known = self.tools.remove(&key).unwrap_or_default();
        let span = known
            .span
            .unwrap_or_else(|| self.open(Some(self.span_of(Some(call))), SpanKind::Tool, name));
        if known.as_written.is_some() {
            self.add(
                span,
                Details {
                    tool_call: known.as_written,
                    ..Details::default()
                },
            );
        }
        self.tools.insert(
            key,
            OpenTool {
                as_written: None,
                span: Some(span),
            },
        );
        span
    }

    fn end_tool(&mut self, call: Id, result: callspec_core::ToolResult) {
        let span = self.tool_span(call, &result.call_id, &result.name);
        self.tools.remove(&(call, result.call_id.clone()));
        self.ended_tools
            .insert((call, result.call_id.clone()), span);
        let outcome = if result.is_error {
            Outcome::Failed("the model was told of a mistake".into())
        } else {
            Outcome::Ok
        };
        self.close(span, outcome);
        self.add(
            span,
            Details {
                tool_result: Some(result),
                ..Details::default()
            },
        );
    }
}
