//! Open connections, by runtime and server.
//!
//! This is not hyper-util's pool, for two reasons. That one keeps to one HTTP/2 connection, and
//! queues the requests past the server's limit of streams. And here an HTTP/1 connection has no
//! task of its own: whoever reads the reply drives it, which saves two task switches for every delta.
//!
//! A request checks a connection out of its [`HostPool`], or opens one. The [`ResponseBody`] then
//! owns it, and gives it back only once the body was read to its end. A [`Sweeper`] closes the
//! connections that stay idle.

mod multiplexed;
mod response;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use callspec_util::BoxError;
use callspec_util::ConfigError;
use callspec_util::lock;
use futures_util::future::Either;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use multiplexed::{Http2, is_turned_away};
pub use response::ResponseBody;
use tokio::runtime::{self, Handle};
use tokio::time::{Instant, sleep, timeout};

use crate::body::{Body, Pieces};
use crate::connect::{Connector, Io, Stream};
use crate::error::{Delivery, ForbiddenAddress, SendError};

const IDLE_LIFETIME: Duration = Duration::from_secs(60);
const MAX_BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Pool {
    connector: Connector,
    host_pools: Mutex<Vec<Arc<HostPool>>>,
}

/// The connections to one server. They belong to one runtime, since a socket dies with the runtime
/// that opened it.
struct HostPool {
    runtime: runtime::Id,
    scheme: Scheme,
    authority: Authority,
    state: Mutex<HostState>,
}

struct HostState {
    idle: Vec<(Box<Http1>, Instant)>,
    multiplexed: Vec<Arc<Http2>>,
    /// How many requests the newest connection takes at once.
    requests_per_connection: usize,
    /// The newest one. Each request that waits for it holds a clone.
    opening: Weak<Opening>,
}

/// Makes a burst of requests wait for one HTTP/2 connection, in place of opening one each. It is
/// locked by the one that tries, and true once that has succeeded.
type Opening = tokio::sync::Mutex<bool>;

enum Connection {
    Http1(Box<Http1>),
    Http2(Arc<Http2>),
}

type Http1Driver = http1::Connection<TokioIo<Box<dyn Io>>, Full<Pieces>>;

struct Http1 {
    sender: http1::SendRequest<Full<Pieces>>,
    driver: Option<Http1Driver>,
    host: HeaderValue,
    forwarder: Option<Box<Intercept>>,
}

/// The connection under a reply that is being read.
struct PooledConnection {
    connection: Connection,
    host_pool: Option<Arc<HostPool>>,
}

