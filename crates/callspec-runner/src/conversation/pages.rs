//! Reading a session's turns, a page at a time.

use std::sync::Arc;
use std::time::SystemTime;

use callspec_core::store::{HISTORY, Select, SessionStore};
use callspec_core::{History, Result, Usage};

use super::position_of_turn;
use crate::session::ReadTurn;
use crate::{Lookup, Runner};

/// One committed turn. Of one that was imported, or stored by 0.1, only the items are known.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StoredTurn {
    /// Names it in a [`Page`] or a [rewind](Runner::rewind). It never recurs.
    pub id: String,
    /// Its place in the session, from 1.
    pub number: u32,
    /// The id that it was [given](crate::Turn::id), or got when it paused.
    pub given_id: Option<String>,
    /// When it ended.
    pub time: Option<SystemTime>,
    /// The agent that answered last.
    pub agent: Option<Arc<str>>,
    /// What its work used and [cost](Usage::cost), also before a pause.
    pub usage: Option<Usage>,
    /// What it added to the conversation.
    pub items: History,
}

/// Which of a session's [turns](Runner::turns) to read.
#[derive(Debug, Clone)]
#[must_use]
pub struct Page {
    limit: u32,
    is_newest_first: bool,
    after: Option<String>,
}

impl Page {
    /// At most `limit` turns, oldest first.
    pub fn oldest(limit: u32) -> Self {
        Self {
            limit,
            is_newest_first: false,
            after: None,
        }
    }

    /// At most `limit` turns, newest first.
    pub fn newest(limit: u32) -> Self {
        Self {
            is_newest_first: true,
            ..Self::oldest(limit)
        }
    }

    /// Goes on from the turn with this [id](StoredTurn::id): the last of the page before.
    pub fn after(mut self, turn: impl AsRef<str>) -> Self {
        self.after = Some(turn.as_ref().trim().to_owned());
        self
    }

    async fn read(self, store: &dyn SessionStore, session: &str) -> Result<Vec<StoredTurn>> {
        let mut cursor = None;
        if let Some(id) = &self.after {
            cursor = Some(position_of_turn(store, session, id).await?);
        }
        let limit = self.limit;
        let select = if self.is_newest_first {
            Select::Before {
                position: cursor.unwrap_or(u32::MAX),
                limit,
            }
        } else {
            Select::After {
                position: cursor.unwrap_or(0),
                limit,
            }
        };
        let entries = store.read(session, HISTORY, &select).await?;
        entries
            .into_iter()
            .map(|entry| Ok(ReadTurn::decode(entry)?.into()))
            .collect()
    }
}

impl From<ReadTurn> for StoredTurn {
    fn from(turn: ReadTurn) -> Self {
        let mut stored = Self {
            id: turn.key,
            number: turn.position,
            given_id: None,
            time: None,
            agent: turn.record.agent,
            usage: None,
            items: turn.record.items,
        };
        if let Some(details) = turn.record.details {
            stored.given_id = details.given_id;
            stored.time = Some(details.time);
            stored.agent = details.answered_by;
            stored.usage = Some(details.usage);
        }
        stored
    }
}

impl<T> Runner<T> {
    /// A page of the session's turns.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// use callspec::Page;
    ///
    /// async fn print_costs(runner: &Runner, user: &str) -> Result<()> {
    ///     for turn in runner.turns("chat-7", Page::newest(20)).owner(user).await? {
    ///         println!("{}: {:?}", turn.number, turn.usage.and_then(|usage| usage.cost()));
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn turns(&self, session: impl Into<String>, page: Page) -> Lookup<Vec<StoredTurn>> {
        self.lookup(session.into(), |store, session| {
            Box::pin(page.read(store, session))
        })
    }
}
