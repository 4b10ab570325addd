//! A session's conversation as data: reading it turn by turn, and changing it outside a turn.

mod edit;
mod import;
mod pages;

pub use edit::Edit;
pub use pages::{Page, StoredTurn};

use callspec_core::store::{Entry, HISTORY, SessionStore, SessionStoreExt};
use callspec_core::{Error, Result};

async fn find_turn(store: &dyn SessionStore, session: &str, id: &str) -> Result<Entry> {
    let found = store.find(session, HISTORY, id).await?;
    found.ok_or_else(|| Error::Input(format!("the session has no turn with the id {id:?}")))
}
