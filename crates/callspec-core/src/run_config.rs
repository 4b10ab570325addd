use std::fmt;
use std::sync::Arc;

use crate::connection::{Connection, host_of};
use crate::engine::Engine;
use crate::hook::{HookFn, Hooks};
use crate::layer::{Layer, Layered, SharedLayer};
use crate::{Guardrail, Hook, ModelSettings, Result};

pub(crate) const DEFAULT_MAX_HANDOFFS: u32 = 5;

/// Overrides for every agent of a run.
///
/// A call's configuration is merged over its turn's, and that over the runner's: what is set wins,
/// and layers, guardrails and hooks add up.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("Hello.")]);
/// # let agent = |name| agent(name).engine(engine.clone());
/// # let runner = Runner::agent(&agent("Clerk").build()?);
/// # callspec::block_on(async move {
/// let cheap = RunConfig::new().model("gpt-6-luna");
/// runner.run("chat-7", "Hi").run_config(cheap).await?;
/// # assert_eq!(engine.sent()[0].model, "gpt-6-luna");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct RunConfig {
    pub(crate) model: Option<String>,
    pub(crate) connection: Connection,
    pub(crate) settings: Option<ModelSettings>,
    tracing: Option<Tracing>,
    pub(crate) max_handoffs: Option<u32>,
    pub(crate) guardrails: Vec<Guardrail>,
    pub(crate) hooks: Hooks,
    pub(crate) layers: Vec<SharedLayer>,
    pub(crate) innermost_layers: Vec<SharedLayer>,
    pub(crate) compaction: Option<SharedLayer>,
    pub(crate) wraps_up: bool,
}

/// What goes into `tracing` spans.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tracing {
    /// No spans.
    Off,
    /// Names, timing, usage and error codes, but nobody's text.
    #[default]
    On,
    /// Also prompts, answers, tool arguments and tool results.
    WithContent,
}

impl RunConfig {
    /// Nothing overridden.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks this model in place of each agent's own.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self {
            model: Some(model.into()),
            ..self
        }
    }

    /// Sends every request to this engine, in place of each agent's own. It replaces any provider,
    /// address and key that were set before.
    pub fn engine(mut self, engine: impl Engine) -> Self {
        self.connection = Connection {
            engine: Some(Arc::new(engine)),
            ..Connection::default()
        };
        self
    }

    /// Sends every request to this provider, in place of each agent's own.
    pub fn provider(mut self, provider: impl AsRef<str>) -> Self {
        self.connection.engine = None;
        self.connection.provider = Some(provider.as_ref().trim().to_owned());
        self
    }

    /// Sends every request to this address. Each agent keeps its provider's dialect, unless the run
    /// names another provider or model. An agent's own key is never sent there.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.connection.engine = None;
        self.connection.base_url = Some(url.into());
        self
    }

    /// The key for the requests that go to `host`, which may also be given as a URL. Add one for
    /// each host that the run uses.
    ///
    /// A run that has keys uses no others. A call to any other host fails with
    /// [`Error::Config`](crate::Error::Config), and so does a call to an agent that was given its
    /// engine.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// async fn for_tenant(runner: &Runner, key: &str, message: &str) -> Result<Reply> {
    ///     let config = RunConfig::new().api_key("api.openai.com", key);
    ///     runner.run("chat-7", message).run_config(config).await
    /// }
    /// ```
    pub fn api_key(mut self, host: impl AsRef<str>, key: impl Into<String>) -> Self {
        self.connection.engine = None;
        self.connection
            .keys
            .insert(host_of(host.as_ref()), key.into().into());
        self
    }

    /// Merges these settings over each agent's own.
    pub fn settings(self, settings: ModelSettings) -> Self {
        Self {
            settings: Some(settings),
            ..self
        }
    }

    /// Chooses what goes into spans.
    pub fn tracing(self, tracing: Tracing) -> Self {
        Self {
            tracing: Some(tracing),
            ..self
        }
    }

    /// The most handoffs in one turn, or in one call outside a turn. The default is 5.
    pub fn max_handoffs(self, limit: u32) -> Self {
        Self {
            max_handoffs: Some(limit),
            ..self
        }
    }

    /// Has a call that reaches its `max_turns` or a [`Budget`](crate::Budget) ask its model once
    /// more, with no tools, and take that for its answer. By default it fails, and its turn rolls
    /// back. [`Reply::is_wrapped_up`](crate::Reply::is_wrapped_up) tells.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// fn for_hours(coder: &Agent) -> Runner {
    ///     Runner::agent(coder).max_turns(500).run_config(RunConfig::new().wrap_up())
    /// }
    /// ```
    pub fn wrap_up(self) -> Self {
        Self {
            wraps_up: true,
            ..self
        }
    }

    /// Adds a guardrail to every call, those made by tools included.
    pub fn guardrail(mut self, guardrail: Guardrail) -> Self {
        self.guardrails.push(guardrail);
        self
    }

    /// Adds a hook to every call. It runs before the agent's own hooks, and its error fails the
    /// call.
    pub fn hook<F>(mut self, hook: impl Fn(Hook) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.hooks.push(HookFn::new(hook));
        self
    }

    pub(crate) fn tracing_level(&self) -> Tracing {
        self.tracing.unwrap_or_default()
    }

    pub(crate) fn over(self, base: Option<&RunConfig>) -> Self {
        let Some(base) = base else { return self };
        Self {
            model: self.model.or_else(|| base.model.clone()),
            connection: self.connection.over(&base.connection),
            settings: match (self.settings, &base.settings) {
                (Some(own), Some(base)) => Some(own.over(base)),
                (own, base) => own.or_else(|| base.clone()),
            },
            tracing: self.tracing.or(base.tracing),
            max_handoffs: self.max_handoffs.or(base.max_handoffs),
            guardrails: base
                .guardrails
                .iter()
                .cloned()
                .chain(self.guardrails)
                .collect(),
            hooks: base.hooks.iter().cloned().chain(self.hooks).collect(),
            layers: base.layers.iter().cloned().chain(self.layers).collect(),
            innermost_layers: [&base.innermost_layers[..], &self.innermost_layers].concat(),
            compaction: self.compaction.or_else(|| base.compaction.clone()),
            wraps_up: self.wraps_up || base.wraps_up,
        }
    }

    /// The configuration for calls that guardrails and hooks make, which would otherwise trigger
    /// them again.
    pub(crate) fn without_checks(&self) -> Self {
        Self {
            guardrails: Vec::new(),
            hooks: Vec::new(),
            ..self.clone()
        }
    }
}

impl Layered for RunConfig {
    fn layer(mut self, layer: impl Layer + 'static) -> Self {
        self.layers.push(Arc::new(layer));
        self
    }

    fn compaction(mut self, layer: impl Layer + 'static) -> Self {
        self.compaction = Some(Arc::new(layer));
        self
    }
}

impl fmt::Debug for RunConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunConfig")
            .field("model", &self.model)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
