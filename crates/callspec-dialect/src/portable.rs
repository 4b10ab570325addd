//! A tool's schema in a form that every provider takes.
//!
//! Schemas from MCP servers and other services follow any draft, or none, and a provider that
//! refuses one of them refuses the whole request. What is sent may accept more than the original,
//! since the tool still judges its own arguments.

use schemars::Schema;
use schemars::transform::transform_subschemas;
use serde_json::{Map, Value, json};

/// Providers refuse these at the root.
const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
const ALSO_REFUSED_AT_ROOT: [&str; 4] = ["$ref", "enum", "const", "not"];
/// Bounds the work on a schema whose references go round in circles.
const MAX_BRANCHES: usize = 256;

pub(crate) fn portable(schema: &Value) -> Value {
    let mut root = schema.as_object().cloned().unwrap_or_default();
    let is_union = |keyword: &&str| root.contains_key(*keyword);
    if root.contains_key("$ref") || UNIONS.iter().any(is_union) {
        let mut merged = Merged::default();
        let required = merged.add(schema, schema);
        merged.write_to(&mut root, required);
    }
    root.retain(|keyword, _| {
        !UNIONS.contains(&keyword.as_str()) && !ALSO_REFUSED_AT_ROOT.contains(&keyword.as_str())
    });
    root.insert("type".into(), "object".into());
    if !root.get("properties").is_some_and(Value::is_object) {
        root.insert("properties".into(), Map::new().into());
    }
    let mut root = Schema::from(root);
    modernise(&mut root);
    let rewritten = root.as_value().clone();
    drop_dangling_references(&mut root, &rewritten);
    root.to_value()
}

/// A reference may have led into a part that has moved. Without it, any value is taken there.
fn drop_dangling_references(schema: &mut Schema, root: &Value) {
    let target = schema
        .get("$ref")
        .and_then(Value::as_str)
        .and_then(|to| to.strip_prefix('#'));
    if target.is_some_and(|path| path.starts_with('/') && root.pointer(path).is_none()) {
        schema.remove("$ref");
    }
    transform_subschemas(
        &mut |inner: &mut Schema| drop_dangling_references(inner, root),
        schema,
    );
}

/// The properties of all the branches of a union.
#[derive(Default)]
struct Merged {
    /// For each name, the different schemas that branches give it.
    properties: Vec<(String, Vec<Value>)>,
    /// What each alternative requires, in words.
    alternatives: Vec<String>,
    branches_seen: usize,
}

impl Merged {
    /// Adds the properties of `schema`, and gives the names that every value of it has.
    fn add<'a>(&mut self, schema: &'a Value, root: &'a Value) -> Vec<&'a str> {
        self.branches_seen += 1;
        if self.branches_seen > MAX_BRANCHES {
            return Vec::new();
        }
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            self.add_property(name, property);
        }
        let mut required = Vec::from_iter(elements(&schema["required"]).filter_map(Value::as_str));
        let target = schema["$ref"]
            .as_str()
            .and_then(|to| root.pointer(to.trim_start_matches('#')));
        for part in elements(&schema["allOf"]).chain(target) {
            required.extend(self.add(part, root));
        }
        let mut common: Option<Vec<&str>> = None;
        for branch in elements(&schema["anyOf"]).chain(elements(&schema["oneOf"])) {
            let names = self.add(branch, root);
            self.alternatives.push(format!("({})", names.join(", ")));
            common
                .get_or_insert_with(|| names.clone())
                .retain(|name| names.contains(name));
        }
        required.extend(common.unwrap_or_default());
        required
    }

    fn add_property(&mut self, name: &str, schema: &Value) {
        match self.properties.iter_mut().find(|(known, _)| known == name) {
            Some((_, schemas)) if schemas.contains(schema) => {}
            Some((_, schemas)) => schemas.push(schema.clone()),
            None => self
                .properties
                .push((name.to_owned(), vec![schema.clone()])),
        }
    }

    fn write_to(self, root: &mut Map<String, Value>, mut required: Vec<&str>) {
        let properties =
            self.properties
                .into_iter()
                .map(|(name, mut schemas)| match schemas.len() {
                    1 => (name, schemas.remove(0)),
                    _ => (name, json!({ "anyOf": schemas })),
                });
        root.insert("properties".into(), Value::Object(properties.collect()));
        required.sort_unstable();
        required.dedup();
        root.insert("required".into(), required.into());
        if !self.alternatives.is_empty() {
            let about = root
                .get("description")
                .and_then(Value::as_str)
                .unwrap_or_default();
            let sets = self.alternatives.join(" or ");
            let about = format!("{about} Give one of these sets of arguments: {sets}.");
            root.insert("description".into(), about.trim().into());
        }
    }
}

fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Rewrites what older drafts allowed and the current one does not.
fn modernise(schema: &mut Schema) {
    if let Some(node) = schema.as_object_mut() {
        // Draft 3 marked a property itself as required, and some servers write null for none.
        if node.get("required").is_some_and(|names| !names.is_array()) {
            node.remove("required");
        }
        for (flag, bound) in [
            ("exclusiveMinimum", "minimum"),
            ("exclusiveMaximum", "maximum"),
        ] {
            let Some(is_exclusive) = node.get(flag).and_then(Value::as_bool) else {
                continue;
            };
            node.remove(flag);
            if is_exclusive && let Some(bound) = node.remove(bound) {
                node.insert(flag.into(), bound);
            }
        }
        if let Some(positions) = node.get_mut("items").filter(|items| items.is_array()) {
            let positions = std::mem::replace(positions, Map::new().into());
            node.insert("prefixItems".into(), positions);
        }
        // OpenAI refuses an array that does not say what it holds.
        if node
            .get("type")
            .is_some_and(|name| name == "array" || elements(name).any(|name| name == "array"))
        {
            node.entry("items").or_insert(Map::new().into());
        }
    }
    transform_subschemas(&mut modernise, schema);
}
