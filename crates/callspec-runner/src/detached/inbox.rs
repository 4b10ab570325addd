//! What others have to say to a session's running turn.

use std::time::Duration;

use callspec_core::error::StoreError;
use callspec_core::store::{Change, Expect, Select, SessionStore, SessionStoreExt, Write};
use callspec_core::turn::Steering;
use callspec_core::{Error, Result};
use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use uuid::Uuid;

use super::batch::Batch;
use crate::lease::check_access;
use crate::wait::with_store_timeout;

const INBOX: &str = "inbox";
const FORMAT: u32 = 1;
const MAX_LETTERS: u32 = 100;
const MAX_ATTEMPTS: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub(super) struct Letter {
    format: u32,
    /// The turn that was running.
    pub(super) turn: Uuid,
    pub(super) content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    Steer(Steering),
    Stop,
    /// Another process has a watcher. The mark differs each time that it says so.
    Watching {
        by: Uuid,
        mark: Uuid,
    },
    /// That process has none any more. This is not stored, but takes its letter away.
    Left {
        by: Uuid,
    },
}

impl Content {
    fn key(&self) -> String {
        match self {
            Self::Steer(steering) => steering.id.clone(),
            Self::Stop => "stop".into(),
            Self::Watching { by, .. } | Self::Left { by } => format!("watching {by}"),
        }
    }
}

/// Leaves `content` for the session's turn, or fails with [`Error::NotRunning`].
pub(super) async fn post(
    store: &dyn SessionStore,
    session: &str,
    owner: Option<&str>,
    content: Content,
) -> Result<()> {
    for _ in 0..MAX_ATTEMPTS {
        match with_store_timeout(try_post(store, session, owner, &content)).await {
            Err(Error::Conflict) => sleep(LONGEST_PAUSE.mul_f64(fastrand::f64())).await,
            posted => return posted,
        }
    }
    Err(Error::Conflict)
}

async fn try_post(
    store: &dyn SessionStore,
    id: &str,
    owner: Option<&str>,
    content: &Content,
) -> Result<()> {
    if matches!(content, Content::Steer(_)) {
        let beyond = Select::After {
            position: MAX_LETTERS - 1,
            limit: 1,
        };
        if !store.read(id, INBOX, &beyond).await?.is_empty() {
            check_access(store.session(id).await?.as_ref(), owner)?;
            return Err(Error::Input(format!(
                "a turn takes at most {MAX_LETTERS} steering messages"
            )));
        }
    }
    let session = store.session(id).await?.ok_or(Error::NotRunning)?;
    check_access(Some(&session), owner)?;

    let newest = Batch::newest(store, id)
        .await?
        .filter(Batch::is_alive)
        .ok_or(Error::NotRunning)?;
    let letter = Letter {
        format: FORMAT,
        turn: newest.source.turn,
        content: content.clone(),
    };
    let put = match content {
        Content::Left { .. } => Change::Remove {
            log: INBOX.into(),
            key: content.key(),
        },
        _ => Change::put(INBOX, content.key(), serde_json::to_string(&letter)?),
    };
    let write = Write {
        expect: Expect::Version(session.version),
        ..Write::new(id, vec![put])
    };
    store.write(&write).await.map(drop)
}

pub(super) async fn read(store: &dyn SessionStore, session: &str) -> Result<Vec<Letter>> {
    let entries = with_store_timeout(store.read_all(session, INBOX)).await?;
    let decode = |data| {
        read_versioned(data, FORMAT, |letter: &Letter| letter.format)
            .map_err(|why| StoreError::permanent(format!("a turn's inbox cannot be read: {why}")))
    };
    entries.iter().map(|entry| decode(&entry.data)).collect()
}

/// Takes back a stop that was left for a run which died before it could obey.
pub(crate) fn withdraw_stop() -> Change {
    Change::Remove {
        log: INBOX.into(),
        key: Content::Stop.key(),
    }
}

pub(super) fn clear() -> Change {
    Change::Cut {
        log: INBOX.into(),
        after: 0,
    }
}
