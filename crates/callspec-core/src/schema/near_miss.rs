//! Values that a model got nearly right.
//!
//! A value is changed only if its schema refuses it as it is, and takes just one reading of it.
//! Anything else is left for the tool or the type to refuse, so that the model hears of it.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::keywords::Keywords;

/// Bounds the work on a schema whose references go round in circles.
const MAX_ALTERNATIVES: usize = 256;
/// Above this, a float no longer stands for one whole number.
const LARGEST_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;

/// Whether `json` is an object of scalars that each have the one type that `schema` names for them.
/// Most tool calls are, and are then not worth a tree.
pub(super) fn fits_plainly(json: &str, schema: &Value) -> bool {
    let object = Keywords::of(schema);
    let mut reader = serde_json::Deserializer::from_str(json);
    let fits = reader.deserialize_map(PlainFields(&object));
    !object.only_points() && fits.is_ok_and(|fits| fits) && reader.end().is_ok()
}

/// Reads an object up to the first field that is not a scalar of the type that the schema gives it.
struct PlainFields<'a>(&'a Keywords<'a>);

impl<'de> Visitor<'de> for PlainFields<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<bool, A::Error> {
        while let Some((name, value)) = fields.next_entry::<&str, &RawValue>()? {
            let field = self.0.field(name);
            if !field.is_some_and(|field| Keywords::of(field).takes_scalar(value.get())) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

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
    alternatives: Vec<Keywords<'a>>,
}

impl<'a> Place<'a> {
    fn root(schema: &'a Value) -> Self {
        Self::new(schema, [schema])
    }

    /// Follows references and unions down to the schemas that describe a value themselves.
    fn new(root: &'a Value, schemas: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut alternatives = Vec::from_iter(schemas.into_iter().map(Keywords::of));
        let mut index = 0;
        while let Some(&schema) = alternatives.get(index) {
            if index >= MAX_ALTERNATIVES {
                alternatives.clear();
                break;
            }
            if let Some(reference) = schema.reference {
                let target = root.pointer(reference.trim_start_matches('#'));
                alternatives.push(target.map(Keywords::of).unwrap_or_default());
            }
            for branch in schema.branches() {
                alternatives.push(Keywords::of(branch));
            }
            index += 1;
        }
        alternatives.retain(|schema| !schema.only_points());
        Self { root, alternatives }
    }

    fn field(&self, name: &str) -> Self {
        if self.alternatives.iter().any(Keywords::may_take_any_field) {
            return Self::new(self.root, []);
        }
        let schemas = self
            .alternatives
            .iter()
            .filter_map(|schema| schema.field(name));
        Self::new(self.root, schemas)
    }

    fn elements(&self) -> Self {
        // The elements of a tuple have schemas of their own, and are left alone.
        let is_tuple = self.alternatives.iter().any(|schema| schema.is_tuple);
        let schemas = self.alternatives.iter().filter_map(|schema| schema.items);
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
        self.alternatives.is_empty() || self.alternatives.iter().any(|schema| schema.takes(value))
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
            .filter_map(|schema| schema.choices)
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

/// `3` for `3.0`.
fn whole_number(value: &Value) -> Option<Value> {
    let float = value.as_f64().filter(|_| value.is_f64())?;
    let is_whole = float.fract() == 0.0 && float.abs() < LARGEST_EXACT_FLOAT;
    is_whole.then(|| (float as i64).into())
}
