//! The part of a request that depends on the model's rules and the agent's settings.

use callspec_core::engine::Request;
use callspec_core::{HostedTool, Result, ToolChoice};
use callspec_dialect::models::{JsonAnswers, Rules, Thinking};
use callspec_dialect::{Api, Cloud, Fit, Offer, unsupported};
use schemars::Schema;
use schemars::transform::transform_subschemas;
use serde_json::{Map, Value, json};

/// A model that the table does not know gets the oldest form of the protocol.
const OLDEST: Rules = {
    let mut rules = Rules::PERMISSIVE;
    rules.thinking = Thinking::Budget;
    rules.json_answers = JsonAnswers::WithoutTools;
    rules
};

pub(crate) fn head(request: &Request<'_>, api: &Api) -> Result<Value> {
    let settings = request.settings();
    let fit = Fit::new(*request, api.model(request.model()), OLDEST);
    fit.warn_of_changes();
    let by_tool = match fit.rules.json_answers {
        JsonAnswers::Always => false,
        JsonAnswers::WithoutTools => !request.tools().is_empty(),
        JsonAnswers::Never => true,
    };
    let offer = if by_tool {
        Offer::with_output_tool(request, true)?
    } else {
        Offer::new(request)
    };
    let output = request.output().filter(|_| !by_tool);

    let mut thinking = Map::new();
    if let Some(wanted) = settings.reasoning_summary {
        thinking.insert("includeThoughts".into(), wanted.into());
    }
    if let Some(effort) = fit.effort {
        match fit.rules.thinking {
            Thinking::Budget => {
                thinking.insert("thinkingBudget".into(), effort.token_budget().into())
            }
            _ => thinking.insert("thinkingLevel".into(), effort.as_str().into()),
        };
    }

    let declarations = offer.tools_as(|tool| {
        json!({
            "name": tool.name,
            "description": tool.description,
            "parametersJsonSchema": convert(&tool.parameters),
        })
    });
    let mut tools = declarations.map(|all| vec![json!({ "functionDeclarations": all })]);
    for tool in request.hosted_tools() {
        tools.get_or_insert_default().push(hosted_tool_json(*tool)?);
    }
    // The Gemini API demands this for hosted tools beside functions. Vertex AI refuses it, and so
    // do the models that cannot combine tools at all.
    let extra_tools = settings.extra.get("tools").and_then(Value::as_array);
    let is_hosted = |tool: &Value| tool.get("functionDeclarations").is_none();
    let has_hosted = !request.hosted_tools().is_empty()
        || extra_tools.is_some_and(|tools| tools.iter().any(is_hosted));
    let can_combine = fit.rules.json_answers == JsonAnswers::Always;
    let shows_hosted_calls =
        has_hosted && !offer.tools.is_empty() && can_combine && api.cloud() != Some(Cloud::Vertex);

    Ok(json!({
        "generationConfig": {
            "temperature": fit.temperature(),
            "maxOutputTokens": fit.max_output_tokens(),
            "thinkingConfig": (!thinking.is_empty()).then_some(thinking),
            "responseMimeType": output.map(|_| "application/json"),
            "responseJsonSchema": output.map(|schema| convert(schema.json())),
        },
        "tools": tools,
        "toolConfig": {
            "includeServerSideToolInvocations": shows_hosted_calls.then_some(true),
            "functionCallingConfig": offer.choice.map(|choice| match choice {
                ToolChoice::Auto => json!({ "mode": "AUTO" }),
                ToolChoice::None => json!({ "mode": "NONE" }),
                ToolChoice::Required => json!({ "mode": "ANY" }),
                ToolChoice::Tool(name) => json!({ "mode": "ANY", "allowedFunctionNames": [name] }),
            }),
        },
    }))
}

fn hosted_tool_json(tool: HostedTool) -> Result<Value> {
    Ok(match tool {
        HostedTool::WebSearch => json!({ "googleSearch": {} }),
        HostedTool::WebFetch => json!({ "urlContext": {} }),
        HostedTool::CodeExecution => json!({ "codeExecution": {} }),
        _ => return Err(unsupported("hosted tool")),
    })
}

fn convert(schema: &Value) -> Value {
    let Ok(mut converted) = Schema::try_from(schema.clone()) else {
        return schema.clone();
    };
    adapt(&mut converted, schema);
    converted.to_value()
}

fn adapt(schema: &mut Schema, root: &Value) {
    if schema.as_bool() == Some(true) {
        *schema = Map::new().into();
    }
    transform_subschemas(&mut |inner: &mut Schema| adapt(inner, root), schema);
    let Some(node) = schema.as_object_mut() else {
        return;
    };
    let has_reference = node.contains_key("$ref");
    node.retain(|key, _| key != "$schema" && (!has_reference || key.starts_with('$')));
    if let Some(only) = node.remove("const") {
        node.insert("enum".into(), json!([only]));
    }
    // A cycle may pass only through properties that are not required.
    let properties = node
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let looping: Vec<_> = properties
        .filter(|(_, p)| references(p).any(|r| is_cyclic(r, root)))
        .map(|(name, _)| name.clone())
        .collect();
    if let Some(Value::Array(required)) = node.get_mut("required") {
        required.retain(|name| !looping.iter().any(|looping| name == looping));
    }
}

/// The references that a value leads to without entering another object's properties.
fn references(schema: &Value) -> Box<dyn Iterator<Item = &str> + '_> {
    let variants = ["anyOf", "oneOf", "prefixItems"]
        .into_iter()
        .filter_map(|key| schema[key].as_array())
        .flatten();
    Box::new(
        schema["$ref"]
            .as_str()
            .into_iter()
            .chain(variants.chain(schema.get("items")).flat_map(references)),
    )
}

fn is_cyclic(reference: &str, root: &Value) -> bool {
    let mut pending = Vec::from_iter(root.pointer(reference.trim_start_matches('#')));
    let mut seen = Vec::new();
    while let Some(value) = pending.pop() {
        match (value, value["$ref"].as_str()) {
            (_, Some(next)) if next == reference => return true,
            (_, Some(next)) if !seen.contains(&next) => {
                seen.push(next);
                pending.extend(root.pointer(next.trim_start_matches('#')));
            }
            (Value::Object(fields), None) => pending.extend(fields.values()),
            (Value::Array(elements), None) => pending.extend(elements),
            _ => {}
        }
    }
    false
}
