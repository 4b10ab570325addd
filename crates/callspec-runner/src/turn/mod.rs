//! A turn: its description here, and how it runs in the modules below.

mod closing;
mod deadline;
mod detach;
mod drive;
mod loading;
mod opening;
mod resume;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use callspec_core::turn::{TurnSetup, when_woken};
use callspec_core::{
    Agent, BoxFuture, Budget, Error, Event, Events, Item, Metadata, Reply, Result, RunConfig,
};
pub use detach::Detached;
use detach::Publishing;
pub(crate) use resume::Intent;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::companion::{Companion, Companions};
use crate::decision::Progress;
use crate::observer::Observers;
use crate::session::Sessions;
use crate::signals::{Signals, TurnHandle};

/// A turn that has not run. Awaiting it leases the session, runs the flow and commits once.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("It has two items.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let runner = Runner::agent(&agent("Clerk").build()?);
/// # callspec::block_on(async move {
/// let turn = runner.run("chat-7", "Explain my bill.").owner("ana").metadata("plan", "pro");
/// assert_eq!(turn.await?.output, "It has two items.");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
///
/// # Cancel safety
/// Dropping the future rolls the turn back, unless the commit has begun: that finishes on its own.
/// An [effect](callspec_core::Effect) that is running gets [time](crate::Runner::effect_grace) to
/// finish.
#[must_use = "a turn does nothing until it is awaited"]
pub struct Turn<T = String> {
    entrypoint: Entrypoint<T>,
    spec: Box<TurnSpec>,
    companions: Companions<T>,
    /// Set if the turn has an id, under which its output is kept.
    codec: Option<Codec<T>>,
}

/// What a turn runs.
pub(crate) enum Entrypoint<T> {
    Flow(Arc<dyn Fn(String) -> BoxFuture<'static, Result<T>> + Send + Sync>),
    Agent(Agent<T>),
}

impl<T> Clone for Entrypoint<T> {
    fn clone(&self) -> Self {
        match self {
            Entrypoint::Flow(flow) => Entrypoint::Flow(flow.clone()),
            Entrypoint::Agent(agent) => Entrypoint::Agent(agent.clone()),
        }
    }
}

struct Codec<T> {
    encode: fn(&T) -> Result<Box<RawValue>>,
    decode: fn(&RawValue) -> Result<T>,
}

struct TurnSpec {
    /// `None` in a runner that has no store.
    sessions: Option<Arc<Sessions>>,
    session: Arc<str>,
    message: Item,
    intent: Intent,
    owner: Option<Arc<str>>,
    metadata: Metadata,
    is_streamed: bool,
    /// Set if others can watch it.
    publishing: Option<Publishing>,
    options: TurnOptions,
    signals: Arc<Signals>,
}

/// What a runner can set for all its turns.
#[derive(Clone, Default)]
pub(crate) struct TurnOptions {
    pub(crate) timeout: Option<Duration>,
    pub(crate) wait: Option<Duration>,
    pub(crate) keeps_pause: bool,
    pub(crate) only_resumes: bool,
    /// Set for a turn that asks no model, and so leaves the effects for the next one to tell of.
    pub(crate) only_ends_pause: bool,
    pub(crate) unwatched_timeout: Option<Duration>,
    pub(crate) setup: TurnSetup,
    pub(crate) observers: Observers,
}

impl<T> Turn<T> {
    pub(crate) fn new(
        entrypoint: Entrypoint<T>,
        sessions: Option<Arc<Sessions>>,
        options: TurnOptions,
        session: Arc<str>,
        message: Item,
    ) -> Self {
        let spec = Box::new(TurnSpec {
            sessions,
            session,
            message,
            intent: Intent::Anonymous,
            owner: None,
            metadata: Metadata::new(),
            is_streamed: false,
            publishing: None,
            options,
            signals: Arc::default(),
        });
        Self {
            entrypoint,
            spec,
            companions: Companions(Vec::new()),
            codec: None,
        }
    }

    /// Names the turn within its session, which makes it safe to run again.
    ///
    /// Each finished model step, tool and [`step`](callspec_core::step) is journalled before the
    /// flow goes on. After an error or a crash the same id carries on from there, and after the
    /// commit it gives the stored reply. The same id with another message is an error.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # use callspec::testkit::{ScriptedEngine, Step};
    /// # let engine = ScriptedEngine::new([Step::text("Hello.")]);
    /// # let agent = move |name| agent(name).engine(engine.clone());
    /// # let runner = Runner::agent(&agent("Clerk").build()?);
    /// # callspec::block_on(async move {
    /// let first = runner.run("chat-7", "Hi").id("delivery-1").await?;
    /// // The model is not asked again.
    /// let second = runner.run("chat-7", "Hi").id("delivery-1").await?;
    /// assert_eq!(first.output, second.output);
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn id(self, id: impl Into<String>) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        // A resumed turn has its id already.
        if matches!(self.spec.intent, Intent::Resume(_)) {
            self
        } else {
            self.intending(Intent::Named(id.into()))
        }
    }

