//! Schemas for models, and reading what a model wrote for one.

mod keywords;
mod near_miss;
mod order;

use std::fmt;

use order::{Orders, PropertyOrder};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The JSON Schema of a tool's arguments or an agent's answer. Its root is always an object, as
/// providers demand.
///
/// A model is sent a struct's fields in the order in which they are declared, except that those
/// with `skip_serializing_if` come last. `Display` writes the schema in that order.
///
/// ```
/// use callspec::Schema;
/// use callspec::prelude::*;
///
/// #[data]
/// struct Ruling {
///     reasoning: String,
///     is_refund_due: bool,
/// }
///
/// let schema = Schema::of::<Ruling>();
/// assert_eq!(schema.fields(), ["reasoning", "is_refund_due"]);
/// let ruling: Ruling = schema.parse(r#"{"reasoning": "It broke.", "is_refund_due": true}"#)?;
/// assert!(ruling.is_refund_due);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    json: Value,
    wrapped: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    orders: Vec<PropertyOrder>,
}

#[derive(Deserialize, JsonSchema)]
struct Wrapped<T> {
    response: T,
}

impl Schema {
    /// The JSON pointer of the value itself in what a model writes for this schema.
    pub(crate) fn root(&self) -> &'static str {
        if self.wrapped { "/response" } else { "" }
    }
    /// The schema of `T`. A type that is not an object goes in the field `response` of one.
    pub fn of<T: JsonSchema>() -> Self {
        let json = generate::<T>();
        let is_union = ["anyOf", "oneOf", "allOf"]
            .iter()
            .any(|key| json.get(key).is_some());
        let wrapped = json["type"] != "object" || is_union;
        let mut schema = Self::from_json(if wrapped {
            generate::<Wrapped<T>>()
        } else {
            json
        });
        schema.wrapped = wrapped;

        // The required properties are listed in their declared order, and in the schema of what
        // `T` writes, the optional ones are required too.
        let mut declared = Vec::new();
        order::collect(
            &generate_with::<T>(settings().for_serialize()),
            &mut declared,
        );
        declared.retain(|order| !schema.orders.contains(order));
        schema.orders.splice(..0, declared);
        schema
    }

    /// A schema written by hand or received from elsewhere. It must describe an object. Its
    /// required properties are sent first, in the order of `required`.
    pub fn from_json(json: Value) -> Self {
        let mut root = if let Value::Object(root) = json {
            root
        } else {
            Default::default()
        };
        root.remove("$schema");
        root.remove("title");
        root.entry("type").or_insert("object".into());
        root.entry("properties")
            .or_insert(Value::Object(Default::default()));
        let json = root.into();
        let mut orders = Vec::new();
        order::collect(&json, &mut orders);
        Self {
            json,
            wrapped: false,
            orders,
        }
    }

    /// The names of the fields, in order. A type that is not a struct has none.
    pub fn fields(&self) -> Vec<&str> {
        let properties = self.json["properties"].as_object();
        let Some(properties) = properties.filter(|_| !self.wrapped) else {
            return Vec::new();
        };
        let sorted = Self::orders_of([self]).sort(properties);
        sorted.into_iter().map(|(name, _)| name.as_str()).collect()
    }

    pub(crate) fn orders_of<'a>(schemas: impl IntoIterator<Item = &'a Self>) -> Orders<'a> {
        Orders::new(schemas.into_iter().flat_map(|schema| &schema.orders))
    }

    /// The schema as JSON, draft 2020-12.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Reads what a model wrote for this schema, forgiving a code fence, a leading `<think>` block,
    /// a missing wrapper and `null` for a field that has a default.
    ///
    /// # Errors
    /// What is wrong with the text, in words that the model can act on.
    pub fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T, serde_json::Error> {
        let text = unfence(text);
        let exact = match self.wrapped {
            // serde would fill a struct from an array by position, so that two readers could see
            // different fields.
            _ if !text.starts_with('{') => Err(serde::de::Error::custom("expected a JSON object")),
            true => serde_json::from_str(text).map(|Wrapped { response }| response),
            false => serde_json::from_str(text),
        };
        exact.or_else(|error| {
            self.mend(text)
                .and_then(|value| T::deserialize(value).ok())
                .ok_or_else(|| shorten(error))
        })
    }

    /// Removes the fields that are `null` where the schema does not allow that. Models write them for
    /// arguments that they mean to leave out.
    pub fn drop_refused_nulls(&self, value: &mut Value) {
        near_miss::drop_refused_nulls(value, &self.json);
    }

    /// The JSON that a model must have meant by `text`, if that is a near miss which
    /// [`parse`](Schema::parse) would not forgive.
    pub(crate) fn mend_near_miss(&self, text: &str) -> Option<String> {
        if !self.wrapped && near_miss::fits_plainly(text, &self.json) {
            return None;
        }
        let plain = serde_json::from_str::<Value>(unfence(text)).ok();
        let was_embedded = plain.is_none();
        let mut value = plain.or_else(|| only_fenced_value(text))?;
        if self.wrapped && value.get("response").is_none() {
            // The whole text may be the string that is wanted.
            if was_embedded && !text.trim_start().starts_with("```") {
                return None;
            }
            value = json!({ "response": value });
        }
        let is_changed = near_miss::mend(&mut value, &self.json);
        (is_changed || was_embedded).then(|| value.to_string())
    }

    fn mend(&self, text: &str) -> Option<Value> {
        // Bare words will do for a string or an enum, but not for a type that takes any JSON.
        let takes_words = self.json["properties"]["response"] != true;
        let is_broken_wrapper = || text.contains(r#""response":"#);
        let bare = || (takes_words && !is_broken_wrapper()).then(|| Value::from(text));
        let mut value = serde_json::from_str(text).ok().or_else(bare)?;
        if let Some(inner) = value.get_mut("response").filter(|_| self.wrapped) {
            value = inner.take();
        }
        drop_null_fields(&mut value);
        (self.wrapped || value.is_object()).then_some(value)
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(&Self::orders_of([self]).apply(&self.json));
        f.write_str(&json.map_err(|_| fmt::Error)?)
    }
}

