//! A run as a tree.

use std::collections::{BTreeSet, HashMap};

use callspec_http_server::{Refusal, Reply};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Call, ok};
use crate::execution::{Execution, Json, Status, check_id};

use crate::{Answer, now, rfc3339};

/// What is deeper shows only in the timeline, since parsers refuse JSON that is nested much
/// further.
const MAX_TREE_DEPTH: usize = 60;

#[derive(Clone, Serialize)]
struct GraphEntry<'a> {
    workflow_id: &'a str,
    execution_id: &'a str,
    parent_execution_id: Option<&'a str>,
    agent_node_id: &'a str,
    reasoner_id: &'a str,
    target: String,
    kind: &'a str,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_reason: Option<&'a str>,
    started_at: String,
    completed_at: Option<String>,
    duration_ms: Option<i64>,
    workflow_depth: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<&'a Json>,
    notes: &'a [Value],
    notes_count: usize,
    children: Option<Vec<GraphEntry<'a>>>,
}

#[derive(Serialize)]
struct Graph<'a> {
    #[serde(flatten)]
    summary: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    dag: Option<GraphEntry<'a>>,
    timeline: Vec<GraphEntry<'a>>,
}

impl Call {
    pub(super) async fn graph(&self, run: &str) -> Answer<Reply> {
        let run = check_id("", run).map_err(|_| Refusal::not_found("run"))?;
        let executions = self.plane.database.run(run).await?;
        let mut notes = HashMap::<_, Vec<_>>::new();
        for (execution, note) in self.plane.database.notes(run, true).await? {
            notes.entry(execution).or_default().push(note);
        }
        if executions.is_empty() {
            return Err(Refusal::not_found("run"));
        }
        let is_root = |execution: &Execution| execution.origin.parent.is_none();
        let root = executions.iter().position(is_root).unwrap_or(0);
        let mut timeline = Vec::from_iter(executions.iter().map(|execution| {
            let own_notes = notes.get(&*execution.id).map_or(&[][..], Vec::as_slice);
            graph_entry(execution, own_notes)
        }));
        let mut children = HashMap::<_, Vec<_>>::new();
        for (at, entry) in timeline.iter().enumerate().filter(|(at, _)| *at != root) {
            children
                .entry(entry.parent_execution_id)
                .or_default()
                .push(at);
        }
        let tree = subtree(root, 0, &mut timeline, &children);

        let is_lightweight = self.parameter("mode").as_deref() == Some("lightweight");
        let origin = &executions[root].origin;
        let roots = executions
            .iter()
            .filter(|it| it.depth == 0)
            .chain([&executions[root]]);
        let node_ids = BTreeSet::from_iter(timeline.iter().map(|entry| entry.agent_node_id));
        let summary = json!({
            "root_workflow_id": run,
            "workflow_status": Status::of_run(roots),
            "now": rfc3339(now()),
            "workflow_name": origin.function,
            "session_id": origin.session,
            "actor_id": origin.actor,
            "total_nodes": timeline.len(),
            "max_depth": timeline.iter().map(|entry| entry.workflow_depth).max(),
            "mode": if is_lightweight { "lightweight" } else { "full" },
            "unique_agent_node_ids": node_ids,
        });
        ok(&Graph {
            summary,
            dag: (!is_lightweight).then_some(tree),
            timeline,
        })
    }
}

fn graph_entry<'a>(execution: &'a Execution, notes: &'a [Value]) -> GraphEntry<'a> {
    let Execution { origin, state, .. } = execution;
    GraphEntry {
        workflow_id: &execution.run,
        execution_id: &execution.id,
        parent_execution_id: origin.parent.as_deref(),
        agent_node_id: &origin.node,
        reasoner_id: &origin.function,
        target: execution.target(),
        kind: &origin.kind,
        status: state.status,
        status_reason: state.status_reason.as_deref(),
        started_at: rfc3339(execution.started_at),
        completed_at: execution.completed_at.map(rfc3339),
        duration_ms: execution.duration_ms(),
        workflow_depth: execution.depth.try_into().unwrap_or_default(),
        usage: state.usage.as_ref(),
        notes,
        notes_count: notes.len(),
        children: None,
    }
}

/// The tree below one entry. It also puts each entry's depth in the timeline.
fn subtree<'a>(
    at: usize,
    depth: usize,
    timeline: &mut [GraphEntry<'a>],
    children: &HashMap<Option<&'a str>, Vec<usize>>,
) -> GraphEntry<'a> {
    timeline[at].workflow_depth = depth;
    let below = children
        .get(&Some(timeline[at].execution_id))
        .filter(|_| depth < MAX_TREE_DEPTH);
    let children = below.map(|below| {
        below
            .iter()
            .map(|&child| subtree(child, depth + 1, timeline, children))
            .collect()
    });
    GraphEntry {
        children,
        ..timeline[at].clone()
    }
}
