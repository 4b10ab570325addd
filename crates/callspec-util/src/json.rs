//! Writing JSON piece by piece, and reading it by its format version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Writes JSON straight into a buffer. End each element of an array with a comma, and the array
/// with [`close`](WriteJson::close).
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
/// Reads stored JSON that has a `format` field, which `format_of` gets from the value.
///
/// # Errors
/// What is wrong. A format above `newest_known` is refused by name, whether or not it would parse.
pub fn read_versioned<T: DeserializeOwned>(
    json: &str,
    newest_known: u32,
    format_of: impl Fn(&T) -> u32,
) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }

    let parsed = serde_json::from_str::<T>(json);
    let format = match &parsed {
        Ok(value) => Some(format_of(value)),
        Err(_) => serde_json::from_str(json)
            .ok()
            .map(|Header { format }| format),
    };
    match format {
        Some(format) if format > newest_known => Err(format!(
            "it has format version {format}, and this callspec reads up to {newest_known}: \
             upgrade callspec"
        )),
        _ => parsed.map_err(|error| error.to_string()),
    }
}

/// The content of a string, and the JSON of any other value.
pub fn to_text(value: &serde_json::Value) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => value.to_string(),
    }
}
