//! Running a call's guardrails. With none, nothing here allocates.

use std::pin::pin;
use std::sync::Arc;

use super::run::Run;
use crate::error::Rejection;
use crate::error::id::ErrorId;
use crate::guardrail::{Check, PendingVerdict};
use crate::turn_context::{Notice, Operation};
use crate::{Error, Guardrail, Item, Result, Role, Scope, ToolCall, Verdict, try_join_all};

impl Run {
    fn guardrails(&self) -> impl Iterator<Item = &Guardrail> + Send {
        let of_run = self.frame().config().map(|config| &config.guardrails[..]);
        of_run
            .unwrap_or_default()
            .iter()
            .chain(self.agent.guardrails())
    }

    pub(super) fn has_output_guardrails(&self) -> bool {
        self.guardrails()
            .any(|guardrail| matches!(guardrail.check, Check::Output(_)))
    }

    pub(super) async fn check_run_and_agent_input(&self) -> Result<()> {
        if !self.guardrails().any(Guardrail::is_on_input) {
            return Ok(());
        }
        self.frame().notify(Notice::InputChecksStarted);
        if let Some(prompt) = self.items.iter().next() {
            self.check_input(self.guardrails(), prompt).await?;
        }
        self.frame().notify(Notice::InputChecksPassed);
        Ok(())
    }

    /// After a handoff, only the new agent's own guardrails have yet to see the prompt and any
    /// steering messages.
    pub(super) async fn check_agent_input(&self) -> Result<()> {
        for (index, item) in self.items.clone().iter().enumerate() {
            if index == 0 || item.role == Role::User {
                self.check_input(self.agent.guardrails().iter(), item)
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn check_steering(&self, message: &Item) -> Result<()> {
        self.check_input(self.guardrails(), message).await
    }

    async fn check_input(
        &self,
        guardrails: impl Iterator<Item = &Guardrail>,
        input: &Item,
    ) -> Result<()> {
        let start = |check: &Check| match check {
            Check::Input(check) => Some(check(input.clone())),
            _ => None,
        };
        self.enforce(guardrails, None, Rejection::INPUT, start)
            .await
    }

    pub(super) async fn check_output(&self, answer: &Item) -> Result<()> {
        let start = |check: &Check| match check {
            Check::Output(check) => Some(check(answer.text().into_owned())),
            _ => None,
        };
        self.enforce(self.guardrails(), None, Rejection::OUTPUT, start)
            .await
    }

    /// What to tell the model if the call is refused.
    pub(super) async fn check_tool_call(
        &self,
        call: &ToolCall,
        operation: Option<&dyn Operation>,
    ) -> Result<Option<String>> {
        let start = |check: &Check| match check {
            Check::ToolCall(check) => Some(check(call.clone())),
            _ => None,
        };
        match self
            .enforce(self.guardrails(), operation, Rejection::TOOL_CALL, start)
            .await
        {
            Ok(()) => Ok(None),
            Err(Error::Guardrail(refusal)) if refusal.stage == Rejection::TOOL_CALL => {
                Ok(Some(format!("Not run: {}", refusal.reason)))
            }
            Err(error) => Err(error),
        }
    }

    /// Runs the guardrails that `start` picks, side by side, until one rejects.
    async fn enforce(
        &self,
        guardrails: impl Iterator<Item = &Guardrail>,
        operation: Option<&dyn Operation>,
        stage: &'static str,
        start: impl Fn(&Check) -> Option<PendingVerdict>,
    ) -> Result<()> {
        if self.guardrails().next().is_none() {
            return Ok(());
        }
        // An agent that judges an answer may quote it.
        let scope = self.checking_scope(operation, stage == Rejection::OUTPUT);
        let verdicts = scope.run_sync(|| {
            try_join_all(guardrails.filter_map(|guardrail| {
                let pending = start(&guardrail.check)?;
                Some(require_pass(guardrail.name.clone(), stage, pending))
            }))
        });
        self.host(pin!(scope.enter(verdicts))).await?;
        Ok(())
    }

    /// The scope for guardrails and hooks, in which calls do not set them off again.
    pub(super) fn checking_scope(
        &self,
        operation: Option<&dyn Operation>,
        is_silent: bool,
    ) -> Scope {
        let mut frame = self.frame().around(operation);
        frame.options.config = frame
            .config()
            .map(|config| Arc::new(config.without_checks()));
        frame.audience.is_silenced |= is_silent;
        frame.into()
    }
}

async fn require_pass(name: Arc<str>, stage: &'static str, pending: PendingVerdict) -> Result<()> {
    match pending.await? {
        Verdict::Pass => Ok(()),
        Verdict::Reject(reason) => Err(Error::Guardrail(Box::new(Rejection {
            guardrail: name.to_string(),
            stage,
            reason,
            id: ErrorId::next(),
        }))),
    }
}
