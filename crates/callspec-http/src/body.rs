use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use callspec_util::BoxError;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;

use crate::pool::Loan;

/// A request body: pieces that are sent without being joined.
#[derive(Clone, Default)]
pub struct Body(VecDeque<Bytes>);

impl Body {
    /// A body of these pieces, in order.
    pub fn from_pieces(pieces: impl Into<VecDeque<Bytes>>) -> Self {
        Self(pieces.into())
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(bytes: T) -> Self {
        Self([bytes.into()].into())
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|piece| piece.len() as u64).sum())
    }
}

/// A reply's body. Reading it to the end returns its connection to the pool; dropping it earlier hangs up.
pub struct ResponseBody(Source);

enum Source {
    Connection(Incoming, Option<Loan>),
    Other(UnsyncBoxBody<Bytes, BoxError>),
}

impl ResponseBody {
    /// Wraps any body, for a layer that changes or makes up a reply.
    pub fn new(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self(Source::Other(body.map_err(Into::into).boxed_unsync()))
    }

    pub(super) fn on(body: Incoming, loan: Loan) -> Self {
        Self(Source::Connection(body, Some(loan)))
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
        let Some(loan) = slot else {
            return Poll::Ready(None);
        };
        let frame = std::task::ready!(loan.poll(cx, |cx| Pin::new(&mut *body).poll_frame(cx)));
        if let Some(loan) = slot.take_if(|_| frame.is_none()) {
            loan.give_back();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
