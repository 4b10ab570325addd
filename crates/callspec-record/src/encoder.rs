//! From a span's details to JSON whose large and repeated parts are references to content.

use std::collections::{HashMap, HashSet};

use callspec_core::{History, Item, Result};
use serde_json::{Value, json};

use crate::content::{key_of, reference, references_in};
use crate::format::{Details, StoredHistory, StoredSpan};
use crate::redact::Redaction;

/// A value with more JSON than this is content of its own.
const MAX_INLINE_BYTES: usize = 400;
const REFERENCE_BYTES: usize = 48;
const ITEMS_PER_PIECE: usize = 8;
/// Enough for the calls that run at once to each find the request before theirs.
const REMEMBERED_HISTORIES: usize = 16;

/// Encodes the spans of one run.
pub(crate) struct Encoder {
    pub(crate) redaction: Redaction,
    /// The JSON of content that may not be in the store, by key.
    unwritten: HashMap<String, String>,
    /// The keys of content that the run's stored spans refer to.
    written: HashSet<String>,
    /// The newest last.
    recent: Vec<EncodedHistory>,
}

struct EncodedHistory {
    /// It keeps the items where they are, so their addresses tell which ones another history shares.
    history: History,
    /// The key of each item.
    items: Vec<String>,
    /// The key of each whole piece.
    pieces: Vec<String>,
}

impl Encoder {
    pub(crate) fn new(redaction: Redaction) -> Self {
        Self {
            redaction,
            unwritten: HashMap::new(),
            written: HashSet::new(),
            recent: Vec::new(),
        }
    }

    /// Adds what is set in `details` to `span`.
    pub(crate) fn add(&mut self, span: &mut StoredSpan, details: &Details) -> Result<()> {
        if let Some(history) = &details.history {
            span.history = Some(self.history(history)?);
        }
        let mut json = serde_json::to_value(details)?;
        self.redaction.apply(&mut json);
        let fields = json.as_object_mut().map(std::mem::take).unwrap_or_default();
        for (name, mut field) in fields.into_iter().filter(|(_, field)| !field.is_null()) {
            self.shrink(&mut field);
            span.details.insert(name, field);
        }
        Ok(())
    }

    /// The keys in `json` of content that may not be in the store.
    pub(crate) fn unwritten_in<'a>(&'a self, json: &'a str) -> impl Iterator<Item = String> {
        references_in(json)
            .filter(|key| self.unwritten.contains_key(*key))
            .map(str::to_owned)
    }

    pub(crate) fn unwritten(&self, key: &str) -> &str {
        self.unwritten.get(key).map_or("", String::as_str)
    }

    /// Notes that the store has all that has been encoded.
    pub(crate) fn note_written(&mut self) {
        self.written
            .extend(self.unwritten.drain().map(|(key, _)| key));
    }

    fn history(&mut self, history: &History) -> Result<StoredHistory> {
        let shared_with = |earlier: &EncodedHistory| {
            let pairs = earlier.history.iter().zip(history.iter());
            pairs
                .take_while(|(old, new)| std::ptr::eq(*old, *new) || old == new)
                .count()
        };
        let candidates = self
            .recent
            .iter()
            .map(|earlier| (shared_with(earlier), earlier));
        let (mut items, mut pieces) = match candidates.max_by_key(|(shared, _)| *shared) {
            Some((shared, earlier)) => (
                earlier.items[..shared].to_vec(),
                earlier.pieces[..shared / ITEMS_PER_PIECE].to_vec(),
            ),
            None => Default::default(),
        };
        for item in history.iter().skip(items.len()) {
            items.push(self.item(item)?);
        }
        let piece = |earlier: Option<&String>, items: &[String]| StoredHistory {
            earlier: earlier.map(|key| reference(key)),
            items: items.iter().map(|key| reference(key)).collect(),
        };
        let (whole, rest) = items.as_chunks::<ITEMS_PER_PIECE>();
        for next in &whole[pieces.len()..] {
            pieces.push(self.keep(&json!(piece(pieces.last(), next))));
        }
        let stored = piece(pieces.last(), rest);

        // A history that this one goes on from is of no more use.
        self.recent
            .retain(|earlier| !items.starts_with(&earlier.items));
        if self.recent.len() == REMEMBERED_HISTORIES {
            self.recent.remove(0);
        }
        self.recent.push(EncodedHistory {
            history: history.clone(),
            items,
            pieces,
        });
        Ok(stored)
    }

    fn item(&mut self, item: &Item) -> Result<String> {
        let mut json = serde_json::to_value(item)?;
        self.redaction.apply(&mut json);
        self.shrink_inside(&mut json);
        Ok(self.keep(&json))
    }

    /// Makes references of `value` or of what is inside it. Returns about how long its JSON is then.
    fn shrink(&mut self, value: &mut Value) -> usize {
        let bytes = self.shrink_inside(value);
        if bytes <= MAX_INLINE_BYTES {
            return bytes;
        }
        *value = reference(&self.keep(value));
        REFERENCE_BYTES
    }

    fn shrink_inside(&mut self, value: &mut Value) -> usize {
        match value {
            Value::String(text) => text.len(),
            Value::Array(elements) => elements.iter_mut().map(|it| 1 + self.shrink(it)).sum(),
            Value::Object(fields) => fields
                .iter_mut()
                .map(|(name, field)| name.len() + 4 + self.shrink(field))
                .sum(),
            _ => 4,
        }
    }

    /// Makes `value` content, and returns its key.
    fn keep(&mut self, value: &Value) -> String {
        let json = value.to_string();
        let key = key_of(&json);
        if !self.written.contains(&key) {
            self.unwritten.insert(key.clone(), json);
        }
        key
    }
}
