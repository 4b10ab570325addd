//! Noting which steering messages a call has taken, and when.

use std::sync::Arc;

use callspec_core::turn::Steering;
use callspec_core::{Result, Usage};
use serde_json::value::to_raw_value;

use super::{Journal, Position, StoredOutput};

impl Journal {
    pub(crate) fn has_entries(&self) -> bool {
        !self.recorded.is_empty()
    }

    /// What the `call` took on this `occasion` in an earlier run, or else what `live` gives. Only
    /// an occasion that had messages has an entry.
    pub(crate) async fn steering(
        self: &Arc<Self>,
        call: &Arc<Position>,
        occasion: u32,
        live: impl Future<Output = Result<Vec<Steering>>>,
    ) -> Result<Vec<Steering>> {
        let operation = self.begin(call.steering(occasion));
        if operation.is_recorded() {
            return match operation.recall().await.map(|entry| &entry.output) {
                Some(StoredOutput::Value(json)) => Ok(serde_json::from_str(json.get())?),
                _ => Ok(Vec::new()),
            };
        }
        // The recorded replies that follow were given without any.
        if self.has_more_to_replay(call) {
            return Ok(Vec::new());
        }
        let messages = live.await?;
        if !messages.is_empty() {
            let output = StoredOutput::Value(to_raw_value(&messages)?);
            operation.succeed(output, Usage::default()).await;
        }
        Ok(messages)
    }
}
