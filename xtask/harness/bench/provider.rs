//! A provider that costs next to nothing: it has the testkit's mock word each reply once, and then
//! repeats the bytes.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use callspec::error::BoxError;
use callspec::http::http::{HeaderValue, Request, Response};
use callspec::http::{Client, Endpoint};
use callspec::testkit::{MockProvider, Step};
use futures_util::StreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::OnceCell;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

/// A thread of its own, whose time is not charged to the client.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a runtime")
});

#[derive(Clone, Copy, Default)]
pub(super) struct Wire {
    /// TLS with HTTP/2.
    pub(super) secure: bool,
    /// The pause before each event.
    pub(super) pace: Duration,
}

pub(super) struct Provider {
    pub(super) url: String,
    pub(super) endpoint: Endpoint,
    server: JoinHandle<()>,
}

struct Script {
    mock: MockProvider,
    replies: Vec<OnceCell<(HeaderValue, Arc<[Bytes]>)>>,
    asked: AtomicUsize,
    pace: Duration,
}

impl Provider {
    /// Gives `steps` in turn, over and over.
    pub(super) fn start(steps: Vec<Step>, Wire { secure, pace }: Wire) -> Result<Self> {
        let _runtime = RUNTIME.enter();
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let url = format!(
            "{}://{}/v1",
            if secure { "https" } else { "http" },
            socket.local_addr()?
        );
        let (acceptor, certificate) = tls()?;
        let endpoint =
            Endpoint::new(&url).client(Client::builder().root_certificates(certificate).build()?);
        let replies = steps.iter().map(|_| OnceCell::new()).collect();
        let script = Arc::new(Script {
            mock: MockProvider::new(steps),
            replies,
            asked: 0.into(),
            pace,
        });
        Ok(Self {
            url,
            endpoint,
            server: tokio::spawn(serve(
                socket.listen(4096)?,
                secure.then_some(acceptor),
                script,
            )),
        })
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn tls() -> Result<(TlsAcceptor, String)> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[allow(deprecated, reason = "the client uses ring too")]
    let ring = rustls::crypto::ring::default_provider();
    let mut config = rustls::ServerConfig::builder_with_provider(ring.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok((Arc::new(config).into(), identity.cert.pem()))
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, script: Arc<Script>) {
    let mut connections = JoinSet::new();
    while let Ok((tcp, _)) = listener.accept().await {
        let tls = tls.clone();
        let script = script.clone();
        let service = hyper::service::service_fn(move |request| script.clone().answer(request));
        connections.spawn(async move {
            tcp.set_nodelay(true)?;
            let builder = auto::Builder::new(TokioExecutor::new());
            match tls {
                Some(tls) => {
                    builder
                        .serve_connection(TokioIo::new(tls.accept(tcp).await?), service)
                        .await
                }
                None => builder.serve_connection(TokioIo::new(tcp), service).await,
            }
        });
    }
}

impl Script {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?;
        let record = async || {
            let url = self.mock.url().replace("/v1", head.uri.path());
            let reply = Client::shared()?
                .send(Request::post(url).body(body.to_bytes().into())?)
                .await?;
            let kind = reply.headers()["content-type"].clone();
            let bytes = reply.into_body().collect().await?.to_bytes();
            let events = str::from_utf8(&bytes)?
                .split_inclusive("\n\n")
                .map(|event| bytes.slice_ref(event.as_bytes()));
            Ok::<_, BoxError>((kind, events.collect()))
        };
        let reply = &self.replies[self.asked.fetch_add(1, Relaxed) % self.replies.len()];
        let ((kind, events), pace) = (reply.get_or_try_init(record).await?.clone(), self.pace);
        let frames = futures_util::stream::iter(
            (0..events.len()).map(move |at| events[at].clone()),
        )
        .then(move |event| async move {
            if !pace.is_zero() {
                tokio::time::sleep(pace).await;
            }
            Ok(Frame::data(event))
        });
        Ok(Response::builder()
            .header("content-type", kind)
            .body(StreamBody::new(frames).boxed_unsync())?)
    }
}
