//! The part of a request that depends on the model's generation and the agent's settings.

use callspec_core::engine::Request;
use callspec_core::{Effort, Result, ToolChoice};
use callspec_dialect::{Offer, OfferedTool, Strict};
use serde_json::{Value, json};

/// Room for the answer when the agent sets no limit; the protocol demands one.
const DEFAULT_MAX_TOKENS: u32 = 8192;
const MIN_THINKING_BUDGET: u32 = 1024;
const FIRST_WITH_JSON_ANSWERS: (u32, u32) = (4, 5);
const FIRST_WITH_ADAPTIVE_THINKING: (u32, u32) = (4, 6);
const STRICT: Strict = Strict {
    all_required: false,
    recursion: false,
    constraints: &[],
};

/// A Claude whose name has no number is taken for the newest, and any other model for the oldest.
fn generation(model: &str) -> (u32, u32) {
    let Some((_, name)) = model.split_once("claude") else {
        return (0, 0);
    };
    // Longer numbers are dates.
    let mut numbers = name
        .split(['-', '.', '@'])
        .filter(|word| word.len() <= 2)
        .filter_map(|word| word.parse().ok());
    let major = numbers.next().unwrap_or(u32::MAX);
    let minor = numbers.next().unwrap_or(0);
    (major, minor)
}

fn effort(request: &Request<'_>) -> Option<Effort> {
    let settings = request.settings();
    let wants_summary = settings.reasoning_summary == Some(true);
    settings.effort.or(wants_summary.then_some(Effort::Medium))
}

/// Whether the request asks for the older kind of thinking, which has a budget.
pub(crate) fn has_thinking_budget(request: &Request<'_>) -> bool {
    effort(request).is_some_and(|effort| effort != Effort::None)
        && generation(request.model()) < FIRST_WITH_ADAPTIVE_THINKING
}

pub(crate) fn head(request: &Request<'_>, caching: bool, may_think: bool) -> Result<Value> {
    let settings = request.settings();
    let generation = generation(request.model());
    let is_adaptive = generation >= FIRST_WITH_ADAPTIVE_THINKING;
    let effort = effort(request).filter(|_| may_think);
    let wanted_budget = effort.map_or(0, Effort::token_budget);
    let max_tokens = settings
        .max_output_tokens
        .unwrap_or(DEFAULT_MAX_TOKENS + wanted_budget);
    let budget = wanted_budget
        .min(max_tokens / 4 * 3)
        .max(MIN_THINKING_BUDGET);
    let is_forced = matches!(
        request.tool_choice(),
        Some(ToolChoice::Required | ToolChoice::Tool(_))
    );
    let thinking = match effort {
        None => Value::Null,
        Some(Effort::None) => json!({ "type": "disabled" }),
        Some(_) if is_adaptive => {
            let display = (settings.reasoning_summary == Some(true)).then_some("summarized");
            json!({ "type": "adaptive", "display": display })
        }
        // A budget is refused beside a forced tool, and when it leaves no room for the answer.
        Some(_) if is_forced || budget >= max_tokens => Value::Null,
        Some(_) => json!({ "type": "enabled", "budget_tokens": budget }),
    };
    let level = effort.filter(|&effort| is_adaptive && effort != Effort::None);

    let format = request
        .output()
        .filter(|_| generation >= FIRST_WITH_JSON_ANSWERS)
        .and_then(|schema| STRICT.convert(schema.json()));
    // Some of the newest models refuse a forced tool as well.
    let may_force = !is_adaptive && thinking["type"] != "enabled";
    let offer = if format.is_some() {
        Offer::new(request)
    } else {
        Offer::with_output_tool(request, may_force)?
    };
    Ok(json!({
        "model": request.model(),
        "max_tokens": max_tokens,
        "stream": request.stream().then_some(true),
        "temperature": settings.temperature,
        "cache_control": caching.then(|| json!({ "type": "ephemeral" })),
        "thinking": thinking,
        "output_config": {
            "effort": level.map(effort_name),
            "format": format.map(|schema| json!({ "type": "json_schema", "schema": schema })),
        },
        "tools": offer.tools_as(tool_json),
        "tool_choice": offer.choice.map(|choice| match choice {
            ToolChoice::Auto => json!({ "type": "auto" }),
            ToolChoice::None => json!({ "type": "none" }),
            ToolChoice::Required => json!({ "type": "any" }),
            ToolChoice::Tool(name) => json!({ "type": "tool", "name": name }),
        }),
    }))
}

/// The protocol has no level below `low`.
fn effort_name(effort: Effort) -> &'static str {
    match effort {
        Effort::Minimal => "low",
        other => other.as_str(),
    }
}

fn tool_json(tool: &OfferedTool<'_>) -> Value {
    json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters })
}
