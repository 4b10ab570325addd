//! What the plane is told in the background, in order: events, notes and cancellations.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use callspec_util::json::WriteJson;
use serde::Serialize;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::execution::Context;
use crate::node::Shared;
use crate::plane::Message;

/// Past this, reports are dropped: the work itself does not wait for them.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const BATCH_BYTES: usize = 512 << 10;

pub(crate) enum Report {
    Event(Vec<u8>),
    Other(Message),
    Flushed(oneshot::Sender<()>),
}

pub(crate) struct Reporter {
    queue: mpsc::UnboundedSender<Report>,
    queued_bytes: AtomicUsize,
}

impl Report {
    fn bytes(&self) -> usize {
        match self {
            Report::Event(json) => json.len(),
            Report::Other(message) => {
                size_of::<Message>() + message.body.as_ref().map_or(0, |body| body.len())
            }
            Report::Flushed(_) => 0,
        }
    }
}

impl Reporter {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<Report>) {
        let (queue, reports) = mpsc::unbounded_channel();
        (
            Self {
                queue,
                queued_bytes: AtomicUsize::new(0),
            },
            reports,
        )
    }

    pub(crate) fn event(&self, event: &impl Serialize) {
        let mut json = Vec::with_capacity(512);
        json.json(event);
        self.push(Report::Event(json));
    }

    pub(crate) fn note(&self, on: &Context, text: String, tags: Vec<String>) {
        let timestamp = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs_f64();
        let note = json!({ "message": text, "tags": tags, "timestamp": timestamp, "agent_node_id": on.node.id });
        let headers = vec![("x-execution-id", on.id.clone())];
        self.post(Message {
            headers,
            ..Message::post("executions/note", note.to_string())
        });
    }

    pub(crate) fn post(&self, message: Message) {
        self.push(Report::Other(message));
    }

    /// Waits until what is queued has been sent or given up.
    pub(crate) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.queue.send(Report::Flushed(done));
        let _ = flushed.await;
    }

    fn push(&self, report: Report) {
        if self.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES {
            return tracing::warn!("a report to the control plane is dropped, since too many wait");
        }
        self.queued_bytes.fetch_add(report.bytes(), Relaxed);
        let _ = self.queue.send(report);
    }
}

pub(crate) async fn run(node: Arc<Shared>, mut reports: mpsc::UnboundedReceiver<Report>) {
    let taken = |report: &Report| {
        _ = node
            .reporter
            .queued_bytes
            .fetch_sub(report.bytes(), Relaxed)
    };
    let mut next = None;
    loop {
        let Some(report) = (if next.is_some() {
            next.take()
        } else {
            reports.recv().await.inspect(taken)
        }) else {
            return;
        };
        let message = match report {
            Report::Flushed(done) => {
                let _ = done.send(());
                continue;
            }
            Report::Other(message) => message,
            // Our plane takes several events in one body, one after another.
            Report::Event(mut batch) => {
                while next.is_none()
                    && node.plane_is_ours.load(Relaxed)
                    && let Ok(more) = reports.try_recv().inspect(taken)
                {
                    match more {
                        Report::Event(json) if batch.len() + json.len() < BATCH_BYTES => {
                            batch.extend(json)
                        }
                        other => next = Some(other),
                    }
                }
                Message::post("workflow/executions/events", batch)
            }
        };
        if let Err(error) = node.planes.ask(&message).await {
            tracing::debug!(%error, path = message.path, "a report did not reach the control plane");
        }
    }
}