    /// For a turn with an [`id`](Turn::id) that is known to have begun. If a rewind has taken it
    /// away, the run fails with [`Error::NotResumable`] and does not start afresh.
    pub fn only_resume(mut self) -> Self {
        self.spec.options.only_resumes = true;
        self
    }

    /// For a front end's Retry: if the session's unfinished turn has this same message, this run
    /// carries that turn on. Otherwise it is a new turn. A turn that has an [`id`](Turn::id) does
    /// so anyway.
    pub fn retry(self) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        match self.spec.intent {
            Intent::Anonymous => self.intending(Intent::Retry),
            _ => self,
        }
    }

    /// Refuses the message with [`Error::SessionPaused`] while the session waits for a person. By
    /// default a new message ends the pause.
    pub fn keep_pause(mut self) -> Self {
        self.spec.options.keeps_pause = true;
        self
    }

    pub(crate) fn intending(mut self, intent: Intent) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        self.spec.intent = intent;
        self.codec = Some(Codec {
            encode: |output| to_raw_value(output).map_err(Error::other),
            decode: |json| serde_json::from_str(json.get()).map_err(Error::other),
        });
        self
    }

    /// For adapters: has `companion` write to logs of its own as part of this turn. A turn may have
    /// several, whose writes are applied in the order in which they were added.
    pub fn companion(mut self, companion: Arc<dyn Companion<T>>) -> Self {
        self.companions.0.push(companion);
        self
    }

    /// Who is speaking. A new session becomes theirs; on any other owner's the turn fails with
    /// [`Error::NotOwner`]. A session that began with no owner takes only turns that name none.
    pub fn owner(mut self, owner: impl AsRef<str>) -> Self {
        self.spec.owner = Some(owner.as_ref().into());
        self
    }

    /// Sets a field of the session's metadata, as part of this turn. `null` removes it.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.spec.metadata.insert(key.into(), value.into());
        self
    }

    /// Gives everything in the turn a value, found by its type with
    /// [`Scope::context`](callspec_core::Scope::context).
    pub fn context<C: Any + Send + Sync>(mut self, value: C) -> Self {
        self.spec.options.setup.add_context(value);
        self
    }

    /// Under `Runner::agent`, streams the agent's text. A flow chooses for each of its calls.
    pub fn stream(mut self) -> Self {
        self.spec.is_streamed = true;
        self
    }

    /// The most model requests in each call that the turn makes, unless the call sets its own; the
    /// default is 10. Agents that run inside tools are not affected.
    pub fn max_turns(mut self, requests: u32) -> Self {
        self.spec.options.setup.set_max_turns(requests);
        self
    }

    /// Rolls the turn back if its work takes longer than this, counted from when it holds the
    /// session. There is no limit by default.
    ///
    /// It holds when the store hangs too. A commit that is still under way a second after the limit
    /// goes on in the background, and the turn fails with [`Error::CommitUnknown`].
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.spec.options.timeout = Some(limit);
        self
    }

    /// Waits up to this long for a busy session, in place of failing at once. Turns of one runner
    /// go in order of arrival; among processes, the one that is next cannot be overtaken by another
    /// that waits.
    pub fn wait_in_line(mut self, limit: Duration) -> Self {
        self.spec.options.wait = Some(limit);
        self
    }

    /// Limits the whole turn.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.spec.options.setup.set_budget(budget);
        self
    }

    /// Overrides the runner's configuration, field by field.
    pub fn run_config(mut self, config: RunConfig) -> Self {
        self.spec.options.setup.add_config(config);
        self
    }

    /// Adds a handler for this turn's events. It runs where the event happens, so keep it quick.
    pub fn on_event(mut self, handler: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.spec.options.setup.add_handler(handler);
        self
    }

    /// A handle to stop the turn and read its usage.
    pub fn handle(&self) -> TurnHandle {
        TurnHandle(self.spec.signals.clone())
    }
}

impl<T: Send + 'static> Turn<T> {
    /// The same turn, [streamed](Turn::stream), as a stream of its events.
    pub fn events(mut self) -> Events<T> {
        let setup = std::mem::take(&mut self.spec.options.setup);
        setup.into_events(|setup| {
            self.spec.options.setup = setup;
            Box::pin(self.stream().drive())
        })
    }

    /// Runs the turn, for a caller that expects it may pause for a person.
    ///
    /// # Errors
    /// Whatever the turn fails with.
    pub async fn or_pause(self) -> Result<Progress<T>> {
        Progress::of(self.await)
    }

    /// Runs the turn and blocks until it ends. See [`block_on`](callspec_core::block_on).
    ///
    /// # Errors
    /// Whatever the turn fails with.
    pub fn blocking(self) -> Result<Reply<T>> {
        callspec_core::block_on(self)
    }
}

impl<T: Send + 'static> IntoFuture for Turn<T> {
    type Output = Result<Reply<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let is_streamed = self.spec.is_streamed;
        let turn = Box::pin(self.drive());
        if is_streamed {
            Box::pin(when_woken(turn))
        } else {
            turn
        }
    }
}

impl<T> fmt::Debug for Turn<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("session", &self.spec.session)
            .finish_non_exhaustive()
    }
}
