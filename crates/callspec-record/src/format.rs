//! What is recorded, and the logs that hold it. A change to what is written needs a new `FORMAT`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use callspec_core::engine::Completion;
use callspec_core::error::{ProviderError, StoreError};
use callspec_core::layer::ModelRequest;
use callspec_core::store::Entry;
use callspec_core::turn::Measurement;
use callspec_core::{
    EventKind, History, Item, Metadata, Outcome, Result, ToolCall, ToolResult, Usage,
};
use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) const FORMAT: u32 = 1;
/// The log of [`RecordedTurn`]s, by their ids.
pub(crate) const TURNS: &str = "record.turns";
/// The log of JSON values, by their digests.
pub(crate) const CONTENT: &str = "record.content";
/// A turn that runs is written at least this often.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(10);

/// The log of one turn's spans.
pub(crate) fn spans_log(turn: &str) -> String {
    format!("record.spans.{turn}")
}

/// One run of a turn, at a glance. A turn that is resumed or retried has one for each run.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecordedTurn {
    pub(crate) format: u32,
    /// As in its [events](callspec_core::Event::turn), and in the history if it has committed.
    pub id: String,
    /// The id of the turn's first run.
    pub first_run: String,
    /// The start of its message.
    pub message: String,
    /// When it started.
    pub started_at: SystemTime,
    /// How long it ran, or had run when this was written.
    pub elapsed: Duration,
    /// `None` while it runs, and if it [is lost](RecordedTurn::is_lost).
    pub outcome: Option<Outcome>,
    /// Whether it has succeeded or was stopped with nothing to add to the history.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_left_nothing: bool,
    /// What its requests used.
    pub spending: Vec<Spending>,
    /// For how long after its end it is kept.
    pub retention: Duration,
}

/// What one agent's requests to one model used.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spending {
    /// The model that answered.
    pub model: String,
    /// The agent's name.
    pub agent: String,
    /// The tokens, and their cost.
    pub usage: Usage,
}

/// One thing that a turn did. The first of a turn's spans is the turn itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Span {
    /// Its place among the turn's spans, which are in the order in which they started.
    pub id: usize,
    /// The span that it is part of.
    pub parent: Option<usize>,
    /// What it is.
    pub kind: SpanKind,
    /// A phase's label, a call's agent, a request's model, a tool's name or an event's type.
    pub name: String,
    /// When it started, from the start of the turn.
    pub start: Duration,
    /// When it ended, if it has.
    pub end: Option<Duration>,
    /// How it ended, if it has.
    pub outcome: Option<Outcome>,
    /// What a request used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Whether it only goes over what an earlier run of the turn did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_replayed: bool,
}

/// What a [`Span`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SpanKind {
    /// The turn.
    Turn,
    /// A phase.
    Phase,
    /// A call whose answer is headed for the session.
    Call,
    /// Any other call.
    ScratchCall,
    /// A request to a model.
    Request,
    /// A request for a summary.
    SummaryRequest,
    /// A tool call that is no effect, or did not run.
    Tool,
    /// A tool call that is an effect, and has begun to run.
    Effect,
    /// Something that takes no time, such as a handoff, a pause or a decision.
    Event,
}

/// The content of a [`Span`]. Each kind has only some of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Details {
    /// The conversation that a turn started from, or that a request held.
    #[serde(skip)]
    pub history: Option<History>,
    /// A turn's message.
    pub message: Option<Item>,
    /// The session's metadata when a turn started.
    pub metadata: Option<Metadata>,
    /// The agent that a handoff had left the session with.
    pub active_agent: Option<Arc<str>>,
    /// The size of the session's last request before a turn.
    pub size: Option<Measurement>,
    /// A request, without its `history`. See [`whole_request`](Details::whole_request).
    pub request: Option<ModelRequest>,
    /// Its reply.
    pub reply: Option<Completion>,
    /// What it had streamed, if it has failed or was cut short.
    pub partial_text: Option<String>,
    /// Its failure, if that was the provider's.
    pub provider_error: Option<ProviderError>,
    /// A tool call, as the model wrote it or a person changed it.
    pub tool_call: Option<ToolCall>,
    /// Its result, as the model was given it.
    pub tool_result: Option<ToolResult>,
    /// The agent that it transferred to.
    pub transfer_to: Option<String>,
    /// An event.
    pub event: Option<EventKind>,
    /// For the event of a decision: what the person answered.
    pub answer: Option<Value>,
}

/// A span as its log holds it, with references to content in its details.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredSpan {
    pub(crate) span: Span,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) history: Option<StoredHistory>,
    pub(crate) details: Map<String, Value>,
}

/// A few items, after a reference to another of these. Histories that start alike share those.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StoredHistory {
    pub(crate) earlier: Option<Value>,
    pub(crate) items: Vec<Value>,
}

impl RecordedTurn {
    /// What all its requests used, and their [cost](Usage::cost).
    pub fn usage(&self) -> Usage {
        let mut total = Usage::default();
        for spending in &self.spending {
            total += spending.usage;
        }
        total
    }

    /// Whether it has no end, and has not been heard of for so long that its process must have died.
    pub fn is_lost(&self) -> bool {
        self.outcome.is_none() && self.silence() > HEARTBEAT * 3
    }

    /// Whether its time is up. It is then no longer shown, and soon removed.
    pub fn has_expired(&self) -> bool {
        (self.outcome.is_some() || self.is_lost()) && self.silence() >= self.retention
    }

    fn silence(&self) -> Duration {
        let age = self.started_at.elapsed().unwrap_or_default();
        age.saturating_sub(self.elapsed)
    }

    pub(crate) fn decode(entry: &Entry) -> Result<Self> {
        read_versioned(&entry.data, FORMAT, |turn: &Self| turn.format).map_err(unreadable)
    }
}

impl Details {
    /// The request with its history: what the engine was given.
    pub fn whole_request(&self) -> Option<ModelRequest> {
        let mut request = self.request.clone()?;
        request.set_paired_history(self.history.clone().unwrap_or_default());
        Some(request)
    }

    /// For a request that is about to be sent.
    pub(crate) fn of_request(request: &ModelRequest) -> Self {
        let mut rest = request.clone();
        rest.set_paired_history(History::new());
        Self {
            history: Some(request.history().clone()),
            request: Some(rest),
            ..Self::default()
        }
    }
}

pub(crate) fn unreadable(why: impl std::fmt::Display) -> callspec_core::Error {
    StoreError::permanent(format!("a turn's record cannot be read: {why}"))
}
