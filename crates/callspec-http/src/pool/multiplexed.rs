//! An HTTP/2 connection, which many requests share.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_util::{BoxError, lock};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::sleep;

use crate::body::Pieces;
use crate::connect::Io;

/// However many the server allows.
const MAX_STREAMS: u32 = 1000;
/// The connection's window has this for each stream, so that stalled readers cannot use it up.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const PAUSE_FOR_SETTINGS: Duration = Duration::from_millis(1);

type Driver = http2::Connection<TokioIo<Box<dyn Io>>, Full<Pieces>, TokioExecutor>;

/// The pool and each request under way hold one `Arc` of it.
pub(super) struct Http2 {
    sender: http2::SendRequest<Full<Pieces>>,
    /// Shared with the task that polls it, since only it knows the server's limit. `None` once the
    /// connection takes no more requests.
    driver: Arc<Mutex<Option<Driver>>>,
}

impl Http2 {
    /// Returns once the server has said how many streams it allows.
    pub(super) async fn open(io: Box<dyn Io>) -> Result<Arc<Self>, BoxError> {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE)
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS)
            .handshake(TokioIo::new(io))
            .await?;
        let driver = Arc::new(Mutex::new(Some(driver)));
        tokio::spawn(drive(driver.clone()));
        let connection = Self { sender, driver };
        // hyper has no way to wait for that.
        while connection.max_streams() == 0 {
            if connection.is_closed() {
                return Err("the server closed the connection before any request".into());
            }
            sleep(PAUSE_FOR_SETTINGS).await;
        }
        Ok(Arc::new(connection))
    }

    pub(super) fn max_streams(&self) -> usize {
        let allowed = lock(&self.driver)
            .as_ref()
            .map(Driver::current_max_send_streams);
        allowed.unwrap_or(0).min(MAX_STREAMS as usize)
    }

    pub(super) fn has_room(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) <= self.max_streams()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub(super) fn send(
        &self,
        request: Request<Full<Pieces>>,
    ) -> impl Future<Output = hyper::Result<Response<Incoming>>> + use<> {
        self.sender.clone().send_request(request)
    }
}

async fn drive(driver: Arc<Mutex<Option<Driver>>>) {
    // Its error reaches the replies.
    let _ = poll_fn(|cx| match &mut *lock(&driver) {
        Some(driver) => Pin::new(driver).poll(cx),
        None => Ok(()).into(),
    })
    .await;
    lock(&driver).take();
}

/// Whether the server has said that it will not process the request.
pub(super) fn is_turned_away(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    cause.is_some_and(|cause: &h2::Error| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_remote() && cause.is_go_away(),
        Some(h2::Reason::REFUSED_STREAM) => cause.is_remote() && cause.is_reset(),
        _ => false,
    })
}
