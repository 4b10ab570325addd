//! What nodes tell of their work: outcomes, what ran inside them, and notes.

use std::sync::Arc;

use callspec_http_server::{Refusal, Reply, header};
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::execute::ExecutionView;
use super::{Call, ok};
use crate::admission::ASYNC_TIMEOUT;
use crate::execution::{
    Execution, Json, MAX_DETAIL_BYTES, Origin, State, Status, check_id, detail, usage,
};
use crate::{Answer, micros, now, rfc3339};

const MAX_NOTE_BYTES: usize = 64 << 10;

/// A callback, or an event, which has more.
#[derive(Deserialize)]
struct Report {
    status: Status,
    result: Option<Json>,
    error: Option<String>,
    error_details: Option<Json>,
    error_status_code: Option<u16>,
    status_reason: Option<String>,
    usage: Option<Json>,
    duration_ms: Option<f64>,
    execution_id: Option<String>,
    run_id: Option<String>,
    workflow_id: Option<String>,
    parent_execution_id: Option<String>,
    agent_node_id: Option<String>,
    reasoner_id: Option<String>,
    input_data: Option<Json>,
    // Only our own nodes send these.
    kind: Option<String>,
    depth: Option<u16>,
    started_at_us: Option<i64>,
    session_id: Option<String>,
    actor_id: Option<String>,
}

impl Report {
    fn state(&self) -> State {
        let small = |json: &Option<Json>| {
            json.clone()
                .filter(|json| json.get().len() <= MAX_DETAIL_BYTES)
        };
        State {
            status: self.status,
            error: self.error.as_deref().map(detail),
            status_reason: self.status_reason.as_deref().map(detail),
            error_details: small(&self.error_details),
            usage: self.usage.as_deref().and_then(usage),
            error_status_code: self.error_status_code,
            ..State::default()
        }
    }
}

impl Call {
    pub(super) async fn callback(&self, id: &str) -> Answer<Reply> {
        let report: Report = self.json()?;
        let mut execution = self.plane.expect(id).await?;
        self.authorise_node(&execution.origin.node)?;
        if !report.status.is_final() {
            return ok(&ExecutionView::of(&execution));
        }
        if execution.is_open() {
            let ended = execution.moved_to(report.state(), report.result.clone());
            execution = self.plane.end(ended).await?;
        }
        let known = &mut execution.state;
        let told = report.state();
        if known.status != told.status {
            return Err(Refusal::new(
                StatusCode::CONFLICT,
                "the execution has already ended otherwise",
            ));
        }
        // An event may have come first, and said less.
        if known.error_details.is_none() && told.error_details.is_some()
            || known.usage.is_none() && told.usage.is_some()
        {
            known.error_details = known.error_details.take().or(told.error_details);
            known.usage = known.usage.take().or(told.usage);
            self.plane.database.amend(&execution).await?;
        }
        ok(&ExecutionView::of(&execution))
    }

    /// One event, or several one after another. A bad one does not keep the others out.
    pub(super) async fn events(&self) -> Answer<Reply> {
        let mut result = Ok(());
        let body = self
            .body
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(&self.body);
        for report in serde_json::Deserializer::from_slice(body).into_iter() {
            let report = report.map_err(|mistake| {
                Refusal::bad_request(format!(
                    "the body is not an event: {:.300}",
                    mistake.to_string()
                ))
            })?;
            result = result.and(self.event(report).await);
        }
        self.plane.database.settled().await.and(result)?;
        ok(&json!({ "success": true }))
    }

