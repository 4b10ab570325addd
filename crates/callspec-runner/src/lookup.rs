//! Reading a session outside a turn.

use std::fmt;
use std::sync::Arc;

use callspec_core::error::StoreError;
use callspec_core::store::{
    Entry, HISTORY, List, Select, SessionStore, SessionStoreExt, TurnRecord,
};
use callspec_core::{
    BoxFuture, DecisionRecord, Effect, Error, History, Item, Pause, Reply, Result,
};
use serde::de::DeserializeOwned;

use crate::effects::EffectRecord;
use crate::journal::{Fate, Receipt, StoredJournal};
use crate::lease::check_access;
use crate::wait::with_store_timeout;
use crate::{Runner, decision};

type Read<T> = Box<
    dyn for<'a> FnOnce(&'a dyn SessionStore, &'a str) -> BoxFuture<'a, Result<T>> + Send + Sync,
>;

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

/// A session whose turn is paused. See [`Runner::waiting`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WaitingSession {
    /// The session's id.
    pub id: String,
    /// Its owner, whom a resumed turn has to name.
    pub owner: Option<String>,
    /// What it waits for.
    pub pause: Pause,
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

    /// The output of the turn that has this [id](crate::Turn::id), once it is committed.
    pub fn output(&self, session: impl Into<String>, turn: impl Into<String>) -> Lookup<Option<T>>
    where
        T: DeserializeOwned,
    {
        let turn = turn.into();
        self.lookup(session.into(), |store, session| {
            Box::pin(async move { committed_output(store, session, &turn).await })
        })
    }

    /// As [`output`](Runner::output), but the whole reply. Its `usage` is that of all the turn's
    /// runs, and its `breakdown` that of the last.
    pub fn reply(
        &self,
        session: impl Into<String>,
        turn: impl Into<String>,
    ) -> Lookup<Option<Reply<T>>>
    where
        T: DeserializeOwned,
    {
        let turn = turn.into();
        self.lookup(session.into(), |store, session| {
            Box::pin(async move { committed_reply(store, session, &turn).await })
        })
    }

    /// Whether the turn with this [id](crate::Turn::id) is committed. As a run of it would, this fails
    /// with [`Error::Input`] if it was begun with another message.
    pub fn is_committed(
        &self,
        session: impl Into<String>,
        turn: impl Into<String>,
        message: impl Into<Item>,
    ) -> Lookup<bool> {
        let (turn, message) = (turn.into(), message.into());
        self.lookup(session.into(), |store, session| {
            Box::pin(async move {
                let Some(receipt) = Receipt::load(store, session, &turn).await? else {
                    return Ok(false);
                };
                receipt.check_message(&turn, &message)?;
                Ok(matches!(receipt.fate, Fate::Committed { .. }))
            })
        })
    }

    /// All the [effects](Effect) that the session has on record.
    pub fn effects(&self, session: impl Into<String>) -> Lookup<Vec<Effect>> {
        self.lookup(session.into(), |store, session| {
            Box::pin(all_effects(store, session))
        })
    }

    /// As [`effects`](Runner::effects), but each tool has the arguments that its model wrote and the
    /// result that it was given. What layers add or take out, such as a secret, is not in them.
    pub fn effects_as_shown(&self, session: impl Into<String>) -> Lookup<Vec<Effect>> {
        self.lookup(session.into(), |store, session| {
            Box::pin(async move {
                let records = EffectRecord::load_all(store, session).await?;
                let as_shown =
                    |it: &EffectRecord| it.to_effect_for_model().unwrap_or_else(|| it.to_effect());
                Ok(oldest_first(records.iter().map(as_shown)))
            })
        })
    }

    /// The effects that the history does not know of yet: those of turns that failed, were rewound
    /// or are unfinished. They leave this list when a later turn commits.
    pub fn uncommitted_effects(&self, session: impl Into<String>) -> Lookup<Vec<Effect>> {
        self.lookup(session.into(), |store, session| {
            Box::pin(open_effects(store, session))
        })
    }

    /// The decisions that the session's turns have acted on, oldest first.
    pub fn decisions(&self, session: impl Into<String>) -> Lookup<Vec<DecisionRecord>> {
        self.lookup(session.into(), |store, session| {
            Box::pin(decision::load_all(store, session))
        })
    }

    /// A page of the sessions that wait for a person, ordered by id. It checks no owner, so that a
    /// supervisor can see everyone's.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// use callspec::store::List;
    ///
    /// async fn print_inbox(runner: &Runner) -> Result<()> {
    ///     for session in runner.waiting(List::first(50)).await? {
    ///         println!("{}: {}", session.id, session.pause.waiting[0].need);
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If the store fails.
    pub async fn waiting(&self, mut query: List) -> Result<Vec<WaitingSession>> {
        let mut found = Vec::new();
        let Some(store) = self.session_store() else {
            return Ok(found);
        };
        let limit = query.limit as usize;
        // The store also lists turns that have expired, or that run again just now.
        loop {
            let page = with_store_timeout(store.list_waiting(&query)).await?;
            let is_last = page.len() < limit || page.is_empty();
            for session in page {
                query.after = Some(session.id.clone());
                if let Some(pause) =
                    with_store_timeout(current_pause(&**store, &session.id)).await?
                {
                    found.push(WaitingSession {
                        id: session.id,
                        owner: session.owner,
                        pause,
                    });
                }
                if found.len() == limit {
                    return Ok(found);
                }
            }
            if is_last {
                return Ok(found);
            }
        }
    }

    pub(crate) fn lookup<U>(
        &self,
        session: String,
        read: impl for<'a> FnOnce(&'a dyn SessionStore, &'a str) -> BoxFuture<'a, Result<U>>
        + Send
        + Sync
        + 'static,
    ) -> Lookup<U> {
        Lookup {
            store: self.session_store().cloned(),
            session,
            owner: None,
            read: Box::new(read),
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
            check_access(Some(&before), self.owner.as_deref())?;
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

pub(crate) async fn current_pause(
    store: &dyn SessionStore,
    session: &str,
) -> Result<Option<Pause>> {
    let Some(journal) = StoredJournal::load(store, session).await? else {
        return Ok(None);
    };
    let Some(pause) = journal.pause() else {
        return Ok(None);
    };
    // A rewind leaves the journal behind.
    let newest = newest_turn(store, session).await?;
    Ok((newest.map(|turn| turn.key) == journal.header.after).then_some(pause))
}

async fn committed_output<T: DeserializeOwned>(
    store: &dyn SessionStore,
    session: &str,
    turn: &str,
) -> Result<Option<T>> {
    let receipt = Receipt::load(store, session, turn).await?;
    match receipt.map(|receipt| receipt.fate) {
        Some(Fate::Committed { output, .. }) => Ok(Some(serde_json::from_str(output.get())?)),
        _ => Ok(None),
    }
}

async fn committed_reply<T: DeserializeOwned>(
    store: &dyn SessionStore,
    session: &str,
    turn: &str,
) -> Result<Option<Reply<T>>> {
    let Some(receipt) = Receipt::load(store, session, turn).await? else {
        return Ok(None);
    };
    let Some((mut reply, total)) = receipt.reply(store, session).await? else {
        return Ok(None);
    };
    reply.usage = total;
    let output = serde_json::from_str(reply.output.get())?;
    Ok(Some(reply.with_output(output)))
}

async fn all_effects(store: &dyn SessionStore, session: &str) -> Result<Vec<Effect>> {
    let records = EffectRecord::load_all(store, session).await?;
    Ok(oldest_first(records.iter().map(EffectRecord::to_effect)))
}

async fn open_effects(store: &dyn SessionStore, session: &str) -> Result<Vec<Effect>> {
    let turns = newest_turn(store, session)
        .await?
        .map_or(0, |turn| turn.position);
    let records = EffectRecord::load_open(store, session, turns).await?;
    Ok(oldest_first(records.iter().map(EffectRecord::to_effect)))
}

fn oldest_first(effects: impl Iterator<Item = Effect>) -> Vec<Effect> {
    let mut effects = Vec::from_iter(effects);
    effects.sort_by_key(|effect| effect.started_at);
    effects
}

async fn newest_turn(store: &dyn SessionStore, session: &str) -> Result<Option<Entry>> {
    let newest = Select::Before {
        position: u32::MAX,
        limit: 1,
    };
    Ok(store.read(session, HISTORY, &newest).await?.pop())
}

impl<T> fmt::Debug for Lookup<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lookup").field(&self.session).finish()
    }
}
