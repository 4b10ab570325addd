use callspec_core::Agent;
use callspec_core::tool::ToolError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::FunctionTool;

#[derive(Deserialize, JsonSchema)]
struct Task {
    /// The whole task, with all that is needed to do it: the conversation is not passed along.
    input: String,
}

/// Turns an agent into another agent's tool.
pub trait AsTool {
    /// A tool that calls this agent with the model's text and gives back its answer. The inner call
    /// sees nothing of the conversation; its events and usage count towards the outer one.
    ///
    /// Give it limits of its own with [`max_turns`](FunctionTool::max_turns) and
    /// [`budget`](FunctionTool::budget). Reaching one fails the outer call too, unless the tool is
    /// [`recoverable`](FunctionTool::recoverable).
    fn as_tool(&self, name: impl Into<String>, description: impl Into<String>) -> FunctionTool;
}

impl<T: Serialize + Send + 'static> AsTool for Agent<T> {
    fn as_tool(&self, name: impl Into<String>, description: impl Into<String>) -> FunctionTool {
        let agent = self.clone();
        FunctionTool::new(name, description, move |Task { input }| {
            let call = (!input.trim().is_empty()).then(|| agent.call(input));
            async {
                Ok(call
                    .ok_or_else(|| ToolError::bad_arguments("`input` is empty"))?
                    .await?)
            }
        })
        // The tools inside it are effects of their own.
        .read_only()
    }
}
