use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::output::{OutputType, Validator, validator};
use super::routing::Routing;
use super::{Agent, Blueprint, InstructionSource, Roster};
use crate::engine::{Engine, Resolver, Setup};
use crate::hook::{HookFn, Hooks};
use crate::layer::{Binding, Layer, Layered, SharedLayer};
use crate::tool::{AfterTools, IntoTool, Tool, ToolDefinition};
use crate::{
    Error, Guardrail, Hook, HostedTool, ModelSettings, Result, Scope, ToolChoice, Verdict,
};

const DEFAULT_MAX_ATTEMPTS: u32 = 3;

/// Says what an [`Agent`] is. The order of its methods does not matter.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// let clerk = agent("Clerk")
///     .instructions("Help the customer.")
///     .model("gpt-5.2")
///     .settings(ModelSettings::new().effort(Effort::Low))
///     .build()?;
/// assert_eq!(clerk.model(), "gpt-5.2");
/// # Ok::<(), Error>(())
/// ```
#[must_use = "call `.build()` to get the agent"]
pub struct AgentBuilder<T = String> {
    draft: Draft,
    output: PhantomData<fn() -> T>,
}

#[derive(Clone)]
pub(super) struct Draft {
    pub(super) name: String,
    pub(super) instructions: InstructionSource,
    pub(super) routing: Routing,
    settings: ModelSettings,
    tools: Vec<Arc<dyn Tool>>,
    late_tools: Vec<Arc<MakeTool>>,
    pub(super) peers: Vec<Arc<Blueprint>>,
    pub(super) output: Option<OutputType>,
    pub(super) validators: Vec<Validator>,
    pub(super) max_attempts: u32,
    pub(super) guardrails: Vec<Guardrail>,
    pub(super) hooks: Hooks,
    pub(super) layers: Vec<SharedLayer>,
    pub(super) compaction: Option<SharedLayer>,
    pub(super) after_tools: AfterTools,
}

type MakeTool = dyn Fn(&[ToolDefinition]) -> Result<Arc<dyn Tool>> + Send + Sync;

impl AgentBuilder {
    /// Starts an agent that needs an [`engine`](AgentBuilder::engine) or a
    /// [`resolver`](AgentBuilder::resolver). The facade's `agent(name)` comes with a resolver.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self::from_draft(Draft {
            name: name.as_ref().trim().to_owned(),
            instructions: InstructionSource::Fixed(Arc::default()),
            routing: Routing::default(),
            settings: ModelSettings::default(),
            tools: Vec::new(),
            late_tools: Vec::new(),
            peers: Vec::new(),
            output: None,
            validators: Vec::new(),
            max_attempts: DEFAULT_MAX_ATTEMPTS,
            guardrails: Vec::new(),
            hooks: Vec::new(),
            layers: Vec::new(),
            compaction: None,
            after_tools: AfterTools::default(),
        })
    }
}

impl<T> AgentBuilder<T> {
    pub(super) fn from_draft(draft: Draft) -> Self {
        Self {
            draft,
            output: PhantomData,
        }
    }

