//! The mesh at a glance: its nodes, and its runs.

use std::collections::HashSet;
use std::sync::Arc;

use callspec_http_server::{Refusal, Reply};
use callspec_mesh_protocol::is_id;
use hashlink::LinkedHashMap;
use serde::Serialize;
use serde_json::json;

use super::{Call, ok};
use crate::execution::{Execution, Status};
use crate::registry::{Instance, representative};
use crate::{Answer, now, rfc3339};

const RUNS_PER_PAGE: usize = 50;
/// While a search goes through the runs.
const RUNS_PER_READ: usize = 2000;
/// After this many, the reply says where to go on.
const MAX_RUNS_SEARCHED: usize = 100_000;

#[derive(Serialize)]
struct Run {
    run_id: Arc<str>,
    target: String,
    status: Status,
    started_at: String,
    completed_at: Option<String>,
    /// The execution whose id was searched for.
    found_execution: Option<Arc<str>>,
}

/// A place in the list of runs, which is ordered by these two.
struct Cursor {
    started_at: i64,
    run: String,
}

struct Filter {
    /// In lower case.
    search: Option<String>,
    /// The search as a node and a function, which then may be called anywhere in a run.
    target: Option<(String, String)>,
    status: Option<Status>,
}

impl Call {
    pub(super) fn overview(&self) -> Answer<Reply> {
        let node = |(id, instances): (&String, &Vec<Instance>)| {
            // A plane that has just started still tries one that is overdue, but has not heard of it.
            let is_up = |it: &&Instance| it.takes_calls() && it.row.overdue_by < 0;
            let newest_up = instances.iter().find(is_up);
            let functions = representative(instances)?.registration.functions();
            Some(json!({
                "id": id,
                "health_status": newest_up.map_or("inactive", Instance::health),
                "replicas": instances.iter().filter(is_up).count(),
                "functions": Vec::from_iter(functions.map(|(_, function)| &function.id)),
            }))
        };
        let nodes = self.plane.registry.nodes();
        ok(&json!({ "nodes": Vec::from_iter(nodes.iter().filter_map(node)) }))
    }

    pub(super) async fn runs(&self) -> Answer<Reply> {
        let search = self.parameter("search");
        let (runs, older) = match self.run_with_id(search.as_deref()).await? {
            Some(run) => (vec![run], None),
            None => {
                let status = self.parameter("status").map(Status::try_from).transpose();
                let target = search.as_deref().and_then(|text| text.split_once('.'));
                let filter = Filter {
                    target: target.map(|(node, function)| (node.to_owned(), function.to_owned())),
                    search: search.map(|text| text.to_lowercase()),
                    status: status.map_err(Refusal::bad_request)?,
                };
                self.search_runs(&filter).await?
            }
        };
        let older = older.map(|Cursor { started_at, run }| format!("{started_at}/{run}"));
        ok(&json!({ "runs": runs, "older": older, "now": rfc3339(now()) }))
    }

    /// The run that has this id, or an execution with it.
    async fn run_with_id(&self, id: Option<&str>) -> Answer<Option<Run>> {
        let Some(id) = id.filter(|id| is_id(id)) else {
            return Ok(None);
        };
        let database = &self.plane.database;
        let execution = database.execution(id).await?;
        let mut roots = database
            .run(execution.as_ref().map_or(id, |it| &it.run))
            .await?;
        let least_depth = roots.iter().map(|it| it.depth).min();
        roots.retain(|it| Some(it.depth) == least_depth);
        let found_execution = execution.map(|it| it.id);
        Ok((!roots.is_empty()).then(|| Run {
            found_execution,
            ..Run::of(&roots)
        }))
    }

