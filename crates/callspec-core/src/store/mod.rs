//! The contract between the runner and a store.
//!
//! A store knows nothing of messages. A session is an owner, metadata, a version and named logs of
//! opaque entries. Ids, owners, names, keys and data are any text, NUL included, and compare byte
//! by byte.

mod export;
mod moving;
mod record;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use export::SessionStoreExt;
pub use record::{ContextStart, TurnDetails, TurnRecord, parse_metadata};
pub use uuid::Uuid;

use crate::{BoxFuture, Error, Result};

/// The runner's log: one entry for each turn. Its entries never change; to edit, cut it and append
/// under new keys.
pub const HISTORY: &str = "history";

/// What the [metadata](Session::metadata) of a session contains while it may wait for a person.
pub const WAITING_MARK: &str = r#""$journal":true"#;

/// The most bytes in a session's id or owner, or in an entry's key.
pub const MAX_ID_BYTES: usize = 512;

/// Where sessions are kept. Each method is atomic, also between processes.
///
/// Failures of the store itself are [`StoreError`](crate::error::StoreError)s. `callspec-testkit`
/// has a conformance suite for everything said here.
#[diagnostic::on_unimplemented(
    note = "each method of a store returns `Box::pin(async move {{ .. }})`"
)]
pub trait SessionStore: Send + Sync + 'static {
    /// Takes the lease, or extends it if the token already holds it, and gives the session as it is
    /// then. Leasing an id does not create its session.
    ///
    /// Fails with [`Error::SessionBusy`] while another token's lease has not expired.
    fn acquire<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<Option<Session>>>;

    /// Extends the lease, even an expired one. Fails with [`Error::LeaseLost`] if the token is no
    /// longer its holder.
    fn renew<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>>;

    /// Gives the lease up, if the token is its holder.
    fn release<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>>;

    /// Applies all of `write` durably or none of it, creating the session if need be, and gives the
    /// new version. [`Write::admit`] has the rules for refusing.
    fn write<'a>(&'a self, write: &'a Write) -> BoxFuture<'a, Result<Version>>;

    /// As [`write`](SessionStore::write), but if it succeeds it may leave `write.changes` empty. A
    /// runner uses it, so that a store that keeps them in memory need not copy them. If it fails or
    /// is dropped, `write` must be unchanged.
    ///
    /// By default it calls `write`.
    fn write_taking<'a>(&'a self, write: &'a mut Write) -> BoxFuture<'a, Result<Version>> {
        self.write(write)
    }

    /// The session, if it exists.
    fn session<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<Session>>>;

    /// The version of each of these sessions, in order. A runner asks often, for all the sessions
    /// that have a detached turn or a watcher.
    ///
    /// By default it reads them one by one. A store that can should use one query.
    fn versions<'a>(&'a self, ids: &'a [String]) -> BoxFuture<'a, Result<Vec<Option<Version>>>> {
        Box::pin(async move {
            let mut versions = Vec::with_capacity(ids.len());
            for id in ids {
                versions.push(self.session(id).await?.map(|session| session.version));
            }
            Ok(versions)
        })
    }

    /// Entries of one log. A log or session that does not exist has none.
    fn read<'a>(
        &'a self,
        id: &'a str,
        log: &'a str,
        select: &'a Select,
    ) -> BoxFuture<'a, Result<Vec<Entry>>>;

    /// For each session in `starts`, in order: at most `limit` entries of its `log` that are past the
    /// position beside its id. The inspector and the recorder read all sessions with it.
    ///
    /// By default it reads them one by one. A store that can should use one query.
    fn read_each<'a>(
        &'a self,
        log: &'a str,
        starts: &'a [(String, u32)],
        limit: u32,
    ) -> BoxFuture<'a, Result<Vec<Vec<Entry>>>> {
        Box::pin(async move {
            let mut found = Vec::with_capacity(starts.len());
            for (id, position) in starts {
                let select = Select::After {
                    position: *position,
                    limit,
                };
                found.push(self.read(id, log, &select).await?);
            }
            Ok(found)
        })
    }

    /// The names of the session's logs that have entries, in any order.
    fn logs<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Vec<String>>>;

    /// A page of sessions, ordered by id.
    fn list<'a>(&'a self, query: &'a List) -> BoxFuture<'a, Result<Vec<Session>>>;

    /// As [`list`](SessionStore::list), for the sessions whose metadata contains [`WAITING_MARK`].
    ///
    /// By default it goes through all sessions. A store that can should keep an index.
    fn list_waiting<'a>(&'a self, query: &'a List) -> BoxFuture<'a, Result<Vec<Session>>> {
        const PAGE: u32 = 1000;
        Box::pin(async move {
            let mut found = Vec::new();
            let mut page = List {
                limit: PAGE,
                ..query.clone()
            };
            while found.len() < query.limit as usize {
                let sessions = self.list(&page).await?;
                let Some(last) = sessions.last() else {
                    break;
                };
                page.after = Some(last.id.clone());
                found.extend(
                    sessions
                        .into_iter()
                        .filter(|it| it.metadata.contains(WAITING_MARK)),
                );
            }
            found.truncate(query.limit as usize);
            Ok(found)
        })
    }

    /// Deletes the session, its logs and its lease, and says whether it existed.
    fn delete<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<bool>>;

    /// Deletes the sessions that have no live lease and were last written at least `idle` ago, and
    /// counts them.
    fn prune(&self, idle: Duration) -> BoxFuture<'_, Result<u64>>;
}