    /// Renames the agent, for one derived with [`Agent::to_builder`].
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        name.as_ref().trim().clone_into(&mut self.draft.name);
        self
    }

    /// Fixed instructions.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.draft.instructions = InstructionSource::Fixed(Arc::new(text.into().into()));
        self
    }

    /// Instructions made when a call starts or is handed to this agent, not for each step.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # use callspec::testkit::{ScriptedEngine, Step};
    /// # let engine = ScriptedEngine::new([]);
    /// # let agent = move |name| agent(name).engine(engine.clone());
    /// # callspec::block_on(async move {
    /// let clerk = agent("Clerk")
    ///     .instructions_with(|scope| format!("You help {}.", scope.owner().unwrap_or("a guest")))
    ///     .build()?;
    /// assert_eq!(clerk.instructions().await?, "You help a guest.");
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn instructions_with(
        self,
        make: impl Fn(&Scope) -> String + Send + Sync + 'static,
    ) -> Self {
        self.instructions_async(move |scope| std::future::ready(Ok(make(&scope))))
    }

    /// As [`instructions_with`](AgentBuilder::instructions_with), for instructions that have to be
    /// fetched.
    pub fn instructions_async<F>(
        mut self,
        make: impl Fn(Scope) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        self.draft.instructions =
            InstructionSource::Dynamic(Arc::new(move |scope| Box::pin(make(scope))));
        self
    }

    /// The model's name, or `provider/model`.
    pub fn model(mut self, model: impl AsRef<str>) -> Self {
        self.draft
            .routing
            .set(|route| &mut route.model, model.as_ref().trim().to_owned());
        self
    }

    /// The provider, where the model's name does not tell.
    pub fn provider(mut self, provider: impl AsRef<str>) -> Self {
        self.draft.routing.set(
            |route| &mut route.provider,
            provider.as_ref().trim().to_owned(),
        );
        self
    }

    /// The server's address. Unless it is the provider's own, or the one in its `*_BASE_URL`
    /// variable, it is sent no key but one given to [`api_key`](AgentBuilder::api_key).
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.draft
            .routing
            .set(|route| &mut route.base_url, url.into());
        self
    }

    /// The key, in place of the one in the environment. It belongs to the host that it is given
    /// for: if the model, provider or address is then changed to lead elsewhere, give a new one.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.draft.routing.set_key(key.into().into());
        self
    }

    /// For a program that has no key of its own: the agent builds without one, and its calls fail
    /// unless their run has an [`api_key`](crate::RunConfig::api_key) or an
    /// [`engine`](crate::RunConfig::engine). The environment's key is never used.
    pub fn api_key_from_run(mut self) -> Self {
        self.draft.routing.needs_key_from_run = true;
        self
    }

    /// The engine, in place of one found by provider, address or model name.
    pub fn engine(mut self, engine: impl Engine) -> Self {
        self.draft.routing.engine = Some(Arc::new(engine));
        self
    }

    /// How to find the engine if none is given.
    pub fn resolver(mut self, resolver: Resolver) -> Self {
        self.draft.routing.resolver = Some(resolver);
        self
    }

    /// Merges model settings over those given so far.
    pub fn settings(mut self, settings: ModelSettings) -> Self {
        self.draft.settings = settings.over(&self.draft.settings);
        self
    }

    /// Lets the model use one of its provider's own tools.
    pub fn hosted_tool(self, tool: HostedTool) -> Self {
        self.settings(ModelSettings::new().hosted_tool(tool))
    }

    /// Adds a tool, replacing any earlier one of the same name.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # use callspec::testkit::{ScriptedEngine, Step};
    /// # let engine = ScriptedEngine::new([]);
    /// # let agent = move |name| agent(name).engine(engine.clone());
    /// /// Add two numbers.
    /// #[tool]
    /// async fn add(a: i64, b: i64) -> i64 {
    ///     a + b
    /// }
    ///
    /// let clerk = agent("Clerk").tool(add).build()?;
    /// assert_eq!(clerk.tools()[0].name, "add");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tool<M>(mut self, tool: impl IntoTool<M>) -> Self {
        self.draft.tools.push(tool.into_tool());
        self
    }

    /// Adds several tools.
    pub fn tools<M>(self, tools: impl IntoIterator<Item = impl IntoTool<M>>) -> Self {
        tools.into_iter().fold(self, Self::tool)
    }

    /// What to do once a round of tools has run.
    pub fn after_tools(mut self, behaviour: AfterTools) -> Self {
        self.draft.after_tools = behaviour;
        self
    }

    /// Adds a guardrail.
    pub fn guardrail(mut self, guardrail: Guardrail) -> Self {
        self.draft.guardrails.push(guardrail);
        self
    }

    /// Adds a hook. Its error fails the call.
    pub fn hook<F>(mut self, hook: impl Fn(Hook) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.draft.hooks.push(HookFn::new(hook));
        self
    }

    /// Makes calls return a `U`. An answer that does not deserialize is shown to the model and
    /// asked for again, within [`max_attempts`](AgentBuilder::max_attempts).
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # use callspec::testkit::{ScriptedEngine, Step};
    /// # let engine = ScriptedEngine::new([Step::text(json!({ "quantity": 2 }))]);
    /// # let agent = move |name| agent(name).engine(engine.clone());
    /// # callspec::block_on(async move {
    /// #[data]
    /// struct Order {
    ///     quantity: u32,
    /// }
    ///
    /// let clerk = agent("Clerk").output::<Order>().build()?;
    /// assert_eq!(clerk.call("Two coffees, please.").await?.quantity, 2);
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn output<U: DeserializeOwned + JsonSchema + Send + 'static>(mut self) -> AgentBuilder<U> {
        self.draft.output = OutputType::of::<U>();
        AgentBuilder::from_draft(self.draft)
    }

    /// Has `check` judge each answer that fits the output type. The reason for a rejection goes
    /// back to the model, which answers again. An error fails the call.
    ///
    /// [`Scope::current`] works inside `check`, which is cloned for each use. A resumed turn keeps
    /// the verdicts that it was given before.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # use callspec::testkit::{ScriptedEngine, Step};
    /// # let engine = ScriptedEngine::new([
    /// #     Step::text(13),
    /// #     Step::text(14),
    /// # ]);
    /// # let agent = move |name| agent(name).engine(engine.clone());
    /// # callspec::block_on(async move {
    /// let clerk = agent("Clerk")
    ///     .output::<u32>()
    ///     .validate(async |room| match room {
    ///         13 => Ok(Verdict::reject("there is no room 13")),
    ///         _ => Ok(Verdict::Pass),
    ///     })
    ///     .build()?;
    /// assert_eq!(clerk.call("Pick a room.").await?, 14);
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn validate<F>(mut self, check: impl FnOnce(T) -> F + Clone + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + JsonSchema + 'static,
        F: Future<Output = Result<Verdict>> + Send + 'static,
    {
        self.draft.validators.push(validator(check));
        self
    }

    /// How many answers the model may give, the first included, until one fits the output type and
    /// passes the [validators](AgentBuilder::validate). The default is 3. After that the call fails
    /// with [`Error::InvalidOutput`]. Each attempt also counts towards the call's `max_turns`.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.draft.max_attempts = attempts;
        self
    }

    /// Puts `agent` and its own peers in the roster, so that a tool can transfer to them by name.
    /// `.handoff()` does this for you.
    pub fn peer(mut self, agent: &Agent<T>) -> Self {
        self.draft.peers.push(agent.blueprint.clone());
        self
    }

    /// Adds a tool that is made at `build()`, given the tools so far, so that it can choose a free
    /// name.
    pub fn late_tool(
        mut self,
        make: impl Fn(&[ToolDefinition]) -> Result<Arc<dyn Tool>> + Send + Sync + 'static,
    ) -> Self {
        self.draft.late_tools.push(Arc::new(make));
        self
    }

    /// Checks everything that can be checked without asking the model.
    ///
    /// # Errors
    /// [`Error::Config`], naming the fix: for a blank name, an illegal tool name, a bad handoff, an
    /// unknown provider or model, or a missing key.
    pub fn build(self) -> Result<Agent<T>> {
        Ok(Agent {
            blueprint: self.draft.build()?,
            output: PhantomData,
        })
    }
}

