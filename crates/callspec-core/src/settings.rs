use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::HostedTool;

/// How a model is asked. A setting that the model is known to refuse becomes the nearest that it
/// takes, or is left out, with one logged warning.
///
/// ```
/// use callspec_core::{Effort, ModelSettings};
///
/// let settings = ModelSettings::new().effort(Effort::Low).max_output_tokens(800).extra("seed", 7);
/// assert_eq!(settings.temperature, None);
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[must_use]
pub struct ModelSettings {
    /// Sampling temperature.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// The most tokens that one reply may take, reasoning included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// Whether the model may, must or must not call a tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<ToolChoice>,
    /// How hard a reasoning model thinks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Whether to ask for a readable summary of the reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_summary: Option<bool>,
    /// The provider's own tools that the model may use.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosted_tools: Vec<HostedTool>,
    /// Fields merged into the request body last. Objects merge, `null` removes a field, and a list
    /// of `tools` is added to the agent's.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
}

/// Whether the model may, must or must not call a tool. A forced choice holds until the agent's
/// first tool round.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolChoice {
    /// The model decides.
    Auto,
    /// It must not.
    None,
    /// It must call some tool.
    Required,
    /// It must call this tool.
    Tool(String),
}

/// How hard a reasoning model thinks. Each engine maps it to its provider's nearest setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effort {
    /// No reasoning.
    None,
    /// As little as the model can.
    Minimal,
    /// A little.
    Low,
    /// The usual amount.
    Medium,
    /// A lot.
    High,
}

impl Effort {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Effort::None => "none",
            Effort::Minimal => "minimal",
            Effort::Low => "low",
            Effort::Medium => "medium",
            Effort::High => "high",
        }
    }

    /// The same effort for models that take a number of thinking tokens.
    pub fn token_budget(self) -> u32 {
        match self {
            Effort::None => 0,
            Effort::Minimal => 1024,
            Effort::Low => 2048,
            Effort::Medium => 8192,
            Effort::High => 16_384,
        }
    }
}

impl ModelSettings {
    /// Nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the sampling temperature.
    pub fn temperature(self, temperature: f64) -> Self {
        Self {
            temperature: Some(temperature),
            ..self
        }
    }

    /// Sets the output limit.
    pub fn max_output_tokens(self, tokens: u32) -> Self {
        Self {
            max_output_tokens: Some(tokens),
            ..self
        }
    }

    /// Sets the tool choice.
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        Self {
            tool_choice: Some(choice),
            ..self
        }
    }

    /// Sets the reasoning effort.
    pub fn effort(self, effort: Effort) -> Self {
        Self {
            effort: Some(effort),
            ..self
        }
    }

    /// Asks for a readable summary of the reasoning, or not.
    pub fn reasoning_summary(self, wanted: bool) -> Self {
        Self {
            reasoning_summary: Some(wanted),
            ..self
        }
    }

    /// Lets the model use one of the provider's own tools.
    pub fn hosted_tool(mut self, tool: HostedTool) -> Self {
        if !self.hosted_tools.contains(&tool) {
            self.hosted_tools.push(tool);
        }
        self
    }

    /// Passes a field of the request body through as it is.
    pub fn extra(mut self, field: impl Into<String>, value: impl Into<Value>) -> Self {
        self.extra.insert(field.into(), value.into());
        self
    }

    /// These settings, with `base` filling what they leave unset.
    pub(crate) fn over(&self, base: &Self) -> Self {
        let mut extra = base.extra.clone();
        merge(&mut extra, &self.extra);
        let mut hosted_tools = base.hosted_tools.clone();
        hosted_tools.extend(
            self.hosted_tools
                .iter()
                .filter(|tool| !base.hosted_tools.contains(tool)),
        );
        Self {
            temperature: self.temperature.or(base.temperature),
            max_output_tokens: self.max_output_tokens.or(base.max_output_tokens),
            tool_choice: self
                .tool_choice
                .clone()
                .or_else(|| base.tool_choice.clone()),
            effort: self.effort.or(base.effort),
            reasoning_summary: self.reasoning_summary.or(base.reasoning_summary),
            hosted_tools,
            extra,
        }
    }
}

pub(crate) fn merge(base: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (key, value) in patch {
        match (base.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(patch)) => merge(inner, patch),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}
