//! Running a call's guardrails and hooks. With none, nothing here allocates.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::run::Run;
use crate::error::Rejection;
use crate::guardrail::{Check, Pending};
use crate::hook::HookFn;
use crate::runner::Vetting;
use crate::scope::Frame;
use crate::{Error, Guardrail, Hook, Item, Result, Scope, ToolCall, Verdict};

impl Run {
    fn guardrails(&self) -> impl Iterator<Item = &Guardrail> + Clone {
        self.config()
            .map_or(&[][..], |config| &config.guardrails)
            .iter()
            .chain(self.agent.guardrails())
    }

    pub(super) fn guards_output(&self) -> bool {
        self.guardrails()
            .any(|guardrail| matches!(guardrail.check, Check::Output(_)))
    }

    /// After a handoff only the new agent's own guardrails have yet to see the prompt.
    pub(super) async fn check_input(&self, first: bool) -> Result<()> {
        let passed = if first {
            0
        } else {
            self.config().map_or(0, |config| config.guardrails.len())
        };
        let start = |check: &Check| match check {
            Check::Input(check) => Some(check(self.items.iter().next()?.clone())),
            _ => None,
        };
        let turn = self
            .scope
            .0
            .turn
            .as_ref()
            .filter(|_| self.guardrails().any(Guardrail::is_on_input));
        turn.inspect(|turn| turn.note_vetting(Vetting::Due));
        self.judge(passed, "input", start).await?;
        turn.inspect(|turn| turn.note_vetting(Vetting::Passed));
        Ok(())
    }

    pub(super) async fn check_output(&self, answer: &Item) -> Result<()> {
        let start = |check: &Check| match check {
            Check::Output(check) => Some(check(answer.text().into_owned())),
            _ => None,
        };
        self.judge(0, "output", start).await
    }

    /// What to tell the model if the call is refused.
    pub(super) async fn check_tool_call(&self, call: &ToolCall) -> Result<Option<String>> {
        const STAGE: &str = "tool call";
        let start = |check: &Check| match check {
            Check::ToolCall(check) => Some(check(call.clone())),
            _ => None,
        };
        match self.judge(0, STAGE, start).await {
            Err(Error::Guardrail(refusal)) if refusal.stage == STAGE => {
                Ok(Some(format!("Not run: {}", refusal.reason)))
            }
            other => other.map(|()| None),
        }
    }

    async fn judge(
        &self,
        skip: usize,
        stage: &'static str,
        start: impl Fn(&Check) -> Option<Pending>,
    ) -> Result<()> {
        if self.guardrails().nth(skip).is_none() {
            return Ok(());
        }
        // An agent that judges an answer may quote it.
        let scope = self.checking_scope(stage == "output");
        let verdicts = scope.run_sync(|| {
            let started = self
                .guardrails()
                .skip(skip)
                .filter_map(|g| Some((g.name.clone(), start(&g.check)?)));
            started
                .map(|(name, pending)| enforce(name, stage, pending))
                .collect::<Vec<_>>()
        });
        Box::pin(scope.enter(try_join_all(verdicts)))
            .await
            .map(drop)
    }

    pub(super) async fn hook(&self, point: impl FnOnce() -> Hook) -> Result<()> {
        self.hook_with(&[], point).await
    }

    pub(super) async fn hook_with(
        &self,
        more: &[HookFn],
        point: impl FnOnce() -> Hook,
    ) -> Result<()> {
        let of_run = self.config().map_or(&[][..], |config| &config.hooks);
        if of_run.is_empty() && self.agent.hooks().is_empty() && more.is_empty() {
            return Ok(());
        }
        Box::pin(run_hooks(
            self.checking_scope(false),
            [of_run, self.agent.hooks(), more].concat(),
            point(),
        ))
        .await
    }

    fn checking_scope(&self, silent: bool) -> Scope {
        let frame = Frame::clone(&self.scope.0);
        let config = self
            .config()
            .map(|config| Arc::new(config.without_checks()));
        Frame {
            config,
            silent: frame.silent || silent,
            ..frame
        }
        .into_scope()
    }
}

async fn enforce(name: Arc<str>, stage: &'static str, pending: Pending) -> Result<()> {
    match pending.await? {
        Verdict::Pass => Ok(()),
        Verdict::Reject(reason) => Err(Error::Guardrail(Box::new(Rejection {
            guardrail: name.to_string(),
            stage,
            reason,
        }))),
    }
}

async fn run_hooks(scope: Scope, hooks: Vec<HookFn>, point: Hook) -> Result<()> {
    for HookFn(hook) in hooks {
        scope.enter(async { hook(point.clone()).await }).await?;
    }
    Ok(())
}
