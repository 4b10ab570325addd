use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The JSON Schema of a tool's arguments or an agent's answer. Its root is always an object, as providers demand.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    json: Value,
    wrapped: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Wrapped<T> {
    response: T,
}

impl Schema {
    /// The schema of `T`. A type that is not an object goes in the field `response` of one.
    pub fn of<T: JsonSchema>() -> Self {
        let json = generate::<T>();
        let is_union = ["anyOf", "oneOf", "allOf"]
            .iter()
            .any(|key| json.get(key).is_some());
        let wrapped = json["type"] != "object" || is_union;
        Self {
            wrapped,
            ..Self::from_json(if wrapped {
                generate::<Wrapped<T>>()
            } else {
                json
            })
        }
    }

    /// A schema written by hand or received from elsewhere. It must describe an object.
    pub fn from_json(json: Value) -> Self {
        let mut root = if let Value::Object(root) = json {
            root
        } else {
            Default::default()
        };
        root.shift_remove("$schema");
        root.shift_remove("title");
        root.entry("type").or_insert("object".into());
        root.entry("properties")
            .or_insert(Value::Object(Default::default()));
        Self {
            json: root.into(),
            wrapped: false,
        }
    }

    /// The schema as JSON, draft 2020-12.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Reads what a model wrote for this schema, forgiving a code fence, a leading `<think>` block, a missing
    /// wrapper and `null` for a field that has a default.
    ///
    /// # Errors
    /// What is wrong with the text, in words that the model can act on.
    pub fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T, serde_json::Error> {
        let text = unfence(text);
        let exact = match self.wrapped {
            // serde would fill a struct from an array by position, so that two readers could see different fields.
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

    fn mend(&self, text: &str) -> Option<Value> {
        // Bare words will do for a string or an enum, but not for a type that takes any JSON.
        let bare = || (self.json["properties"]["response"] != true).then(|| Value::from(text));
        let mut value = serde_json::from_str(text).ok().or_else(bare)?;
        if let Some(inner) = value.get_mut("response").filter(|_| self.wrapped) {
            value = inner.take();
        }
        drop_null_fields(&mut value);
        (self.wrapped || value.is_object()).then_some(value)
    }
}

/// serde quotes a wrong value whole, and says what it expected after that.
fn shorten(error: serde_json::Error) -> serde_json::Error {
    const KEPT_BYTES: usize = 500;
    let text = error.to_string();
    if text.len() <= 3 * KEPT_BYTES {
        return error;
    }
    let (start, end) = (
        text.floor_char_boundary(KEPT_BYTES),
        text.ceil_char_boundary(text.len() - KEPT_BYTES),
    );
    serde::de::Error::custom(format_args!("{}…{}", &text[..start], &text[end..]))
}

pub(crate) fn generate<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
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
