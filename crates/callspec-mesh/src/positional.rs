//! Python sends positional arguments as `arg_0`, `arg_1` and so on. They go to the fields of the
//! function's input, in their declared order.

use callspec_core::Schema;
use schemars::JsonSchema;
use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};
use serde_json::{Map, Value};

/// The fields of a function's input, in order.
#[derive(Clone)]
pub(crate) struct Parameters(Vec<String>);

impl Parameters {
    pub(crate) fn of<I: DeserializeOwned + JsonSchema>() -> Self {
        let schema = Schema::of::<I>();
        let mut fields = schema.fields();
        // A schema cannot tell where every optional field was declared. serde can.
        let mut declared: &[&str] = &[];
        let _ = I::deserialize(FieldProbe(&mut declared));
        fields.sort_by_key(|field| declared.iter().position(|name| name == field));
        Self(fields.into_iter().map(str::to_owned).collect())
    }

    /// `input` with names for its positional arguments. `None` if it has none.
    pub(crate) fn name_arguments(&self, input: &str) -> Option<String> {
        if !input.contains("\"arg_0\"") || self.0.iter().any(|field| field == "arg_0") {
            return None;
        }
        let mut given: Map<String, Value> = serde_json::from_str(input).ok()?;
        for (index, field) in self.0.iter().enumerate() {
            if let Some(value) = given.remove(&format!("arg_{index}")) {
                given.entry(field).or_insert(value);
            }
        }
        Some(Value::from(given).to_string())
    }
}

/// A deserializer that has no data, and notes which fields it is asked for.
struct FieldProbe<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldProbe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no data"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
