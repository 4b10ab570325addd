//! The runner: what all turns of one flow or agent share.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use callspec_context::Compaction;
use callspec_core::store::{IntoStore, SessionStore};
use callspec_core::{Agent, BoxFuture, Budget, Error, Event, Item, Result, RunConfig};

use crate::decision::Decision;
use crate::observer::Observer;
use crate::session::{SessionOptions, Sessions};
use crate::turn::{Entrypoint, Intent, Turn, TurnOptions};

const TIME_TO_FLUSH_OBSERVERS: Duration = Duration::from_secs(1);
const MIN_LEASE_TTL: Duration = Duration::from_millis(30);
const MAX_LEASE_TTL: Duration = Duration::from_secs(24 * 3600);
const MAX_EFFECT_GRACE: Duration = Duration::from_secs(24 * 3600);
const MAX_JOURNAL_TTL: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Runs a flow or an agent one turn at a time, each turn a transaction on its session. Cheap to
/// clone.
///
/// With the facade's prelude, make one with `Runner::flow` or `Runner::agent`, which start on the
/// memory store.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("Hello.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// # callspec::block_on(async move {
/// let runner = Runner::agent(&clerk).store(MemoryStore::new()).max_turns(20);
/// assert_eq!(runner.run("chat-7", "Hi").await?.output, "Hello.");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[must_use]
pub struct Runner<T = String> {
    entrypoint: Entrypoint<T>,
    shared: Arc<Shared>,
}

#[derive(Clone)]
struct Shared {
    sessions: Option<Arc<Sessions>>,
    session_options: SessionOptions,
    defaults: TurnOptions,
}

impl Default for Shared {
    fn default() -> Self {
        let mut defaults = TurnOptions::default();
        defaults.setup.set_default_compaction(Compaction::new());
        Self {
            sessions: None,
            session_options: SessionOptions::default(),
            defaults,
        }
    }
}

impl<T> Runner<T> {
    /// A runner for a flow, which is given each message. It remembers nothing until it has a
    /// [`store`](Runner::store).
    pub fn storeless_flow<F>(flow: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
    {
        let flow =
            Arc::new(move |message| Box::pin(flow(message).into_future()) as BoxFuture<'static, _>);
        Self {
            entrypoint: Entrypoint::Flow(flow),
            shared: Arc::default(),
        }
    }

    /// A runner that starts each session with `agent`; whoever holds the conversation at the end of
    /// a turn answers the next. It remembers nothing until it has a [`store`](Runner::store).
    pub fn storeless_agent(agent: &Agent<T>) -> Self {
        Self {
            entrypoint: Entrypoint::Agent(agent.clone()),
            shared: Arc::default(),
        }
    }

    /// Keeps sessions in `store`.
    pub fn store(mut self, store: impl IntoStore) -> Self {
        let shared = Arc::make_mut(&mut self.shared);
        shared.sessions = Some(Sessions::new(store.into_store(), shared.session_options));
        self
    }

    /// Sends the model at most this many earlier turns, and never pays for a summary. By default
    /// it is sent the whole conversation, or a summary of the older part.
    ///
    /// The window moves a quarter of its size at a time, and the store keeps everything.
    pub fn history_window(self, turns: u32) -> Self {
        self.with_session_options(|options| options.window = Some(turns))
    }

    /// How long a session stays locked after its holder has died; the default is 15 s, and the
    /// range 30 ms to a day. A turn that nobody polls for four times as long is given up.
    pub fn lease_ttl(self, ttl: Duration) -> Self {
        self.with_session_options(|options| {
            options.lease_ttl = ttl.clamp(MIN_LEASE_TTL, MAX_LEASE_TTL)
        })
    }

    /// How long an unfinished turn can be resumed after its last run; the default is 30 days.
    pub fn journal_ttl(self, ttl: Duration) -> Self {
        self.with_session_options(|options| options.journal_ttl = ttl.min(MAX_JOURNAL_TTL))
    }

    /// How long an [effect](callspec_core::Effect) may go on in the background after it has lost
    /// its turn or call. Then it is cancelled, and its outcome counts as unknown. The default is 10
    /// s, and the most a day.
    pub fn effect_grace(self, grace: Duration) -> Self {
        self.with_session_options(|options| options.effect_grace = grace.min(MAX_EFFECT_GRACE))
    }

    /// Has all turns [keep a pause](Turn::keep_pause).
    pub fn keep_pause(mut self) -> Self {
        self.defaults().keeps_pause = true;
        self
    }

    /// Stops a [detached](Turn::detach) turn that nobody has watched for this long; the default is
    /// an hour.
    pub fn unwatched_timeout(mut self, limit: Duration) -> Self {
        self.defaults().unwatched_timeout = Some(limit);
        self
    }

    /// How much memory recent sessions may take; the default is 64 MiB.
    pub fn cache_bytes(self, bytes: usize) -> Self {
        self.with_session_options(|options| options.cache_bytes = bytes)
    }

    /// The default of [`Turn::timeout`].
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.defaults().timeout = Some(limit);
        self
    }

    /// The default of [`Turn::wait_in_line`].
    pub fn wait_in_line(mut self, limit: Duration) -> Self {
        self.defaults().wait = Some(limit);
        self
    }

    /// The default of [`Turn::budget`].
    pub fn budget(mut self, budget: Budget) -> Self {
        self.defaults().setup.set_budget(budget);
        self
    }

    /// The default of [`Turn::max_turns`].
    pub fn max_turns(mut self, requests: u32) -> Self {
        self.defaults().setup.set_max_turns(requests);
        self
    }

    /// Gives every turn a value, as [`Turn::context`] does.
    pub fn context<C: Any + Send + Sync>(mut self, value: C) -> Self {
        self.defaults().setup.add_context(value);
        self
    }

    /// Adds to the configuration that each turn's and call's own is merged over.
    pub fn run_config(mut self, config: RunConfig) -> Self {
        self.defaults().setup.add_config(config);
        self
    }

    /// Adds a handler for the events of every turn. It runs where the event happens, so keep it
    /// quick.
    pub fn on_event(mut self, handler: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.defaults().setup.add_handler(handler);
        self
    }

    /// Has `observer`, such as a recorder, follow every turn. It needs a [`store`](Runner::store).
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.defaults().observers.add(observer);
        self
    }

