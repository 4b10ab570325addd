//! What the plane is told in the background, in order: events, notes and cancellations.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use callspec_util::json::WriteJson;
use serde::Serialize;

use tokio::sync::{mpsc, oneshot};

use crate::plane::{Message, Planes};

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
        let reporter = Self {
            queue,
            queued_bytes: AtomicUsize::new(0),
        };
        (reporter, reports)
    }

    pub(crate) fn event(&self, event: &impl Serialize) {
        let mut json = Vec::with_capacity(512);
        json.json(event);
        self.push(Report::Event(json));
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

    /// Sends what is queued, in order, until the task is aborted.
    pub(crate) async fn run(&self, planes: &Planes, mut reports: mpsc::UnboundedReceiver<Report>) {
        // The report that ended the last batch.
        let mut held_over = None;
        loop {
            let report = match held_over.take() {
                Some(report) => report,
                None => match reports.recv().await {
                    Some(report) => self.dequeued(report),
                    None => return,
                },
            };
            let message = match report {
                Report::Flushed(done) => {
                    let _ = done.send(());
                    continue;
                }
                Report::Other(message) => message,
                Report::Event(mut batch) => {
                    if planes.is_ours.load(Relaxed) {
                        held_over = self.fill_batch(&mut batch, &mut reports);
                    }
                    Message::post("workflow/executions/events", batch)
                }
            };
            if let Err(error) = planes.ask(&message).await {
                tracing::debug!(
                    %error,
                    path = message.path,
                    "a report did not reach the control plane"
                );
            }
        }
    }

    /// Adds the events that wait to `batch`, and returns the first report that does not fit.
    fn fill_batch(
        &self,
        batch: &mut Vec<u8>,
        reports: &mut mpsc::UnboundedReceiver<Report>,
    ) -> Option<Report> {
        loop {
            match self.dequeued(reports.try_recv().ok()?) {
                Report::Event(json) if batch.len() + json.len() < BATCH_BYTES => batch.extend(json),
                other => return Some(other),
            }
        }
    }

    fn dequeued(&self, report: Report) -> Report {
        self.queued_bytes.fetch_sub(report.bytes(), Relaxed);
        report
    }

    fn push(&self, report: Report) {
        if self.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES {
            tracing::warn!("a report to the control plane is dropped, since too many wait");
            return;
        }
        self.queued_bytes.fetch_add(report.bytes(), Relaxed);
        let _ = self.queue.send(report);
    }
}
