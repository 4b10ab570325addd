//! Writing JSON piece by piece.

use serde::Serialize;

/// Writes JSON straight into a buffer. End each element of an array with a comma, and the array with
/// [`close`](WriteJson::close).
pub trait WriteJson {
    /// Adds text that already is JSON.
    fn raw(&mut self, json: &str) -> &mut Self;

    /// Adds a value.
    fn json(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self;

    /// Adds `end` in place of a trailing comma.
    fn close(&mut self, end: &str) -> &mut Self;
}

impl WriteJson for Vec<u8> {
    fn raw(&mut self, json: &str) -> &mut Self {
        self.extend_from_slice(json.as_bytes());
        self
    }

    fn json(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        let start = self.len();
        if serde_json::to_writer(&mut *self, value).is_err() {
            self.truncate(start);
            self.raw("null");
        }
        self
    }

    fn close(&mut self, end: &str) -> &mut Self {
        self.pop_if(|last| *last == b',');
        self.raw(end)
    }
}
