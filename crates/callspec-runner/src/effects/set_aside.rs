//! Steps that wait for their message to come again.
//!
//! No model is told of a step, so a commit for another message does not settle it. To keep it open
//! would cost every later turn a read and a write. It is **set aside** instead: its record gets a
//! flag, and the session's metadata lists its message. A turn with that message opens it again.

use std::time::Duration;

use callspec_core::store::SessionStore;
use callspec_core::{Item, Metadata, Result};
use serde_json::Value;

use super::EffectRecord;
use crate::digest::digest;

/// The field of the metadata that has the [`AwaitedMessages`].
const AWAITED_MESSAGES: &str = "$awaited";
const MAX_AWAITED_MESSAGES: usize = 100;

/// The digests of the messages whose steps are set aside, oldest first.
#[derive(Default)]
pub(crate) struct AwaitedMessages {
    digests: Vec<String>,
    has_changed: bool,
}

impl AwaitedMessages {
    pub(crate) fn take_from(metadata: &mut Metadata) -> Self {
        let listed = metadata.remove(AWAITED_MESSAGES);
        let digests = listed.and_then(|it| serde_json::from_value(it).ok());
        Self {
            digests: digests.unwrap_or_default(),
            has_changed: false,
        }
    }

    /// Takes `message` off the list, and returns its digest if it was there.
    pub(crate) fn remove(&mut self, message: &Item) -> Option<String> {
        // Most sessions have none, and are spared the hashing.
        if self.digests.is_empty() {
            return None;
        }
        let digest = digest(message);
        let index = self.digests.iter().position(|it| *it == digest)?;
        self.has_changed = true;
        Some(self.digests.remove(index))
    }

    pub(super) fn add(&mut self, digest: &str) {
        self.digests.retain(|it| it != digest);
        self.digests.push(digest.to_owned());
        if self.digests.len() > MAX_AWAITED_MESSAGES {
            self.digests.remove(0);
        }
        self.has_changed = true;
    }

    pub(super) fn write_if_changed(&mut self, metadata: &mut Metadata) {
        if std::mem::take(&mut self.has_changed) {
            let listed = Some(self.digests.clone()).filter(|it| !it.is_empty());
            metadata.insert(AWAITED_MESSAGES.into(), Value::from(listed));
        }
    }
}

impl EffectRecord {
    /// The steps that were set aside for the message with this digest, and started within `ttl`.
    pub(crate) async fn load_set_aside(
        store: &dyn SessionStore,
        session: &str,
        message: &str,
        ttl: Duration,
    ) -> Result<Vec<Self>> {
        let mut records = Self::load_all(store, session).await?;
        records.retain(|record| {
            let age = record.started_at.elapsed().unwrap_or_default();
            record.is_set_aside && record.message.as_deref() == Some(message) && age <= ttl
        });
        Ok(records)
    }
}
