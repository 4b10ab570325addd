//! A session store in memory: for tests, and for programs that may forget when they exit.
//!
//! ```
//! use callspec_runner::Runner;
//! use callspec_store_memory::MemoryStore;
//!
//! let store = MemoryStore::bounded(64 << 20);
//! let runner = Runner::storeless_flow(|message| async { Ok(message) }).store(store);
//! assert_eq!(runner.run("session", "Hello").blocking()?.output, "Hello");
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod log;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use callspec_core::error::StoreError;
use callspec_core::store::{
    Change, Entry, Lease, List, Select, Session, SessionStore, Uuid, Version, WAITING_MARK, Write,
};
use callspec_core::{BoxFuture, Error, Result};
use callspec_util::lock;
use log::{Log, OVERHEAD_BYTES};
use tokio::time::Instant;

/// Sessions in this process's memory. Clones share them.
#[derive(Clone, Default)]
pub struct MemoryStore {
    state: Arc<Mutex<State>>,
    max_bytes: Option<usize>,
}

#[derive(Default)]
struct State {
    sessions: BTreeMap<Vec<u8>, StoredSession>,
    /// The ids of those whose metadata has the [`WAITING_MARK`].
    waiting: BTreeSet<Vec<u8>>,
    leases: HashMap<String, LeaseHolder>,
    bytes: usize,
}

struct StoredSession {
    session: Session,
    /// Boxed, since the map keeps room for eleven and most sessions have one.
    logs: BTreeMap<String, Box<Log>>,
}

struct LeaseHolder {
    token: Uuid,
    since: Instant,
    ttl: Duration,
}

impl MemoryStore {
    /// An empty store with no bound.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty store that refuses a write that would take it past about `max_bytes`. It never
    /// discards anything by itself: delete or prune to make room.
    pub fn bounded(max_bytes: usize) -> Self {
        Self {
            max_bytes: Some(max_bytes),
            ..Self::default()
        }
    }

    fn with<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut State) -> Result<T>,
    ) -> BoxFuture<'static, Result<T>> {
        Box::pin(ready(operation(&mut lock(&self.state))))
    }
}

impl SessionStore for MemoryStore {
    fn acquire<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<Option<Session>>> {
        self.with(|state| {
            let holder = state.leases.get(&lease.session);
            if holder.is_some_and(|holder| holder.token != lease.token && holder.is_live()) {
                return Err(Error::SessionBusy);
            }
            state
                .leases
                .insert(lease.session.clone(), LeaseHolder::of(lease));
            Ok(state.session(&lease.session).cloned())
        })
    }

    fn renew<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        self.with(|state| match state.leases.get_mut(&lease.session) {
            Some(holder) if holder.token == lease.token => {
                *holder = LeaseHolder::of(lease);
                Ok(())
            }
            _ => Err(Error::LeaseLost),
        })
    }

    fn release<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        self.with(|state| {
            if state.holder(&lease.session) == Some(lease.token) {
                state.leases.remove(&lease.session);
            }
            Ok(())
        })
    }

    fn write<'a>(&'a self, write: &'a Write) -> BoxFuture<'a, Result<Version>> {
        let mut write = write.clone();
        self.with(|state| state.write(&mut write, self.max_bytes))
    }

    fn write_taking<'a>(&'a self, write: &'a mut Write) -> BoxFuture<'a, Result<Version>> {
        self.with(|state| state.write(write, self.max_bytes))
    }

    fn session<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<Session>>> {
        self.with(|state| Ok(state.session(id).cloned()))
    }

    fn versions<'a>(&'a self, ids: &'a [String]) -> BoxFuture<'a, Result<Vec<Option<Version>>>> {
        self.with(|state| {
            Ok(ids
                .iter()
                .map(|id| Some(state.session(id)?.version))
                .collect())
        })
    }

    fn read<'a>(
        &'a self,
        id: &'a str,
        log: &'a str,
        select: &'a Select,
    ) -> BoxFuture<'a, Result<Vec<Entry>>> {
        let shared = self.with(|state| {
            let log = state
                .sessions
                .get(id.as_bytes())
                .and_then(|stored| stored.logs.get(log));
            Ok(log.map(|log| log.read(select)).unwrap_or_default())
        });
        Box::pin(async {
            let entries = shared.await?;
            Ok(entries.into_iter().map(Arc::unwrap_or_clone).collect())
        })
    }

    fn logs<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        self.with(|state| {
            let Some(stored) = state.sessions.get(id.as_bytes()) else {
                return Ok(Vec::new());
            };
            Ok(stored.logs.keys().cloned().collect())
        })
    }

    fn list<'a>(&'a self, query: &'a List) -> BoxFuture<'a, Result<Vec<Session>>> {
        self.with(|state| {
            let (low, high) = query.id_range();
            let in_range = state.sessions.range(low.clone()..high.max(low));
            Ok(page(in_range.map(|(_, stored)| &stored.session), query))
        })
    }

    fn list_waiting<'a>(&'a self, query: &'a List) -> BoxFuture<'a, Result<Vec<Session>>> {
        self.with(|state| {
            let (low, high) = query.id_range();
            let ids = state.waiting.range(low.clone()..high.max(low));
            Ok(page(
                ids.filter_map(|id| Some(&state.sessions.get(id)?.session)),
                query,
            ))
        })
    }

    fn delete<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<bool>> {
        self.with(|state| Ok(state.delete(id)))
    }

    fn prune(&self, idle: Duration) -> BoxFuture<'_, Result<u64>> {
        self.with(|state| {
            let sessions = state.sessions.values().map(|stored| &stored.session);
            let unleased = sessions.filter(|session| {
                !state
                    .leases
                    .get(&session.id)
                    .is_some_and(LeaseHolder::is_live)
            });
            let idle =
                unleased.filter(|session| session.updated_at.elapsed().unwrap_or_default() >= idle);
            let ids: Vec<_> = idle.map(|session| session.id.clone()).collect();
            let mut deleted = 0;
            for id in &ids {
                deleted += u64::from(state.delete(id));
            }
            Ok(deleted)
        })
    }
}

