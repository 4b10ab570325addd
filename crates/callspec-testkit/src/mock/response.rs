use std::time::Duration;

use bytes::Bytes;
use callspec_core::error::BoxError;
use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::StreamBody;
use hyper::body::Frame;

use super::{MockRequest, dialects};
use crate::Step;
use crate::scripted::pause;

pub(super) type Wire =
    hyper::Response<StreamBody<BoxStream<'static, std::io::Result<Frame<Bytes>>>>>;

/// What a [`MockProvider`](super::MockProvider) sends: exact bytes, or a [`Step`].
#[derive(Debug, Clone)]
#[must_use]
pub struct MockResponse {
    status: u16,
    headers: Vec<(String, String)>,
    chunks: Vec<Bytes>,
    step: Option<Box<Step>>,
    split_seed: Option<u64>,
    delay: Duration,
    pace: Duration,
    ending: Ending,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    Clean,
    Cut,
    Hang,
}

impl MockResponse {
    /// Status 200 with this body.
    pub fn new(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status: 200,
            headers: vec![("content-type".into(), content_type.into())],
            chunks: vec![body.into().into()],
            step: None,
            split_seed: None,
            delay: Duration::ZERO,
            pace: Duration::ZERO,
            ending: Ending::Clean,
        }
    }

    /// A JSON body.
    pub fn json(body: impl ToString) -> Self {
        Self::new("application/json", body.to_string())
    }

    /// A stream with one event for each of `data`.
    pub fn events(data: impl IntoIterator<Item = impl ToString>) -> Self {
        let chunks = data
            .into_iter()
            .map(|data| format!("data: {}\n\n", data.to_string()).into())
            .collect();
        Self {
            chunks,
            ..Self::new("text/event-stream", "")
        }
    }

    /// Sets the status.
    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends the body in chunks of random sizes, the same for the same `seed`.
    pub fn split(self, seed: u64) -> Self {
        Self {
            split_seed: Some(seed),
            ..self
        }
    }

    /// Breaks the connection after the body, in place of ending it.
    pub fn then_cut(self) -> Self {
        Self {
            ending: Ending::Cut,
            ..self
        }
    }

    /// Keeps the connection open and silent after the body.
    pub fn then_hang(self) -> Self {
        Self {
            ending: Ending::Hang,
            ..self
        }
    }

    pub(super) fn rendered_for(mut self, request: &MockRequest, signature: &str) -> Self {
        let Some(step) = self.step.take() else {
            return self;
        };
        let mut rendered = dialects::render(&step, request, signature);
        rendered.headers.extend(self.headers.drain(1..));
        if self.status != 200 {
            rendered.status = self.status;
        }
        let ending = if step.hangs {
            Ending::Hang
        } else {
            self.ending
        };
        Self {
            delay: step.delay,
            pace: step.pace,
            ending,
            split_seed: self.split_seed,
            ..rendered
        }
    }

    pub(super) async fn send(self) -> Result<Wire, BoxError> {
        let Self {
            status,
            headers,
            mut chunks,
            split_seed,
            delay,
            pace,
            ending,
            ..
        } = self;
        pause(delay).await;
        if let Some(seed) = split_seed {
            chunks = split(chunks.concat().into(), seed);
        }
        let body = stream::iter(chunks).then(move |chunk| async move {
            pause(pace).await;
            Ok(Frame::data(chunk))
        });
        let body = match ending {
            Ending::Clean => body.boxed(),
            Ending::Cut | Ending::Hang => body.chain(stream::once(end_abruptly(ending))).boxed(),
        };
        let mut head = hyper::Response::builder();
        for (name, value) in headers {
            head = head.header(name, value);
        }
        Ok(head.status(status).body(StreamBody::new(body))?)
    }
}

async fn end_abruptly(ending: Ending) -> std::io::Result<Frame<Bytes>> {
    // Lets what came before be flushed.
    tokio::task::yield_now().await;
    if ending == Ending::Hang {
        std::future::pending().await
    } else {
        Err(std::io::ErrorKind::BrokenPipe.into())
    }
}

fn split(mut body: Bytes, seed: u64) -> Vec<Bytes> {
    let mut random = fastrand::Rng::with_seed(seed);
    let longest = [3, 17, 300][(seed % 3) as usize];
    let mut chunks = Vec::new();
    while !body.is_empty() {
        let size = random.usize(1..=longest).min(body.len());
        chunks.push(body.split_to(size));
    }
    chunks
}

impl From<Step> for MockResponse {
    fn from(step: Step) -> Self {
        Self {
            step: Some(Box::new(step)),
            ..Self::json("")
        }
    }
}
