//! Nodes coming, staying and going.

use std::time::Duration;

use callspec_http_server::{self as server, Refusal, Reply};
use http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Call, ok};
use crate::execution::check_id;
use crate::registration::{Function, Registration};
use crate::registry::{HEARTBEAT_TTL, representative};
use crate::{Answer, digest, micros, now, rfc3339};

const LEASE: Duration = Duration::from_secs(300);
const DEFAULT_DRAIN_SECONDS: f64 = 30.0;

/// The body of a heartbeat, a lease renewal or a shutdown notice.
#[derive(Deserialize)]
struct StatusUpdate {
    instance_id: Option<String>,
    #[serde(alias = "phase")]
    status: Option<String>,
    timeout_seconds: Option<f64>,
}

fn lifecycle(given: Option<&str>) -> &'static str {
    ["starting", "degraded", "offline"]
        .into_iter()
        .find(|known| Some(*known) == given)
        .unwrap_or("ready")
}

impl Call {
    pub(super) async fn register(&self) -> Answer<Reply> {
        let mut registration: Registration = self.json()?;
        self.authorise_node(&registration.id)?;
        let function_names = registration.functions().map(|(_, function)| &function.id);
        for name in function_names.chain([&registration.id]) {
            if check_id("the name of a node or function", name)?.contains('.') {
                return Err(Refusal::bad_request(format!("the name {name:?} has a dot")));
            }
        }
        registration.base_url = self.check_url(&registration.base_url)?;
        let instance = match registration.instance_id.as_deref() {
            Some(id) if !id.is_empty() => check_id("instance_id", id)?.to_owned(),
            _ => digest(&registration.base_url),
        };
        let status = lifecycle(registration.lifecycle_status.as_deref());
        self.plane
            .database
            .register(&registration, &instance, status, HEARTBEAT_TTL)
            .await?;
        self.plane.refresh_registry().await?;
        let reply = json!({
            "success": true,
            "node_id": registration.id,
            "resolved_base_url": registration.base_url,
            "callspec": true,
        });
        Ok(server::json(StatusCode::CREATED, &reply))
    }

    /// A name is checked only when it is connected to, since it may resolve to something else by
    /// then.
    fn check_url(&self, url: &str) -> Answer<String> {
        let url = url.trim().trim_end_matches('/');
        let uri = url.parse::<Uri>().ok().filter(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && !url.contains(['@', '?', '#'])
        });
        let uri =
            uri.ok_or_else(|| Refusal::bad_request("base_url must look like http://host:port"))?;
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        if let Ok(ip) = host.parse()
            && !self.plane.policy.permits(host, ip)
        {
            return Err(Refusal::bad_request(format!(
                "{host} is not an allowed address"
            )));
        }
        Ok(url.to_owned())
    }

    pub(super) async fn heartbeat(&self, node: &str) -> Answer<Reply> {
        self.update_status(node, None, HEARTBEAT_TTL).await?;
        ok(&json!({ "success": true }))
    }

    pub(super) async fn renew_lease(&self, node: &str) -> Answer<Reply> {
        self.update_status(node, None, LEASE).await?;
        ok(&json!({
            "lease_seconds": LEASE.as_secs(),
            "next_lease_renewal": rfc3339(now() + micros(LEASE)),
        }))
    }

    /// The node gets no more calls, but may still report while it drains.
    pub(super) async fn node_shutdown(&self, node: &str) -> Answer<Reply> {
        let update: StatusUpdate = self.json()?;
        let seconds = update.timeout_seconds.unwrap_or(DEFAULT_DRAIN_SECONDS);
        let drain = Duration::from_secs_f64(seconds.clamp(0.0, 3600.0));
        self.update_status(node, Some("offline"), drain + HEARTBEAT_TTL)
            .await?;
        Ok(server::json(
            StatusCode::ACCEPTED,
            &json!({ "success": true }),
        ))
    }

    async fn update_status(&self, node: &str, status: Option<&str>, ttl: Duration) -> Answer<()> {
        let update: StatusUpdate = self.json()?;
        let plane = &self.plane;
        self.authorise_node(check_id("a node's id", node)?)?;
        let instance = update
            .instance_id
            .as_deref()
            .filter(|id| !id.is_empty())
            .map(|id| check_id("instance_id", id))
            .transpose()?;
        let status = lifecycle(status.or(update.status.as_deref()));
        if !plane
            .database
            .heartbeat(node, instance, status, ttl)
            .await?
        {
            return Err(Refusal::not_found("node"));
        }
        let known = instance.and_then(|instance| plane.registry.instance(node, instance));
        if known.is_some_and(|known| known.is_alive && known.row.status == status) {
            Ok(())
        } else {
            plane.refresh_registry().await
        }
    }

    pub(super) async fn node(&self, node: &str) -> Answer<Reply> {
        #[derive(Serialize)]
        struct Described<'a> {
            #[serde(flatten)]
            summary: serde_json::Value,
            reasoners: &'a [Function],
            skills: &'a [Function],
        }
        self.plane.refresh_registry().await?;
        let nodes = self.plane.registry.nodes();
        let instance = nodes
            .get(node)
            .and_then(|instances| representative(instances))
            .ok_or_else(|| Refusal::not_found("node"))?;
        let registration = &instance.registration;
        ok(&Described {
            summary: instance.summary(),
            reasoners: registration.reasoners.as_deref().unwrap_or_default(),
            skills: registration.skills.as_deref().unwrap_or_default(),
        })
    }
}
