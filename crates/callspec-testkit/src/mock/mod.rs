mod dialects;
mod response;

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
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};

/// A provider on a loopback port, so that a test runs the real HTTP path. It stops when dropped.
#[derive(Debug)]
pub struct MockProvider {
    address: SocketAddr,
    log: Arc<Log>,
    server: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct Log {
    requests: Mutex<Vec<MockRequest>>,
    accepted: AtomicUsize,
    closed: AtomicUsize,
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
        let log = Arc::<Log>::default();
        let respond: Arc<Respond> = Arc::new(move |request| respond(request).into());
        let server = tokio::spawn(serve(listener, respond, log.clone()));
        Self {
            address,
            log,
            server,
        }
    }

    /// The base URL, for any engine.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<MockRequest> {
        lock(&self.log.requests).clone()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.log.accepted.load(SeqCst)
    }

    /// How many of those have been closed.
    pub fn closed_connections(&self) -> usize {
        self.log.closed.load(SeqCst)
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

async fn serve(listener: TcpListener, respond: Arc<Respond>, log: Arc<Log>) {
    let mut connections = JoinSet::new();
    while let Ok((tcp, _)) = listener.accept().await {
        log.accepted.fetch_add(1, SeqCst);
        let _ = tcp.set_nodelay(true);
        let respond = respond.clone();
        let log = log.clone();
        connections.spawn(async move {
            let service = service_fn(|request| answer(request, &*respond, &log));
            let _ = http1::Builder::new()
                .serve_connection(TokioIo::new(tcp), service)
                .await;
            log.closed.fetch_add(1, SeqCst);
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn answer(
    request: hyper::Request<Incoming>,
    respond: &Respond,
    log: &Log,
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
    let response = respond(&request).rendered_for(&request);
    lock(&log.requests).push(request);
    response.send().await
}
