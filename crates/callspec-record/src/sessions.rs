//! Going through all the sessions of a store, with few queries.

use std::fmt;

use callspec_core::Result;
use callspec_core::store::{Entry, List, Session, SessionStore};

use crate::format::{RecordedTurn, TURNS};

const SESSIONS_PER_PAGE: u32 = 2000;
/// About how many entries one query may return.
const ENTRIES_PER_READ: u32 = 10_000;

/// All the sessions of a store, a page at a time.
pub struct SessionPages<'a> {
    store: &'a dyn SessionStore,
    /// `None` after the last page.
    query: Option<List>,
}

impl<'a> SessionPages<'a> {
    /// Those of `store`.
    pub fn new(store: &'a dyn SessionStore) -> Self {
        Self {
            store,
            query: Some(List::first(SESSIONS_PER_PAGE)),
        }
    }

    /// The next page, in the order of the ids.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn next(&mut self) -> Result<Option<Vec<Session>>> {
        let Some(query) = self.query.take() else {
            return Ok(None);
        };
        let page = self.store.list(&query).await?;
        if page.len() >= query.limit as usize {
            let after = page.last().map(|session| session.id.clone());
            self.query = Some(List { after, ..query });
        }
        Ok(Some(page))
    }
}

/// Reads `log` to its end in each session of `starts`, from past the position beside its id. `take`
/// is given each entry in order, with its session's place in `starts`.
///
/// # Errors
/// If the store fails.
pub async fn read_logs(
    store: &dyn SessionStore,
    log: &str,
    mut starts: Vec<(String, u32)>,
    mut take: impl FnMut(usize, Entry),
) -> Result<()> {
    let mut places = Vec::from_iter(0..starts.len());
    while !starts.is_empty() {
        let limit = (ENTRIES_PER_READ as usize / starts.len()).max(2);
        let found = store.read_each(log, &starts, limit as u32).await?;
        let asked = std::mem::take(&mut starts)
            .into_iter()
            .zip(std::mem::take(&mut places));
        for (((id, _), place), entries) in asked.zip(found) {
            if let Some(last) = entries.get(limit - 1) {
                starts.push((id, last.position));
                places.push(place);
            }
            for entry in entries {
                take(place, entry);
            }
        }
    }
    Ok(())
}

/// The recorded turns of each of these sessions, those that have expired included. One that cannot be
/// read is left out.
///
/// # Errors
/// If the store fails.
pub async fn turns_of(
    store: &dyn SessionStore,
    sessions: &[Session],
) -> Result<Vec<Vec<RecordedTurn>>> {
    let mut turns = vec![Vec::new(); sessions.len()];
    let starts = sessions
        .iter()
        .map(|session| (session.id.clone(), 0))
        .collect();
    read_logs(store, TURNS, starts, |place, entry| {
        turns[place].extend(RecordedTurn::decode(&entry))
    })
    .await?;
    Ok(turns)
}

impl fmt::Debug for SessionPages<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SessionPages").field(&self.query).finish()
    }
}
