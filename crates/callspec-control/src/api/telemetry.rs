//! What an operator watches: metrics, and the stream of execution events.

use std::sync::atomic::Ordering::Relaxed;

use callspec_http_server::{self as server, Reply};
use callspec_util::lock;

use crate::Plane;
use crate::execution::Status;

struct Metric {
    name: &'static str,
    kind: &'static str,
    value: f64,
}

/// In Prometheus's text format. It needs no key, so it holds counts and no names.
pub(super) fn metrics(plane: &Plane) -> Reply {
    let ledger = &plane.ledger;
    let nodes = plane.registry.nodes();
    let mut text = "# TYPE callspec_executions_total counter\n".to_owned();
    for (status, count) in Status::FINAL.iter().zip(&ledger.ended) {
        text += &format!(
            "callspec_executions_total{{status={}}} {}\n",
            serde_json::json!(status),
            count.load(Relaxed)
        );
    }
    let replicas = nodes.values().flatten();
    let active = replicas.filter(|instance| instance.takes_calls()).count();
    for Metric { name, kind, value } in [
        Metric {
            name: "execution_seconds_total",
            kind: "counter",
            value: ledger.total_millis.load(Relaxed) as f64 / 1000.0,
        },
        Metric {
            name: "executions_open",
            kind: "gauge",
            value: lock(&ledger.live).len() as f64,
        },
        Metric {
            name: "queue_room",
            kind: "gauge",
            value: plane.capacities.least_room() as f64,
        },
        Metric {
            name: "replicas_active",
            kind: "gauge",
            value: active as f64,
        },
    ] {
        text += &format!("# TYPE callspec_{name} {kind}\ncallspec_{name} {value}\n");
    }
    server::bytes("text/plain; version=0.0.4", text)
}

/// The stream ends for a listener that falls behind, so that it knows to look things up.
pub(super) fn events(plane: &Plane) -> Reply {
    let (pieces, body) = tokio::sync::mpsc::channel(16);
    let mut events = plane.ledger.events.subscribe();
    plane.spawn(async move {
        let forward = async {
            while let Ok(event) = events.recv().await {
                if pieces.send(event).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            () = forward => {}
            () = pieces.closed() => {}
        }
    });
    server::event_stream(body)
}
