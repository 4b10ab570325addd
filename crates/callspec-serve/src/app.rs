//! A server for an application that has routes of its own.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::http::{Request, Response};
use callspec_core::error::BoxError;
use callspec_http_server::{self as server, Incoming};
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tower::{Service, ServiceExt};

const TIME_TO_FINISH: Duration = Duration::from_secs(10);

/// Serves `app`, such as an axum `Router`, over HTTP/1 until `shutdown` comes, and then gives
/// the requests under way ten seconds to finish. A stream may go on for hours.
///
/// Unlike `axum::serve`, it cannot be blocked by idle clients. It keeps at most half as many
/// connections as the process may open files, and closes the one that has been idle for longest to
/// make room.
///
/// ```no_run
/// use axum::routing::get;
/// use callspec_serve::{serve_app, termination};
///
/// # async fn run() -> std::io::Result<()> {
/// let app = axum::Router::new().route("/", get("Hello"));
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:8000").await?;
/// serve_app(listener, app, termination()).await;
/// # Ok(())
/// # }
/// ```
pub async fn serve_app<S, B>(listener: TcpListener, app: S, shutdown: impl Future<Output = ()>)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let answer = move |request| app.clone().oneshot(request).map(|Ok(reply)| reply);
    let shutdown = shutdown.shared();
    tokio::select! {
        () = server::serve(listener, answer, shutdown.clone()) => {}
        () = shutdown.then(|()| tokio::time::sleep(TIME_TO_FINISH)) => {}
    }
}
