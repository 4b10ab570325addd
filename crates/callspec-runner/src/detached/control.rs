//! Steering and stopping a session's detached turn.

use std::fmt;
use std::sync::Arc;

use callspec_core::turn::Steering;
use callspec_core::{BoxFuture, Error, EventKind, Item, Result, Role};
use callspec_util::lock;
use uuid::Uuid;

use super::batch::Batch;
use super::hub::Hub;
use super::inbox::{self, Content};
use super::mirror;
use super::watch::{Watch, Watched};
use crate::runner::needs_store;
use crate::{Lookup, Runner};

type Action<T> = Box<dyn FnOnce(Address) -> BoxFuture<'static, Result<T>> + Send + Sync>;

/// A word to a session's detached turn that has not been sent. It fails with [`Error::NotOwner`]
/// unless it names the session's owner.
#[must_use = "nothing is sent until it is awaited"]
pub struct Control<T> {
    hub: Option<Arc<Hub>>,
    session: Arc<str>,
    owner: Option<Arc<str>>,
    send: Action<T>,
}

struct Address {
    hub: Arc<Hub>,
    session: Arc<str>,
    owner: Option<Arc<str>>,
}

impl<T> Runner<T> {
    /// Gives the session's [detached](crate::Turn::detach) turn one more message, from any process.
    /// It passes the input guardrails, is in the model's next request, and is committed with the
    /// turn.
    ///
    /// It returns an id as soon as the message is stored. A [`Steered`](EventKind::Steered) or
    /// [`SteeringMissed`](EventKind::SteeringMissed) event with that id follows. If no turn is
    /// running, it fails with [`Error::NotRunning`].
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// async fn say(runner: &Runner, user: &str, text: &str) -> Result<()> {
    ///     match runner.steer("chat-7", text).owner(user).await {
    ///         Err(Error::NotRunning) => runner.run("chat-7", text).owner(user).detach().await.map(drop),
    ///         steered => steered.map(drop),
    ///     }
    /// }
    /// ```
    pub fn steer(&self, session: impl AsRef<str>, message: impl Into<Item>) -> Control<String> {
        let message = message.into();
        self.control(
            session.as_ref(),
            Box::new(|address| Box::pin(address.steer(message))),
        )
    }

    /// [Stops](crate::TurnHandle::stop) the session's detached turn from any process, and waits
    /// until it has ended. Returns whether one was running.
    pub fn stop(&self, session: impl AsRef<str>) -> Control<bool> {
        self.control(
            session.as_ref(),
            Box::new(|address| Box::pin(address.stop())),
        )
    }

    /// Whether the session has a detached turn that was heard of within its lease's time.
    pub fn is_running(&self, session: impl Into<String>) -> Lookup<bool> {
        self.lookup(session.into(), |store, session| {
            Box::pin(async move {
                Ok(Batch::newest(store, session)
                    .await?
                    .is_some_and(|it| it.is_alive()))
            })
        })
    }

    /// Whether the session has a detached turn that is running, and that someone watches in any
    /// process. A turn counts as watched in its first second.
    pub fn is_watched(&self, session: impl Into<String>) -> Lookup<bool> {
        self.lookup(session.into(), |store, session| {
            Box::pin(async move {
                Ok(Batch::newest(store, session).await?.is_some_and(|batch| {
                    let is_recent = batch.age() < batch.source.lease_ttl / 2;
                    batch.is_alive() && is_recent && !batch.is_unwatched
                }))
            })
        })
    }

    fn control<U>(&self, session: &str, send: Action<U>) -> Control<U> {
        Control {
            hub: self.sessions().map(|sessions| sessions.hub.clone()),
            session: session.into(),
            owner: None,
            send,
        }
    }
}

impl Address {
    async fn steer(self, message: Item) -> Result<String> {
        if message.is_blank() || message.role != Role::User {
            return Err(Error::Input(
                "the message is empty, or is not a person's".into(),
            ));
        }
        let id = Uuid::new_v4().to_string();
        self.post(Content::Steer(Steering {
            is_handed_on: false,
            id: id.clone(),
            message,
        }))
        .await?;
        Ok(id)
    }

    async fn stop(self) -> Result<bool> {
        let feed = mirror::subscribe(&self.hub, &self.session, self.owner.as_deref()).await?;
        let seen = lock(&feed.0.state).log.newest;
        match &feed.0.handle {
            _ if !feed.0.is_running() => return Ok(false),
            Some(handle) => handle.stop(),
            None => match self.post(Content::Stop).await {
                Err(Error::NotRunning) => return Ok(false),
                posted => posted?,
            },
        }
        let mut watch = Watch::new(Some(self.hub), self.session, self.owner).after(seen);
        while let Some(watched) = watch.next().await {
            if matches!(watched?, Watched::Event { event, .. } if matches!(event.kind, EventKind::TurnEnded { .. }))
            {
                break;
            }
        }
        Ok(true)
    }

    async fn post(&self, content: Content) -> Result<()> {
        inbox::post(
            &*self.hub.store,
            &self.session,
            self.owner.as_deref(),
            content,
        )
        .await
    }
}

impl<T> Control<T> {
    /// Who is asking.
    pub fn owner(mut self, owner: impl AsRef<str>) -> Self {
        self.owner = Some(owner.as_ref().into());
        self
    }
}

impl<T: 'static> IntoFuture for Control<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            hub,
            session,
            owner,
            send,
        } = self;
        match hub {
            Some(hub) => send(Address {
                hub,
                session,
                owner,
            }),
            None => Box::pin(async { Err(needs_store()) }),
        }
    }
}

impl<T> fmt::Debug for Control<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Control").field(&self.session).finish()
    }
}
