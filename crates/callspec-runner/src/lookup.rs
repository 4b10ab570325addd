//! Reading a session outside a turn.

use std::fmt;
use std::sync::Arc;

use callspec_core::error::StoreError;
use callspec_core::store::{HISTORY, SessionStore, SessionStoreExt, TurnRecord};
use callspec_core::{BoxFuture, Error, History, Pause, Result};

use crate::Runner;
use crate::journal::StoredJournal;
use crate::lease::check_owner;
use crate::wait::with_store_timeout;

type Read<T> = for<'a> fn(&'a dyn SessionStore, &'a str) -> BoxFuture<'a, Result<T>>;

/// A read of one session that has not run. As a turn does, it fails with [`Error::NotOwner`] unless
/// it names the session's owner.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("Hello.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let runner = Runner::agent(&agent("Clerk").build()?);
/// # callspec::block_on(async move {
/// runner.run("chat-7", "Hi").owner("ana").await?;
/// assert_eq!(runner.history("chat-7").owner("ana").await?.len(), 2);
/// assert!(matches!(runner.history("chat-7").owner("bo").await, Err(Error::NotOwner)));
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a lookup does nothing until it is awaited"]
pub struct Lookup<T> {
    store: Option<Arc<dyn SessionStore>>,
    session: String,
    owner: Option<String>,
    read: Read<T>,
}

impl<T> Runner<T> {
    /// All that a session has stored.
    pub fn history(&self, session: impl Into<String>) -> Lookup<History> {
        self.lookup(session.into(), |store, session| {
            Box::pin(whole_history(store, session))
        })
    }

    /// The session's turn that waits for a person, if it has one.
    pub fn paused(&self, session: impl Into<String>) -> Lookup<Option<Pause>> {
        self.lookup(session.into(), |store, session| {
            Box::pin(current_pause(store, session))
        })
    }

    fn lookup<U>(&self, session: String, read: Read<U>) -> Lookup<U> {
        Lookup {
            store: self.session_store().cloned(),
            session,
            owner: None,
            read,
        }
    }
}

impl<T> Lookup<T> {
    /// Who is asking.
    pub fn owner(self, owner: impl AsRef<str>) -> Self {
        Self {
            owner: Some(owner.as_ref().into()),
            ..self
        }
    }
}

impl<T: Default + Send + 'static> IntoFuture for Lookup<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(with_store_timeout(async move {
            let Some(store) = self.store else {
                return Ok(T::default());
            };
            let Some(before) = store.session(&self.session).await? else {
                return Ok(T::default());
            };
            check_owner(Some(&before), self.owner.as_deref())?;
            let found = (self.read)(&*store, &self.session).await?;
            // Meanwhile it may have been deleted, and its id taken by someone else.
            let after = store.session(&self.session).await?;
            let is_same =
                after.is_some_and(|after| after.version.incarnation == before.version.incarnation);
            is_same.then_some(found).ok_or(Error::Conflict)
        }))
    }
}

async fn whole_history(store: &dyn SessionStore, session: &str) -> Result<History> {
    let mut history = History::new();
    for entry in store.read_all(session, HISTORY).await? {
        history.append(
            &TurnRecord::decode(&entry.data)
                .map_err(StoreError::permanent)?
                .items,
        );
    }
    Ok(history)
}

async fn current_pause(store: &dyn SessionStore, session: &str) -> Result<Option<Pause>> {
    let Some(StoredJournal { header, .. }) = StoredJournal::load(store, session).await? else {
        return Ok(None);
    };
    if header.has_expired() || header.waiting.is_empty() {
        return Ok(None);
    }
    let mut pause = Pause::new(header.waiting);
    pause.turn = header.id;
    Ok(Some(pause))
}

impl<T> fmt::Debug for Lookup<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lookup").field(&self.session).finish()
    }
}
