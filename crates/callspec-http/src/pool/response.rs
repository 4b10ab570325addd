use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use callspec_util::BoxError;
use http_body::Frame;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;

use super::PooledConnection;

/// A reply's body. Reading it to the end returns its connection to the pool; dropping it earlier
/// hangs up.
pub struct ResponseBody(Source);

enum Source {
    Connection(Incoming, Option<PooledConnection>),
    Other(UnsyncBoxBody<Bytes, BoxError>),
}

impl ResponseBody {
    /// Wraps any body, for a layer that changes or makes up a reply.
    pub fn new(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self(Source::Other(body.map_err(Into::into).boxed_unsync()))
    }

    pub(super) fn on(body: Incoming, connection: PooledConnection) -> Self {
        Self(Source::Connection(body, Some(connection)))
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let (body, slot) = match &mut self.0 {
            Source::Connection(body, slot) => (body, slot),
            Source::Other(body) => return Pin::new(body).poll_frame(cx),
        };
        let Some(connection) = slot else {
            return Poll::Ready(None);
        };
        let frame =
            std::task::ready!(connection.poll(cx, |cx| Pin::new(&mut *body).poll_frame(cx)));
        if let Some(connection) = slot.take_if(|_| frame.is_none()) {
            connection.give_back();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
