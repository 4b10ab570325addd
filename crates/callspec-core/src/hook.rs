use std::sync::Arc;

use crate::engine::Completion;
use crate::{BoxFuture, History, Result, ToolCall, ToolResult};

/// A point in a call at which hooks run. The call waits for them, and
/// [`Scope::current`](crate::Scope::current) works inside.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// let clerk = agent("Clerk")
///     .hook(async |point| {
///         if let Hook::ToolStart { call, .. } = point {
///             println!("running {}", call.name);
///         }
///         Ok(())
///     })
///     .build()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Hook {
    /// An agent starts, at the start of the call or after a handoff.
    #[non_exhaustive]
    AgentStart {
        /// Its name.
        agent: Arc<str>,
    },
    /// The last agent has its answer, and the output guardrails have passed it.
    #[non_exhaustive]
    AgentEnd {
        /// Its name.
        agent: Arc<str>,
        /// The answer.
        text: String,
    },
    /// The model is about to be asked.
    #[non_exhaustive]
    ModelStart {
        /// The agent that asks.
        agent: Arc<str>,
        /// What the model is sent.
        history: History,
    },
    /// The model has replied.
    #[non_exhaustive]
    ModelEnd {
        /// The agent that asked.
        agent: Arc<str>,
        /// The reply.
        completion: Completion,
    },
    /// A tool is about to run.
    #[non_exhaustive]
    ToolStart {
        /// The agent that has the tool.
        agent: Arc<str>,
        /// The model's request.
        call: ToolCall,
    },
    /// A tool has answered.
    #[non_exhaustive]
    ToolEnd {
        /// The agent that has the tool.
        agent: Arc<str>,
        /// What the model is told.
        result: ToolResult,
    },
    /// One agent hands the call to another. The hooks of both run.
    #[non_exhaustive]
    Handoff {
        /// Who had it.
        from: Arc<str>,
        /// Who gets it.
        to: Arc<str>,
    },
}

pub(crate) type Hooks = Vec<HookFn>;

#[derive(Clone)]
pub(crate) struct HookFn(
    pub(crate) Arc<dyn Fn(Hook) -> BoxFuture<'static, Result<()>> + Send + Sync>,
);

impl HookFn {
    pub(crate) fn new<F>(hook: impl Fn(Hook) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self(Arc::new(move |point| Box::pin(hook(point))))
    }
}