impl Draft {
    fn build(mut self) -> Result<Arc<Blueprint>> {
        // Their encoding may hold the output schema, so it is not shared with the agent that this
        // one derives from.
        if let InstructionSource::Fixed(fixed) = &mut self.instructions {
            *fixed = Arc::new(fixed.text.clone().into());
        }
        if self.name.is_empty() {
            return Err(Error::Config("an agent's name cannot be blank".into()));
        }
        let output = self.output.as_ref().map(|output| output.schema.clone());
        let mut binding = Binding {
            agent: self.name.as_str().into(),
            setup: Arc::new(Setup::new(self.settings.clone(), Vec::new(), output)),
            ..Binding::default()
        };
        for tool in &self.tools {
            binding.add_tool(tool.clone())?;
        }
        for make_tool in &self.late_tools {
            binding.add_tool(make_tool(&binding.setup.tools)?)?;
        }
        if let Some(ToolChoice::Tool(name)) = &self.settings.tool_choice
            && !binding.setup.tools.iter().any(|tool| tool.name == *name)
        {
            return Err(Error::Config(format!(
                "the tool choice names {name:?}, which {:?} lacks",
                self.name
            )));
        }
        let roster = Roster::gather(&self, &binding.setup.tools)?;
        let own = self.routing.resolve_own(&self.name)?;
        self.routing.tie_key();
        binding.engine = Some(own.engine.clone());
        binding.model.clone_from(&own.model);
        Ok(Arc::new(Blueprint {
            name: binding.agent.clone(),
            draft: self,
            own,
            binding: Arc::new(binding),
            overridden: Default::default(),
            roster,
        }))
    }
}

impl<T> Layered for AgentBuilder<T> {
    fn layer(mut self, layer: impl Layer + 'static) -> Self {
        self.draft.layers.push(Arc::new(layer));
        self
    }

    fn compaction(mut self, layer: impl Layer + 'static) -> Self {
        self.draft.compaction = Some(Arc::new(layer));
        self
    }
}

impl<T> Clone for AgentBuilder<T> {
    fn clone(&self) -> Self {
        Self::from_draft(self.draft.clone())
    }
}

impl<T> fmt::Debug for AgentBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Draft { name, routing, .. } = &self.draft;
        f.debug_struct("AgentBuilder")
            .field("name", name)
            .field("model", &routing.route.model)
            .finish_non_exhaustive()
    }
}