impl Pool {
    pub(super) fn new(connector: Connector) -> Arc<Self> {
        Arc::new(Self {
            connector,
            host_pools: Mutex::default(),
        })
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<ResponseBody>, BoxError> {
        let host_pool = self.host_pool(request.uri())?;
        let (connection, reused) = match host_pool.check_out() {
            Some(connection) => (connection, true),
            None => match Box::pin(self.in_time(self.dial(&host_pool, request.uri()))).await {
                Ok(connection) => (connection, false),
                Err(cause) => return Err(connect_error(cause).into()),
            },
        };
        let is_multiplexed = matches!(connection, Connection::Http2(_));
        let pooled = PooledConnection {
            connection,
            host_pool: Some(host_pool.clone()),
        };
        pooled.send(request).await.map_err(|error| {
            if !reused && !is_multiplexed {
                return error.into();
            }
            if !is_turned_away(&error) && !(is_multiplexed && error.is_canceled()) {
                // Whatever closed this one has probably closed the others.
                host_pool.close_all();
            }
            pooled_error(error).into()
        })
    }

    pub(super) async fn send_unpooled(
        &self,
        request: Request<Body>,
        public_only: bool,
    ) -> Result<Response<ResponseBody>, BoxError> {
        let connection = self.in_time(self.open(request.uri(), public_only)).await?;
        let unpooled = PooledConnection {
            connection,
            host_pool: None,
        };
        Ok(unpooled.send(request).await?)
    }

    fn host_pool(self: &Arc<Self>, uri: &Uri) -> Result<Arc<HostPool>, BoxError> {
        let (scheme, authority) = uri
            .scheme()
            .zip(uri.authority())
            .ok_or("the URL has no scheme or host")?;
        let handle = Handle::try_current()?;
        let runtime = handle.id();
        let mut host_pools = lock(&self.host_pools);
        let is_ours = |host_pool: &&Arc<HostPool>| {
            host_pool.runtime == runtime
                && host_pool.authority.as_str() == authority.as_str()
                && host_pool.scheme == *scheme
        };
        if let Some(host_pool) = host_pools.iter().find(is_ours) {
            return Ok(host_pool.clone());
        }
        let host_pool = Arc::new(HostPool {
            runtime,
            scheme: scheme.clone(),
            authority: authority.clone(),
            state: Mutex::new(HostState {
                idle: Vec::new(),
                multiplexed: Vec::new(),
                // Only TLS brings HTTP/2.
                requests_per_connection: if *scheme == Scheme::HTTPS {
                    usize::MAX
                } else {
                    1
                },
                opening: Weak::new(),
            }),
        });
        host_pools.push(host_pool.clone());
        drop(host_pools);
        let sweeper = Sweeper {
            pool: Arc::downgrade(self),
            host_pool: Arc::downgrade(&host_pool),
        };
        handle.spawn(sweeper.run());
        Ok(host_pool)
    }

    async fn in_time<T>(
        &self,
        connecting: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, BoxError> {
        let limit = self.connector.timeout;
        timeout(limit, connecting)
            .await
            .map_err(|_| format!("no connection within {limit:?}"))?
    }

    async fn dial(&self, host_pool: &HostPool, uri: &Uri) -> Result<Connection, BoxError> {
        loop {
            let opening = host_pool.join_opening();
            let mut has_opened = opening.lock().await;
            if let Some(connection) = host_pool.check_out() {
                return Ok(connection);
            }
            if !*has_opened {
                let connection = self.open(uri, false).await?;
                host_pool.note_opened(&connection, &opening);
                *has_opened = true;
                return Ok(connection);
            }
        }
    }

    async fn open(&self, uri: &Uri, public_only: bool) -> Result<Connection, BoxError> {
        let Stream {
            io,
            is_http2,
            forwarder,
        } = self.connector.connect(uri, public_only).await?;
        if is_http2 {
            return Ok(Connection::Http2(Box::pin(Http2::open(io)).await?));
        }
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(TokioIo::new(io))
            .await?;
        let host = HeaderValue::from_str(uri.authority().map_or("", Authority::as_str))?;
        let forwarder = forwarder.map(Box::new);
        Ok(Connection::Http1(Box::new(Http1 {
            sender,
            driver: Some(driver),
            host,
            forwarder,
        })))
    }
}

fn connect_error(cause: BoxError) -> SendError {
    let delivery = if cause.is::<ConfigError>() || cause.is::<ForbiddenAddress>() {
        Delivery::Forbidden
    } else {
        Delivery::Unreachable
    };
    SendError { cause, delivery }
}

/// The error for a request that failed on a connection from the pool.
fn pooled_error(cause: hyper::Error) -> SendError {
    let is_unsent = cause.is_canceled() || is_turned_away(&cause);
    let delivery = if is_unsent {
        Delivery::Unsent
    } else {
        Delivery::Unknown
    };
    SendError {
        cause: cause.into(),
        delivery,
    }
}

impl HostPool {
    fn check_out(&self) -> Option<Connection> {
        let mut state = lock(&self.state);
        state.multiplexed.retain(|http2| !http2.is_closed());
        if let Some(http2) = state.multiplexed.iter().find(|http2| http2.has_room()) {
            return Some(Connection::Http2(http2.clone()));
        }
        let (http1, _) = state.idle.pop()?;
        Some(Connection::Http1(http1))
    }

    /// One whose connection is likely to have room for another request.
    fn join_opening(&self) -> Arc<Opening> {
        let mut state = lock(&self.state);
        let has_room = state.opening.strong_count() < state.requests_per_connection;
        let newest = state.opening.upgrade().filter(|_| has_room);
        let opening = newest.unwrap_or_default();
        state.opening = Arc::downgrade(&opening);
        opening
    }

    fn note_opened(&self, connection: &Connection, opening: &Arc<Opening>) {
        let mut state = lock(&self.state);
        if state.opening.as_ptr() == Arc::as_ptr(opening) {
            state.opening = Weak::new();
        }
        state.requests_per_connection = match connection {
            Connection::Http1(_) => 1,
            Connection::Http2(http2) => {
                state.multiplexed.push(http2.clone());
                http2.max_streams()
            }
        };
    }

    /// Those that are in use close when their replies have been read.
    fn close_all(&self) {
        let mut state = lock(&self.state);
        let closing = (
            std::mem::take(&mut state.idle),
            std::mem::take(&mut state.multiplexed),
        );
        // They are dropped unlocked.
        drop(state);
        drop(closing);
    }
}

impl Http1 {
    fn drive(&mut self, cx: &mut Context<'_>) {
        // Its error reaches the reply or the body.
        if let Some(driver) = &mut self.driver
            && Pin::new(driver).poll(cx).is_ready()
        {
            self.driver = None;
        }
    }

    /// Polls a reply or its body, and moves the connection along. With `may_have_arrived` it first
    /// tries without a waker, which hyper would keep and use to wake this task for nothing.
    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        may_have_arrived: bool,
        mut poll_reply: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        if may_have_arrived {
            self.drive(&mut noop_context());
            if let Poll::Ready(reply) = poll_reply(&mut noop_context()) {
                return Poll::Ready(reply);
            }
        }
        self.drive(cx);
        match poll_reply(&mut noop_context()) {
            // A spent tokio budget also reads as pending, and would wake nobody.
            Poll::Pending if !tokio::task::coop::has_budget_remaining() => poll_reply(cx),
            polled => polled,
        }
    }

    fn address(&self, request: &mut Request<Full<Pieces>>) {
        request
            .headers_mut()
            .entry(HOST)
            .or_insert_with(|| self.host.clone());
        match &self.forwarder {
            Some(proxy) => {
                if let Some(auth) = proxy.basic_auth() {
                    request
                        .headers_mut()
                        .insert(PROXY_AUTHORIZATION, auth.clone());
                }
            }
            None => {
                let path = request.uri().path_and_query().cloned();
                *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
            }
        }
    }
}

/// For polling what only [`Http1::drive`] can make ready: a real waker there would only wake its
/// own task.
fn noop_context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl PooledConnection {
    /// This is no `async fn`, which would keep copies of the request while the server works.
    fn send(
        mut self,
        request: Request<Body>,
    ) -> impl Future<Output = hyper::Result<Response<ResponseBody>>> {
        let mut request = request.map(Body::into_one_frame);
        let response = match &mut self.connection {
            Connection::Http2(http2) => Either::Left(http2.send(request)),
            Connection::Http1(http1) => {
                http1.address(&mut request);
                Either::Right(http1.sender.send_request(request))
            }
        };
        async move {
            let mut response = pin!(response);
            let mut is_sent = false;
            let reply = poll_fn(|cx| match &mut self.connection {
                Connection::Http2(_) => response.as_mut().poll(cx),
                Connection::Http1(http1) => {
                    let was_sent = std::mem::replace(&mut is_sent, true);
                    http1.poll(cx, was_sent, |cx| response.as_mut().poll(cx))
                }
            });
            let reply = reply.await?;
            Ok(reply.map(|body| ResponseBody::on(body, self)))
        }
    }

    /// Polls the reply's body, moving the connection along as needed.
    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut body: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let Connection::Http1(http1) = &mut self.connection else {
            return body(cx);
        };
        match body(&mut noop_context()) {
            Poll::Pending => http1.poll(cx, true, body),
            frame => frame,
        }
    }

