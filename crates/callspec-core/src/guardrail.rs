use std::fmt;
use std::sync::Arc;

use crate::{BoxFuture, Item, Result, ToolCall};

/// A check on what goes into a call, comes out of it, or is asked of a tool.
///
/// Checks are async and may call agents. One that returns an error fails the call.
///
/// ```
/// use callspec_core::{Guardrail, Verdict};
///
/// let no_secrets = Guardrail::output("no secrets", |text| async move {
///     let has_key = text.contains("sk-");
///     Ok(if has_key { Verdict::reject("the answer holds a key") } else { Verdict::Pass })
/// });
/// ```
#[derive(Clone)]
pub struct Guardrail {
    pub(crate) name: Arc<str>,
    pub(crate) check: Check,
}

pub(crate) type PendingVerdict = BoxFuture<'static, Result<Verdict>>;
type CheckFn<T> = Arc<dyn Fn(T) -> PendingVerdict + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Check {
    Input(CheckFn<Item>),
    Output(CheckFn<String>),
    ToolCall(CheckFn<ToolCall>),
}

/// A guardrail's decision.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// Go on.
    Pass,
    /// Do not, for this reason.
    Reject(String),
}

impl Verdict {
    /// A rejection.
    pub fn reject(reason: impl Into<String>) -> Self {
        Verdict::Reject(reason.into())
    }
}

impl Guardrail {
    /// Checks the prompt before the model is asked, and again before an agent with this guardrail
    /// takes a handoff. A rejection fails the call with
    /// [`Error::Guardrail`](crate::Error::Guardrail).
    pub fn input<F>(name: &str, check: impl Fn(Item) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Verdict>> + Send + 'static,
    {
        Self {
            name: name.into(),
            check: Check::Input(Arc::new(move |prompt| Box::pin(check(prompt)))),
        }
    }

    /// Checks the answer (JSON, for a typed one) before anyone sees it: a streamed call sends its
    /// text in one piece once it has passed. A rejection fails the call with
    /// [`Error::Guardrail`](crate::Error::Guardrail).
    pub fn output<F>(name: &str, check: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Verdict>> + Send + 'static,
    {
        Self {
            name: name.into(),
            check: Check::Output(Arc::new(move |text| Box::pin(check(text)))),
        }
    }

    /// Checks each tool call, transfers included, before any tool of its round runs. A rejected
    /// call is not run, and the model is told the reason.
    pub fn tool_call<F>(name: &str, check: impl Fn(ToolCall) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Verdict>> + Send + 'static,
    {
        Self {
            name: name.into(),
            check: Check::ToolCall(Arc::new(move |call| Box::pin(check(call)))),
        }
    }

    pub(crate) fn is_on_input(&self) -> bool {
        matches!(self.check, Check::Input(_))
    }
}

impl fmt::Debug for Guardrail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guardrail").field(&self.name).finish()
    }
}
