use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use callspec_util::{BoxError, ConfigError, lock, setting};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http::{Request, Response};
use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};

use crate::body::Body;
use crate::connect::{AddressPolicy, Connector};
use crate::pool::{Pool, ResponseBody};

/// The service that a layer given to [`ClientBuilder::layer`] wraps.
pub type Transport = BoxCloneSyncService<Request<Body>, Response<ResponseBody>, BoxError>;

/// An HTTP/1.1 and HTTP/2 client with its connection pool and limits. Clones share the pool.
///
/// As a tower [`Service`] it sends one request, once, and follows no redirect.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    pool: Arc<Pool>,
    layered: Option<Transport>,
    limits: Limits,
}

/// The limits that a client was built with, for whoever retries its requests and reads its replies.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Limits {
    /// See [`ClientBuilder::idle_timeout`].
    pub idle_timeout: Duration,
    /// See [`ClientBuilder::total_timeout`].
    pub total_timeout: Duration,
    /// See [`ClientBuilder::retries`].
    pub retries: u32,
    /// See [`ClientBuilder::backoff`].
    pub first_backoff: Duration,
    /// See [`ClientBuilder::max_body_bytes`].
    pub max_body_bytes: usize,
    /// See [`ClientBuilder::max_event_bytes`].
    pub max_event_bytes: usize,
    private_downloads: bool,
}

/// Configures a [`Client`].
#[must_use]
pub struct ClientBuilder {
    limits: Limits,
    connect_timeout: Duration,
    root_certificates: Vec<Vec<u8>>,
    proxy: Option<String>,
    policy: Option<AddressPolicy>,
    layers: Vec<Box<dyn FnOnce(Transport) -> Transport + Send>>,
}

impl Client {
    /// A builder with the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder {
            limits: Limits {
                idle_timeout: Duration::from_secs(300),
                total_timeout: Duration::from_secs(900),
                retries: 2,
                first_backoff: Duration::from_millis(500),
                max_body_bytes: 128 << 20,
                max_event_bytes: 32 << 20,
                private_downloads: false,
            },
            connect_timeout: Duration::from_secs(10),
            root_certificates: Vec::new(),
            proxy: None,
            policy: None,
            layers: Vec::new(),
        }
    }

    /// The client with the defaults, which every endpoint uses unless it is given another.
    ///
    /// # Errors
    /// If a proxy variable is malformed.
    pub fn shared() -> Result<Self, ConfigError> {
        static SHARED: Mutex<Option<Client>> = Mutex::new(None);
        let mut shared = lock(&SHARED);
        if let Some(client) = &*shared {
            return Ok(client.clone());
        }
        let client = Self::builder().build()?;
        *shared = Some(client.clone());
        Ok(client)
    }

    /// The limits that it was built with.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// Sends one request, once.
    ///
    /// # Errors
    /// If no response came. [`Delivery::of`](crate::Delivery::of) tells whether the server may have
    /// the request.
    pub fn send(
        &self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<ResponseBody>, BoxError>> + Send {
        match &self.0.layered {
            Some(layered) => Either::Left(layered.clone().oneshot(request).boxed()),
            None => Either::Right(self.0.pool.send(request)),
        }
    }

    /// Sends a request to an address from outside the program: past the user's layers, which may
    /// add credentials, and to a public host only.
    ///
    /// # Errors
    /// If no response came, or the host is not public.
    pub async fn fetch(&self, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let public_only = !self.0.limits.private_downloads;
        self.0.pool.send_unpooled(request, public_only).await
    }
}

impl Service<Request<Body>> for Client {
    type Response = Response<ResponseBody>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let client = self.clone();
        Box::pin(async move { client.send(request).await })
    }
}

impl ClientBuilder {
    /// The longest wait for a connection, TLS included; the default is 10 s.
    pub fn connect_timeout(self, limit: Duration) -> Self {
        Self {
            connect_timeout: limit,
            ..self
        }
    }

