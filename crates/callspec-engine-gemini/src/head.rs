//! The part of a request that depends on the model's generation and the agent's settings.

use callspec_core::engine::Request;
use callspec_core::{Effort, Result, ToolChoice};
use callspec_dialect::Offer;
use schemars::Schema;
use schemars::transform::transform_subschemas;
use serde_json::{Map, Value, json};

pub(crate) fn head(request: &Request<'_>) -> Result<Value> {
    let settings = request.settings();
    let model = request.model();
    let major = model
        .split_once("gemini-")
        .and_then(|(_, rest)| rest.split(['-', '.']).next()?.parse::<u32>().ok());
    // A model of unknown age gets what works on all.
    let is_modern = major.is_some_and(|major| major >= 3);
    let by_tool = !is_modern && !request.tools().is_empty();
    let offer = if by_tool {
        Offer::with_output_tool(request, true)?
    } else {
        Offer::new(request)
    };
    let output = request.output().filter(|_| !by_tool);

    let mut thinking = Map::new();
    thinking.extend(
        settings
            .reasoning_summary
            .map(|wanted| ("includeThoughts".into(), wanted.into())),
    );
    // Pro models cannot stop thinking.
    let is_pro = model.contains("-pro");
    thinking.extend(settings.effort.map(|effort| {
        match effort {
            Effort::None | Effort::Minimal if is_modern => (
                "thinkingLevel".into(),
                json!(if is_pro { "low" } else { "minimal" }),
            ),
            _ if is_modern => ("thinkingLevel".into(), effort.as_str().into()),
            _ => (
                "thinkingBudget".into(),
                effort
                    .token_budget()
                    .max(if is_pro { 128 } else { 0 })
                    .into(),
            ),
        }
    }));

    let declarations = offer.tools_as(|tool| {
        json!({
            "name": tool.name,
            "description": tool.description,
            "parametersJsonSchema": convert(tool.parameters),
        })
    });
    Ok(json!({
        "generationConfig": {
            "temperature": settings.temperature,
            "maxOutputTokens": settings.max_output_tokens,
            "thinkingConfig": (!thinking.is_empty()).then_some(thinking),
            "responseMimeType": output.map(|_| "application/json"),
            "responseJsonSchema": output.map(|schema| convert(schema.json())),
        },
        "tools": declarations.map(|declarations| json!([{ "functionDeclarations": declarations }])),
        "toolConfig": {
            "functionCallingConfig": offer.choice.map(|choice| match choice {
                ToolChoice::Auto => json!({ "mode": "AUTO" }),
                ToolChoice::None => json!({ "mode": "NONE" }),
                ToolChoice::Required => json!({ "mode": "ANY" }),
                ToolChoice::Tool(name) => json!({ "mode": "ANY", "allowedFunctionNames": [name] }),
            }),
        },
    }))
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
