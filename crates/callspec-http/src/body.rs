use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt;
use std::io::IoSlice;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http_body::{Frame, SizeHint};
use http_body_util::Full;

/// A request body: pieces that are sent without being joined.
#[derive(Clone, Default)]
pub struct Body(VecDeque<Bytes>);

impl Body {
    /// A body of these pieces, in order.
    pub fn from_pieces(pieces: impl Into<VecDeque<Bytes>>) -> Self {
        Self(pieces.into())
    }

    /// All of it as one frame. hyper would write a large piece before it asks for the next.
    pub(crate) fn into_one_frame(mut self) -> Full<Pieces> {
        self.0.retain(|piece| !piece.is_empty());
        Full::new(Pieces(self.0))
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

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

/// Pieces for one vectored write. None of them is empty.
pub(crate) struct Pieces(VecDeque<Bytes>);

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    fn chunk(&self) -> &[u8] {
        self.0.front().map_or(&[], |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        for (slice, piece) in slices.iter_mut().zip(&self.0) {
            *slice = IoSlice::new(piece);
        }
        slices.len().min(self.0.len())
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(written) = self.0.pop_front_if(|piece| piece.len() <= count) {
            count -= written.len();
        }
        if let Some(piece) = self.0.front_mut() {
            piece.advance(count);
        }
    }
}