/// serde quotes a wrong value whole, and says what it expected after that.
fn shorten(error: serde_json::Error) -> serde_json::Error {
    const KEPT_BYTES: usize = 500;
    let text = error.to_string();
    if text.len() <= 3 * KEPT_BYTES {
        return error;
    }
    let start = text.floor_char_boundary(KEPT_BYTES);
    let end = text.ceil_char_boundary(text.len() - KEPT_BYTES);
    serde::de::Error::custom(format_args!("{}…{}", &text[..start], &text[end..]))
}

pub(crate) fn generate<T: JsonSchema>() -> Value {
    generate_with::<T>(settings())
}

fn generate_with<T: JsonSchema>(settings: SchemaSettings) -> Value {
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

fn settings() -> SchemaSettings {
    SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true)
}

fn unfence(text: &str) -> &str {
    let text = text.trim();
    let after_thought = text
        .strip_prefix("<think>")
        .and_then(|rest| rest.split_once("</think>"));
    let text = after_thought.map_or(text, |(_, answer)| answer.trim());
    let fenced = text
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"));
    fenced.map_or(text, |body| {
        body.split_once('\n')
            .map_or(body, |(_language, json)| json)
            .trim()
    })
}

/// The JSON in the one code fence of a text, which may be left open or have words around it.
fn only_fenced_value(text: &str) -> Option<Value> {
    let pieces: Vec<&str> = text.splitn(4, "```").collect();
    let ([_, body] | [_, body, _]) = pieces[..] else {
        return None;
    };
    serde_json::from_str(body.trim_start_matches(|c: char| c.is_ascii_alphabetic())).ok()
}

fn drop_null_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_null_fields);
        }
        Value::Array(elements) => elements.iter_mut().for_each(drop_null_fields),
        _ => {}
    }
}