    /// The longest silence in a streamed reply; the default is 5 minutes.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.limits.idle_timeout = limit;
        self
    }

    /// The longest that one model request may take, retries included; the default is 15 minutes.
    pub fn total_timeout(mut self, limit: Duration) -> Self {
        self.limits.total_timeout = limit;
        self
    }

    /// How often a request is sent again after a failure that may pass; the default is 2. Never
    /// once output was shown.
    pub fn retries(mut self, retries: u32) -> Self {
        self.limits.retries = retries;
        self
    }

    /// The wait before the first retry, unless the server names one; the default is 0.5 s. It
    /// doubles up to 16 times that, less up to a quarter of jitter.
    pub fn backoff(mut self, first: Duration) -> Self {
        self.limits.first_backoff = first;
        self
    }

    /// The most bytes in a reply, streamed or not; the default is 128 MiB.
    pub fn max_body_bytes(mut self, limit: usize) -> Self {
        self.limits.max_body_bytes = limit;
        self
    }

    /// The most bytes in one event of a stream; the default is 32 MiB.
    pub fn max_event_bytes(mut self, limit: usize) -> Self {
        self.limits.max_event_bytes = limit;
        self
    }

    /// Lets media URLs lead to loopback and private addresses. By default they may not, since they
    /// often come from users. It matters only where the provider cannot fetch a URL itself.
    pub fn allow_private_downloads(mut self) -> Self {
        self.limits.private_downloads = true;
        self
    }

    /// Trusts these PEM certificates besides the platform's roots, which on Linux follow
    /// `SSL_CERT_FILE`.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.root_certificates.push(pem.into());
        self
    }

    /// Sends everything through this `http://` proxy. By default `HTTPS_PROXY`, `HTTP_PROXY`,
    /// `ALL_PROXY` and `NO_PROXY` decide, and loopback is never proxied.
    pub fn proxy(self, url: impl AsRef<str>) -> Self {
        Self {
            proxy: Some(setting::tidy(url.as_ref()).to_owned()),
            ..self
        }
    }

    /// Connects only if `permits` accepts the host's name with each address that it resolves to,
    /// and never through a proxy. For URLs that others supply.
    pub fn address_policy(
        self,
        permits: impl Fn(&str, std::net::IpAddr) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            policy: Some(Arc::new(permits)),
            ..self
        }
    }

    /// Wraps the transport, and any layers so far, in a tower layer. It sees each attempt.
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<Transport> + Send + 'static,
        L::Service: Service<
                Request<Body>,
                Response = Response<ResponseBody>,
                Error: Into<BoxError>,
                Future: Send,
            > + Clone
            + Send
            + Sync
            + 'static,
    {
        self.layers.push(Box::new(move |inner| {
            Transport::new(layer.layer(inner).map_err(Into::into))
        }));
        self
    }

    /// Builds the client. No connection is made, and the platform's roots are read at the first
    /// that needs them.
    ///
    /// # Errors
    /// If a proxy or a certificate is malformed.
    pub fn build(self) -> Result<Client, ConfigError> {
        let mut roots = Vec::new();
        for pem in &self.root_certificates {
            let found: Vec<_> = CertificateDer::pem_slice_iter(pem)
                .collect::<Result<_, _>>()
                .unwrap_or_default();
            if found.is_empty() {
                return Err(ConfigError::new(
                    "`root_certificates` was given no valid PEM certificate",
                ));
            }
            roots.extend(found);
        }
        let proxies = match &self.proxy {
            Some(url) => Matcher::builder().all(url.clone()),
            None => Matcher::builder()
                .all(variable("ALL_PROXY"))
                .no(variable("NO_PROXY"))
                .http(variable("HTTP_PROXY"))
                .https(variable("HTTPS_PROXY")),
        };
        // A malformed proxy must not mean a direct connection.
        let proxies = proxies.build_strict().map_err(|_| {
            ConfigError::new(
                "a proxy (HTTPS_PROXY, HTTP_PROXY, ALL_PROXY or `.proxy(..)`) is not a valid URL",
            )
        })?;
        let mut connector =
            Connector::new(proxies, self.proxy.is_some(), roots, self.connect_timeout);
        connector.policy = self.policy;
        let pool = Pool::new(connector);
        let mut layered = None;
        if !self.layers.is_empty() {
            let bare = Client(Arc::new(Inner {
                pool: pool.clone(),
                layered: None,
                limits: self.limits,
            }));
            let mut transport = Transport::new(bare);
            for wrap in self.layers {
                transport = wrap(transport);
            }
            layered = Some(transport);
        }
        Ok(Client(Arc::new(Inner {
            pool,
            layered,
            limits: self.limits,
        })))
    }
}

fn variable(name: &str) -> String {
    setting::variable(name)
        .or_else(|| setting::variable(&name.to_lowercase()))
        .unwrap_or_default()
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.0.limits).finish()
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClientBuilder").field(&self.limits).finish()
    }
}