/// What `Runner::store` takes: a store, or one that is already shared.
pub trait IntoStore {
    /// The store, shared.
    fn into_store(self) -> Arc<dyn SessionStore>;
}

impl<S: SessionStore> IntoStore for S {
    fn into_store(self) -> Arc<dyn SessionStore> {
        Arc::new(self)
    }
}

impl IntoStore for Arc<dyn SessionStore> {
    fn into_store(self) -> Arc<dyn SessionStore> {
        self
    }
}

/// The right to run a turn on a session.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    /// The session's id.
    pub session: String,
    /// Names the holder, and fences its writes.
    pub token: Uuid,
    /// How long from now it lasts, by the store's clock.
    pub ttl: Duration,
}

/// A session without its logs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Session {
    /// Its id.
    pub id: String,
    /// Its owner, set when it was created.
    pub owner: Option<String>,
    /// Opaque to the store; empty until it is set. The runner keeps a JSON object here.
    pub metadata: String,
    /// Changes with every write.
    pub version: Version,
    /// When it was last written, apart from [clean-ups](Write::is_cleanup).
    pub updated_at: SystemTime,
}

impl Session {
    /// Whether this is only the marker that [`move_to`](SessionStoreExt::move_to) leaves behind.
    pub fn has_moved(&self) -> bool {
        self.metadata == moving::MARKER
    }

    /// Checks, as a turn does, that `owner` may use it.
    ///
    /// # Errors
    /// [`NotOwner`](crate::Error::NotOwner) or [`SessionMoved`](crate::Error::SessionMoved).
    pub fn check_access(&self, owner: Option<&str>) -> Result<()> {
        if self.owner.as_deref() != owner {
            return Err(crate::Error::NotOwner);
        }
        if self.has_moved() {
            return Err(crate::Error::SessionMoved);
        }
        Ok(())
    }
}

/// A state of a session. It does not recur, even if the session is deleted and created again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Version {
    /// Drawn at random when the session is created.
    pub incarnation: i64,
    /// The number of writes since.
    pub writes: i64,
}

impl Version {
    /// The version that a write leaves, given the one that it found.
    pub fn after(current: Option<Version>) -> Self {
        let first = || Version {
            incarnation: Uuid::new_v4().as_u64_pair().1.cast_signed(),
            writes: 1,
        };
        current.map_or_else(first, |current| Version {
            writes: current.writes + 1,
            ..current
        })
    }
}

/// One atomic change to a session.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Write {
    /// The session's id.
    pub session: String,
    /// The owner, used only if this write creates the session.
    pub owner: Option<String>,
    /// The token that must be the lease's holder, expired or not. With `None`, any lease is
    /// ignored.
    pub lease: Option<Uuid>,
    /// Whether to give that lease up in the same step.
    pub release: bool,
    /// The state that the session must be in.
    pub expect: Expect,
    /// New metadata, if any.
    pub metadata: Option<String>,
    /// Changes to logs, applied in order.
    pub changes: Vec<Change>,
}

impl Write {
    /// An unconditional write of `changes`.
    pub fn new(session: impl Into<String>, changes: Vec<Change>) -> Self {
        Self {
            session: session.into(),
            changes,
            ..Self::default()
        }
    }

    /// For stores: whether it only clears entries away, outside any turn. Such a write should leave
    /// [`updated_at`](Session::updated_at) as it is, so that it does not put off
    /// [`prune`](SessionStore::prune).
    pub fn is_cleanup(&self) -> bool {
        let removes = |change: &Change| !matches!(change, Change::Put { .. });
        self.lease.is_none()
            && self.metadata.is_none()
            && !self.changes.is_empty()
            && self.changes.iter().all(removes)
    }