    /// A page of runs, newest first, and where the next one starts.
    async fn search_runs(&self, filter: &Filter) -> Answer<(Vec<Run>, Option<Cursor>)> {
        let from = self.micros("from")?.unwrap_or(0);
        let mut cursor = self.first_cursor()?;
        let mut runs = Vec::new();
        let mut limit = RUNS_PER_PAGE + 1;
        for _ in 0..=MAX_RUNS_SEARCHED / RUNS_PER_READ {
            let before = (cursor.started_at, &*cursor.run);
            let mut by_run = LinkedHashMap::<_, Vec<_>>::new();
            for root in self
                .plane
                .database
                .roots(from, before, limit as i64)
                .await?
            {
                match by_run.get_mut(&root.run) {
                    Some(roots) => roots.push(root),
                    None => drop(by_run.insert(root.run.clone(), vec![root])),
                }
            }
            let mut calling = HashSet::new();
            if let (Some((node, function)), Some((_, oldest))) = (&filter.target, by_run.front()) {
                let times = oldest[0].started_at..=cursor.started_at;
                calling = self
                    .plane
                    .database
                    .runs_calling(node, function, times)
                    .await?;
            }
            for roots in by_run.values().rev() {
                if filter.takes(roots, calling.contains(&*roots[0].run)) {
                    if runs.len() == RUNS_PER_PAGE {
                        return Ok((runs, Some(cursor)));
                    }
                    runs.push(Run::of(roots));
                }
                cursor = Cursor {
                    started_at: roots[0].started_at,
                    run: roots[0].run.to_string(),
                };
            }
            if by_run.len() < limit {
                return Ok((runs, None));
            }
            limit = RUNS_PER_READ;
        }
        Ok((runs, Some(cursor)))
    }

    fn first_cursor(&self) -> Answer<Cursor> {
        let Some(given) = self.parameter("before") else {
            let started_at = self.micros("to")?.unwrap_or(i64::MAX);
            return Ok(Cursor {
                started_at,
                run: String::new(),
            });
        };
        let cursor = given.split_once('/').filter(|(_, run)| is_id(run));
        let cursor = cursor.and_then(|(time, run)| {
            Some(Cursor {
                started_at: time.parse().ok()?,
                run: run.to_owned(),
            })
        });
        cursor
            .ok_or_else(|| Refusal::bad_request("`before` must be the `older` of an earlier reply"))
    }

    /// For a parameter in milliseconds since 1970.
    fn micros(&self, name: &str) -> Answer<Option<i64>> {
        let millis = self
            .parameter(name)
            .map(|text| text.parse::<i64>())
            .transpose();
        let millis = millis.map_err(|_| {
            Refusal::bad_request(format!("`{name}` must be milliseconds since 1970"))
        })?;
        Ok(millis.map(|millis| millis.saturating_mul(1000)))
    }
}

impl Filter {
    fn takes(&self, roots: &[Execution], calls_target: bool) -> bool {
        let status = match Status::of_run(roots.iter()) {
            Status::Queued if self.status == Some(Status::Running) => Status::Running,
            status => status,
        };
        let mentions = |root: &Execution, text: &str| {
            let names = [
                Some(&root.target()),
                root.origin.session.as_ref(),
                root.origin.actor.as_ref(),
            ]
            .map(|name| name.map(|name| name.to_lowercase()));
            names.iter().flatten().any(|name| name.contains(text))
        };
        self.status.is_none_or(|wanted| wanted == status)
            && self
                .search
                .as_ref()
                .is_none_or(|text| calls_target || roots.iter().any(|root| mentions(root, text)))
    }
}

impl Run {
    /// From at least one root, the earliest first.
    fn of(roots: &[Execution]) -> Self {
        let ends: Option<Vec<_>> = roots.iter().map(|root| root.completed_at).collect();
        Self {
            run_id: roots[0].run.clone(),
            target: roots[0].target(),
            status: Status::of_run(roots.iter()),
            started_at: rfc3339(roots[0].started_at),
            completed_at: ends.and_then(|ends| ends.into_iter().max()).map(rfc3339),
            found_execution: None,
        }
    }
}
