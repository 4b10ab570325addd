//! Changing a session's stored metadata.

use callspec_core::error::StoreError;
use callspec_core::store::parse_metadata;
use callspec_core::{Error, Metadata, Result};
use serde_json::Value;

/// The field that is set while a turn that has ended keeps the session for its effects. It says for
/// how long at most.
pub(crate) const GRACE_MILLIS: &str = "$grace";

pub(crate) fn decode(stored: &str) -> Result<Metadata> {
    parse_metadata(stored).map_err(StoreError::permanent)
}

/// `stored` with `changes` applied. It is refused if it could not be read back.
pub(crate) fn patch(stored: &str, changes: &Metadata) -> Result<String> {
    let mut metadata = decode(stored)?;
    apply(&mut metadata, changes);
    let encoded = serde_json::to_string(&metadata).map_err(Error::other)?;
    match decode(&encoded) {
        Ok(_) => Ok(encoded),
        Err(_) => Err(Error::Input(
            "metadata may be nested at most 126 levels deep".into(),
        )),
    }
}

/// A change to `null` removes its field.
pub(crate) fn apply(metadata: &mut Metadata, changes: &Metadata) {
    for (key, value) in changes {
        if value.is_null() {
            metadata.remove(key);
        } else {
            metadata.insert(key.clone(), value.clone());
        }
    }
}

/// The changes that would undo `changes` to `metadata`, as [`decode`] reads them.
pub(crate) fn inverse(metadata: &Metadata, changes: &Metadata) -> String {
    let undo = |(key, new): (&String, &Value)| {
        let old = metadata.get(key).unwrap_or(&Value::Null);
        (old != new).then(|| (key.clone(), old.clone()))
    };
    let inverse: Metadata = changes.iter().filter_map(undo).collect();
    if inverse.is_empty() {
        return String::new();
    }
    Value::Object(inverse).to_string()
}
