//! This plane's copy of who is in the mesh.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use callspec_util::lock;

use serde_json::Value;

use crate::database::InstanceRow;
use crate::registration::Registration;
use crate::{Answer, Plane, micros};

/// A process that is silent for this long is dead.
pub(crate) const HEARTBEAT_TTL: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Instance {
    pub(crate) registration: Arc<Registration>,
    pub(crate) row: InstanceRow,
    pub(crate) is_alive: bool,
}

/// Each node's processes, newest first.
pub(crate) type Nodes = BTreeMap<String, Vec<Instance>>;

#[derive(Default)]
pub(crate) struct Registry {
    nodes: Mutex<Arc<Nodes>>,
    refreshed: tokio::sync::Mutex<Option<Refresh>>,
}

/// The last refresh that succeeded.
#[derive(Clone, Copy)]
struct Refresh {
    began: Instant,
    /// Since when refreshes have gone on without a break.
    unbroken_since: Instant,
}

impl Instance {
    pub(crate) fn takes_calls(&self) -> bool {
        self.is_alive && self.row.status != "offline"
    }

    pub(crate) fn health(&self) -> &'static str {
        match self.row.status.as_str() {
            _ if !self.takes_calls() => "inactive",
            "degraded" => "degraded",
            _ => "active",
        }
    }

    /// All but its functions and its token.
    pub(crate) fn summary(&self) -> Value {
        let Registration {
            id,
            base_url,
            team_id,
            version,
            ..
        } = &*self.registration;
        serde_json::json!({
            "id": id,
            "instance_id": self.row.instance,
            "base_url": base_url,
            "team_id": team_id,
            "version": version,
            "lifecycle_status": if self.is_alive { &self.row.status } else { "offline" },
            "health_status": self.health(),
            "last_heartbeat": crate::rfc3339(self.row.seen_at),
        })
    }
}

/// The process that speaks for a node: its newest that takes calls, or else its newest.
pub(crate) fn representative(instances: &[Instance]) -> Option<&Instance> {
    instances
        .iter()
        .find(|instance| instance.takes_calls())
        .or(instances.first())
}

impl Registry {
    pub(crate) fn nodes(&self) -> Arc<Nodes> {
        lock(&self.nodes).clone()
    }

    pub(crate) fn instance(&self, node: &str, id: &str) -> Option<Instance> {
        self.nodes()
            .get(node)?
            .iter()
            .find(|instance| &*instance.row.instance == id)
            .cloned()
    }

    /// The replica for an execution. Every plane picks the same, so a repeat reaches the one that
    /// may have run it.
    pub(crate) fn pick(
        &self,
        node: &str,
        function: &str,
        execution: &str,
        passed_over: &[Arc<str>],
    ) -> Option<Instance> {
        let rank = |instance: &&Instance| {
            let mut hasher = DefaultHasher::new();
            (execution, &instance.row.instance).hash(&mut hasher);
            let is_untried = !passed_over.contains(&instance.row.instance);
            (is_untried, hasher.finish())
        };
        let nodes = self.nodes();
        let able = nodes.get(node)?.iter().filter(|instance| {
            instance.takes_calls() && instance.registration.kind_of(function).is_some()
        });
        able.max_by_key(rank).cloned()
    }
}

impl Plane {
    /// Brings the copy up to what the database held when this was called.
    pub(crate) async fn refresh_registry(&self) -> Answer<()> {
        let asked = Instant::now();
        let mut refreshed = self.registry.refreshed.lock().await;
        if refreshed.is_some_and(|last| last.began > asked) {
            return Ok(());
        }
        let began = Instant::now();
        let known = self.registry.nodes();
        let mut nodes = Nodes::new();
        let unbroken_since = match *refreshed {
            Some(last) if last.began.elapsed() < HEARTBEAT_TTL / 2 => last.unbroken_since,
            _ => began,
        };
        // While the plane or its database was away nobody could be heard, so the recently silent
        // get time to speak.
        let grace = if unbroken_since.elapsed() < HEARTBEAT_TTL {
            micros(Duration::from_hours(1))
        } else {
            0
        };
        for row in self.database.instances().await? {
            let is_same = |old: &&Instance| {
                old.row.instance == row.instance && old.row.registered_at == row.registered_at
            };
            let mut replicas = known.get(&row.node).into_iter().flatten();
            let registration = match replicas.find(is_same) {
                Some(old) => Some(old.registration.clone()),
                None => self
                    .database
                    .registration(&row.node, &row.instance)
                    .await?
                    .map(Arc::new),
            };
            let node = nodes.entry(row.node.clone()).or_default();
            let is_alive = row.overdue_by < grace;
            if let Some(registration) = registration {
                node.push(Instance {
                    registration,
                    row,
                    is_alive,
                });
            }
        }
        *lock(&self.registry.nodes) = Arc::new(nodes);
        *refreshed = Some(Refresh {
            began,
            unbroken_since,
        });
        Ok(())
    }
}
