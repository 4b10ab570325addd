use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Citation, History, Item, Usage, UsageBreakdown};

/// The result of a turn, or of a call asked for its [details](crate::Call::detailed).
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("Hello.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// # callspec::block_on(async move {
/// let reply = clerk.call("Hi").detailed().await?;
/// assert_eq!(reply.output, "Hello.");
/// assert_eq!(reply.usage.requests, 1);
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Reply<T = String> {
    /// The answer.
    pub output: T,
    /// The agent that answered last. `None` for a flow that kept no agent's answer.
    pub agent: Option<Arc<str>>,
    /// The handoffs, in order.
    pub transfers: Vec<Transfer>,
    /// Everything used, nested calls included.
    pub usage: Usage,
    /// That usage by model and by phase.
    pub breakdown: UsageBreakdown,
    /// A call's prompt, tool rounds and answer, or what a turn added to its session.
    pub items: History,
    /// How many attachments of a turn's message reached no call, so that no model has seen them.
    /// See [`Call::attachments`](crate::Call::attachments).
    pub unseen_attachments: usize,
    /// Whether the call, or one in the turn, reached a limit and
    /// [wrapped up](crate::RunConfig::wrap_up), so that its work may be unfinished.
    pub is_wrapped_up: bool,
}

/// One handoff.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transfer {
    /// The agent that gave the conversation away.
    pub from: String,
    /// The agent that took it.
    pub to: String,
}

impl<T> Reply<T> {
    /// For runners: a reply with no agent, usage or items yet.
    pub fn new(output: T) -> Self {
        Self {
            output,
            agent: None,
            transfers: Vec::new(),
            usage: Usage::default(),
            breakdown: UsageBreakdown::default(),
            items: History::new(),
            unseen_attachments: 0,
            is_wrapped_up: false,
        }
    }

    /// The sources of the answer.
    pub fn citations(&self) -> impl Iterator<Item = &Citation> {
        self.items.last().into_iter().flat_map(Item::citations)
    }

    /// The same reply with another output.
    pub fn with_output<U>(self, output: U) -> Reply<U> {
        Reply {
            output,
            agent: self.agent,
            transfers: self.transfers,
            usage: self.usage,
            breakdown: self.breakdown,
            items: self.items,
            unseen_attachments: self.unseen_attachments,
            is_wrapped_up: self.is_wrapped_up,
        }
    }
}
