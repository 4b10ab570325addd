mod builder;
mod output;
mod roster;
mod routing;

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

pub use builder::AgentBuilder;
use builder::Draft;
use callspec_util::lock;
pub(crate) use output::{Typed, Validator};
use roster::Roster;
use routing::Resolved;

use crate::engine::{Engine, Instructions, Setup};
use crate::guardrail::Guardrail;
use crate::hook::HookFn;
use crate::layer::{Binding, SharedLayer};
use crate::tool::{AfterTools, ToolDefinition};
use crate::{BoxFuture, Error, ModelSettings, Result, RunConfig, Scope};

/// How many overridden set-ups an agent keeps ready.
const MAX_KEPT_OVERRIDES: usize = 8;

/// A stateless blueprint: instructions, a model and tools. Cheap to clone. `T` is what its calls
/// return.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("The sky lets go.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # callspec::block_on(async move {
/// let poet = agent("Poet").instructions("Answer in one line.").build()?;
/// assert_eq!(poet.call("Describe rain.").await?, "The sky lets go.");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
pub struct Agent<T = String> {
    pub(crate) blueprint: Arc<Blueprint>,
    output: PhantomData<fn() -> T>,
}

pub(crate) struct Blueprint {
    pub(crate) name: Arc<str>,
    draft: Draft,
    own: Resolved,
    /// What its requests share, unless a run overrides some of it.
    binding: Arc<Binding>,
    overridden: Mutex<Vec<Override>>,
    roster: Roster,
}

struct Override {
    model: Option<String>,
    settings: Option<ModelSettings>,
    binding: Arc<Binding>,
}

#[derive(Clone)]
enum InstructionSource {
    Fixed(Arc<Instructions>),
    Dynamic(Arc<dyn Fn(Scope) -> BoxFuture<'static, Result<String>> + Send + Sync>),
}

impl<T> Agent<T> {
    /// The agent's name.
    pub fn name(&self) -> &str {
        &self.blueprint.name
    }

    /// The model's name as its engine knows it.
    pub fn model(&self) -> &str {
        &self.blueprint.binding.model
    }

    /// The engine, to wrap or to share.
    pub fn engine(&self) -> Arc<dyn Engine> {
        self.blueprint.own.engine.clone()
    }

    /// What the model is told about the agent's tools, transfers included.
    pub fn tools(&self) -> &[ToolDefinition] {
        &self.blueprint.binding.setup.tools
    }

    /// Whether `name` is this agent, or one that its handoffs lead to.
    pub fn has_in_team(&self, name: &str) -> bool {
        self.blueprint.member(name).is_some()
    }

    /// The instructions as they resolve in the current scope.
    ///
    /// # Errors
    /// The error of an async instructions function.
    pub async fn instructions(&self) -> Result<String> {
        Ok(self
            .blueprint
            .instructions(&Scope::current())
            .await?
            .text
            .clone())
    }

    /// A builder with everything that this agent was given, to derive another.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # use callspec::testkit::{ScriptedEngine, Step};
    /// # let engine = ScriptedEngine::new([]);
    /// # let agent = move |name| agent(name).engine(engine.clone());
    /// # let clerk = agent("Clerk").build()?;
    /// let french = clerk.to_builder().instructions("Answer in French.").build()?;
    /// assert_eq!(french.name(), clerk.name());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn to_builder(&self) -> AgentBuilder<T> {
        AgentBuilder::from_draft(self.blueprint.draft.clone())
    }
}

impl Blueprint {
    pub(crate) async fn instructions(&self, scope: &Scope) -> Result<Arc<Instructions>> {
        match &self.draft.instructions {
            InstructionSource::Fixed(fixed) => Ok(fixed.clone()),
            InstructionSource::Dynamic(resolve) => {
                Ok(Arc::new(resolve(scope.clone()).await?.into()))
            }
        }
    }

    /// What the agent's requests share under `config`.
    pub(crate) fn binding(&self, config: Option<&RunConfig>) -> Result<Arc<Binding>> {
        let routing = &self.draft.routing;
        let has_key = config.is_some_and(|config| config.connection.has_credentials());
        if routing.needs_key_from_run && !has_key {
            return Err(Error::Config(format!(
                "{:?} takes its key from the run: set `RunConfig::api_key`",
                self.name
            )));
        }
        let Some(config) = config else {
            return Ok(self.binding.clone());
        };
        let model = config.model.as_deref();
        if !config.connection.is_set() {
            return self.overridden_binding(model, config.settings.as_ref());
        }
        // This is not kept, so that no tenant's key outlives its run. It still shares the encoded
        // tools.
        let mut binding =
            Binding::clone(&*self.overridden_binding(None, config.settings.as_ref())?);
        let resolved =
            routing.resolve_connection(&self.name, &self.own, &config.connection, model)?;
        binding.engine = Some(resolved.engine);
        binding.model = resolved.model;
        Ok(Arc::new(binding))
    }

    /// The last few are kept, so that their tools too are encoded once.
    fn overridden_binding(
        &self,
        model: Option<&str>,
        settings: Option<&ModelSettings>,
    ) -> Result<Arc<Binding>> {
        if model.is_none() && settings.is_none() {
            return Ok(self.binding.clone());
        }
        let mut kept = lock(&self.overridden);
        let is_wanted = |known: &&Override| {
            known.model.as_deref() == model && known.settings.as_ref() == settings
        };
        if let Some(known) = kept.iter().find(is_wanted) {
            return Ok(known.binding.clone());
        }
        let mut binding = Binding::clone(&self.binding);
        if let Some(model) = model {
            let resolved = self
                .draft
                .routing
                .resolve_model(&self.name, &self.own, model)?;
            binding.engine = Some(resolved.engine);
            binding.model = resolved.model;
        }
        if let Some(settings) = settings {
            let setup = Setup::edit(&mut binding.setup);
            setup.settings = settings.over(&setup.settings);
        }
        let binding = Arc::new(binding);
        kept.truncate(MAX_KEPT_OVERRIDES - 1);
        kept.insert(
            0,
            Override {
                model: model.map(str::to_owned),
                settings: settings.cloned(),
                binding: binding.clone(),
            },
        );
        Ok(binding)
    }

    pub(crate) fn validators(&self) -> &[Validator] {
        &self.draft.validators
    }

    pub(crate) fn max_attempts(&self) -> u32 {
        self.draft.max_attempts
    }

    pub(crate) fn layers(&self) -> &[SharedLayer] {
        &self.draft.layers
    }

    pub(crate) fn compaction(&self) -> Option<&SharedLayer> {
        self.draft.compaction.as_ref()
    }

    /// Reads an answer as the output type. `None` for plain text.
    pub(crate) fn parse(&self, text: &str) -> Result<Option<Typed>, serde_json::Error> {
        self.draft
            .output
            .as_ref()
            .map(|output| output.parse(text))
            .transpose()
    }

    pub(crate) fn guardrails(&self) -> &[Guardrail] {
        &self.draft.guardrails
    }

    pub(crate) fn hooks(&self) -> &[HookFn] {
        &self.draft.hooks
    }

    pub(crate) fn after_tools(&self) -> &AfterTools {
        &self.draft.after_tools
    }
}

impl<T> Clone for Agent<T> {
    fn clone(&self) -> Self {
        Self {
            blueprint: self.blueprint.clone(),
            output: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Agent<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("name", &self.name())
            .field("model", &self.model())
            .finish_non_exhaustive()
    }
}
