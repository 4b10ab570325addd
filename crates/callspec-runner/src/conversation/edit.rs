//! Changing a session outside a turn.

use std::fmt;
use std::sync::Arc;

use callspec_core::store::{
    Change, HISTORY, List, Select, SessionStore, TurnDetails, Uuid, check_id,
};
use callspec_core::{BoxFuture, Error, Item, Metadata, Result};
use tokio::time::Instant;

use super::{PAGE, import, position_of_turn};
use crate::Runner;
use crate::companion::discard_unfinished_turn;
use crate::detached::{remove_events, withdraw_stop};
use crate::journal::Receipt;
use crate::lease::SessionLease;
use crate::runner::needs_store;
use crate::session::{LeaseRequest, ReadTurn, Sessions, StoredCheckpoint, remove_draft};
use crate::signals::Signals;
use crate::wait::{uninterruptible, with_store_timeout};

/// A change to one session that has not been made. It is made whole or not at all. As a turn does,
/// it fails with [`Error::NotOwner`] unless it names the session's owner, and with
/// [`Error::SessionBusy`] while a turn runs.
#[must_use = "an edit does nothing until it is awaited"]
pub struct Edit {
    sessions: Option<Arc<Sessions>>,
    session: Arc<str>,
    owner: Option<Arc<str>>,
    kind: EditKind,
}

enum EditKind {
    Rewind { turn: String, keeps_it: bool },
    Import(Vec<Item>),
}

impl<T> Runner<T> {
    /// Removes every turn after the one with this [id](crate::StoredTurn::id), and any that is
    /// paused. The next turn's model is told of their [effects](callspec_core::Effect). The
    /// session's metadata goes back to what it was, and the ids that they were given can
    /// run afresh.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// use callspec::Page;
    ///
    /// async fn keep_only_first_turn(runner: &Runner, user: &str) -> Result<()> {
    ///     let first = runner.turns("chat-7", Page::oldest(1)).owner(user).await?;
    ///     runner.rewind("chat-7", &first[0].id).owner(user).await
    /// }
    /// ```
    pub fn rewind(&self, session: impl AsRef<str>, turn: impl AsRef<str>) -> Edit {
        let turn = turn.as_ref().trim().to_owned();
        self.edit(
            session.as_ref(),
            EditKind::Rewind {
                turn,
                keeps_it: true,
            },
        )
    }

    /// As [`rewind`](Runner::rewind), but removes that turn too: to run it again, or with another
    /// message.
    pub fn rewind_before(&self, session: impl AsRef<str>, turn: impl AsRef<str>) -> Edit {
        let turn = turn.as_ref().trim().to_owned();
        self.edit(
            session.as_ref(),
            EditKind::Rewind {
                turn,
                keeps_it: false,
            },
        )
    }

    /// Creates a session from a conversation that was held elsewhere. Each message of the person
    /// starts a turn.
    ///
    /// It fails with [`Error::Input`] if the session exists, or if a tool call lacks its result or
    /// a result its call.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// async fn bring_over(runner: &Runner) -> Result<()> {
    ///     let items = [Item::user("I am Ana."), Item::assistant("Hello, Ana.")];
    ///     runner.import("chat-7", items).owner("ana").await
    /// }
    /// ```
    pub fn import(&self, session: impl AsRef<str>, items: impl IntoIterator<Item = Item>) -> Edit {
        self.edit(session.as_ref(), EditKind::Import(Vec::from_iter(items)))
    }

    /// Deletes every session of `owner` in the runner's store, and counts them. That includes
    /// ChatKit's threads, and the attachments that were sent or only uploaded.
    ///
    /// A turn that is running on one of them cannot commit. A session whose first turn is still
    /// running does not exist yet, so stop taking the owner's messages first.
    ///
    /// # Errors
    /// If the store fails. Call it again to delete the rest.
    pub async fn delete_owner(&self, owner: impl AsRef<str>) -> Result<u64> {
        check_id("owner", owner.as_ref())?;
        let sessions = self.sessions().ok_or_else(needs_store)?;
        let mut query = List::first(PAGE);
        query.owner = Some(owner.as_ref().to_owned());
        let mut deleted = 0;
        loop {
            let page = with_store_timeout(sessions.store.list(&query)).await?;
            if page.is_empty() {
                return Ok(deleted);
            }
            for session in page {
                deleted += u64::from(with_store_timeout(sessions.store.delete(&session.id)).await?);
                sessions.forget(&session.id);
            }
        }
    }

