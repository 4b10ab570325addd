//! The order of a schema's properties.
//!
//! A model writes fields in the order in which the schema lists them, so a `reasoning` field has to
//! stay ahead of `answer`. serde_json sorts the keys of objects, unless its `preserve_order`
//! feature is on, and that would change every other use of JSON in the user's program. The order is
//! therefore kept beside the schema, and applied when the schema is written.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

/// The names of one object's properties, in order.
pub(super) type PropertyOrder = Vec<String>;

/// Adds the order of each object in `schema`, as far as its list of required properties tells.
pub(super) fn collect(schema: &Value, orders: &mut Vec<PropertyOrder>) {
    if let Some(properties) = schema.get("properties").and_then(Value::as_object)
        && properties.len() > 1
    {
        orders.push(order_of(properties, &schema["required"]));
    }
    match schema {
        Value::Object(fields) => fields.values().for_each(|inner| collect(inner, orders)),
        Value::Array(elements) => elements.iter().for_each(|inner| collect(inner, orders)),
        _ => {}
    }
}

fn order_of(properties: &Map<String, Value>, required: &Value) -> PropertyOrder {
    // The program has `preserve_order` on, so the map knows best.
    if !properties.keys().is_sorted() {
        return properties.keys().cloned().collect();
    }
    let required = required.as_array().into_iter().flatten();
    let names = required
        .filter_map(Value::as_str)
        .chain(properties.keys().map(String::as_str));
    let mut listed = BTreeSet::new();
    names
        .filter(|name| properties.contains_key(*name) && listed.insert(*name))
        .map(str::to_owned)
        .collect()
}

/// Finds an object's order by the names of its properties, which an engine leaves alone when it
/// adapts a schema to its provider.
pub(crate) struct Orders<'a>(BTreeMap<BTreeSet<&'a str>, &'a [String]>);

impl<'a> Orders<'a> {
    /// Of several orders of the same names, the first counts.
    pub(super) fn new(orders: impl IntoIterator<Item = &'a PropertyOrder>) -> Self {
        let mut by_names = BTreeMap::new();
        for order in orders {
            let names = order.iter().map(String::as_str).collect();
            by_names.entry(names).or_insert(order.as_slice());
        }
        Self(by_names)
    }

    /// The entries of `properties`, in order.
    pub(super) fn sort<'v>(
        &self,
        properties: &'v Map<String, Value>,
    ) -> Vec<(&'v String, &'v Value)> {
        let names: BTreeSet<&str> = properties.keys().map(String::as_str).collect();
        match self.0.get(&names) {
            Some(order) => order
                .iter()
                .filter_map(|name| properties.get_key_value(name))
                .collect(),
            None => properties.iter().collect(),
        }
    }

    /// `json`, to be serialised with the properties of all the schemas in it in order.
    pub(crate) fn apply(&'a self, json: &'a Value) -> impl Serialize {
        Ordered {
            json,
            orders: self,
            is_properties: false,
        }
    }
}

struct Ordered<'a> {
    json: &'a Value,
    orders: &'a Orders<'a>,
    is_properties: bool,
}

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inner = |json, is_properties| Ordered {
            json,
            orders: self.orders,
            is_properties,
        };
        match self.json {
            Value::Object(properties) if self.is_properties => {
                let sorted = self.orders.sort(properties).into_iter();
                serializer.collect_map(sorted.map(|(name, json)| (name, inner(json, false))))
            }
            Value::Object(fields) => {
                let fields = fields.iter();
                serializer
                    .collect_map(fields.map(|(key, json)| (key, inner(json, key == "properties"))))
            }
            Value::Array(elements) => {
                serializer.collect_seq(elements.iter().map(|json| inner(json, false)))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}
