//! A session's conversation as data: reading it turn by turn, and changing it outside a turn.

mod edit;
mod import;
mod pages;

pub use edit::{Edit, rewind_changes};
pub use pages::{Page, StoredTurn};

use callspec_core::store::{Entry, HISTORY, SessionStore, SessionStoreExt};
use callspec_core::{Error, Result};

use crate::journal::{Fate, Receipt};

/// `id` is the turn's own, or the one that it was given.
async fn find_turn(store: &dyn SessionStore, session: &str, id: &str) -> Result<Entry> {
    let mut found = store.find(session, HISTORY, id).await?;
    if found.is_none()
        && let Some(receipt) = Receipt::load(store, session, id).await?
        && let Fate::Committed { turn, .. } = receipt.fate
    {
        found = store.find(session, HISTORY, &turn).await?;
    }
    found.ok_or_else(|| Error::Input(format!("the session has no turn with the id {id:?}")))
}
