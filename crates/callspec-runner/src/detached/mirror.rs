//! Following a turn that runs in another process.

use std::sync::Arc;
use std::time::Duration;

use callspec_core::store::{Select, SessionStore};
use callspec_core::{Error, Result};
use callspec_util::lock;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::batch::{Batch, EVENTS, RunState};
use super::feed::{Feed, FeedState, Status, Subscription};
use super::hub::{Hub, Listing};
use super::inbox::{self, Content};
use super::log::EventLog;
use super::poller::Versions;
use crate::lease::check_access;
use crate::wait::with_store_timeout;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// The session's newest detached turn: from memory if this process has it, or else from the store.
pub(super) async fn subscribe(
    hub: &Arc<Hub>,
    session: &Arc<str>,
    owner: Option<&str>,
) -> Result<Subscription> {
    if let Some(feed) = hub.running_feed(session) {
        return feed.subscribe(owner);
    }
    let store = &*hub.store;
    check_access(
        with_store_timeout(store.session(session)).await?.as_ref(),
        owner,
    )?;
    // Many watchers may have come at once.
    if let Some(feed) = hub.running_feed(session) {
        return feed.subscribe(owner);
    }
    let state = FeedState::new(EventLog::default(), Status::Ended);
    let feed = Feed::new(owner.map(Arc::from), None, state);
    let mut reader = Reader::default();
    reader.catch_up(store, session, &feed).await?;
    if !feed.is_running() {
        return feed.subscribe(owner);
    }
    match hub.list_first(session.clone(), feed.clone()) {
        Ok(listing) => {
            let subscription = feed.subscribe(owner);
            tokio::spawn(Mirror { listing, reader }.run(hub.event_poller.subscribe(session)));
            subscription
        }
        Err(listed) => listed.subscribe(owner),
    }
}

/// Reads the batches that are new.
#[derive(Default)]
struct Reader {
    /// The newest, with its position and key.
    newest: Option<(u32, String, Batch)>,
}

impl Reader {
    /// Returns whether there were any.
    async fn catch_up(
        &mut self,
        store: &dyn SessionStore,
        session: &str,
        feed: &Feed,
    ) -> Result<bool> {
        let read_after = async |position| {
            let select = Select::After {
                position,
                limit: u32::MAX,
            };
            with_store_timeout(store.read(session, EVENTS, &select)).await
        };
        let mut entries = read_after(
            self.newest
                .as_ref()
                .map_or(0, |(position, ..)| position - 1),
        )
        .await?;
        match &self.newest {
            Some((_, key, _)) if entries.first().is_some_and(|first| first.key == *key) => {
                entries.remove(0);
            }
            // The log was written anew.
            Some((2.., ..)) => entries = read_after(0).await?,
            _ => {}
        }
        let has_news = !entries.is_empty();
        for entry in entries {
            let mut batch: Batch = Batch::decode(&entry)?;
            // The session was deleted, and its id taken by someone else.
            if batch.source.owner != feed.owner {
                return Err(Error::NotOwner);
            }
            batch.add_to(&mut lock(&feed.state).log);
            self.newest = Some((entry.position, entry.key, batch));
        }
        if let Some((_, _, batch)) = &self.newest {
            feed.update(|state| {
                state.status = match batch.state {
                    RunState::Ended => Status::Ended,
                    // Twice, since the writer's clock is not ours.
                    RunState::Running if batch.age() > batch.source.lease_ttl * 2 => Status::Lost,
                    RunState::Running => Status::Running,
                }
            });
        }
        Ok(has_news)
    }
}

struct Mirror {
    listing: Listing,
    reader: Reader,
}

impl Mirror {
    async fn run(mut self, mut versions: Versions) {
        let Listing { hub, session, feed } = &self.listing;
        let mut heard_at = Instant::now();
        if let Some((_, _, batch)) = &self.reader.newest {
            // No more than half, since the writer's clock is not ours.
            heard_at -= batch.age().min(batch.source.lease_ttl / 2);
        }
        let id = Uuid::new_v4();
        // The run that was told of our watchers, and when.
        let mut announced: Option<(Uuid, Instant)> = None;
        while feed.is_running() && !self.listing.withdraw_if_unwatched() {
            let Some((_, _, batch)) = &self.reader.newest else {
                return;
            };
            let ttl = batch.source.lease_ttl;
            if announced.is_none_or(|(run, at)| run != batch.source.run || at.elapsed() >= ttl) {
                announced = Some((batch.source.run, Instant::now()));
                let watching = Content::Watching {
                    by: id,
                    mark: Uuid::new_v4(),
                };
                tokio::spawn(announce(
                    hub.clone(),
                    session.clone(),
                    feed.owner.clone(),
                    watching,
                ));
            }
            let news = async {
                let _ = versions.changed().await;
                loop {
                    match self.reader.catch_up(&*hub.store, session, feed).await {
                        // That may have been the turn's last write.
                        Err(error) if error.is_retryable() => sleep(PAUSE_AFTER_ERROR).await,
                        read => break read,
                    }
                }
            };
            let news = async {
                tokio::select! {
                    news = news => news,
                    () = feed.left.notified() => Ok(false),
                }
            };
            match timeout_at(heard_at + ttl, news).await {
                Ok(Ok(true)) => heard_at = Instant::now(),
                // A store that fails for long enough makes the turn lost too.
                Ok(_) => {}
                Err(_) => return,
            }
        }
        if feed.is_running() {
            tokio::spawn(announce(
                hub.clone(),
                session.clone(),
                feed.owner.clone(),
                Content::Left { by: id },
            ));
        }
    }
}

/// While it knows of a watcher, a turn writes its events without delay, and is not stopped.
async fn announce(
    hub: Arc<Hub>,
    session: Arc<str>,
    owner: Option<Arc<str>>,
    content: Content,
) -> Result<()> {
    inbox::post(&*hub.store, &session, owner.as_deref(), content).await
}