    /// The reply was read to its end.
    fn give_back(self) {
        let Connection::Http1(mut http1) = self.connection else {
            return;
        };
        let Some(host_pool) = self.host_pool else {
            return;
        };
        if !http1.sender.is_ready() {
            http1.drive(&mut noop_context());
        }
        if http1.sender.is_ready() {
            lock(&host_pool.state).idle.push((http1, Instant::now()));
        }
    }
}

/// Closes a host pool's idle connections, and the host pool itself once it is unused or its runtime
/// shuts down.
struct Sweeper {
    pool: Weak<Pool>,
    host_pool: Weak<HostPool>,
}

impl Sweeper {
    async fn run(self) {
        loop {
            sleep(IDLE_LIFETIME / 2).await;
            let Some(host_pool) = self.host_pool.upgrade() else {
                return;
            };
            let mut state = lock(&host_pool.state);
            state
                .idle
                .retain(|(_, since)| since.elapsed() < IDLE_LIFETIME);
            state.multiplexed.retain(|http2| !http2.is_closed());
            // The pool holds one reference and this task the other.
            if state.idle.is_empty()
                && state.multiplexed.is_empty()
                && Arc::strong_count(&host_pool) <= 2
            {
                return;
            }
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade()
            && let Some(ours) = self.host_pool.upgrade()
        {
            lock(&pool.host_pools).retain(|host_pool| !Arc::ptr_eq(host_pool, &ours));
        }
    }
}
