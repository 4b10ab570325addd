//! A tool call as layers see it, and its response.

use std::fmt;
use std::sync::Arc;

use super::Binding;
use crate::tool::{Tool, ToolDefinition};
use crate::turn_context::Output;
use crate::{ToolCall, ToolResult};

/// One call of a tool that has yet to run.
#[derive(Clone)]
pub struct ToolRequest {
    call: ToolCall,
    pub(crate) tool: Arc<dyn Tool>,
    binding: Arc<Binding>,
    /// Where the tool stands among those of `binding`.
    index: usize,
}

impl ToolRequest {
    /// `None` if `binding` offers no such tool.
    pub(crate) fn new(binding: &Arc<Binding>, call: &ToolCall) -> Option<Self> {
        let index = binding
            .setup
            .tools
            .iter()
            .position(|tool| tool.name == call.name)?;
        Some(Self {
            tool: binding.tools[index].clone()?,
            call: call.clone(),
            binding: binding.clone(),
            index,
        })
    }

    /// The call, with any change that a layer has made to its arguments.
    pub fn call(&self) -> &ToolCall {
        &self.call
    }

    /// The tool's description and limits.
    pub fn definition(&self) -> &ToolDefinition {
        &self.binding.setup.tools[self.index]
    }

    /// Runs the tool with other arguments, given as JSON.
    ///
    /// Guardrails check them, and they are what a person approves. The history and the events keep
    /// the arguments that the model wrote.
    pub fn set_arguments(&mut self, json: impl ToString) {
        self.call.arguments = json.to_string();
    }

    /// The response to this call, for a layer that answers in the tool's place.
    pub fn respond(&self, text: impl Into<String>) -> ToolResponse {
        ToolResult::new(&self.call, text).into()
    }

    /// A response that tells the model of a mistake, for a layer that does not let the tool run.
    pub fn refuse(&self, reason: impl Into<String>) -> ToolResponse {
        ToolResult::mistake(&self.call, reason).into()
    }
}

impl fmt::Debug for ToolRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolRequest")
            .field("tool", &self.call.name)
            .finish_non_exhaustive()
    }
}

/// What came of a tool call.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ToolResponse {
    /// What the model is told.
    pub result: ToolResult,
    /// The agent that the call is handed to, if the tool transfers.
    pub transfer_to: Option<String>,
}

impl ToolResponse {
    pub(crate) fn into_output(self) -> Output {
        Output::Tool(self.result, self.transfer_to)
    }
}

impl From<ToolResult> for ToolResponse {
    fn from(result: ToolResult) -> Self {
        Self {
            result,
            transfer_to: None,
        }
    }
}
