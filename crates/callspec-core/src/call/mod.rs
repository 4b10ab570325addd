//! A call to an agent: its description here, and how it runs in the modules below.

mod answer;
mod attachments;
mod compaction;
mod converse;
mod ending;
mod guardrails;
mod hooks;
mod invoke;
mod layers;
mod mend;
mod model;
mod prompt;
mod round;
mod run;
mod run_tool;
mod steering;
mod tool_call;
mod tools;
mod watchers;
mod wrap_up;

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::FutureExt;

use crate::agent::{Blueprint, Typed};
use crate::observe::Queue;
use crate::scope::Values;
use crate::{Agent, BoxFuture, Budget, Error, Events, History, Item, Reply, Result, RunConfig};

/// A call to an agent that has not run. Awaiting it is the one trigger, and modifiers go in any
/// order.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([
/// #     Step::text("Red."),
/// #     Step::text("Blue."),
/// # ]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// # callspec::block_on(async move {
/// let call = clerk.call("Name a colour.").isolated().max_turns(3);
/// assert_eq!(call.clone().await?, "Red.");
/// assert_eq!(call.await?, "Blue.");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<T = String> {
    spec: Spec,
    output: PhantomData<fn() -> T>,
}

#[derive(Clone)]
struct Spec {
    /// The agent whose roster holds the team.
    team: Arc<Blueprint>,
    /// The member who answers first, if not that one.
    first_agent: Option<Arc<str>>,
    prompt: Item,
    brings_attachments: bool,
    is_streamed: bool,
    is_silent: bool,
    is_isolated: bool,
    is_snapshot: bool,
    max_turns: Option<u32>,
    budget: Option<Box<Budget>>,
    context: Values,
    history: Option<History>,
    config: Option<Box<RunConfig>>,
}

impl<T> Agent<T> {
    /// Describes a call. Nothing runs until it is awaited.
    pub fn call(&self, prompt: impl Into<Item>) -> Call<T> {
        let spec = Spec {
            team: self.blueprint.clone(),
            first_agent: None,
            prompt: prompt.into(),
            brings_attachments: false,
            is_streamed: false,
            is_silent: false,
            is_isolated: false,
            is_snapshot: false,
            max_turns: None,
            budget: None,
            context: Values::default(),
            history: None,
            config: None,
        };
        Call {
            spec,
            output: PhantomData,
        }
    }
}

impl<T> Call<T> {
    /// Adds the attachments of the turn's message to the prompt, if there are any.
    ///
    /// A flow is given its message as text. A call with just that text gets the attachments by
    /// itself, and any other call gets them only by this.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # use callspec::testkit::{ScriptedEngine, Step};
    /// # let engine = ScriptedEngine::new([Step::text("It adds up.")]);
    /// # let agent = move |name| agent(name).engine(engine.clone());
    /// # let clerk = agent("Clerk").build()?;
    /// # callspec::block_on(async move {
    /// let runner = Runner::flow(move |text| clerk.call(format!("Check: {text}")).attachments());
    /// let receipt = Media::url("image/png", "https://example.com/receipt.png");
    /// let reply = runner.run("chat-7", Item::user("my receipt").with(receipt)).await?;
    /// assert_eq!(reply.unseen_attachments, 0);
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn attachments(mut self) -> Self {
        self.spec.brings_attachments = true;
        self
    }

    /// Reports text and reasoning as they arrive.
    pub fn stream(mut self) -> Self {
        self.spec.is_streamed = true;
        self
    }

    /// Reports nothing that is said in this call, or in those that its tools make. It still writes
    /// as usual.
    pub fn silent(mut self) -> Self {
        self.spec.is_silent = true;
        self
    }

    /// Sees no conversation and writes to none.
    pub fn isolated(mut self) -> Self {
        self.spec.is_isolated = true;
        self
    }

    /// Sees what a plain call would, and writes nothing: for calls that run side by side.
    pub fn snapshot(mut self) -> Self {
        self.spec.is_snapshot = true;
        self
    }

    /// The most model requests that the call may make, across handoffs. The default is that of the
    /// turn or tool which makes the call, or else 10.
    pub fn max_turns(mut self, requests: u32) -> Self {
        self.spec.max_turns = Some(requests);
        self
    }

    /// Limits the call together with everything nested in it.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.spec.budget = Some(Box::new(budget));
        self
    }

    /// Gives tools, instructions, hooks and guardrails a value, found by its type with
    /// [`Scope::context`](crate::Scope::context). The model never sees it.
    pub fn context<C: Any + Send + Sync>(mut self, value: C) -> Self {
        self.spec.context.insert(value);
        self
    }

    /// Sees this history in place of the one that its position would give it.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # use callspec::testkit::{ScriptedEngine, Step};
    /// # let engine = ScriptedEngine::new([Step::text("Ana.")]);
    /// # let agent = move |name| agent(name).engine(engine.clone());
    /// # let clerk = agent("Clerk").build()?;
    /// # callspec::block_on(async move {
    /// let earlier = History::from([Item::user("I am Ana."), Item::assistant("Hello.")]);
    /// assert_eq!(clerk.call("Who am I?").history(&earlier).await?, "Ana.");
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn history(mut self, items: impl Into<History>) -> Self {
        self.spec.history = Some(items.into());
        self
    }

    /// Lets the agent of this name answer first: one that the called agent can hand off to. The
    /// call fails if there is none.
    pub fn start_with(mut self, agent: impl Into<Arc<str>>) -> Self {
        self.spec.first_agent = Some(agent.into());
        self
    }

    /// Overrides the runner's configuration, field by field.
    pub fn run_config(mut self, config: RunConfig) -> Self {
        self.spec.config = Some(Box::new(config.over(self.spec.config.as_deref())));
        self
    }
}

impl<T: Send + 'static> Call<T> {
    /// Runs when awaited, giving usage, the last agent and the new items with the output.
    pub fn detailed(self) -> BoxFuture<'static, Result<Reply<T>>> {
        self.observed_by(None)
    }

    /// The call as a stream of its events. Add [`stream`](Call::stream) for deltas.
    pub fn events(self) -> Events<T> {
        Events::new(|queue| self.observed_by(Some(queue)))
    }

    /// Runs the call and blocks until it ends. See [`block_on`](crate::block_on).
    ///
    /// # Errors
    /// Whatever the call fails with.
    pub fn blocking(self) -> Result<T> {
        crate::block_on(self)
    }

    fn observed_by(self, queue: Option<Arc<Queue>>) -> BoxFuture<'static, Result<Reply<T>>> {
        Box::pin(run::run(self.spec, queue).map(typed))
    }
}

impl<T: Send + 'static> IntoFuture for Call<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(run::run(self.spec, None).map(|result| Ok(typed(result)?.output)))
    }
}

fn typed<T: 'static>(result: Result<Reply<Option<Typed>>>) -> Result<Reply<T>> {
    let mut reply = result?;
    let text = || {
        Box::new(
            reply
                .items
                .last()
                .map(Item::text)
                .unwrap_or_default()
                .into_owned(),
        ) as Typed
    };
    let output = reply.output.take().unwrap_or_else(text).downcast();
    let output = output
        .map_err(|_| Error::Config("the agent that answered has another output type".into()))?;
    Ok(reply.with_output(*output))
}

impl<T> Clone for Call<T> {
    fn clone(&self) -> Self {
        Self {
            spec: self.spec.clone(),
            output: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("agent", &self.spec.team.name)
            .finish_non_exhaustive()
    }
}