    fn edit(&self, session: &str, kind: EditKind) -> Edit {
        Edit {
            sessions: self.sessions().cloned(),
            session: session.into(),
            owner: None,
            kind,
        }
    }
}

impl Edit {
    /// Who is asking. An imported session becomes theirs.
    pub fn owner(mut self, owner: impl AsRef<str>) -> Self {
        self.owner = Some(owner.as_ref().into());
        self
    }

    async fn make(self) -> Result<()> {
        check_id("session id", &self.session)?;
        if let Some(owner) = &self.owner {
            check_id("owner", owner)?;
        }
        let signals = Arc::<Signals>::default();
        let request = LeaseRequest {
            session: self.session,
            owner: self.owner,
            token: Uuid::new_v4(),
            wait: None,
            asked_at: Instant::now(),
            signals: signals.clone(),
        };
        let session = self.sessions.ok_or_else(needs_store)?.open(request).await?;
        let lease = session.lease();
        let written = async {
            let (changes, metadata) = with_store_timeout(self.kind.changes(lease)).await?;
            lease.write(changes, &metadata).await
        };
        let written = written.await;
        signals.caller_left();
        session.release().await;
        written
    }
}

impl EditKind {
    async fn changes(self, lease: &SessionLease) -> Result<(Vec<Change>, Metadata)> {
        let store = &*lease.store;
        let session = &lease.terms.session;
        match self {
            Self::Rewind { turn, keeps_it } => {
                let position = position_of_turn(store, session, &turn).await?;
                let after = if keeps_it { position } else { position - 1 };
                let (mut changes, mut metadata) = discard_unfinished_turn(store, session).await?;
                let (rewind, restored) = rewind_changes(store, session, after).await?;
                changes.extend(rewind);
                metadata.extend(restored);
                Ok((changes, metadata))
            }
            Self::Import(_) if lease.known.lock().await.stored.is_some() => Err(Error::Input(
                format!("nothing can be imported into {session:?}: it exists"),
            )),
            Self::Import(items) => Ok((import::as_turns(items)?, Metadata::new())),
        }
    }
}

/// For a [`Companion::begin`](crate::Companion::begin): the writes that leave only the first `turns`
/// of the history and the metadata as those had left it, and remove the events of any detached turn and a stop that it has not obeyed.
///
/// # Errors
/// If the store fails.
pub async fn rewind_changes(
    store: &dyn SessionStore,
    session: &str,
    turns: u32,
) -> Result<(Vec<Change>, Metadata)> {
    let mut changes = vec![remove_events(), withdraw_stop()];
    let mut metadata = Metadata::new();
    let later = Select::After {
        position: turns,
        limit: 1,
    };
    if !store.read(session, HISTORY, &later).await?.is_empty() {
        changes.extend([
            Change::Cut {
                log: HISTORY.into(),
                after: turns,
            },
            remove_draft(),
        ]);
        for details in details_after(store, session, turns)
            .await?
            .into_iter()
            .rev()
        {
            // Its id can then run afresh.
            changes.extend(details.given_id.map(Receipt::remove));
            metadata.extend(crate::metadata::decode(&details.replaced_metadata)?);
        }
        changes.extend(StoredCheckpoint::remove_after(store, session, turns).await?);
    }
    Ok((changes, metadata))
}

/// Those of the turns past `position`, oldest first.
async fn details_after(
    store: &dyn SessionStore,
    session: &str,
    mut position: u32,
) -> Result<Vec<TurnDetails>> {
    let mut details = Vec::new();
    loop {
        let select = Select::After {
            position,
            limit: PAGE,
        };
        let entries = store.read(session, HISTORY, &select).await?;
        let Some(last) = entries.last() else {
            return Ok(details);
        };
        position = last.position;
        for entry in entries {
            details.extend(ReadTurn::decode(entry)?.record.details);
        }
    }
}

impl IntoFuture for Edit {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(uninterruptible(self.make()))
    }
}

impl fmt::Debug for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Edit").field(&self.session).finish()
    }
}