    /// Describes a turn: `message` arrives in the session with this id. Nothing runs until it is
    /// awaited.
    pub fn run(&self, session: impl AsRef<str>, message: impl Into<Item>) -> Turn<T> {
        Turn::new(
            self.entrypoint.clone(),
            self.shared.sessions.clone(),
            self.shared.defaults.clone(),
            session.as_ref().into(),
            message.into(),
        )
    }

    /// Describes the next run of the session's unfinished turn, with the person's `decisions` on
    /// any of what it waits for. Give it the owner and context that the turn had.
    ///
    /// It fails with [`Error::NotResumable`](callspec_core::Error::NotResumable) if there is no
    /// such turn, and with [`Error::BadDecision`](callspec_core::Error::BadDecision) for a decision
    /// that does not fit. If the run fails, the same decisions can be given again to carry on.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// async fn approve_all(runner: &Runner, session: &str) -> Result<Progress> {
    ///     let pause = runner.paused(session).await?;
    ///     let waiting = pause.map(|pause| pause.waiting).unwrap_or_default();
    ///     let decisions = waiting.iter().map(|pending| Decision::approve(&pending.id));
    ///     runner.resume(session, decisions).or_pause().await
    /// }
    /// ```
    pub fn resume(
        &self,
        session: impl AsRef<str>,
        decisions: impl IntoIterator<Item = Decision>,
    ) -> Turn<T>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
    {
        self.run(session, "")
            .intending(Intent::Resume(decisions.into_iter().collect()))
    }

    /// Describes a turn that does nothing but end the session's pause, as a new message would. The
    /// history keeps the paused turn's message and its finished tools.
    pub fn end_pause(&self, session: impl AsRef<str>) -> Turn<()> {
        let idle = Runner::storeless_flow(|_| async { Ok(()) });
        let sessions = self.shared.sessions.clone();
        let message = Item::user("End the pause.");
        let options = TurnOptions {
            only_ends_pause: true,
            ..TurnOptions::default()
        };
        Turn::new(
            idle.entrypoint,
            sessions,
            options,
            session.as_ref().into(),
            message,
        )
    }

    /// Waits until turns that have ended or were dropped have finished their effects and commits,
    /// and released their sessions. A program that exits without this may cut an effect short, and
    /// leave a session locked until its lease expires.
    pub async fn flush(&self) {
        if let Some(sessions) = &self.shared.sessions {
            sessions.queues.drain_abandoned().await;
        }
        self.shared.defaults.observers.flush().await;
    }

    /// Takes no more turns, gives those that are running `grace` to finish,
    /// [stops](crate::TurnHandle::stop) the rest, and waits until their sessions are free. That
    /// takes at most the [`effect_grace`](Runner::effect_grace) and six seconds more.
    ///
    /// It applies to every clone of this runner. Their turns then fail with
    /// [`Error::ShuttingDown`].
    pub async fn shutdown(&self, grace: Duration) {
        if let Some(sessions) = &self.shared.sessions {
            sessions.shut_down(grace).await;
        }
        let _ = tokio::time::timeout(
            TIME_TO_FLUSH_OBSERVERS,
            self.shared.defaults.observers.flush(),
        )
        .await;
    }

    /// Whether [`shutdown`](Runner::shutdown) has been called, as for a readiness check.
    pub fn is_shutting_down(&self) -> bool {
        self.sessions()
            .is_some_and(|sessions| sessions.queues.check_open().is_err())
    }

    /// The store, to list, delete, prune or export sessions.
    pub fn session_store(&self) -> Option<&Arc<dyn SessionStore>> {
        self.shared
            .sessions
            .as_ref()
            .map(|sessions| &sessions.store)
    }

    pub(crate) fn sessions(&self) -> Option<&Arc<Sessions>> {
        self.shared.sessions.as_ref()
    }

    fn defaults(&mut self) -> &mut TurnOptions {
        &mut Arc::make_mut(&mut self.shared).defaults
    }

    fn with_session_options(mut self, change: impl FnOnce(&mut SessionOptions)) -> Self {
        change(&mut Arc::make_mut(&mut self.shared).session_options);
        match self.session_store().cloned() {
            Some(store) => self.store(store),
            None => self,
        }
    }
}

pub(crate) fn needs_store() -> Error {
    Error::Config("this needs a runner with a store: give it one with `.store(..)`".into())
}

impl<T> Clone for Runner<T> {
    fn clone(&self) -> Self {
        Self {
            entrypoint: self.entrypoint.clone(),
            shared: self.shared.clone(),
        }
    }
}

impl<T> fmt::Debug for Runner<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("sessions", &self.shared.session_options)
            .finish_non_exhaustive()
    }
}