impl State {
    fn session(&self, id: &str) -> Option<&Session> {
        self.sessions
            .get(id.as_bytes())
            .map(|stored| &stored.session)
    }

    fn holder(&self, id: &str) -> Option<Uuid> {
        self.leases.get(id).map(|holder| holder.token)
    }

    fn write(&mut self, write: &mut Write, max_bytes: Option<usize>) -> Result<Version> {
        let id = &write.session;
        let current = self.session(id).map(|session| session.version);
        let version = write.admit(self.holder(id), current)?;
        let added = most_bytes_added(write, version.writes == 1);
        if let Some(limit) = max_bytes
            && added > 0
            && self.bytes + added > limit
        {
            return Err(StoreError::permanent(format!(
                "its {limit} bytes of memory are full: delete or prune sessions"
            )));
        }
        let updated_at = SystemTime::now();
        let stored = self
            .sessions
            .entry(id.as_bytes().to_vec())
            .or_insert_with(|| {
                let session = Session {
                    id: id.clone(),
                    owner: write.owner.clone(),
                    metadata: String::new(),
                    version,
                    updated_at,
                };
                let stored = StoredSession {
                    session,
                    logs: BTreeMap::new(),
                };
                self.bytes += stored.bytes();
                stored
            });
        self.bytes -= stored.bytes();
        stored.session.version = version;
        if !write.is_cleanup() {
            stored.session.updated_at = updated_at;
        }
        if let Some(metadata) = &write.metadata {
            stored.session.metadata.clone_from(metadata);
            if metadata.contains(WAITING_MARK) {
                self.waiting.insert(id.as_bytes().to_vec());
            } else {
                self.waiting.remove(id.as_bytes());
            }
        }
        for change in write.changes.drain(..) {
            stored
                .logs
                .entry(change.log().to_owned())
                .or_default()
                .apply(change);
        }
        stored.logs.retain(|_, log| log.bytes() > 0);
        self.bytes += stored.bytes();
        if write.release && write.lease.is_some() {
            self.leases.remove(id);
        }
        Ok(version)
    }

    fn delete(&mut self, id: &str) -> bool {
        self.leases.remove(id);
        self.waiting.remove(id.as_bytes());
        let Some(stored) = self.sessions.remove(id.as_bytes()) else {
            return false;
        };
        self.bytes -= stored.bytes();
        true
    }
}

fn page<'a>(in_range: impl DoubleEndedIterator<Item = &'a Session>, query: &List) -> Vec<Session> {
    let wanted = in_range.filter(|session| query.owner.is_none() || session.owner == query.owner);
    let limit = query.limit as usize;
    if query.descending {
        wanted.rev().take(limit).cloned().collect()
    } else {
        wanted.take(limit).cloned().collect()
    }
}

fn most_bytes_added(write: &Write, creates: bool) -> usize {
    let entries = write.changes.iter().map(|change| match change {
        Change::Put { key, data, .. } => log::entry_bytes(key, data),
        _ => 0,
    });
    let session = if creates {
        OVERHEAD_BYTES + 2 * write.session.len()
    } else {
        0
    };
    session + write.metadata.as_ref().map_or(0, String::len) + entries.sum::<usize>()
}

impl StoredSession {
    fn bytes(&self) -> usize {
        let Session { id, metadata, .. } = &self.session;
        OVERHEAD_BYTES
            + 2 * id.len()
            + metadata.len()
            + self.logs.values().map(|log| log.bytes()).sum::<usize>()
    }
}

impl LeaseHolder {
    fn of(lease: &Lease) -> Self {
        Self {
            token: lease.token,
            since: Instant::now(),
            ttl: lease.ttl,
        }
    }

    fn is_live(&self) -> bool {
        self.since.elapsed() < self.ttl
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryStore")
            .field("max_bytes", &self.max_bytes)
            .finish_non_exhaustive()
    }
}
