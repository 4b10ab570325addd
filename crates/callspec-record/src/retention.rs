//! Removing the records whose time is up, and the content that only they refer to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use callspec_core::store::{Change, Expect, SessionStore, SessionStoreExt, Write};
use callspec_core::{Error, Result};
use callspec_util::lock;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::content::references_in;
use crate::format::{CONTENT, RecordedTurn, TURNS, spans_log};
use crate::sessions::{SessionPages, read_logs, turns_of};

const LONGEST_PERIOD: Duration = Duration::from_hours(1);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
/// For a session that is written to meanwhile. After that it waits for the next sweep.
const MAX_ATTEMPTS: u32 = 3;

/// A task for each store that a recorder has written to.
#[derive(Default)]
pub(crate) struct Sweepers(Mutex<Vec<Sweeper>>);

struct Sweeper {
    store: Weak<dyn SessionStore>,
    task: JoinHandle<()>,
}

impl Sweepers {
    pub(crate) fn keep_sweeping(&self, store: &Arc<dyn SessionStore>, retention: Duration) {
        let store = Arc::downgrade(store);
        let mut sweepers = lock(&self.0);
        // A task also ends with its runtime.
        sweepers.retain(|it| !it.task.is_finished() && it.store.strong_count() > 0);
        if !sweepers.iter().any(|it| it.store.ptr_eq(&store)) {
            let period = retention.clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
            let task = tokio::spawn(sweep_every(period, store.clone()));
            sweepers.push(Sweeper { store, task });
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn sweep_every(period: Duration, store: Weak<dyn SessionStore>) {
    while let Some(store) = store.upgrade() {
        if let Err(error) = remove_expired(&*store).await {
            tracing::warn!(%error, "records that have expired could not be removed");
        }
        drop(store);
        sleep(period).await;
    }
}

/// Removes the records whose [time](crate::Recorder::retention) is up from every session, and counts
/// them. A recorder does so by itself, at its first turn and then every hour.
///
/// # Errors
/// If the store fails, or a session changes all the time. The other sessions are still done.
pub async fn remove_expired(store: &dyn SessionStore) -> Result<usize> {
    let mut removed = 0;
    let mut failure = Ok(());
    let mut pages = SessionPages::new(store);
    while let Some(sessions) = pages.next().await? {
        for (session, turns) in sessions.iter().zip(turns_of(store, &sessions).await?) {
            if !turns.iter().any(RecordedTurn::has_expired) {
                continue;
            }
            match remove_from(store, &session.id).await {
                Ok(count) => removed += count,
                Err(error) => failure = Err(error),
            }
        }
    }
    failure.map(|()| removed)
}

async fn remove_from(store: &dyn SessionStore, session: &str) -> Result<usize> {
    for _ in 0..MAX_ATTEMPTS {
        match try_remove_from(store, session).await {
            Err(Error::Conflict) => {}
            removed => return removed,
        }
    }
    Err(Error::Conflict)
}

async fn try_remove_from(store: &dyn SessionStore, id: &str) -> Result<usize> {
    let Some(session) = store.session(id).await? else {
        return Ok(0);
    };
    // What each piece of content refers to. Those that are in use are taken out.
    let mut unused = HashMap::new();
    read_logs(store, CONTENT, vec![(id.to_owned(), 0)], |_, entry| {
        unused.insert(
            entry.key,
            Vec::from_iter(references_in(&entry.data).map(str::to_owned)),
        );
    })
    .await?;

    let mut changes = Vec::new();
    let mut removed = 0;
    for entry in store.read_all(id, TURNS).await? {
        let log = spans_log(&entry.key);
        if RecordedTurn::decode(&entry).is_ok_and(|turn| turn.has_expired()) {
            changes.push(Change::Cut { log, after: 0 });
            changes.push(Change::Remove {
                log: TURNS.into(),
                key: entry.key,
            });
            removed += 1;
            continue;
        }
        for span in store.read_all(id, &log).await? {
            let mut in_use = Vec::from_iter(references_in(&span.data).map(str::to_owned));
            while let Some(key) = in_use.pop() {
                in_use.extend(unused.remove(&key).unwrap_or_default());
            }
        }
    }
    changes.extend(unused.into_keys().map(|key| Change::Remove {
        log: CONTENT.into(),
        key,
    }));
    // Another sweep was first.
    if changes.is_empty() {
        return Ok(0);
    }
    let write = Write {
        expect: Expect::Version(session.version),
        ..Write::new(id, changes)
    };
    store.write(&write).await.map(|_| removed)
}
