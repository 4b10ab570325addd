//! Accepting connections, and answering their requests.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use callspec_util::BoxError;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::connections::{self, Busy, Idle, Standing};

const PAUSE_WHEN_FULL: Duration = Duration::from_millis(50);
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);
const BACKLOG: i32 = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Also how long a client may take none of its reply, and how long an idle connection is kept,
/// which must outlast the client's pool.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);

/// Answers HTTP/1 requests until `shutdown`, and then waits for those under way. Dropping it closes
/// every connection.
///
/// It keeps at most half as many connections as the process may open files. Beyond that the one
/// that has been idle for longest is closed, or else a new one waits.
pub async fn serve<F, B>(
    listener: TcpListener,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    shutdown: impl Future<Output = ()>,
) where
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    // Tokio's default of 128 drops most of a burst, as when all clients come back after a restart.
    let _ = socket2::SockRef::from(&listener).listen(BACKLOG);
    let (closing, _) = watch::channel(());
    let mut connections = JoinSet::new();
    let idle = Arc::<Idle>::default();
    let limit = connections::limit();
    let mut shutdown = pin!(shutdown);
    loop {
        let tcp = tokio::select! {
            tcp = accept(&listener, &mut connections, &idle, limit) => tcp,
            () = &mut shutdown => break,
        };
        let standing = Standing::new(idle.clone());
        connections.spawn(converse(tcp, answer.clone(), standing, closing.subscribe()));
    }
    drop(listener);
    // Tells each connection to finish its request and close.
    drop(closing);
    while connections.join_next().await.is_some() {}
}

/// The next connection, once there is room for it.
async fn accept(
    listener: &TcpListener,
    connections: &mut JoinSet<()>,
    idle: &Idle,
    limit: usize,
) -> TcpStream {
    let tcp = loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((tcp, _)) => break tcp,
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    // Most likely there are no file descriptors left, until some connection ends.
                    idle.evict_oldest();
                    sleep(PAUSE_WHEN_FULL).await;
                }
            },
        }
    };
    while connections.len() >= limit {
        let has_evicted = idle.evict_oldest();
        tokio::select! {
            _ = connections.join_next() => {}
            () = idle.grown.notified(), if !has_evicted => {}
            // It is slow to go, or has got a request just now.
            () = sleep(Duration::from_millis(1)), if has_evicted => {}
        }
    }
    tcp
}

async fn converse<F, B>(
    tcp: TcpStream,
    answer: impl Fn(Request<Incoming>) -> F,
    standing: Arc<Standing>,
    mut closing: watch::Receiver<()>,
) where
    F: Future<Output = Response<B>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    let _ = tcp.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&tcp).set_tcp_user_timeout(Some(HEAD_TIMEOUT));
    let own_standing = standing.clone();
    let service = hyper::service::service_fn(move |request| {
        let busy = own_standing.begin_request();
        let reply = answer(request);
        async { Ok::<_, Infallible>(reply.await.map(|body| Sending { body, _busy: busy })) }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    let connection = builder.serve_connection(TokioIo::new(tcp), service);
    let mut connection = Box::pin(connection.with_upgrades());
    let is_evicted = tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = closing.changed() => false,
        () = standing.eviction.notified() => true,
    };
    connection.as_mut().graceful_shutdown();
    if is_evicted && standing.is_idle() {
        // The end of a reply may still be on its way, but half a request's head must not hold it up.
        let _ = timeout(TIME_TO_LEAVE, connection).await;
    } else {
        let _ = connection.await;
    }
}

pin_project_lite::pin_project! {
    /// A reply's body, whose connection is busy until it has been sent.
    struct Sending<B> {
        #[pin]
        body: B,
        _busy: Busy,
    }
}

impl<B: Body> Body for Sending<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().body.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
