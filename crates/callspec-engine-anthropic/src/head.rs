//! The part of a request that depends on the model's rules and the agent's settings.

use callspec_core::engine::Request;
use callspec_core::{Effort, HostedTool, Result, Schema, ToolChoice};
use callspec_dialect::models::{JsonAnswers, Model, Rules, SchemaLimits, Thinking};
use callspec_dialect::{Cloud, Fit, Offer, OfferedTool, Strict, unsupported};
use serde_json::{Value, json};

use crate::AnthropicEngine;

/// Room for the answer of a model whose limit is not known; the protocol demands a number.
const DEFAULT_MAX_TOKENS: u32 = 8192;
/// A longer reply may take ten minutes, and a connection that is silent so long is often dropped.
const MAX_UNSTREAMED_TOKENS: u32 = 21_333;
const MIN_THINKING_BUDGET: u32 = 1024;

const STRICT: Strict = Strict {
    all_required: false,
    recursion: false,
    constraints: &[],
    types_beside_enum: false,
};

/// A model that the table does not know gets the oldest form of the protocol.
const OLDEST: Rules = {
    let mut rules = Rules::PERMISSIVE;
    rules.thinking = Thinking::Budget;
    rules.json_answers = JsonAnswers::Never;
    rules
};

/// How one request is made.
pub(crate) struct Plan<'a> {
    pub(crate) fit: Fit<'a>,
    /// It goes without the thinking that its settings ask for, because of its history.
    pub(crate) skips_thinking: bool,
    request: Request<'a>,
    engine: &'a AnthropicEngine,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(
        engine: &'a AnthropicEngine,
        request: Request<'a>,
        model: Option<Model>,
    ) -> Self {
        let mut fit = Fit::new(request, model, OLDEST);
        let wants_summary = request.settings().reasoning_summary == Some(true);
        if fit.effort.is_none() && wants_summary && !fit.rules.thinks_by_default {
            fit.effort = fit.rules.nearest_effort(Effort::Medium);
        }
        let mut plan = Self {
            fit,
            skips_thinking: false,
            request,
            engine,
        };
        if fit.is_thinking() && fit.rules.thinking == Thinking::Budget {
            plan.skips_thinking = engine.continues_without_thinking(&request);
            // A budget is refused beside a forced tool, and when it leaves no room for the answer.
            let is_forced = matches!(
                request.tool_choice(),
                Some(ToolChoice::Required | ToolChoice::Tool(_))
            );
            if plan.skips_thinking || is_forced || plan.budget() >= plan.max_tokens() {
                plan.fit.effort = None;
            }
        }
        plan
    }

    /// Whether the provider is told to drop thinking blocks that no longer fit.
    pub(crate) fn binds_thinking(&self) -> bool {
        self.fit.rules.binds_thinking && self.fit.is_thinking()
    }

    /// That can be asked only while thinking, so otherwise the blocks are not sent.
    pub(crate) fn withholds_thinking(&self) -> bool {
        self.fit.rules.binds_thinking && !self.fit.is_thinking()
    }

    pub(crate) fn is_streamed(&self) -> bool {
        self.request.stream() || self.max_tokens() > MAX_UNSTREAMED_TOKENS
    }

    /// Thinking counts against it, so the default is all that the model can give.
    fn max_tokens(&self) -> u32 {
        let limit = self.fit.max_output_tokens().or(self.fit.output_limit);
        limit.unwrap_or(DEFAULT_MAX_TOKENS + self.wanted_budget())
    }

    fn wanted_budget(&self) -> u32 {
        self.fit.effort.map_or(0, Effort::token_budget)
    }

    fn budget(&self) -> u32 {
        self.wanted_budget()
            .min(self.max_tokens() / 4 * 3)
            .max(MIN_THINKING_BUDGET)
    }

    pub(crate) fn head(&self) -> Result<Value> {
        let request = &self.request;
        let fit = &self.fit;
        fit.warn_of_changes();
        let format = request
            .output()
            .and_then(|schema| self.answer_format(schema));
        let mut offer = if format.is_some() {
            Offer::new(request)
        } else {
            // A model that is made to call a tool does not think first.
            Offer::with_output_tool(request, fit.may_force() && !fit.is_thinking())?
        };
        if fit.lacks_force() {
            offer.drop_force();
        }
        let mut tools = offer.tools_as(tool_json);
        for tool in request.hosted_tools() {
            tools.get_or_insert_default().push(hosted_tool_json(*tool)?);
        }
        let has_level = fit.rules.thinking != Thinking::Budget && fit.is_thinking();
        let is_vertex = self.engine.api.cloud() == Some(Cloud::Vertex);
        Ok(json!({
            "model": (!is_vertex).then_some(request.model()),
            "anthropic_version": is_vertex.then_some("vertex-2023-10-16"),
            "max_tokens": self.max_tokens(),
            "stream": self.is_streamed().then_some(true),
            "temperature": fit.temperature(),
            "cache_control": self.engine.caching.then(|| json!({ "type": "ephemeral" })),
            "thinking": self.thinking(),
            "output_config": {
                "effort": fit.effort.filter(|_| has_level).map(Effort::as_str),
                "format": format.map(|schema| json!({ "type": "json_schema", "schema": schema })),
            },
            "tools": tools,
            "tool_choice": offer.choice.map(|choice| match choice {
                ToolChoice::Auto => json!({ "type": "auto" }),
                ToolChoice::None => json!({ "type": "none" }),
                ToolChoice::Required => json!({ "type": "any" }),
                ToolChoice::Tool(name) => json!({ "type": "tool", "name": name }),
            }),
        }))
    }

    fn thinking(&self) -> Value {
        let wants_summary = self.request.settings().reasoning_summary == Some(true);
        match (self.fit.effort, self.fit.rules.thinking) {
            (Some(Effort::None), Thinking::LevelOrBetweenTools) => {
                json!({ "type": "between_tools" })
            }
            (Some(Effort::None), _) => json!({ "type": "disabled" }),
            _ if !self.fit.is_thinking() => Value::Null,
            (_, Thinking::Budget) => json!({ "type": "enabled", "budget_tokens": self.budget() }),
            _ => {
                let drop_block = json!({ "prefix_mismatch_behavior": "drop_block" });
                json!({
                    "type": "adaptive",
                    "display": wants_summary.then_some("summarized"),
                    "block_binding": self.binds_thinking().then_some(drop_block),
                })
            }
        }
    }

    /// The schema to hold the answer to, unless the model would refuse it.
    fn answer_format(&self, schema: &Schema) -> Option<Value> {
        let rules = &self.fit.rules;
        if rules.json_answers != JsonAnswers::Always {
            return None;
        }
        let strict = STRICT.convert(schema.json())?;
        let Some(limits) = rules.schema_limits else {
            return Some(strict);
        };
        let mut counted = SchemaLimits {
            unions: 0,
            optional: 0,
        };
        count_properties(&strict, &mut counted);
        (counted.unions <= limits.unions && counted.optional <= limits.optional).then_some(strict)
    }
}

fn count_properties(schema: &Value, counted: &mut SchemaLimits) {
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        counted.optional += usize::from(!required.iter().any(|required| required == name));
        counted.unions += usize::from(property["type"].is_array() || property["anyOf"].is_array());
        count_properties(property, counted);
    }
    let variants = schema["anyOf"].as_array().into_iter().flatten();
    for inner in variants.chain(schema.get("items")) {
        count_properties(inner, counted);
    }
}

fn tool_json(tool: &OfferedTool<'_>) -> Value {
    json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters })
}

/// These versions work on every current model, and cite their sources.
fn hosted_tool_json(tool: HostedTool) -> Result<Value> {
    let name = tool.name();
    Ok(match tool {
        HostedTool::WebSearch => json!({ "type": "web_search_20250305", "name": name }),
        HostedTool::WebFetch => {
            json!({ "type": "web_fetch_20250910", "name": name, "citations": { "enabled": true } })
        }
        HostedTool::CodeExecution => json!({ "type": "code_execution_20250825", "name": name }),
        _ => return Err(unsupported("hosted tool")),
    })
}
