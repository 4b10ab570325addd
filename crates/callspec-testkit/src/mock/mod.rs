mod dialects;
mod response;
mod strict;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use callspec_util::lock;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
pub use response::MockResponse;
use serde_json::Value;
use strict::Strictness;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};

/// A provider on a loopback port, so that a test runs the real HTTP path. It stops when dropped.
#[derive(Debug)]
pub struct MockProvider {
    address: SocketAddr,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct Shared {
    requests: Mutex<Vec<MockRequest>>,
    accepted: AtomicUsize,
    closed: AtomicUsize,
    strictness: Mutex<Option<Strictness>>,
}

/// One request to a [`MockProvider`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct MockRequest {
    /// The path with its query.
    pub path: String,
    /// The headers, by lower-case name.
    pub headers: BTreeMap<String, String>,
    /// The body; null if it is not JSON.
    pub body: Value,
}

type Respond = dyn Fn(&MockRequest) -> MockResponse + Send + Sync;

impl MockProvider {
    /// Gives these responses in order, and 400 after the last. A [`Step`](crate::Step) is put in
    /// whichever of the four protocols its request came in.
    ///
    /// # Panics
    /// Outside a tokio runtime, or if no port is free.
    pub fn new(responses: impl IntoIterator<Item = impl Into<MockResponse>>) -> Self {
        let responses: Mutex<VecDeque<MockResponse>> =
            Mutex::new(responses.into_iter().map(Into::into).collect());
        let exhausted = || {
            MockResponse::json(r#"{"error":"the mock provider has no response left"}"#).status(400)
        };
        Self::from_fn(move |_| lock(&responses).pop_front().unwrap_or_else(exhausted))
    }

    /// Responds with what `respond` makes of each request.
    ///
    /// # Panics
    /// Outside a tokio runtime, or if no port is free.
    pub fn from_fn<R: Into<MockResponse>>(
        respond: impl Fn(&MockRequest) -> R + Send + Sync + 'static,
    ) -> Self {
        let (listener, address) = listen().expect("a free port on the loopback interface");
        let shared = Arc::<Shared>::default();
        let respond: Arc<Respond> = Arc::new(move |request| respond(request).into());
        let server = tokio::spawn(serve(listener, respond, shared.clone()));
        Self {
            address,
            shared,
            server,
        }
    }

    /// Refuses, in the provider's own form, a request that the real provider is known to refuse for
    /// its model: a retired name, a setting, schema or history that the model does not take, or
    /// more than its context holds. A refused request uses up no response.
    #[must_use]
    pub fn strict(self) -> Self {
        lock(&self.shared.strictness).get_or_insert_default();
        self
    }

    /// As [`strict`](MockProvider::strict), with a context of this many tokens for every model.
    /// Four bytes of a request count as a token.
    #[must_use]
    pub fn context_window(self, tokens: usize) -> Self {
        *lock(&self.shared.strictness) = Some(Strictness {
            context_window: Some(tokens),
        });
        self
    }

    /// The base URL, for any engine.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<MockRequest> {
        lock(&self.shared.requests).clone()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// How many of those have been closed.
    pub fn closed_connections(&self) -> usize {
        self.shared.closed.load(SeqCst)
    }
}

impl Drop for MockProvider {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn listen() -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let address = socket.local_addr()?;
    Ok((socket.listen(4096)?, address))
}

async fn serve(listener: TcpListener, respond: Arc<Respond>, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((tcp, _)) = listener.accept().await {
        shared.accepted.fetch_add(1, SeqCst);
        let _ = tcp.set_nodelay(true);
        let respond = respond.clone();
        let shared = shared.clone();
        connections.spawn(async move {
            let service = service_fn(|request| answer(request, &*respond, &shared));
            let _ = http1::Builder::new()
                .serve_connection(TokioIo::new(tcp), service)
                .await;
            shared.closed.fetch_add(1, SeqCst);
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn answer(
    request: hyper::Request<Incoming>,
    respond: &Respond,
    shared: &Shared,
) -> Result<response::Wire, callspec_core::error::BoxError> {
    let (head, body) = request.into_parts();
    let headers = head.headers.iter().map(|(name, value)| {
        let value = String::from_utf8_lossy(value.as_bytes());
        (name.to_string(), value.into_owned())
    });
    let bytes = body.collect().await?.to_bytes();
    let body = serde_json::from_slice(&bytes).unwrap_or_default();
    let request = MockRequest {
        path: head.uri.to_string(),
        headers: headers.collect(),
        body,
    };
    let strictness = *lock(&shared.strictness);
    let response = match strictness {
        None => respond(&request).rendered_for(&request, dialects::SIGNATURE),
        Some(strictness) => match strictness.refusal(&request) {
            Some(refusal) => refusal,
            None => respond(&request).rendered_for(&request, &strict::signature(&request)),
        },
    };
    lock(&shared.requests).push(request);
    response.send().await
}