    /// For stores: checks the write against the lease's `holder` and the `current` version, and
    /// gives the next.
    ///
    /// # Errors
    /// [`Error::LeaseLost`] for the wrong holder; else [`Error::Conflict`] for the wrong version.
    pub fn admit(&self, holder: Option<Uuid>, current: Option<Version>) -> Result<Version> {
        if self.lease.is_some() && self.lease != holder {
            return Err(Error::LeaseLost);
        }
        let as_expected = self.expect == Expect::Any || self.expect == current.into();
        as_expected
            .then(|| Version::after(current))
            .ok_or(Error::Conflict)
    }
}

/// The state that a [`Write`] demands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Expect {
    /// Any, or none.
    #[default]
    Any,
    /// The session does not exist.
    Absent,
    /// The session is at this version.
    Version(Version),
}

impl From<Option<Version>> for Expect {
    fn from(seen: Option<Version>) -> Self {
        seen.map_or(Expect::Absent, Expect::Version)
    }
}

/// A change to one log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// Replaces the data of the entry with this key where it stands, or else appends it, one past
    /// the log's highest position or at 1.
    Put {
        /// The log's name.
        log: String,
        /// The entry's key.
        key: String,
        /// The entry's data.
        data: String,
    },
    /// Removes the entry with this key, if there is one. The others keep their positions.
    Remove {
        /// The log's name.
        log: String,
        /// The entry's key.
        key: String,
    },
    /// Removes every entry past a position.
    Cut {
        /// The log's name.
        log: String,
        /// The last position to keep; 0 empties the log.
        after: u32,
    },
}

impl Change {
    /// The name of the log that it changes.
    pub fn log(&self) -> &str {
        let (Change::Put { log, .. } | Change::Remove { log, .. } | Change::Cut { log, .. }) = self;
        log
    }

    /// A [`Change::Put`].
    pub fn put(log: impl Into<String>, key: impl Into<String>, data: impl Into<String>) -> Self {
        Change::Put {
            log: log.into(),
            key: key.into(),
            data: data.into(),
        }
    }
}

/// An entry of a log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Its place in the log, from 1.
    pub position: u32,
    /// Unique within the log.
    pub key: String,
    /// Opaque to the store.
    pub data: String,
}

/// Which entries to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Select {
    /// The one with this key.
    Key(String),
    /// Those past a position, oldest first.
    After {
        /// The position; 0 for the start of the log.
        position: u32,
        /// The most entries.
        limit: u32,
    },
    /// Those before a position, newest first.
    Before {
        /// The position; `u32::MAX` for the end of the log.
        position: u32,
        /// The most entries.
        limit: u32,
    },
}

/// Which sessions to list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct List {
    /// Only those of this owner; with `None`, everyone's.
    pub owner: Option<String>,
    /// Only those whose id starts with this.
    pub prefix: String,
    /// Only those that come after this id in the chosen order: the last id of the page before.
    pub after: Option<String>,
    /// Whether to start from the highest id.
    pub descending: bool,
    /// The most sessions.
    pub limit: u32,
}

impl List {
    /// The first `limit` sessions of anyone.
    pub fn first(limit: u32) -> Self {
        Self {
            owner: None,
            prefix: String::new(),
            after: None,
            descending: false,
            limit,
        }
    }

    /// For stores: the ids that `prefix` and `after` allow, as bytes, from the first up to but not
    /// including the second. The range may be inverted, and is then empty.
    pub fn id_range(&self) -> (Vec<u8>, Vec<u8>) {
        // No text holds the byte 0xff, and nothing lies between an id and that id with a NUL added.
        let low = self.prefix.as_bytes().to_vec();
        let high = [self.prefix.as_bytes(), &[0xff]].concat();
        match self.after.as_deref().map(str::as_bytes) {
            Some(after) if self.descending => (low, high.min(after.to_vec())),
            Some(after) => (low.max([after, &[0]].concat()), high),
            None => (low, high),
        }
    }
}

/// Checks an id, owner or key before it is stored. `what` names it in the error.
///
/// # Errors
/// [`Error::Input`] if it is empty or longer than [`MAX_ID_BYTES`].
pub fn check_id(what: &str, id: &str) -> Result<()> {
    match id.len() {
        0 => Err(Error::Input(format!("the {what} is empty"))),
        1..=MAX_ID_BYTES => Ok(()),
        bytes => Err(Error::Input(format!(
            "the {what} is {bytes} bytes long; the limit is {MAX_ID_BYTES}"
        ))),
    }
}
