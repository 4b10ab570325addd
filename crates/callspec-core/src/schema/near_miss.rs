//! Values that a model got nearly right.
//!
//! A value is changed only if its schema refuses it as it is, and takes just one reading of it.
//! Anything else is left for the tool or the type to refuse, so that the model hears of it.

use serde_json::Value;

/// Bounds the work on a schema whose references go round in circles.
const MAX_ALTERNATIVES: usize = 256;
/// Above this, a float no longer stands for one whole number.
const LARGEST_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;

/// Mends `value` to any depth, and says whether that changed it.
pub(super) fn mend(value: &mut Value, schema: &Value) -> bool {
    let mut is_changed = false;
    Place::root(schema).visit(value, &mut |place, value| {
        if let Some(meant) = place.meaning_of(value) {
            *value = meant;
            is_changed = true;
        }
    });
    is_changed
}

pub(super) fn drop_refused_nulls(value: &mut Value, schema: &Value) {
    Place::root(schema).visit(value, &mut |place, value| {
        if let Value::Object(fields) = value {
            fields.retain(|name, field| !field.is_null() || place.field(name).takes(field));
        }
    });
}

/// A place in a value, with the schemas of which it must fit one. With none, it takes anything.
struct Place<'a> {
    root: &'a Value,
    alternatives: Vec<&'a Value>,
}

impl<'a> Place<'a> {
    fn root(schema: &'a Value) -> Self {
        Self::new(schema, [schema])
    }

    /// Follows references and unions down to the schemas that describe a value themselves.
    fn new(root: &'a Value, schemas: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut alternatives = Vec::from_iter(schemas);
        let mut index = 0;
        while let Some(&schema) = alternatives.get(index) {
            if index >= MAX_ALTERNATIVES {
                alternatives.clear();
                break;
            }
            if let Some(reference) = schema["$ref"].as_str() {
                let target = root.pointer(reference.trim_start_matches('#'));
                alternatives.push(target.unwrap_or(&Value::Bool(true)));
            }
            alternatives.extend(branches(schema));
            index += 1;
        }
        alternatives.retain(|schema| {
            let only_points = schema.get("$ref").is_some() || branches(schema).next().is_some();
            !only_points || schema.get("properties").is_some()
        });
        Self { root, alternatives }
    }

    fn field(&self, name: &str) -> Self {
        if self
            .alternatives
            .iter()
            .any(|schema| may_take_any_field(schema))
        {
            return Self::new(self.root, []);
        }
        let schemas = self.alternatives.iter().filter_map(|schema| {
            let of_others = schema
                .get("additionalProperties")
                .filter(|others| others.is_object());
            schema["properties"].get(name).or(of_others)
        });
        Self::new(self.root, schemas)
    }

    fn elements(&self) -> Self {
        // The elements of a tuple have schemas of their own, and are left alone.
        let is_tuple = self
            .alternatives
            .iter()
            .any(|schema| schema.get("prefixItems").is_some());
        let schemas = self
            .alternatives
            .iter()
            .filter_map(|schema| schema.get("items"));
        Self::new(self.root, schemas.filter(|_| !is_tuple))
    }

    /// Calls `change` on `value`, and then on all that is inside it.
    fn visit(&self, value: &mut Value, change: &mut impl FnMut(&Self, &mut Value)) {
        if self.alternatives.is_empty() {
            return;
        }
        change(self, value);
        match value {
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.field(name).visit(field, change);
                }
            }
            Value::Array(elements) => {
                let place = self.elements();
                for element in elements {
                    place.visit(element, change);
                }
            }
            _ => {}
        }
    }

    fn takes(&self, value: &Value) -> bool {
        self.alternatives.is_empty() || self.alternatives.iter().any(|schema| takes(schema, value))
    }

    /// What `value` must have been meant as, if it is refused as it is.
    fn meaning_of(&self, value: &Value) -> Option<Value> {
        if self.takes(value) {
            return None;
        }
        let meant = match value {
            Value::String(text) => self.choice_like(text).or_else(|| {
                let decoded: Value = serde_json::from_str(text).ok()?;
                Some(whole_number(&decoded).unwrap_or(decoded))
            })?,
            // A fraction may have lost zeros that mattered, as in the version 1.10.
            Value::Number(number) if !number.is_f64() => number.to_string().into(),
            number => whole_number(number)?,
        };
        self.takes(&meant).then_some(meant)
    }

    /// The one choice of an enum that differs from `text` only in case and surrounding spaces.
    fn choice_like(&self, text: &str) -> Option<Value> {
        let wanted = text.trim().to_lowercase();
        let all = self
            .alternatives
            .iter()
            .filter_map(|schema| choices(schema))
            .flatten();
        let mut alike = all.filter(|choice| {
            choice
                .as_str()
                .is_some_and(|choice| choice.to_lowercase() == wanted)
        });
        let first = alike.next()?;
        alike.all(|other| other == first).then(|| first.clone())
    }
}

/// Patterns are not matched here, so one may apply to any field.
fn may_take_any_field(schema: &Value) -> bool {
    let says_nothing =
        schema.get("properties").is_none() && !schema["additionalProperties"].is_object();
    schema.get("patternProperties").is_some() || schema["type"] == "object" && says_nothing
}

fn branches(schema: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["anyOf", "oneOf", "allOf"].into_iter();
    lists
        .filter_map(|keyword| schema[keyword].as_array())
        .flatten()
}

fn choices(schema: &Value) -> Option<&[Value]> {
    let listed = schema["enum"].as_array().map(Vec::as_slice);
    listed.or(schema.get("const").map(std::slice::from_ref))
}

/// Judges only the type and the choices.
fn takes(schema: &Value, value: &Value) -> bool {
    // That is how OpenAPI allows null.
    if value.is_null() && schema["nullable"] == true {
        return true;
    }
    if let Some(choices) = choices(schema) {
        return choices.contains(value);
    }
    match &schema["type"] {
        Value::Array(names) => names.iter().any(|name| has_type(value, name)),
        name => has_type(value, name),
    }
}

fn has_type(value: &Value, name: &Value) -> bool {
    match name.as_str() {
        Some("null") => value.is_null(),
        Some("boolean") => value.is_boolean(),
        Some("integer") => value.is_i64() || value.is_u64(),
        Some("number") => value.is_number(),
        Some("string") => value.is_string(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => true,
    }
}

/// `3` for `3.0`.
fn whole_number(value: &Value) -> Option<Value> {
    let float = value.as_f64().filter(|_| value.is_f64())?;
    let is_whole = float.fract() == 0.0 && float.abs() < LARGEST_EXACT_FLOAT;
    is_whole.then(|| (float as i64).into())
}
