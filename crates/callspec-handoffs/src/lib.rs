//! Handoffs: tools with which one agent gives the conversation to another.
//!
//! ```
//! use callspec_core::AgentBuilder;
//! use callspec_handoffs::{Handoff, HandoffExt};
//! # let engine = callspec_testkit::ScriptedEngine::new([]);
//!
//! // The way back is declared by name, so a cycle needs no agent before it is built.
//! let back = Handoff::to_name("Triage");
//! let billing = AgentBuilder::new("Billing").engine(engine.clone()).handoff(back).build()?;
//! let triage = AgentBuilder::new("Triage").engine(engine).handoff(&billing).build()?;
//! assert_eq!(triage.tools()[0].name, "transfer_to_billing");
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod name;

use std::fmt;
use std::sync::Arc;

use callspec_core::tool::{HistoryFilter, Tool, ToolDefinition, ToolError, ToolOutput};
use callspec_core::{Agent, AgentBuilder, BoxFuture, Error, Item, Result, Schema, Scope, ToolCall};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

/// Adds [`handoff`](HandoffExt::handoff) to the agent builder.
pub trait HandoffExt<T> {
    /// Lets the agent hand off to another with the same output type: `&agent`, or a [`Handoff`].
    #[must_use]
    fn handoff(self, handoff: impl Into<Handoff<T>>) -> Self;
}

impl<T> HandoffExt<T> for AgentBuilder<T> {
    fn handoff(self, handoff: impl Into<Handoff<T>>) -> Self {
        let Handoff { agent, transfer } = handoff.into();
        let builder = match &agent {
            Some(agent) => self.peer(agent),
            None => self,
        };
        builder.late_tool(move |taken| Ok(Arc::new(transfer.named_among(taken)?)))
    }
}

/// A handoff with options.
#[must_use]
pub struct Handoff<T = String> {
    agent: Option<Agent<T>>,
    transfer: Transfer,
}

/// Parses the model's input, and starts the function that receives it.
type Receive = dyn Fn(&Schema, &str) -> serde_json::Result<Receiving> + Send + Sync;
type Receiving = BoxFuture<'static, Result<(), ToolError>>;

#[derive(Clone)]
struct Transfer {
    target: String,
    /// Its name is empty until one is given or chosen.
    definition: ToolDefinition,
    receive: Option<Arc<Receive>>,
    filter: Option<HistoryFilter>,
}

impl<T> Handoff<T> {
    /// A handoff to `agent`.
    pub fn to(agent: &Agent<T>) -> Self {
        Self {
            agent: Some(agent.clone()),
            ..Self::to_name(agent.name())
        }
    }

    /// A handoff to the agent of this name: the one that the call starts with, or any that it leads
    /// to.
    pub fn to_name(name: &str) -> Self {
        let target = name.trim().to_owned();
        let description =
            format!("Hand the conversation to {target}, who will answer from here on.");
        let mut definition =
            ToolDefinition::new("", description, Schema::from_json(serde_json::json!({})));
        definition.transfers_to = Some(target.clone());
        definition.repeatable = true;
        Self {
            agent: None,
            transfer: Transfer {
                target,
                definition,
                receive: None,
                filter: None,
            },
        }
    }

    /// The tool's name, in place of `transfer_to_<name>`.
    pub fn tool_name(mut self, name: impl Into<String>) -> Self {
        self.transfer.definition.name = name.into();
        self
    }

    /// Tells the model when to hand off. By default it is told only the target's name, never its
    /// instructions.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.transfer.definition.description = description.into();
        self
    }

    /// Makes the model supply an `I`, which `receive` gets before the handoff. If that fails, there
    /// is none.
    pub fn input<I, F>(mut self, receive: impl Fn(I) -> F + Send + Sync + 'static) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        F: Future<Output = Result<(), ToolError>> + Send + 'static,
    {
        self.transfer.definition.parameters = Schema::of::<I>();
        self.transfer.definition.repeatable = false;
        self.transfer.receive = Some(Arc::new(move |schema, text| {
            Ok(Box::pin(receive(schema.parse(text)?)))
        }));
        self
    }

    /// Changes what the target sees for the rest of this call; what is stored stays whole. A tool
    /// call or result that `filter` leaves without its partner is dropped too. So is the summary
    /// of a long session's earlier turns, which may hold what `filter` is there to hide.
    pub fn filter(
        mut self,
        filter: impl Fn(Vec<Item>) -> Vec<Item> + Send + Sync + 'static,
    ) -> Self {
        self.transfer.filter = Some(Arc::new(filter));
        self
    }
}

impl<T> From<&Agent<T>> for Handoff<T> {
    fn from(agent: &Agent<T>) -> Self {
        Self::to(agent)
    }
}

impl Transfer {
    fn named_among(&self, tools: &[ToolDefinition]) -> Result<Self> {
        // The same handoff declared twice takes its own place again.
        let is_twin = |tool: &ToolDefinition| tool.transfers_to.as_ref() == Some(&self.target);
        let is_taken = |name: &str| tools.iter().any(|tool| tool.name == name && !is_twin(tool));
        let mut named = self.clone();
        match self.definition.name.as_str() {
            "" => named.definition.name = name::tool_name(&self.target, is_taken),
            name if is_taken(name) => {
                return Err(Error::Config(format!(
                    "the handoff to {:?} is named {name:?}, like another tool",
                    self.target
                )));
            }
            _ => {}
        }
        Ok(named)
    }
}

impl Tool for Transfer {
    fn definition(&self) -> ToolDefinition {
        self.definition.clone()
    }

    fn run<'a>(
        &'a self,
        call: &'a ToolCall,
        _: &'a Scope,
    ) -> BoxFuture<'a, Result<ToolOutput, ToolError>> {
        Box::pin(async move {
            if let Some(receive) = &self.receive {
                receive(&self.definition.parameters, &call.arguments)
                    .map_err(ToolError::bad_arguments)?
                    .await?;
            }
            let output =
                ToolOutput::text(format!("Transferred to {}, who now answers.", self.target));
            Ok(output.transfer_to(&self.target))
        })
    }

    fn history_filter(&self) -> Option<HistoryFilter> {
        self.filter.clone()
    }
}

impl<T> fmt::Debug for Handoff<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handoff")
            .field(&self.transfer.target)
            .finish()
    }
}
