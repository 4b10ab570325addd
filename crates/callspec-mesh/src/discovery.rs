//! Other nodes' functions as an agent's tools.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use callspec_core::tool::{Tool, ToolDefinition, ToolError, ToolOutput, free_name};
use callspec_core::{BoxFuture, Result, Schema, Scope, ToolCall};
use serde_json::{Map, Value};

use crate::execution::LocalNode;
use crate::plane::Message;
use crate::{MeshCall, MeshError, Node};

const PAGE: usize = 100;

/// A function of the mesh, as a tool named `node_function`.
#[derive(Clone)]
pub struct MeshTool {
    node: Arc<LocalNode>,
    target: String,
    definition: ToolDefinition,
    needs_approval: bool,
}

impl Node {
    /// Finds the function `node.function`.
    ///
    /// # Errors
    /// [`MeshError::UnknownTarget`] if no node has registered it.
    pub async fn tool(&self, target: &str) -> Result<MeshTool> {
        let node = target.split('.').next().unwrap_or_default();
        let found = self.discover("agent", node).await?;
        found
            .into_iter()
            .find(|tool| tool.target == target)
            .ok_or_else(|| MeshError::UnknownTarget(target.into()).into())
    }

    /// Finds the functions that have this tag, in which `*` stands for any text.
    ///
    /// # Errors
    /// If the plane cannot be asked.
    pub async fn tools_tagged(&self, tag: &str) -> Result<Vec<MeshTool>> {
        self.discover("tags", tag).await
    }

    async fn discover(&self, filter: &str, value: &str) -> Result<Vec<MeshTool>> {
        let mut tools = Vec::new();
        let mut taken = HashSet::new();
        let filter = form_urlencoded::Serializer::new(String::new())
            .append_pair(filter, value)
            .finish();
        for offset in (0..).step_by(PAGE) {
            let path = format!(
                "discovery/capabilities?{filter}&include_input_schema=true\
                 &limit={PAGE}&offset={offset}"
            );
            let request = Message {
                path,
                headers: Vec::new(),
                body: None,
            };
            let page = self.local().member.planes.ask(&request).await?;
            for node in page["capabilities"].as_array().into_iter().flatten() {
                let lists = ["reasoners", "skills"]
                    .iter()
                    .filter_map(|kind| node[kind].as_array());
                for function in lists.flatten() {
                    tools.push(self.listed_tool(node, function, &mut taken));
                }
            }
            if page["pagination"]["has_more"] != true {
                break;
            }
        }
        Ok(tools)
    }

    /// The tool for one function of a discovery page, under a name that is not yet `taken`.
    fn listed_tool(&self, node: &Value, function: &Value, taken: &mut HashSet<String>) -> MeshTool {
        let node = node["agent_id"].as_str().unwrap_or_default();
        let name = function["id"].as_str().unwrap_or_default();
        let description = function["description"].as_str().unwrap_or_default();
        let target = format!("{node}.{name}");
        let parameters = Schema::from_json(function["input_schema"].clone());
        let mut definition =
            ToolDefinition::new(free_name(&target, taken), description, parameters);
        // The call inside is journalled, and carries an idempotency key.
        definition.repeatable = true;
        MeshTool {
            node: self.local().clone(),
            target,
            definition,
            needs_approval: false,
        }
    }
}

impl MeshTool {
    /// Lets the call go on when the tool fails or times out. The model is told that it failed, but
    /// never the error's text, which is logged as a warning.
    #[must_use]
    pub fn recoverable(mut self) -> Self {
        self.definition.recoverable = true;
        self
    }

    /// Pauses the turn before each call, until a person has approved its arguments.
    #[must_use]
    pub fn needs_approval(self) -> Self {
        Self {
            needs_approval: true,
            ..self
        }
    }
}

impl Tool for MeshTool {
    fn definition(&self) -> ToolDefinition {
        self.definition.clone()
    }

    fn needs_approval(&self, _: &ToolCall) -> bool {
        self.needs_approval
    }

    fn run<'a>(
        &'a self,
        call: &'a ToolCall,
        _: &'a Scope,
    ) -> BoxFuture<'a, Result<ToolOutput, ToolError>> {
        Box::pin(async move {
            let input: Map<String, Value> =
                serde_json::from_str(&call.arguments).map_err(ToolError::bad_arguments)?;
            match MeshCall::new(self.node.clone(), None, self.target.clone(), &input).await {
                Ok(Value::String(text)) => Ok(ToolOutput::text(text)),
                Ok(json) => Ok(ToolOutput::text(json.to_string())),
                Err(error) => match error.downcast_ref() {
                    Some(MeshError::InvalidInput(why)) => Err(ToolError::bad_arguments(why)),
                    _ => Err(error.into()),
                },
            }
        })
    }
}

impl fmt::Debug for MeshTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MeshTool").field(&self.target).finish()
    }
}
