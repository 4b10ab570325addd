//! A session's conversation as data: reading it turn by turn, and changing it outside a turn.

mod edit;
mod import;
mod pages;

pub use edit::{Edit, rewind_changes};
pub use pages::{Page, StoredTurn};

use callspec_core::store::{Entry, HISTORY, Select, SessionStore, SessionStoreExt};
use callspec_core::{Error, Result};

use crate::journal::{Fate, Receipt};
use crate::session::ReadTurn;

/// How many turns or sessions are read at a time.
const PAGE: u32 = 100;

/// Where a turn is in the history. `id` is its own, or the one that it was given.
async fn position_of_turn(store: &dyn SessionStore, session: &str, id: &str) -> Result<u32> {
    let position = |entry: Entry| entry.position;
    let mut found = store.find(session, HISTORY, id).await?.map(position);
    if found.is_none()
        && let Some(receipt) = Receipt::load(store, session, id).await?
    {
        found = match receipt.fate {
            Fate::Committed { turn, .. } => {
                store.find(session, HISTORY, &turn).await?.map(position)
            }
            // It may have been stopped, and then its receipt does not say where it is.
            _ => search_by_given_id(store, session, id).await?,
        };
    }
    found.ok_or_else(|| Error::Input(format!("the session has no turn with the id {id:?}")))
}

async fn search_by_given_id(
    store: &dyn SessionStore,
    session: &str,
    id: &str,
) -> Result<Option<u32>> {
    let mut position = u32::MAX;
    loop {
        let select = Select::Before {
            position,
            limit: PAGE,
        };
        let entries = store.read(session, HISTORY, &select).await?;
        if entries.is_empty() {
            return Ok(None);
        }
        for entry in entries {
            let turn = ReadTurn::decode(entry)?;
            position = turn.position;
            let given_id = turn.record.details.and_then(|details| details.given_id);
            if given_id.as_deref() == Some(id) {
                return Ok(Some(position));
            }
        }
    }
}
