use std::sync::atomic::Ordering::Relaxed;

use callspec_http_server::{self as server, Reply};
use callspec_util::lock;

use crate::Plane;
use crate::execution::Status;

/// In Prometheus's text format. It needs no key, so it holds counts and no names.
pub(super) fn metrics(plane: &Plane) -> Reply {
    let (ledger, nodes) = (&plane.ledger, plane.registry.nodes());
    let mut text = "# TYPE callspec_executions_total counter\n".to_owned();
    for (status, count) in Status::FINAL.iter().zip(&ledger.ended) {
        text += &format!(
            "callspec_executions_total{{status={}}} {}\n",
            serde_json::json!(status),
            count.load(Relaxed)
        );
    }
    for (name, kind, value) in [
        (
            "execution_seconds_total",
            "counter",
            ledger.total_millis.load(Relaxed) as f64 / 1000.0,
        ),
        ("executions_open", "gauge", lock(&ledger.live).len() as f64),
        (
            "queue_room",
            "gauge",
            plane.queue.available_permits() as f64,
        ),
        (
            "replicas_active",
            "gauge",
            nodes
                .values()
                .flatten()
                .filter(|instance| instance.takes_calls())
                .count() as f64,
        ),
    ] {
        text += &format!("# TYPE callspec_{name} {kind}\ncallspec_{name} {value}\n");
    }
    server::bytes("text/plain; version=0.0.4", text)
}

/// The stream ends for a listener that falls behind, so that it knows to look things up.
pub(super) fn events(plane: &Plane) -> Reply {
    let ((pieces, body), mut events) = (
        tokio::sync::mpsc::channel(16),
        plane.ledger.events.subscribe(),
    );
    plane.spawn(async move {
        let forward = async {
            while let Ok(event) = events.recv().await
                && pieces.send(event).await.is_ok()
            {}
        };
        tokio::select! {
            () = forward => {}
            () = pieces.closed() => {}
        }
    });
    server::event_stream(body)
}
