//! The routes, and who may use them.

mod discovery;
mod execute;
mod graph;
mod nodes;
mod overview;
mod reports;
mod telemetry;

use std::sync::Arc;

use bytes::Bytes;
use callspec_http_server::{self as server, Incoming, Refusal, Reply};
use callspec_mesh_protocol::MAX_BODY_BYTES;
use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{Request, StatusCode};
use serde::Deserialize;
use serde_json::json;

use crate::{Answer, Plane};

const DASHBOARD: &[(&str, &str)] = callspec_pages::files!("../dashboard": "dashboard.css", "index.html", "main.js", "overview.js", "run.js", "status.js");

/// A request that is allowed in.
struct Call {
    plane: Arc<Plane>,
    head: Parts,
    body: Bytes,
    /// Set if its key speaks only for this node.
    only_for: Option<String>,
}

pub(crate) async fn answer(plane: Arc<Plane>, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let answered = async {
        if let Some(reply) = open_route(&plane, &head) {
            return Ok(reply);
        }
        let only_for = authorise(&plane, &head)?;
        let body = server::read_body(body, MAX_BODY_BYTES).await?;
        let call = Call {
            plane,
            head,
            body,
            only_for,
        };
        call.route().await
    };
    let mut reply = answered
        .await
        .unwrap_or_else(|refusal: Refusal| match refusal.status {
            StatusCode::UNAUTHORIZED => server::json(
                refusal.status,
                &json!({ "error": "unauthorized", "message": refusal.message }),
            ),
            _ => refusal.into_reply(),
        });
    if reply.status() == StatusCode::SERVICE_UNAVAILABLE {
        reply.headers_mut().insert(RETRY_AFTER, 1.into());
    }
    reply
}

/// What needs no key. The dashboard's files hold no data.
fn open_route(plane: &Plane, head: &Parts) -> Option<Reply> {
    if head.method != "GET" {
        return None;
    }
    let reply = match head.uri.path() {
        "/health" | "/api/v1/health" => {
            server::json(StatusCode::OK, &json!({ "status": "healthy" }))
        }
        "/metrics" => telemetry::metrics(plane),
        path => callspec_pages::file(path, DASHBOARD)?,
    };
    Some(reply)
}

/// Returns the node that the request's key speaks for, or `None` if it speaks for all.
fn authorise(plane: &Plane, head: &Parts) -> Answer<Option<String>> {
    let Some(master) = &plane.config.api_key else {
        if !callspec_pages::is_local(head) {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "with no API key, only local programs may call",
            ));
        }
        return Ok(None);
    };
    let given = callspec_pages::given_key(&head.headers);
    if server::is_same_secret(given, master) {
        return Ok(None);
    }
    let node = plane
        .config
        .keys_of_nodes()
        .find(|(_, key)| server::is_same_secret(given, key));
    node.map(|(node, _)| Some(node.to_owned()))
        .ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "send the API key in X-API-Key"))
}

impl Call {
    async fn route(&self) -> Answer<Reply> {
        let path = Vec::from_iter(self.head.uri.path().trim_matches('/').split('/'));
        match (self.head.method.as_str(), &path[..]) {
            ("POST", ["api", "v1", "execute", target]) => self.execute(target).await,
            // The rest are boxed, to keep the future of that one small.
            (method, ["api", "v1", rest @ ..]) => Box::pin(self.route_api(method, rest)).await,
            ("GET", ["api", "ui", "v1", "executions", "events"]) => {
                Ok(telemetry::events(&self.plane))
            }
            ("GET", ["api", "ui", "v1", "overview"]) => self.overview(),
            ("GET", ["api", "ui", "v1", "runs"]) => Box::pin(self.runs()).await,
            ("GET", ["api", "ui", "v1", "workflows", run, "dag"]) => {
                Box::pin(self.graph(run)).await
            }
            _ => Err(Refusal::not_found("route")),
        }
    }

    async fn route_api(&self, method: &str, path: &[&str]) -> Answer<Reply> {
        match (method, path) {
            ("POST", ["nodes", "register"] | ["nodes"]) => self.register().await,
            ("POST", ["nodes", node, "heartbeat"]) => self.heartbeat(node).await,
            ("PATCH", ["nodes", node, "status"]) => self.renew_lease(node).await,
            ("POST", ["nodes", node, "shutdown"]) => self.node_shutdown(node).await,
            ("GET", ["nodes", node]) => self.node(node).await,
            ("GET", ["discovery", "capabilities"]) => self.discover().await,
            ("POST", ["execute", "async", target]) => self.execute_async(target).await,
            ("POST", ["executions", "batch-status"]) => self.batch_status().await,
            ("POST", ["executions", "note"]) => self.add_note().await,
            ("GET", ["executions", id]) => self.execution(id).await,
            ("GET", ["executions", id, "notes"]) => self.notes(id).await,
            ("POST", ["executions", id, "status"]) => self.callback(id).await,
            ("POST", ["executions", id, "cancel"]) => self.cancel(id).await,
            ("POST", ["workflow", "executions", "events"]) => self.events().await,
            ("POST", ["workflows", run, "cancel-tree"]) => self.cancel_run(run).await,
            _ => Err(Refusal::not_found("route")),
        }
    }

    /// The body. An absent one is an empty object.
    fn json<'a, T: Deserialize<'a>>(&'a self) -> Answer<T> {
        server::parse_json(if self.body.trim_ascii().is_empty() {
            b"{}"
        } else {
            &self.body
        })
    }

    fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs
            .find(|(key, value)| key == name && !value.trim().is_empty())
            .map(|(_, value)| value.trim().to_owned())
    }

    /// A comma-separated parameter.
    fn list(&self, name: &str) -> Vec<String> {
        let Some(list) = self.parameter(name) else {
            return Vec::new();
        };
        list.split(',')
            .map(|entry| entry.trim().to_owned())
            .collect()
    }

    fn authorise_node(&self, node: &str) -> Answer<()> {
        let is_allowed = self.only_for.as_deref().is_none_or(|own| own == node);
        if !is_allowed {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "this key is another node's",
            ));
        }
        Ok(())
    }
}

fn ok(body: &impl serde::Serialize) -> Answer<Reply> {
    Ok(server::json(StatusCode::OK, body))
}
