//! JSON values that refer to each other by their digests.

use std::cell::Cell;
use std::collections::BTreeMap;

use callspec_core::store::{SessionStore, SessionStoreExt};
use callspec_core::{History, Item, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::format::{CONTENT, Details, StoredHistory, StoredSpan, unreadable};

/// The one field of a reference.
const REFERENCE: &str = "$content";
/// How a reference starts in JSON text. Inside a string the quotes would be escaped.
const REFERENCE_START: &str = r#"{"$content":""#;
const DIGEST_BYTES: usize = 16;
const READS_AT_ONCE: usize = 8;
/// Deeper than any value that was written, so only references that go in a circle get there.
const MAX_DEPTH: u32 = 256;
/// The most that one item, or the details of one span, may expand to. References that double at
/// each level would fill any memory.
const MAX_EXPANDED_BYTES: usize = 256 << 20;

/// Some of a session's content, by key.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Content(BTreeMap<String, Value>);

pub(crate) fn key_of(json: &str) -> String {
    callspec_util::hex(&Sha256::digest(json)[..DIGEST_BYTES])
}

pub(crate) fn reference(key: &str) -> Value {
    json!({ REFERENCE: key })
}

/// The keys that `json` refers to itself.
pub(crate) fn references_in(json: &str) -> impl Iterator<Item = &str> {
    let after_each_start = json.split(REFERENCE_START).skip(1);
    after_each_start.filter_map(|rest| rest.get(..2 * DIGEST_BYTES))
}

/// The JSON that the session has under each of `keys`, in order.
pub(crate) async fn find_all(
    store: &dyn SessionStore,
    session: &str,
    keys: &[String],
) -> Result<Vec<Option<String>>> {
    let reads = Vec::from_iter(keys.iter().map(|key| store.find(session, CONTENT, key)));
    let entries = stream::iter(reads).buffered(READS_AT_ONCE);
    entries
        .map_ok(|entry| entry.map(|entry| entry.data))
        .try_collect()
        .await
}

impl Content {
    /// Reads all that `json` refers to, however indirectly.
    pub(crate) async fn load(
        &mut self,
        store: &dyn SessionStore,
        session: &str,
        json: &str,
    ) -> Result<()> {
        let mut wanted = Vec::from_iter(references_in(json).map(str::to_owned));
        while !wanted.is_empty() {
            wanted.sort();
            wanted.dedup();
            wanted.retain(|key| !self.0.contains_key(key));
            let found = find_all(store, session, &wanted).await?;
            for (key, data) in std::mem::take(&mut wanted).into_iter().zip(found) {
                let Some(data) = data else { continue };
                wanted.extend(references_in(&data).map(str::to_owned));
                self.0
                    .insert(key, serde_json::from_str(&data).map_err(unreadable)?);
            }
        }
        Ok(())
    }

    pub(crate) fn details(&self, span: &StoredSpan) -> Result<Details> {
        self.details_sharing(span, &mut BTreeMap::new())
    }

    /// `known` has the histories that were read before, by the JSON of their references. The new
    /// one shares their items.
    pub(crate) fn details_sharing(
        &self,
        span: &StoredSpan,
        known: &mut BTreeMap<String, History>,
    ) -> Result<Details> {
        let mut details: Details = self.read(&Value::Object(span.details.clone()))?;
        if let Some(stored) = &span.history {
            details.history = Some(self.history(stored, known)?);
        }
        Ok(details)
    }

    fn history(
        &self,
        newest: &StoredHistory,
        known: &mut BTreeMap<String, History>,
    ) -> Result<History> {
        let mut history = History::new();
        let mut unread = Vec::new();
        let mut next = newest.earlier.clone();
        while let Some(reference) = next {
            if let Some(start) = known.get(&reference.to_string()) {
                history = start.clone();
                break;
            }
            let stored = self
                .target(&reference)
                .filter(|_| unread.len() <= self.0.len());
            let stored = stored.ok_or_else(|| unreadable("part of a history is missing"))?;
            let stored = StoredHistory::deserialize(stored).map_err(unreadable)?;
            unread.push((reference, stored.items));
            next = stored.earlier;
        }
        for (reference, items) in unread.into_iter().rev() {
            history.append(&self.items(&items)?);
            known.insert(reference.to_string(), history.clone());
        }
        history.append(&self.items(&newest.items)?);
        Ok(history)
    }

    fn items(&self, references: &[Value]) -> Result<History> {
        references
            .iter()
            .map(|item| self.read::<Item>(item))
            .collect()
    }

    fn read<T: DeserializeOwned>(&self, stored: &Value) -> Result<T> {
        // By way of text, since an item's provider data is kept as such.
        serde_json::from_str(&self.expand(stored, 0, &Cell::new(0))?.to_string())
            .map_err(unreadable)
    }

    fn target(&self, reference: &Value) -> Option<&Value> {
        self.0.get(reference.get(REFERENCE)?.as_str()?)
    }

    /// `stored` with what it refers to in place of each reference.
    fn expand(&self, stored: &Value, depth: u32, bytes: &Cell<usize>) -> Result<Value> {
        bytes.update(|bytes| bytes + own_size(stored));
        if bytes.get() > MAX_EXPANDED_BYTES {
            return Err(unreadable("it is too large"));
        }
        if depth > MAX_DEPTH {
            return Err(unreadable("it is nested too deeply"));
        }
        let inner = |value| self.expand(value, depth + 1, bytes);
        match stored {
            _ if let Some(target) = self.target(stored) => inner(target),
            Value::Array(elements) => elements.iter().map(inner).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(name, field)| Ok((name, inner(field)?)))
                .collect(),
            plain => Ok(plain.clone()),
        }
    }
}

/// The memory that `value` takes without the values inside it.
fn own_size(value: &Value) -> usize {
    let text = match value {
        Value::String(text) => text.len(),
        Value::Object(fields) => fields.keys().map(String::len).sum(),
        _ => 0,
    };
    size_of::<Value>() + text
}
