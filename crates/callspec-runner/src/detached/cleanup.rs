//! Removing the stored events of a turn, a while after it has ended.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use callspec_core::store::{Expect, SessionStore, Write};
use callspec_core::{Error, Result};
use callspec_util::lock;
use tokio::task::AbortHandle;
use tokio::time::sleep;
use uuid::Uuid;

use super::batch::Batch;
use super::log::EventLog;

/// How long the events of a turn that has ended stay in the store.
const AFTERLIFE: Duration = Duration::from_secs(60);

/// The removals that are due, by session.
#[derive(Clone, Default)]
pub(super) struct Cleanups(Arc<Mutex<HashMap<Arc<str>, AbortHandle>>>);

impl Cleanups {
    pub(super) fn schedule(&self, store: &Arc<dyn SessionStore>, session: Arc<str>, run: Uuid) {
        let store = Arc::downgrade(store);
        let cleanups = self.clone();
        let id = session.clone();
        let task = tokio::spawn(async move {
            let _ = remove_later(store, &id, run).await;
            let mut due = lock(&cleanups.0);
            if due.get(&id).is_some_and(|it| it.id() == tokio::task::id()) {
                due.remove(&id);
            }
        });
        lock(&self.0).insert(session, task.abort_handle());
    }

    /// For a session whose next turn has replaced the events.
    pub(super) fn cancel(&self, session: &str) {
        let task = lock(&self.0).remove(session);
        if let Some(task) = task {
            task.abort();
        }
    }
}

/// Leaves only the cursor of a `run` that has ended, unless another has begun.
async fn remove_later(store: Weak<dyn SessionStore>, id: &str, run: Uuid) -> Result<()> {
    loop {
        sleep(AFTERLIFE).await;
        let Some(store) = store.upgrade() else {
            return Ok(());
        };
        match remove(&*store, id, run).await {
            Err(error) if matches!(error, Error::Conflict) || error.is_retryable() => {}
            removed => return removed,
        }
    }
}

async fn remove(store: &dyn SessionStore, id: &str, run: Uuid) -> Result<()> {
    let Some(session) = store.session(id).await? else {
        return Ok(());
    };
    let Some(newest) = Batch::newest(store, id)
        .await?
        .filter(|it| it.source.run == run)
    else {
        return Ok(());
    };
    let empty = EventLog::starting_after(newest.newest);
    let changes = Batch::whole(newest.source, newest.state, empty).changes()?;
    let write = Write {
        expect: Expect::Version(session.version),
        ..Write::new(id, changes)
    };
    store.write(&write).await.map(drop)
}
