//! What replies have in common across dialects.

use std::borrow::Cow;
use std::collections::HashSet;

use callspec_core::engine::Finish;
use callspec_core::tool::{free_name, is_legal_name};
use callspec_core::{HostedTool, Item, Usage};

/// What Gemini accepts as the signature of a tool call that it did not sign, as a JSON string. It
/// is the base64 of `skip_thought_signature_validator`.
pub const GEMINI_PLACEHOLDER_SIGNATURE: &str = r#""c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=""#;

/// What providers, gateways and local servers call a reply that the model ended itself.
const NATURAL_ENDS: [&str; 13] = [
    "stop",
    "end_turn",
    "stop_sequence",
    "tool_calls",
    "tool_call",
    "tool_use",
    "function_call",
    "eos",
    "eos_token",
    "end",
    "complete",
    "completed",
    "done",
];

/// The meaning of a finish reason that is no refusal and no failure. A word that is not known may
/// mean that the reply is unfinished, so it counts as cut off.
pub fn finish_of(reason: &str) -> Finish {
    if NATURAL_ENDS
        .iter()
        .any(|end| end.eq_ignore_ascii_case(reason))
    {
        Finish::Complete
    } else {
        Finish::Truncated
    }
}

/// The name of a tool call as providers take it back. A model may have invented any name.
pub fn replayable_name(name: &str) -> Cow<'_, str> {
    if is_legal_name(name) {
        name.into()
    } else {
        free_name(name, &mut HashSet::new()).into()
    }
}

/// Counts the hosted calls of `reply` in `usage`.
pub fn count_hosted_calls(reply: &Item, usage: &mut Usage) {
    for call in reply.hosted_calls() {
        if call.name == HostedTool::WebSearch.name() {
            usage.web_searches += 1;
        } else if call.name == HostedTool::WebFetch.name() {
            usage.web_fetches += 1;
        } else {
            usage.other_hosted_calls += 1;
        }
    }
}
