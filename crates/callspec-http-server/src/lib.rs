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

mod connections;
mod event_stream;
mod reply;
mod request;
mod server;

pub use event_stream::{KEEP_ALIVE, event_stream, gather_deltas, write_event};
pub use hyper::body::Incoming;
pub use reply::{Refusal, Reply, bytes, json};
pub use request::{header, is_loopback_host, is_same_secret, limit_values, parse_json, read_body};
pub use server::serve;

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
