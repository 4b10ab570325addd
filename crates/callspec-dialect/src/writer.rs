use std::collections::VecDeque;

use bytes::Bytes;
use callspec_core::engine::{Request, Target};
use callspec_core::{History, Item, Result};
use callspec_http::Body;
use callspec_util::json::WriteJson;

/// Pieces of this size are sent from where they are kept; smaller ones are cheaper to copy than to
/// track.
const SHARE_FROM_BYTES: usize = 16 << 10;
/// Room for the instructions and the messages of a short request.
const USUAL_OPEN_BYTES: usize = 1 << 10;

/// Joins the kept pieces of a request into its body.
#[derive(Debug, Default)]
pub struct BodyWriter {
    pieces: VecDeque<Bytes>,
    open: Vec<u8>,
}

impl BodyWriter {
    /// Starts with the request's head, which all of an agent's requests share.
    pub fn new(head: &Bytes) -> Self {
        let mut writer = Self::default();
        writer.share(head);
        writer
    }

    /// Adds a kept piece.
    pub fn piece(&mut self, piece: &Bytes) -> &mut Self {
        if piece.len() < SHARE_FROM_BYTES {
            self.open.extend_from_slice(piece);
        } else {
            self.share(piece);
        }
        self
    }

    /// Adds text that already is JSON.
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.open.raw(json);
        self
    }

    /// Adds the instructions as a JSON string between `before` and `after`, unless they are blank.
    ///
    /// # Errors
    /// None in practice: encoding text cannot fail.
    pub fn instructions(
        &mut self,
        request: &Request<'_>,
        target: &Target,
        before: &str,
        after: &str,
    ) -> Result<&mut Self> {
        let encoded = request.encoded_instructions(target, |text| {
            let mut out = Vec::new();
            if !text.trim().is_empty() {
                out.raw(before).json(text).raw(after);
            }
            Ok(out)
        })?;
        Ok(self.piece(&encoded))
    }

    /// Adds `history` as the elements of the array that is open, and closes that and the body.
    /// `encode` writes one item, with a comma after each element.
    ///
    /// # Errors
    /// The error of `encode`.
    pub fn finish_with(
        self,
        history: &History,
        target: &Target,
        encode: impl FnMut(&Item, &mut Vec<u8>) -> Result<()>,
    ) -> Result<Body> {
        self.finish_with_tail(history, &[], target, encode)
    }

    /// As [`finish_with`](BodyWriter::finish_with), with the encoded elements `tail` after the
    /// history.
    ///
    /// # Errors
    /// The error of `encode`.
    pub fn finish_with_tail(
        mut self,
        history: &History,
        tail: &[u8],
        target: &Target,
        encode: impl FnMut(&Item, &mut Vec<u8>) -> Result<()>,
    ) -> Result<Body> {
        history.encode(target, encode, |piece| {
            self.piece(piece);
        })?;
        self.open.extend_from_slice(tail);
        self.open.close("]}");
        self.flush();
        Ok(Body::from_pieces(self.pieces))
    }

    fn share(&mut self, piece: &Bytes) {
        let Some((last, rest)) = piece.split_last() else {
            return;
        };
        self.flush();
        self.pieces.push_back(piece.slice(..rest.len()));
        // The last byte stays within reach, in case it is a comma that has to go.
        self.open.reserve(USUAL_OPEN_BYTES);
        self.open.push(*last);
    }

    fn flush(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.open).into());
        }
    }
}
