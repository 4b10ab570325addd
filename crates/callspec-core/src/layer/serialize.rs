//! The serialised form of a [`ModelRequest`].

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Binding, ModelRequest};
use crate::engine::{Deltas, Setup};
use crate::tool::ToolDefinition;
use crate::{History, ModelSettings, Schema};

#[derive(Serialize, Deserialize)]
struct SerializedRequest<'a> {
    #[serde(default)]
    agent: Cow<'a, str>,
    model: Cow<'a, str>,
    #[serde(default)]
    instructions: Cow<'a, str>,
    #[serde(default)]
    settings: ModelSettings,
    #[serde(default)]
    tools: Vec<SerializedTool<'a>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    output: Option<Cow<'a, Schema>>,
    history: Cow<'a, History>,
}

#[derive(Serialize, Deserialize)]
struct SerializedTool<'a> {
    name: Cow<'a, str>,
    description: Cow<'a, str>,
    parameters: Cow<'a, Schema>,
}

impl Serialize for ModelRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut settings = self.settings().clone();
        // The choice that is sent, since a forced one may have been met by now.
        settings.tool_choice = self
            .for_engine(&Deltas::muted(false))
            .tool_choice()
            .cloned();
        let tools = self.tools().iter().map(|tool| SerializedTool {
            name: Cow::Borrowed(&tool.name),
            description: Cow::Borrowed(&tool.description),
            parameters: Cow::Borrowed(&tool.parameters),
        });
        let request = SerializedRequest {
            agent: self.agent().into(),
            model: self.model().into(),
            instructions: self.instructions().into(),
            settings,
            tools: tools.collect(),
            output: self.output().map(Cow::Borrowed),
            history: Cow::Borrowed(self.history()),
        };
        request.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ModelRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = SerializedRequest::deserialize(deserializer)?;
        let tools = read.tools.into_iter().map(|tool| {
            ToolDefinition::new(tool.name, tool.description, tool.parameters.into_owned())
        });
        let setup = Setup::new(
            read.settings,
            tools.collect(),
            read.output.map(Cow::into_owned),
        );
        let mut request = ModelRequest::new("");
        request.binding = Arc::new(Binding {
            agent: read.agent.into(),
            engine: None,
            model: read.model.into_owned(),
            tools: vec![None; setup.tools.len()],
            setup: Arc::new(setup),
        });
        request.set_instructions(read.instructions);
        *request.history_mut() = read.history.into_owned();
        Ok(request)
    }
}
