//! Joining the mesh, and staying in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use callspec_core::engine::ExposeSecret;
use serde_json::{Value, json};

use crate::execution::LocalNode;
use crate::plane::Message;
use crate::serve::Server;
use crate::{Function, MeshError};

const HEARTBEAT: Duration = Duration::from_secs(2);

/// What one process tells the plane of itself.
pub(crate) struct Registration {
    node: Arc<LocalNode>,
    register: Message,
    heartbeat: Message,
}

impl Registration {
    pub(crate) fn new(
        server: &Server,
        instance: &str,
        url: &str,
        functions: &BTreeMap<String, Function>,
    ) -> Self {
        let id = &server.node.member.id;
        let listings = |skills: bool| -> Vec<&Value> {
            let of_kind = functions
                .values()
                .filter(|function| function.is_skill == skills);
            of_kind.map(|function| &function.listing).collect()
        };
        let register = json!({
            "id": id,
            "team_id": "default",
            "base_url": url,
            "version": "1.0.0",
            "instance_id": instance,
            "lifecycle_status": "ready",
            "reasoners": listings(false),
            "skills": listings(true),
            "communication_config": { "protocols": ["http"], "heartbeat_interval": "2s" },
            "callspec_token": server.token.expose_secret(),
        });
        let heartbeat = json!({ "status": "ready", "version": "1.0.0", "instance_id": instance });
        Self {
            node: server.node.clone(),
            register: Message::post("nodes/register", register.to_string()),
            heartbeat: Message::post(format!("nodes/{id}/heartbeat"), heartbeat.to_string()),
        }
    }

    pub(crate) async fn send(&self) -> Result<(), MeshError> {
        let planes = &self.node.member.planes;
        let reply = planes.ask(&self.register).await?;
        planes.is_ours.store(reply["callspec"] == true, Relaxed);
        Ok(())
    }

    /// Sends heartbeats for ever, and registers again whenever the plane has forgotten the node.
    pub(crate) async fn keep_alive(self) {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let result = match self.node.member.planes.ask(&self.heartbeat).await {
                Err(MeshError::Refused(_)) => self.send().await,
                result => result.map(drop),
            };
            if let Err(error) = result {
                tracing::warn!(%error, "the control plane has not heard from this node");
            }
        }
    }
}
