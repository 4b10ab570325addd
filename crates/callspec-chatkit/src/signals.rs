//! What a flow or tool can send to the page. Outside ChatKit these are custom events named
//! `chatkit`.

use callspec_core::Scope;
use serde_json::{Value, json};

pub(crate) const SIGNAL: &str = "chatkit";

/// Shows a passing status line.
pub fn progress(text: impl Into<String>) {
    Scope::current().emit(
        SIGNAL,
        json!({ "type": "progress_update", "text": text.into() }),
    );
}

/// Calls the page's `onEffect`. `data` that is no object goes in the field `value` of one.
pub fn effect(name: &str, data: Value) {
    Scope::current().emit(SIGNAL, effect_event(name, data));
}

/// Adds a widget to the thread. The model does not see it.
pub fn widget(widget: Value) {
    Scope::current().emit(SIGNAL, json!({ "type": "widget", "widget": widget }));
}

pub(crate) fn effect_event(name: &str, data: Value) -> Value {
    let data = if data.is_object() {
        data
    } else {
        json!({ "value": data })
    };
    json!({ "type": "client_effect", "name": name, "data": data })
}
