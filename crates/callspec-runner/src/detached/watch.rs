//! Watching a session's detached turn.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use callspec_core::{Event, Result};
use callspec_util::lock;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};

use super::feed::{Status, Subscription};
use super::hub::Hub;
use super::log::Unread;
use super::mirror;
use super::poller::Versions;
use crate::Runner;
use crate::runner::needs_store;

/// What a [`Watch`] yields.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Watched {
    /// An event of the turn.
    #[non_exhaustive]
    Event {
        /// Its sequence number, for [`Watch::after`]. It grows through all the session's turns.
        cursor: u64,
        /// What happened.
        event: Event,
    },
    /// Some events are no longer kept. Those that follow come next.
    #[non_exhaustive]
    Gap {
        /// That of the last one that is missing.
        cursor: u64,
        /// The turn from its start up to the cursor, to draw in place of what was shown: its
        /// events with the deltas joined, tools' details cut short, and at most 256 KiB. It is
        /// empty for a turn that is over, which the session's history has.
        transcript: Vec<Event>,
    },
    /// The turn's process has died, or cannot reach the store.
    Lost,
}

/// The events of a session's newest detached turn: those that were missed, and then the rest as
/// they happen. It is a [`Stream`], which ends when the turn ends, pauses or is lost.
///
/// ```
/// # use callspec::prelude::*;
/// use callspec::Watched;
///
/// async fn print_rest(runner: &Runner, user: &str, seen: u64) -> Result<()> {
///     let mut watch = runner.watch("chat-7").owner(user).after(seen);
///     while let Some(watched) = watch.next().await {
///         if let Watched::Event { cursor, event, .. } = watched? {
///             println!("{cursor}: {:?}", event.kind);
///         }
///     }
///     Ok(())
/// }
/// ```
#[must_use = "nothing is watched until it is read"]
pub struct Watch {
    /// Until it is first read.
    watcher: Option<Watcher>,
    stream: Option<BoxStream<'static, Result<Found>>>,
    unread: Unread,
}

/// What one look at the feed gives.
enum Found {
    Events(Unread),
    Notice(Watched),
}

struct Watcher {
    hub: Option<Arc<Hub>>,
    session: Arc<str>,
    owner: Option<Arc<str>>,
    /// 0 for the start of the turn.
    cursor: u64,
    /// That of the turn that it found first.
    turn_start: Option<u64>,
    follows: bool,
    subscription: Option<Subscription>,
    versions: Option<Versions>,
    /// The cursor at which the turn was said to be lost.
    lost_at: Option<u64>,
}

impl<T> Runner<T> {
    /// Watches the session's [detached](crate::Turn::detach) turn, from any process that shares the
    /// store. A slow watcher never slows the turn.
    pub fn watch(&self, session: impl AsRef<str>) -> Watch {
        Watch::new(
            self.sessions().map(|sessions| sessions.hub.clone()),
            session.as_ref().into(),
            None,
        )
    }
}

impl Watch {
    pub(super) fn new(hub: Option<Arc<Hub>>, session: Arc<str>, owner: Option<Arc<str>>) -> Self {
        let watcher = Watcher {
            hub,
            session,
            owner,
            cursor: 0,
            turn_start: None,
            follows: false,
            subscription: None,
            versions: None,
            lost_at: None,
        };
        Self {
            watcher: Some(watcher),
            stream: None,
            unread: Unread::default(),
        }
    }

    /// Who is asking. For anyone but the session's owner the only item is
    /// [`Error::NotOwner`](callspec_core::Error::NotOwner).
    pub fn owner(self, owner: impl AsRef<str>) -> Self {
        self.with(|watcher| watcher.owner = Some(owner.as_ref().into()))
    }

    /// Goes on after the last cursor that was seen. With 0 it starts with the turn.
    pub fn after(self, cursor: u64) -> Self {
        self.with(|watcher| watcher.cursor = cursor)
    }

    /// Never ends, and waits for the session's next detached turn, or the next run of this one.
    pub fn follow(self) -> Self {
        self.with(|watcher| watcher.follows = true)
    }

    /// The next item, or `None` at the end. Cancel safe.
    pub async fn next(&mut self) -> Option<Result<Watched>> {
        StreamExt::next(self).await
    }

    fn with(mut self, change: impl FnOnce(&mut Watcher)) -> Self {
        if let Some(watcher) = &mut self.watcher {
            change(watcher);
        }
        self
    }
}

impl Stream for Watch {
    type Item = Result<Watched>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(watcher) = self.watcher.take() {
            let items = stream::try_unfold(Box::new(watcher), |mut watcher| async move {
                Ok(watcher.next().await?.map(|found| (found, watcher)))
            });
            self.stream = Some(items.fuse().boxed());
        }
        loop {
            if let Some((cursor, event)) = self.unread.next() {
                return Poll::Ready(Some(Ok(Watched::Event { cursor, event })));
            }
            let Some(stream) = &mut self.stream else {
                return Poll::Ready(None);
            };
            match ready!(stream.poll_next_unpin(cx)?) {
                Some(Found::Events(unread)) => self.unread = unread,
                Some(Found::Notice(notice)) => return Poll::Ready(Some(Ok(notice))),
                None => return Poll::Ready(None),
            }
        }
    }
}

impl Watcher {
    async fn next(&mut self) -> Result<Option<Found>> {
        loop {
            let Some(Subscription(feed)) = &self.subscription else {
                Box::pin(self.subscribe()).await?;
                continue;
            };
            // Before the look, so that nothing can come unnoticed in between.
            let changed = feed.changed.notified();
            let status = {
                let mut state = lock(&feed.state);
                if self.cursor < state.log.turn_start {
                    state.log.unpack_earlier_end();
                }
                let log = &state.log;
                let turn_start = *self.turn_start.get_or_insert(log.turn_start);
                // Another turn has begun since this watch did.
                if !self.follows && log.turn_start > turn_start && self.cursor >= log.turn_start {
                    return Ok(None);
                }
                if self.cursor < log.dropped {
                    self.cursor = log.dropped;
                    let transcript = log.transcript.iter().cloned().collect();
                    return Ok(Some(Found::Notice(Watched::Gap {
                        cursor: self.cursor,
                        transcript,
                    })));
                }
                if let Some(unread) = log.next_after(self.cursor) {
                    self.cursor = unread.last_cursor();
                    return Ok(Some(Found::Events(unread)));
                }
                state.is_awaited = true;
                state.status
            };
            match status {
                Status::Running => changed.await,
                Status::Lost if self.lost_at.replace(self.cursor) != Some(self.cursor) => {
                    return Ok(Some(Found::Notice(Watched::Lost)));
                }
                _ if self.follows => {
                    drop(changed);
                    self.subscription = None;
                }
                _ => return Ok(None),
            }
        }
    }

    async fn subscribe(&mut self) -> Result<()> {
        let hub = self.hub.as_ref().ok_or_else(needs_store)?;
        match &mut self.versions {
            Some(versions) => drop(versions.changed().await),
            None if self.follows => self.versions = Some(hub.event_poller.subscribe(&self.session)),
            None => {}
        }
        let subscription = mirror::subscribe(hub, &self.session, self.owner.as_deref()).await?;
        if self.cursor == 0 {
            self.cursor = lock(&subscription.0.state).log.turn_start;
        }
        self.subscription = Some(subscription);
        Ok(())
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
