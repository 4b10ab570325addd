//! Tools that run in the browser.

use callspec_core::tool::{Tool, ToolDefinition, ToolError, ToolOutput};
use callspec_core::{BoxFuture, Error, Result, Schema, Scope, ToolCall, ask};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::stored::check_depth;

/// A tool that runs in the browser, with arguments that fit an `A`.
/// The turn pauses until the page sends the result.
pub fn client_tool<A: DeserializeOwned + JsonSchema>(
    name: impl Into<String>,
    description: impl Into<String>,
) -> ClientTool {
    let mut definition = ToolDefinition::new(name, description, Schema::of::<A>());
    definition.repeatable = true;
    ClientTool {
        definition,
        check: |schema, arguments| schema.parse::<A>(arguments).map(drop),
    }
}

/// See [`client_tool`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ClientTool {
    definition: ToolDefinition,
    check: fn(&Schema, &str) -> serde_json::Result<()>,
}

impl ClientTool {
    /// Says that it changes nothing, so that it is no [effect](callspec_core::Effect).
    pub fn read_only(mut self) -> Self {
        self.definition.read_only = true;
        self
    }
}

impl Tool for ClientTool {
    fn definition(&self) -> ToolDefinition {
        self.definition.clone()
    }

    fn run<'a>(
        &'a self,
        call: &'a ToolCall,
        _: &'a Scope,
    ) -> BoxFuture<'a, Result<ToolOutput, ToolError>> {
        Box::pin(async move {
            (self.check)(&self.definition.parameters, &call.arguments)
                .map_err(ToolError::bad_arguments)?;
            let arguments: Map<String, Value> =
                serde_json::from_str(&call.arguments).map_err(ToolError::bad_arguments)?;
            check_depth(&arguments).map_err(ToolError::bad_arguments)?;
            let asked = json!({
                "client_tool": { "call_id": call.id, "name": call.name, "arguments": arguments },
            });
            let result = match ask::<Value>(&call.name).data(asked).await {
                Err(Error::Declined(why)) => {
                    return Err(ToolError::for_model(format!(
                        "It failed in the browser. {why}"
                    )));
                }
                result => result?,
            };
            Ok(ToolOutput::text(callspec_util::json::to_text(&result)))
        })
    }
}
