//! Code that takes part in every turn of a runner.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use callspec_core::store::{SessionStore, Uuid};
use callspec_core::turn::{TurnInfo, TurnSetup};
use callspec_core::{BoxFuture, History, Metadata};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::Decision;

/// How long a turn waits for its observers, at its start and again at its end.
const PATIENCE: Duration = Duration::from_millis(500);

/// Follows each turn that gets to hold its session, as a recorder does. It cannot fail a turn, and
/// delays it by at most half a second at either end. See [`Runner::observer`](crate::Runner::observer).
pub trait Observer: Send + Sync + 'static {
    /// The turn is about to start, and `setup` takes handlers and layers for it. The turn waits for
    /// the future.
    fn begin<'a>(&'a self, turn: TurnStart, setup: &mut TurnSetup) -> BoxFuture<'a, ()>;

    /// Waits for whatever is still being done about the turn with this [id](TurnInfo::id), which has
    /// ended. With `None`, about all that have ended or were dropped.
    fn flush(&self, turn: Option<Uuid>) -> BoxFuture<'_, ()> {
        let _ = turn;
        Box::pin(async {})
    }
}

/// What one run of a turn starts from.
#[derive(Clone)]
#[non_exhaustive]
pub struct TurnStart {
    /// Its id, session and message. The id is also the token of its lease.
    pub info: Arc<TurnInfo>,
    /// The id of the turn's first run: another than its own if it is resumed.
    pub first_run: Uuid,
    /// The runner's store.
    pub store: Arc<dyn SessionStore>,
    /// The session's [incarnation](callspec_core::store::Version::incarnation), if it exists yet.
    pub incarnation: Option<i64>,
    /// The conversation that its calls see.
    pub history: History,
    /// The session's metadata, with what the turn was given to set.
    pub metadata: Metadata,
    /// The agent that a handoff has left the session with.
    pub agent: Option<Arc<str>>,
    /// What it is resumed with.
    pub decisions: Vec<Decision>,
}

/// The observers of one runner.
#[derive(Clone, Default)]
pub(crate) struct Observers(Vec<Arc<dyn Observer>>);

impl Observers {
    pub(crate) fn add(&mut self, observer: impl Observer) {
        self.0.push(Arc::new(observer));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn begin(&self, turn: TurnStart, setup: &mut TurnSetup) {
        let begun = Vec::from_iter(self.0.iter().map(|it| it.begin(turn.clone(), setup)));
        let _ = timeout(PATIENCE, join_all(begun)).await;
    }

    pub(crate) async fn end(&self, turn: Uuid) {
        let _ = timeout(
            PATIENCE,
            join_all(self.0.iter().map(|it| it.flush(Some(turn)))),
        )
        .await;
    }

    pub(crate) async fn flush(&self) {
        join_all(self.0.iter().map(|it| it.flush(None))).await;
    }
}

impl fmt::Debug for TurnStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TurnStart").field(&self.info.id).finish()
    }
}
