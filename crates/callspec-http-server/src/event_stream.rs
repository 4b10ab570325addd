//! Replies that are streams of server-sent events.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use callspec_util::json::WriteJson;
use http::HeaderValue;
use http::header::CACHE_CONTROL;
use http_body::{Body, Frame};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior};

use crate::reply::{Reply, reply};

/// How often a silent event stream sends a comment, so that proxies keep it open.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// With this many streams open or fewer, each delta is sent at once.
const FEW_STREAMS: u32 = 10;
const PAUSE_PER_STREAM: Duration = Duration::from_millis(1);
/// Twenty updates a second still look like typing.
const USUAL_PAUSE: Duration = Duration::from_millis(50);
/// A process that would write more often than this pauses for longer.
const WRITES_PER_SECOND: u32 = 5000;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

static OPEN_STREAMS: AtomicU32 = AtomicU32::new(0);

/// Lets the next deltas of a stream gather, if this process has many streams open. A write costs
/// more than all else that is done for a delta, and several then share one.
pub async fn gather_deltas() {
    let open = OPEN_STREAMS.load(Relaxed);
    if open > FEW_STREAMS {
        let usual = USUAL_PAUSE.min(PAUSE_PER_STREAM * open);
        let under_load = Duration::from_secs(open.into()) / WRITES_PER_SECOND;
        tokio::time::sleep(under_load.clamp(usual, LONGEST_PAUSE)).await;
    }
}

/// Adds one event of a stream to `out`.
pub fn write_event(out: &mut Vec<u8>, data: &(impl Serialize + ?Sized)) {
    out.raw("data: ").json(data).raw("\n\n");
}

/// A stream of the whole events that come in `pieces`, which proxies are asked not to buffer. The
/// channel closes when the client goes away.
pub fn event_stream(pieces: mpsc::Receiver<Bytes>) -> Reply {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    OPEN_STREAMS.fetch_add(1, Relaxed);
    let mut reply = reply("text/event-stream", EventStream { pieces, ticks });
    let headers = reply.headers_mut();
    headers.insert(
        CACHE_CONTROL,
        HeaderValue::from_static("no-cache, no-transform"),
    );
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    reply
}

struct EventStream {
    pieces: mpsc::Receiver<Bytes>,
    ticks: Interval,
}

impl Drop for EventStream {
    fn drop(&mut self) {
        OPEN_STREAMS.fetch_sub(1, Relaxed);
    }
}

impl Body for EventStream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = match self.pieces.poll_recv(cx) {
            Poll::Ready(Some(piece)) => piece,
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Pending => {
                ready!(self.ticks.poll_tick(cx));
                Bytes::from_static(b": keep-alive\n\n")
            }
        };
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }
}
