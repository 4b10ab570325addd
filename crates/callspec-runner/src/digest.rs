//! The hashes that name things in the store. They are stored, so they must never change.

use callspec_core::turn::PrefixCache;
use callspec_core::{History, Item};
use serde::Serialize;
use sha2::{Digest, Sha256};

/// 128 bits of the SHA-256 of a value's JSON.
pub(crate) fn digest(value: &impl Serialize) -> String {
    finish(Sha256::new_with_prefix(to_json(value)))
}

/// Hashes what the calls of one turn are asked. Each usually sees all that the one before saw, and
/// that part is not hashed again.
#[derive(Default)]
pub(crate) struct HistoryDigests(PrefixCache<Option<Sha256>>);

impl HistoryDigests {
    /// The [`digest`] of `{"Items": history}`.
    pub(crate) fn digest(&mut self, history: &History) -> String {
        let open = || Sha256::new_with_prefix(r#"{"Items":["#);
        let add = |state: &mut Option<Sha256>, item: &Item| {
            let mut hasher = state
                .take()
                .map_or_else(open, |hasher| hasher.chain_update(","));
            hasher.update(to_json(item));
            *state = Some(hasher);
        };
        let hasher = self.0.fold(history, add).unwrap_or_else(open);
        finish(hasher.chain_update("]}"))
    }
}

/// Everything that is hashed has a JSON form.
fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

fn finish(hasher: Sha256) -> String {
    callspec_util::hex(&hasher.finalize()[..16])
}
