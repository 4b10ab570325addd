//! What is taken out of a record before it is stored.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

type Hook = dyn Fn(&str) -> String + Send + Sync;

/// Fields that give a record its shape. Changing one would make it unreadable.
const SHAPE: [&str; 15] = [
    "active_agent",
    "agent",
    "base64",
    "call_id",
    "effort",
    "finish",
    "hosted_tools",
    "id",
    "mime_type",
    "model",
    "origin",
    "role",
    "tool_choice",
    "transfer_to",
    "type",
];
/// Fields that are shape if they are a word, and else hold content.
const VARIANTS: [&str; 3] = ["kind", "outcome", "what"];
/// Fields whose `name` is a tool's.
const OF_TOOLS: [&str; 4] = ["call", "tool_call", "tool_result", "tools"];
/// Fields whose content is up to the application or the provider. Nothing in them is shape.
const FREE_FORM: [&str; 5] = ["answer", "data", "extra", "metadata", "opaque"];
/// Fields with a JSON Schema. Every text in one is content, whatever its field is called.
const SCHEMAS: [&str; 2] = ["json", "schema"];
/// A field of a request's `extra` settings with one of these at the end of its name is a secret.
const SECRET_NAMES: [&str; 11] = [
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "headers",
    "key",
    "keys",
    "password",
    "secret",
    "token",
];
const BLANK: &str = "[redacted]";

/// Takes secrets out of what is recorded, and passes every text through the application's hook.
#[derive(Clone, Default)]
pub struct Redaction(Option<Arc<Hook>>);

impl Redaction {
    /// With a hook that returns what is kept of each text.
    pub fn new(hook: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(hook)))
    }

    /// Redacts the JSON of [`Details`](crate::Details), of a request or of an item.
    pub fn apply(&self, json: &mut Value) {
        for pointer in ["/settings/extra", "/request/settings/extra"] {
            if let Some(extra) = json.pointer_mut(pointer) {
                blank_secrets(extra);
            }
        }
        if let Some(hook) = &self.0 {
            rewrite_content(json, "", &**hook);
        }
    }

    pub(crate) fn text(&self, text: &str) -> String {
        match &self.0 {
            Some(hook) => hook(text),
            None => text.to_owned(),
        }
    }
}

/// A provider's own tool, such as a remote MCP server, may be declared with its credentials.
fn blank_secrets(settings: &mut Value) {
    match settings {
        Value::String(text) if text.starts_with("http") && text.contains("://") => {
            *text = origin_of(text)
        }
        Value::Array(elements) => elements.iter_mut().for_each(blank_secrets),
        Value::Object(fields) => {
            for (name, field) in fields {
                let name = name.to_ascii_lowercase();
                if SECRET_NAMES.iter().any(|secret| name.ends_with(secret)) {
                    *field = BLANK.into();
                }
                blank_secrets(field);
            }
        }
        _ => {}
    }
}

/// A URL's scheme and host. A key may be in its user, its path or its query.
fn origin_of(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{host}")
}

/// `value` is in the field `parent`. Any text that is not known to be shape counts as content.
fn rewrite_content(value: &mut Value, parent: &str, hook: &Hook) {
    match value {
        _ if FREE_FORM.contains(&parent) => rewrite_free_form(value, hook),
        Value::String(text) => *text = hook(text),
        Value::Array(elements) => {
            for element in elements {
                rewrite_content(element, parent, hook);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let is_tool_name = name == "name" && OF_TOOLS.contains(&parent);
                let is_variant = field.is_string() && VARIANTS.contains(&name.as_str());
                let is_shape = SHAPE.contains(&name.as_str());
                match name.as_str() {
                    _ if SCHEMAS.contains(&parent) => rewrite_content(field, parent, hook),
                    _ if is_shape || is_tool_name || is_variant => {}
                    name => rewrite_content(field, name, hook),
                }
            }
        }
        _ => {}
    }
}

/// An application may keep a phone number as a number, or a person's name as that of a field.
fn rewrite_free_form(value: &mut Value, hook: &Hook) {
    match value {
        Value::String(text) => *text = hook(text),
        Value::Number(number) => {
            let digits = number.to_string();
            let kept = hook(&digits);
            if kept != digits {
                *value = kept.into();
            }
        }
        Value::Array(elements) => {
            for element in elements {
                rewrite_free_form(element, hook);
            }
        }
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                rewrite_free_form(&mut field, hook);
                fields.insert(hook(&name), field);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

impl fmt::Debug for Redaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redaction")
            .field("has_hook", &self.0.is_some())
            .finish()
    }
}
