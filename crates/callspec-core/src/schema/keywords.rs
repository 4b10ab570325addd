//! What one schema says of a value, without following it further.

use serde_json::Value;

/// The keywords that matter for a near miss. The default takes anything.
#[derive(Clone, Copy, Default)]
pub(super) struct Keywords<'a> {
    pub(super) reference: Option<&'a str>,
    pub(super) choices: Option<&'a [Value]>,
    pub(super) items: Option<&'a Value>,
    pub(super) is_tuple: bool,
    /// `anyOf`, `oneOf` and `allOf`.
    unions: [Option<&'a Vec<Value>>; 3],
    /// The names in `type`. With none, it has any type.
    types: &'a [Value],
    /// That is how OpenAPI allows null.
    is_nullable: bool,
    properties: Option<&'a Value>,
    other_properties: Option<&'a Value>,
    has_patterns: bool,
}

impl<'a> Keywords<'a> {
    /// One pass is much cheaper than looking each keyword up, and every tool call comes by here.
    pub(super) fn of(schema: &'a Value) -> Self {
        let mut read = Self::default();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let alone = std::slice::from_ref(value);
            let listed = value.as_array().map(Vec::as_slice);
            match keyword.as_str() {
                "$ref" => read.reference = value.as_str(),
                "enum" => read.choices = listed.or(read.choices),
                "const" => read.choices = read.choices.or(Some(alone)),
                "items" => read.items = Some(value),
                "prefixItems" => read.is_tuple = true,
                "anyOf" => read.unions[0] = value.as_array(),
                "oneOf" => read.unions[1] = value.as_array(),
                "allOf" => read.unions[2] = value.as_array(),
                "type" => read.types = listed.unwrap_or(alone),
                "nullable" => read.is_nullable = value == true,
                "properties" => read.properties = Some(value),
                "additionalProperties" if value.is_object() => read.other_properties = Some(value),
                "patternProperties" => read.has_patterns = true,
                _ => {}
            }
        }
        read
    }

    pub(super) fn branches(&self) -> impl Iterator<Item = &'a Value> {
        self.unions.iter().flatten().flat_map(|list| list.iter())
    }

    /// Whether it leaves all to the schemas that it refers to or lists.
    pub(super) fn only_points(&self) -> bool {
        let points = self.reference.is_some() || self.branches().next().is_some();
        points && self.properties.is_none()
    }

    pub(super) fn field(&self, name: &str) -> Option<&'a Value> {
        let named = self.properties.and_then(|properties| properties.get(name));
        named.or(self.other_properties)
    }

    /// Patterns are not matched here, so one may apply to any field.
    pub(super) fn may_take_any_field(&self) -> bool {
        let says_nothing = self.properties.is_none() && self.other_properties.is_none();
        self.has_patterns || says_nothing && self.types == ["object"]
    }

    /// Whether it surely takes the value whose text is `json`.
    pub(super) fn takes_scalar(&self, json: &str) -> bool {
        let ([name], None, false) = (self.types, self.choices, self.only_points()) else {
            return false;
        };
        match name.as_str() {
            Some("string") => json.starts_with('"'),
            Some("integer") => json != "-0" && json.parse::<i64>().is_ok(),
            Some("number") => {
                json.starts_with(|first: char| first.is_ascii_digit() || first == '-')
            }
            Some("boolean") => matches!(json, "true" | "false"),
            _ => false,
        }
    }

    /// Judges only the type and the choices.
    pub(super) fn takes(&self, value: &Value) -> bool {
        match self.choices {
            _ if value.is_null() && self.is_nullable => true,
            Some(choices) => choices.contains(value),
            None => self.types.is_empty() || self.types.iter().any(|name| has_type(value, name)),
        }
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
