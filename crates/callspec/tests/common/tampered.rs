//! A store with only the methods that every store must have.

use std::sync::Arc;
use std::time::Duration;

use callspec::BoxFuture;
use callspec::prelude::*;
use callspec::store::{Entry, Lease, List, Select, Session, Version, Write};

type Writer = dyn Fn(MemoryStore, Write) -> BoxFuture<'static, Result<Version>> + Send + Sync;

/// A memory store whose writes go through a function.
#[derive(Clone)]
pub(crate) struct Tampered(MemoryStore, Arc<Writer>, Option<Arc<Delay>>);

type Delay = dyn Fn() -> Duration + Send + Sync;

impl Tampered {
    pub(crate) fn new<F>(write: impl Fn(MemoryStore, Write) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Version>> + Send + 'static,
    {
        Self(
            MemoryStore::new(),
            Arc::new(move |store, asked| Box::pin(write(store, asked))),
            None,
        )
    }

    /// Has each read of a log take a while.
    pub(crate) fn slow_reads(self, delay: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self(self.0, self.1, Some(Arc::new(delay)))
    }
}

impl SessionStore for Tampered {
    fn write<'a>(&'a self, write: &'a Write) -> BoxFuture<'a, Result<Version>> {
        self.1(self.0.clone(), write.clone())
    }
    fn acquire<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<Option<Session>>> {
        self.0.acquire(lease)
    }
    fn renew<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        self.0.renew(lease)
    }
    fn release<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<()>> {
        self.0.release(lease)
    }
    fn session<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<Session>>> {
        self.0.session(id)
    }
    fn read<'a>(
        &'a self,
        id: &'a str,
        log: &'a str,
        select: &'a Select,
    ) -> BoxFuture<'a, Result<Vec<Entry>>> {
        Box::pin(async move {
            if let Some(delay) = &self.2 {
                tokio::time::sleep(delay()).await;
            }
            self.0.read(id, log, select).await
        })
    }
    fn logs<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        self.0.logs(id)
    }
    fn list<'a>(&'a self, query: &'a List) -> BoxFuture<'a, Result<Vec<Session>>> {
        self.0.list(query)
    }
    fn delete<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<bool>> {
        self.0.delete(id)
    }
    fn prune(&self, idle: Duration) -> BoxFuture<'_, Result<u64>> {
        self.0.prune(idle)
    }
}
