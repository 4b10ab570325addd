//! When two effects count as the same.

use serde_json::Value;

use crate::digest::digest;

/// A tool call: by its name and arguments, however a model has spelled those.
pub(crate) fn of_tool(name: &str, arguments: &str) -> String {
    let mut arguments = serde_json::from_str(arguments).unwrap_or_else(|_| Value::from(arguments));
    normalise(&mut arguments);
    arguments.sort_all_objects();
    digest(&("tool", name, arguments))
}

/// A step: by its name, its input, and what led to it, which is the turn's message or the effect
/// that it runs in.
pub(crate) fn of_step(name: &str, input: &str, cause: &str) -> String {
    digest(&("step", name, input, cause))
}

/// Makes `15.0` equal `15`, and a null field equal a missing one.
fn normalise(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(normalise);
        }
        Value::Array(elements) => elements.iter_mut().for_each(normalise),
        Value::Number(number) if number.is_f64() => {
            if let Some(float) = number.as_f64()
                && float == (float as i64) as f64
            {
                *value = (float as i64).into();
            }
        }
        _ => {}
    }
}
