use crate::store::{Change, Session, SessionStore};
use crate::{BoxFuture, Error, Metadata, Result};

/// For adapters: keeps logs of its own in a session, in step with a turn. See [`Turn::companion`](crate::Turn::companion).
pub trait Companion<T>: Send + Sync + 'static {
    /// The turn holds its session, if that exists, and has not loaded its history. The changes and metadata fields
    /// that this gives are written at once, and stay whatever becomes of the turn. An error refuses the turn.
    fn begin<'a>(
        &'a self,
        store: &'a dyn SessionStore,
        session: Option<&'a Session>,
    ) -> BoxFuture<'a, Result<(Vec<Change>, Metadata)>>;

    /// The flow has ended, and all its events are out. The changes are written with the commit or the pause, or by
    /// themselves if the turn failed. Not called for a turn that is dropped.
    fn end(&self, result: Result<&T, &Error>) -> Vec<Change>;

    /// Those changes are stored.
    fn saved(&self) {}
}
