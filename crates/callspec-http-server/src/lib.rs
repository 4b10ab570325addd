//! What callspec's servers share: accepting connections, reading requests within limits, and
//! replying.
//!
//! ```no_run
//! use callspec_http_server::{bytes, serve};
//!
//! # async fn run() -> std::io::Result<()> {
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8000").await?;
//! let answer = async |_request| bytes("text/plain", "Hello");
//! serve(listener, answer, std::future::pending()).await;
//! # Ok(())
//! # }
//! ```

mod reply;
mod request;

use std::convert::Infallible;
use std::time::Duration;

use http::Request;
pub use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
pub use reply::{KEEP_ALIVE, Refusal, Reply, bytes, event_stream, json, write_event};
pub use request::{header, is_loopback_host, is_same_secret, parse_json, read_body};
use tokio::net::TcpListener;
use tokio::sync::watch;

const MAX_HEAD_BYTES: usize = 64 << 10;
/// Also how long a client may take none of its reply, and how long an idle connection is kept,
/// which must outlast the client's pool.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);

/// Answers HTTP/1 requests until `shutdown`, and then waits for those under way. Dropping it closes
/// every connection.
pub async fn serve<F>(
    listener: TcpListener,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    shutdown: impl Future<Output = ()>,
) where
    F: Future<Output = Reply> + Send + 'static,
{
    let (closing, _) = watch::channel(());
    let mut connections = tokio::task::JoinSet::new();
    let mut shutdown = std::pin::pin!(shutdown);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            () = &mut shutdown => break,
        };
        let tcp = match accepted {
            Ok((tcp, _)) => tcp,
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                // Most likely there are no file descriptors left, until some connection ends.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        let _ = tcp.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&tcp).set_tcp_user_timeout(Some(HEAD_TIMEOUT));
        let answer = answer.clone();
        let mut closing = closing.subscribe();
        let service = hyper::service::service_fn(move |request| {
            let reply = answer(request);
            async { Ok::<_, Infallible>(reply.await) }
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES);
        let mut connection = Box::pin(builder.serve_connection(TokioIo::new(tcp), service));
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = &mut connection => return,
                _ = closing.changed() => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        });
    }
    drop(listener);
    // Tells each connection to finish its request and close.
    drop(closing);
    while connections.join_next().await.is_some() {}
}

/// Waits for Ctrl-C or, on Unix, SIGTERM.
pub async fn termination() {
    #[cfg(unix)]
    if let Ok(mut terminate) =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
    {
        tokio::select! {
            Ok(()) = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
        return;
    }
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending::<()>().await;
    }
}
