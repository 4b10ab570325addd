//! The record of one execution. [`Origin`] and [`State`] are stored as their JSON.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use callspec_http_server::Refusal;
use callspec_mesh_protocol::{MAX_ID_BYTES, is_id};
use hashlink::LinkedHashMap;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{Answer, now};

/// Of what the graph shows for every execution.
pub(crate) const MAX_DETAIL_BYTES: usize = 16 << 10;

pub(crate) type Json = Arc<RawValue>;

#[derive(Clone)]
pub(crate) struct Execution {
    pub(crate) id: Arc<str>,
    pub(crate) run: Arc<str>,
    pub(crate) depth: i64,
    pub(crate) started_at: i64,
    pub(crate) deadline: i64,
    pub(crate) completed_at: Option<i64>,
    pub(crate) plane: Option<Arc<str>>,
    pub(crate) origin: Arc<Origin>,
    pub(crate) state: State,
    pub(crate) input: Option<Json>,
    pub(crate) result: Option<Json>,
}

/// What was asked, and by whom. It never changes.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) node: String,
    pub(crate) function: String,
    /// `reasoner` or `skill`, or for what a node reports also `phase` or `agent`.
    pub(crate) kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) parent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) session: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) actor: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) did: Option<String>,
    /// Whether its caller has left it with the plane, and does not wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_async: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) status: Status,
    /// The replica that it was, or may have been, sent to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) instance: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) status_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error_details: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error_status_code: Option<u16>,
    /// It failed for want of a node, not in one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_unreachable: bool,
    /// No node ever had it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_undelivered: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) usage: Option<Json>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "String")]
pub(crate) enum Status {
    #[default]
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Timeout,
}

impl Status {
    pub(crate) const FINAL: [Status; 4] = [
        Status::Succeeded,
        Status::Failed,
        Status::Cancelled,
        Status::Timeout,
    ];

    /// A run may have several `roots`. It has not ended until all have, and else counts as the worst.
    pub(crate) fn of_run<'a>(roots: impl Iterator<Item = &'a Execution>) -> Self {
        const GRAVEST_FIRST: [Status; 5] = [
            Status::Running,
            Status::Queued,
            Status::Failed,
            Status::Timeout,
            Status::Cancelled,
        ];
        let statuses = Vec::from_iter(roots.map(|root| root.state.status));
        GRAVEST_FIRST
            .into_iter()
            .find(|status| statuses.contains(status))
            .unwrap_or(Status::Succeeded)
    }

    pub(crate) fn is_final(self) -> bool {
        Self::FINAL.contains(&self)
    }
}

impl TryFrom<String> for Status {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        Ok(match &*word.trim().to_ascii_lowercase() {
            "pending" | "queued" | "wait" => Self::Queued,
            "running" | "processing" | "in_progress" | "paused" => Self::Running,
            "waiting" | "awaiting_approval" | "awaiting_human" | "approval_pending" => {
                Self::Running
            }
            "succeeded" | "completed" | "complete" | "success" | "successful" | "done" | "ok" => {
                Self::Succeeded
            }
            "failed" | "error" | "errored" | "failure" => Self::Failed,
            "cancelled" | "canceled" | "cancel" => Self::Cancelled,
            "timeout" | "timed_out" => Self::Timeout,
            _ => return Err(format!("{word:?} is not a status")),
        })
    }
}

impl State {
    pub(crate) fn ended(status: Status, error: impl Into<String>) -> Self {
        Self {
            status,
            error: Some(detail(&error.into())),
            ..Self::default()
        }
    }

    pub(crate) fn unreachable(error: impl Into<String>) -> Self {
        Self {
            is_unreachable: true,
            ..Self::ended(Status::Failed, error)
        }
    }

    pub(crate) fn timed_out() -> Self {
        Self::ended(Status::Timeout, "the execution did not finish in time")
    }
}

impl Execution {
    pub(crate) fn is_open(&self) -> bool {
        self.completed_at.is_none()
    }

    /// The same execution in another state.
    pub(crate) fn moved_to(&self, state: State, result: Option<Json>) -> Self {
        let completed_at = state.status.is_final().then(|| now().max(self.started_at));
        let state = State {
            instance: state.instance.or_else(|| self.state.instance.clone()),
            ..state
        };
        Self {
            completed_at,
            state,
            result,
            ..self.clone()
        }
    }

    pub(crate) fn time_left(&self) -> Duration {
        let micros_left = self.deadline.saturating_sub(now());
        Duration::from_micros(micros_left.try_into().unwrap_or_default())
    }

    pub(crate) fn duration_ms(&self) -> Option<i64> {
        self.completed_at
            .map(|end| end.saturating_sub(self.started_at) / 1000)
    }

    pub(crate) fn target(&self) -> String {
        format!("{}.{}", self.origin.node, self.origin.function)
    }
}

pub(crate) fn detail(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned()
}

pub(crate) fn check_id<'a>(what: &str, id: &'a str) -> Answer<&'a str> {
    if is_id(id) {
        return Ok(id);
    }
    Err(Refusal::bad_request(format!(
        "{what} must be 1 to {MAX_ID_BYTES} ASCII letters, digits and `_-:.@`"
    )))
}

/// What a node says that an execution has used, if that is not too large to keep. A Python node lists
/// every request beside the totals, so that list gives way first.
pub(crate) fn usage(reported: &RawValue) -> Option<Json> {
    let mut kept = reported.to_owned();
    if kept.get().len() > MAX_DETAIL_BYTES {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(reported.get()).ok()?;
        fields.remove("entries");
        kept = to_raw_value(&fields).ok()?;
    }
    (kept.get().len() <= MAX_DETAIL_BYTES).then(|| kept.into())
}

/// Parts a result from the usage that a Python node has put in it.
pub(crate) fn split_usage(result: Json) -> (Json, Option<Json>) {
    const FIELD: &str = "__agentfield_usage__";
    let split = || {
        let mut fields: LinkedHashMap<String, &RawValue> =
            serde_json::from_str(result.get()).ok()?;
        let reported = fields.remove(FIELD)?;
        Some((to_raw_value(&fields).ok()?.into(), usage(reported)))
    };
    let parted = result.get().contains(FIELD).then(split).flatten();
    parted.unwrap_or((result, None))
}