    async fn event(&self, mut report: Report) -> Answer<()> {
        let plane = &self.plane;
        let id = report.execution_id.as_deref().unwrap_or_default();
        check_id("execution_id", id)?;
        // What our own nodes report was never sent by a plane, so it need not be looked up.
        let is_ours = report.depth.is_some() && self.only_for.is_none();
        let known = if is_ours {
            plane.ledger.live(id).map(|live| live.snapshot())
        } else {
            plane.find(id).await?
        };
        if let Some(known) = known {
            self.authorise_node(&known.origin.node)?;
            if known.is_open() && report.status.is_final() {
                plane
                    .end(known.moved_to(report.state(), report.result))
                    .await?;
            }
            return Ok(());
        }

        let node = report.agent_node_id.as_deref().unwrap_or_default();
        check_id("agent_node_id", node)?;
        self.authorise_node(node)?;
        let run = report.run_id.as_deref().or(report.workflow_id.as_deref());
        let run = check_id("run_id", run.unwrap_or_default())?;
        let run = if is_ours && report.status.is_final() {
            run.into()
        } else {
            plane.count_in(run, None).await?
        };
        let parent = match &report.parent_execution_id {
            Some(parent) if report.depth.is_none() => plane.find(parent).await?,
            _ => None,
        };
        let duration = (report.duration_ms.unwrap_or_default() * 1000.0).clamp(0.0, 1e13) as i64;
        let started_at = report
            .started_at_us
            .unwrap_or(now() - duration)
            .clamp(0, now());
        let label = |text: &mut Option<String>| {
            text.take()
                .filter(|text| !text.is_empty())
                .map(|text| text[..text.floor_char_boundary(512)].to_owned())
        };
        let depth = match &parent {
            Some(parent) => parent.depth + 1,
            None => report.depth.unwrap_or_default().into(),
        };
        let deadline = match parent {
            Some(parent) => parent.deadline,
            None => started_at + micros(4 * ASYNC_TIMEOUT),
        };
        let execution = Execution {
            id: id.into(),
            run,
            depth,
            started_at,
            deadline,
            completed_at: report.status.is_final().then_some(started_at + duration),
            plane: None,
            state: report.state(),
            origin: Arc::new(Origin {
                is_async: false,
                node: node.to_owned(),
                function: label(&mut report.reasoner_id).unwrap_or_default(),
                kind: label(&mut report.kind).unwrap_or("reasoner".into()),
                parent: label(&mut report.parent_execution_id),
                session: label(&mut report.session_id),
                actor: label(&mut report.actor_id),
                did: None,
            }),
            input: report.input_data,
            result: report.result,
        };
        plane.ledger.publish(&execution);
        plane.database.save_behind(execution, !is_ours);
        Ok(())
    }

    pub(super) async fn add_note(&self) -> Answer<Reply> {
        #[derive(Deserialize)]
        struct Note {
            message: String,
            tags: Option<Vec<String>>,
            timestamp: Option<f64>,
        }
        let Note {
            message,
            tags,
            timestamp,
        } = self.json()?;
        if message.trim().is_empty() || self.body.len() > MAX_NOTE_BYTES {
            return Err(Refusal::bad_request(format!(
                "a note has some text, and at most {MAX_NOTE_BYTES} bytes"
            )));
        }
        let id = header(&self.head.headers, "x-execution-id")
            .ok_or_else(|| Refusal::bad_request("a note needs X-Execution-ID"))?;
        self.authorise_node(&self.plane.expect(id).await?.origin.node)?;
        let timestamp = rfc3339(timestamp.map_or_else(now, |seconds| (seconds * 1e6) as i64));
        let note =
            json!({ "message": message, "tags": tags.unwrap_or_default(), "timestamp": timestamp });
        if !self.plane.database.add_note(id, &note).await? {
            return Err(Refusal::bad_request("the execution has too many notes"));
        }
        ok(&json!({ "success": true, "note": note }))
    }

    pub(super) async fn notes(&self, id: &str) -> Answer<Reply> {
        let execution = self.plane.expect(id).await?;
        let tags = self.list("tags");
        let is_wanted = |note: &serde_json::Value| {
            tags.is_empty()
                || note["tags"]
                    .as_array()
                    .is_some_and(|own| tags.iter().any(|tag| own.contains(&json!(tag))))
        };
        let stored = self.plane.database.notes(&execution.id, false).await?;
        let notes = Vec::from_iter(stored.into_iter().map(|(_, note)| note).filter(is_wanted));
        ok(&json!({ "execution_id": id, "total": notes.len(), "notes": notes }))
    }
}
