//! Server-sent events, read where they lie in the network buffer.
//!
//! This differs from the standard in two ways that providers need: bare JSON counts as data, since
//! Gemini sends its errors so, and the last event needs no blank line after it.

use callspec_core::Result;
use memchr::memchr2;

use crate::failure::too_large;

pub(crate) struct SseEvent<'a> {
    pub(crate) data: &'a [u8],
    pub(crate) is_error: bool,
}

#[derive(Default)]
pub(crate) struct Sse {
    limit: usize,
    /// The start of a line whose end has not arrived.
    line: Vec<u8>,
    /// The data lines of the current event, each with a line feed after it.
    data: Vec<u8>,
    is_error: bool,
    in_bare_json: bool,
    after_cr: bool,
}

impl Sse {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    /// Consumes `input` up to the end of the next event, and gives `handle`'s verdict on it. With
    /// no event in the rest of `input` it gives `false`.
    pub(crate) fn next(
        &mut self,
        input: &mut &[u8],
        handle: impl FnOnce(SseEvent<'_>) -> Result<bool>,
    ) -> Result<bool> {
        loop {
            if std::mem::take(&mut self.after_cr) {
                self.after_cr = input.is_empty();
                *input = input.strip_prefix(b"\n").unwrap_or(input);
            }
            let end = memchr2(b'\n', b'\r', input);
            if self.line.len() + self.data.len() + end.unwrap_or(input.len()) > self.limit {
                return Err(too_large("an event", self.limit));
            }
            let Some(end) = end else {
                self.line.extend_from_slice(std::mem::take(input));
                return Ok(false);
            };
            let (line, rest) = input.split_at(end);
            // Nearly every event is one whole line and a blank one, and needs no copy.
            if self.line.is_empty()
                && self.data.is_empty()
                && let Some(data) = line.strip_prefix(b"data:")
                && let Some(rest) = rest.strip_prefix(b"\n\n")
            {
                *input = rest;
                return handle(SseEvent {
                    data,
                    is_error: std::mem::take(&mut self.is_error),
                });
            }
            self.after_cr = rest[0] == b'\r';
            *input = &rest[1..];
            if !self.line.is_empty() {
                let mut whole = std::mem::take(&mut self.line);
                whole.extend_from_slice(line);
                self.read_line(&whole);
            } else if !line.is_empty() {
                self.read_line(line);
            } else if self.data.is_empty() {
                self.is_error = false;
            } else {
                return self.dispatch(handle);
            }
        }
    }

    /// Hands over what is left when the stream ends.
    pub(crate) fn finish(
        &mut self,
        handle: impl FnOnce(SseEvent<'_>) -> Result<bool>,
    ) -> Result<bool> {
        let line = std::mem::take(&mut self.line);
        self.read_line(&line);
        if self.data.is_empty() {
            Ok(false)
        } else {
            self.dispatch(handle)
        }
    }

    fn read_line(&mut self, line: &[u8]) {
        let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line);
        self.in_bare_json |= self.data.is_empty() && line.starts_with(b"{");
        if let Some(name) = line.strip_prefix(b"event:") {
            self.is_error = name.trim_ascii() == b"error";
        } else if let Some(data) = line.strip_prefix(b"data:") {
            self.push_data(data);
        } else if self.in_bare_json {
            self.push_data(line);
        }
    }

    fn push_data(&mut self, line: &[u8]) {
        self.data.extend_from_slice(line);
        self.data.push(b'\n');
    }

    fn dispatch(&mut self, handle: impl FnOnce(SseEvent<'_>) -> Result<bool>) -> Result<bool> {
        let verdict = handle(SseEvent {
            data: &self.data,
            is_error: self.is_error,
        });
        self.data.clear();
        self.is_error = false;
        self.in_bare_json = false;
        verdict
    }
}
