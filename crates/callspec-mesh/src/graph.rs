//! What happens inside this process, reported so that it shows in the run's graph.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use callspec_core::{Event, EventKind, Id, Usage};
use callspec_util::lock;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::error::Outcome;
use crate::{Execution, MeshError, new_key};

/// A local call's input and result have no limit. Larger ones than this are left out of its entry.
const MAX_REPORTED_BYTES: usize = callspec_mesh_protocol::MAX_BODY_BYTES / 8;

/// An open entry of the graph. Dropping it reports it as cancelled.
pub(crate) struct GraphEntry {
    execution: Execution,
    id: String,
    parent: Option<String>,
    kind: &'static str,
    name: String,
    started_at: SystemTime,
    /// The same moment on the monotonic clock, for the duration.
    started: Instant,
    usage: Option<Usage>,
    has_ended: bool,
}

/// How an execution stands, in an event or a callback.
#[derive(Default, Serialize)]
pub(crate) struct Status<'a> {
    pub(crate) status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error_status_code: Option<u16>,
}

impl<'a> Status<'a> {
    fn bare(status: &'static str) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    fn failure(status: &'static str, code: u16, message: String) -> Self {
        Self {
            error: Some(message),
            error_status_code: Some(code),
            ..Self::bare(status)
        }
    }

    pub(crate) fn of(outcome: &'a Outcome) -> Self {
        match outcome {
            Ok(result) => Self {
                result: Some(result),
                ..Self::bare("succeeded")
            },
            Err(MeshError::InvalidInput(why)) => Self::failure("failed", 422, why.clone()),
            Err(error @ MeshError::Timeout) => Self::failure("timeout", 504, error.to_string()),
            Err(error @ MeshError::Cancelled) => Self::failure("cancelled", 409, error.to_string()),
            Err(error) => Self::failure("failed", 500, error.to_string()),
        }
    }
}

#[derive(Serialize)]
struct Report<'a> {
    execution_id: &'a str,
    run_id: &'a str,
    workflow_id: &'a str,
    parent_execution_id: Option<&'a str>,
    agent_node_id: &'a str,
    reasoner_id: &'a str,
    r#type: &'a str,
    input_data: Option<&'a RawValue>,
    duration_ms: Option<u128>,
    #[serde(flatten)]
    standing: Status<'a>,
    // The rest is ours.
    kind: &'static str,
    depth: u32,
    started_at_us: u128,
    session_id: Option<&'a str>,
    actor_id: Option<&'a str>,
    usage: Option<Usage>,
}

impl GraphEntry {
    pub(crate) fn of_function(
        execution: &Execution,
        kind: &'static str,
        name: &str,
        input: &RawValue,
    ) -> Self {
        Self::begin(
            execution,
            execution.0.id.clone(),
            execution.0.parent.clone(),
            kind,
            name,
            Some(input),
        )
    }

    fn begin(
        execution: &Execution,
        id: String,
        parent: Option<String>,
        kind: &'static str,
        name: &str,
        input: Option<&RawValue>,
    ) -> Self {
        let entry = Self {
            execution: execution.clone(),
            id,
            parent,
            kind,
            name: name.to_owned(),
            started_at: SystemTime::now(),
            started: Instant::now(),
            usage: None,
            has_ended: false,
        };
        entry.report(Status::bare("running"), input);
        entry
    }

    pub(crate) fn end(self, outcome: &Outcome) {
        self.end_as(Status::of(outcome));
    }

    fn end_as(mut self, standing: Status<'_>) {
        self.has_ended = true;
        self.report(standing, None);
    }

    fn report(&self, mut standing: Status<'_>, input_data: Option<&RawValue>) {
        let fits = |json: &&RawValue| json.get().len() <= MAX_REPORTED_BYTES;
        let input_data = input_data.filter(fits);
        standing.result = standing.result.filter(fits);
        let context = &*self.execution.0;
        let since_epoch = self.started_at.duration_since(SystemTime::UNIX_EPOCH);
        context.node.member.reporter.event(&Report {
            execution_id: &self.id,
            run_id: &context.run,
            workflow_id: &context.run,
            parent_execution_id: self.parent.as_deref(),
            agent_node_id: &context.node.member.id,
            reasoner_id: &self.name,
            r#type: &self.name,
            input_data,
            duration_ms: self.has_ended.then(|| self.started.elapsed().as_millis()),
            standing,
            kind: self.kind,
            depth: context.depth.saturating_add((self.id != context.id).into()),
            started_at_us: since_epoch.unwrap_or_default().as_micros(),
            session_id: self.execution.session_id(),
            actor_id: self.execution.actor_id(),
            usage: self.usage,
        });
    }
}

impl Drop for GraphEntry {
    fn drop(&mut self) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.report(Status::bare("cancelled"), None);
        }
    }
}

/// Turns the phases and agent calls inside one execution into entries: names, timing and usage, but
/// nobody's text.
pub(crate) struct Tracer {
    execution: Execution,
    open: Mutex<HashMap<Id, GraphEntry>>,
}

impl Tracer {
    pub(crate) fn new(execution: &Execution) -> Self {
        Self {
            execution: execution.clone(),
            open: Mutex::default(),
        }
    }

    pub(crate) fn follow(&self, event: &Event) {
        // Of the phase and the call around something, the one that began later is the inner.
        let Some(innermost) = event.phase.max(event.call) else {
            return;
        };
        match &event.kind {
            EventKind::PhaseStarted { label, parent, .. } => {
                self.start(innermost, "phase", label, event.call.max(*parent));
            }
            EventKind::CallStarted { agent, parent, .. } => {
                self.start(innermost, "agent", agent, event.phase.max(*parent));
            }
            EventKind::Usage { usage, .. } => self.add_usage(innermost, *usage),
            EventKind::PhaseEnded { outcome, .. } | EventKind::CallEnded { outcome, .. } => {
                self.close(innermost, outcome);
            }
            _ => {}
        }
    }

    /// Opens an entry below that of `outer`, or else below the execution.
    fn start(&self, id: Id, kind: &'static str, name: &str, outer: Option<Id>) {
        let mut open = lock(&self.open);
        let parent = match outer.and_then(|id| open.get(&id)) {
            Some(entry) => entry.id.clone(),
            None => self.execution.id().to_owned(),
        };
        let entry_id = format!("exec_{}", new_key());
        let entry = GraphEntry::begin(&self.execution, entry_id, Some(parent), kind, name, None);
        open.insert(id, entry);
    }

    fn add_usage(&self, id: Id, usage: Usage) {
        if let Some(entry) = lock(&self.open).get_mut(&id) {
            *entry.usage.get_or_insert_default() += usage;
        }
    }

    fn close(&self, id: Id, outcome: &callspec_core::Outcome) {
        let status = match outcome {
            callspec_core::Outcome::Ok => "succeeded",
            callspec_core::Outcome::Failed(_) | callspec_core::Outcome::Panicked => "failed",
            _ => "cancelled",
        };
        let entry = lock(&self.open).remove(&id);
        if let Some(entry) = entry {
            entry.end_as(Status::bare(status));
        }
    }
}
