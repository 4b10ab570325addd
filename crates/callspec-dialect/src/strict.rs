use serde_json::{Map, Value, json};

const STRUCTURE: [&str; 10] = [
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "const",
    "anyOf",
    "$defs",
    "description",
];
/// These cannot be left out, or moved into the description, without changing what the schema
/// accepts too much.
const UNFIT: [&str; 7] = [
    "prefixItems",
    "patternProperties",
    "propertyNames",
    "uniqueItems",
    "allOf",
    "not",
    "if",
];
const FORMATS: [&str; 9] = [
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
];

/// A provider's subset of JSON Schema for constrained answers, in which every object is closed.
#[derive(Debug, Clone, Copy)]
pub struct Strict {
    /// Whether every property must be required, so that an optional one becomes nullable.
    pub all_required: bool,
    /// Whether a schema may refer to itself.
    pub recursion: bool,
    /// The constraints that it enforces. Others move into the description.
    pub constraints: &'static [&'static str],
    /// Whether a list of types may stand beside `enum` or `const`.
    pub types_beside_enum: bool,
}

impl Strict {
    /// `schema` in this subset, or `None` if it has maps, tuples, untyped values or the like.
    pub fn convert(&self, schema: &Value) -> Option<Value> {
        let mut node = schema.as_object()?.clone();
        if let Some(reference) = node.get("$ref") {
            // Types are inlined wherever they can be, so what is left of references is recursion.
            return self.recursion.then(|| json!({ "$ref": reference }));
        }
        if let Some(variants) = node.remove("oneOf") {
            let had_both = node.insert("anyOf".into(), variants).is_some();
            if had_both {
                return None;
            }
        }
        let is_typed = ["type", "properties", "enum", "const", "anyOf"]
            .iter()
            .any(|key| node.contains_key(*key));
        if !is_typed || UNFIT.iter().any(|key| node.contains_key(*key)) {
            return None;
        }
        for (key, value) in &mut node {
            match (key.as_str(), value) {
                ("items", items) => *items = self.convert(items)?,
                ("anyOf", Value::Array(variants)) => self.convert_all(variants.iter_mut())?,
                ("properties" | "$defs", Value::Object(named)) => {
                    self.convert_all(named.values_mut())?
                }
                _ => {}
            }
        }
        if node.contains_key("properties") || has_type(&node, "object") {
            self.close(&mut node)?;
        }
        let has_choices = node.contains_key("enum") || node.contains_key("const");
        if has_choices && !self.types_beside_enum && node.get("type").is_some_and(Value::is_array) {
            node.remove("type");
        }
        self.describe_the_rest(&mut node);
        Some(node.into())
    }

    fn convert_all<'a>(&self, mut schemas: impl Iterator<Item = &'a mut Value>) -> Option<()> {
        schemas.try_for_each(|schema| self.convert(schema).map(|converted| *schema = converted))
    }

    fn close(&self, node: &mut Map<String, Value>) -> Option<()> {
        let was_open = node
            .insert("additionalProperties".into(), false.into())
            .is_some_and(|open| open != false);
        if was_open || node.contains_key("anyOf") {
            return None;
        }
        node.entry("type").or_insert("object".into());
        let required = node.get("required").and_then(Value::as_array);
        let mut required = required.cloned().unwrap_or_default();
        let properties = node.get_mut("properties")?.as_object_mut()?;
        if !self.all_required {
            return Some(());
        }
        required.retain(|name| {
            name.as_str()
                .is_some_and(|name| properties.contains_key(name))
        });
        for (name, property) in properties {
            if required.iter().any(|required| required == name) {
                continue;
            }
            if !is_nullable(property) {
                *property = json!({ "anyOf": [property.take(), { "type": "null" }] });
            }
            required.push(name.as_str().into());
        }
        node.insert("required".into(), required.into());
        Some(())
    }

    fn describe_the_rest(&self, node: &mut Map<String, Value>) {
        let is_string = has_type(node, "string");
        let mut notes = Vec::new();
        node.retain(|key, value| {
            let is_format = key == "format" && FORMATS.iter().any(|format| value == format);
            let keep = is_format
                || STRUCTURE.contains(&key.as_str())
                || self.constraints.contains(&key.as_str());
            if !keep && !value.is_null() && key != "title" && (key != "format" || is_string) {
                notes.push(format!("{key}: {value}"));
            }
            keep
        });
        if !notes.is_empty() {
            let description = node
                .get("description")
                .and_then(Value::as_str)
                .unwrap_or_default();
            node.insert(
                "description".into(),
                format!("{description} ({})", notes.join(", "))
                    .trim()
                    .into(),
            );
        }
    }
}

fn has_type(node: &Map<String, Value>, name: &str) -> bool {
    node.get("type").is_some_and(|types| {
        types == name
            || types
                .as_array()
                .is_some_and(|all| all.iter().any(|t| t == name))
    })
}

fn is_nullable(schema: &Value) -> bool {
    schema
        .as_object()
        .is_some_and(|node| has_type(node, "null"))
        || schema["anyOf"]
            .as_array()
            .is_some_and(|variants| variants.iter().any(is_nullable))
}
