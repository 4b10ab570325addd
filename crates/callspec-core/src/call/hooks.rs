//! Running a call's hooks. With none, nothing here allocates.

use std::pin::pin;
use std::sync::Arc;

use super::run::Run;
use crate::agent::Blueprint;
use crate::engine::Completion;
use crate::hook::HookFn;
use crate::layer::{Layer, ModelRequest, ModelResponse, Next, ToolRequest, ToolResponse};
use crate::turn_context::{Operation, Section};
use crate::{BoxFuture, Hook, Result, Scope};

impl Run {
    fn hooks(&self) -> impl Iterator<Item = &HookFn> + Send {
        let of_run = self
            .frame()
            .config()
            .map(|config| &config.hooks[..])
            .unwrap_or_default();
        of_run.iter().chain(self.agent.hooks())
    }

    fn has_hooks(&self) -> bool {
        self.hooks().next().is_some()
    }

    pub(super) async fn run_hooks(&self, point: impl FnOnce() -> Hook) -> Result<()> {
        if !self.has_hooks() {
            return Ok(());
        }
        let scope = self.checking_scope(None, false);
        let mut calling = Box::pin(call_each(self.hooks(), scope, point()));
        self.host(calling.as_mut()).await
    }

    /// A handoff concerns the hooks of both agents.
    pub(super) async fn run_handoff_hooks(&self, target: &Blueprint) -> Result<()> {
        let point = Hook::Handoff {
            from: self.agent.name.clone(),
            to: target.name.clone(),
        };
        let scope = self.checking_scope(None, false);
        let hooks = self.hooks().chain(target.hooks());
        self.host(pin!(call_each(hooks, scope, point))).await
    }
}

async fn call_each(hooks: impl Iterator<Item = &HookFn>, scope: Scope, point: Hook) -> Result<()> {
    for HookFn(hook) in hooks {
        scope.enter(async { hook(point.clone()).await }).await?;
    }
    Ok(())
}

/// Runs the hooks at the start and the end of a model request or a tool call.
pub(super) struct RunHooks<'a> {
    pub(super) run: &'a Run,
    pub(super) operation: Option<&'a dyn Operation>,
    pub(super) is_aside: bool,
}

impl RunHooks<'_> {
    async fn at(&self, point: Hook) -> Result<()> {
        let mut scope = self.run.checking_scope(self.operation, false);
        if self.is_aside {
            Arc::make_mut(&mut scope.0).enter(Section::Aside);
        }
        call_each(self.run.hooks(), scope, point).await
    }
}

impl Layer for RunHooks<'_> {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        if !self.run.has_hooks() {
            return next.run(request);
        }
        let agent = || self.run.agent.name.clone();
        Box::pin(async move {
            let history = request.history().clone();
            self.at(Hook::ModelStart {
                agent: agent(),
                history,
            })
            .await?;
            let response = next.run(request).await?;
            let completion = Completion::clone(&response.completion);
            self.at(Hook::ModelEnd {
                agent: agent(),
                completion,
            })
            .await?;
            Ok(response)
        })
    }

    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        if !self.run.has_hooks() {
            return next.run(request);
        }
        let agent = || self.run.agent.name.clone();
        Box::pin(async move {
            let call = request.call().clone();
            self.at(Hook::ToolStart {
                agent: agent(),
                call,
            })
            .await?;
            let response = next.run(request).await?;
            let result = response.result.clone();
            self.at(Hook::ToolEnd {
                agent: agent(),
                result,
            })
            .await?;
            Ok(response)
        })
    }
}
