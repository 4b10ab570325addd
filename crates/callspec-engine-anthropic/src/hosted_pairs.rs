//! Keeps the calls of hosted tools paired with their results, as Anthropic demands.
//!
//! If a reply calls a hosted tool beside one of the agent's own, the hosted one is deferred: it
//! runs when the tool results arrive, and its result opens the next reply. A stop, a steering
//! message or a summary can come between the two replies. The half that is left is then not sent.

use std::borrow::Cow;

use callspec_core::engine::{Request, Target};
use callspec_core::{History, Item, Part, Role};
use serde::Deserialize;
use serde_json::Value;

/// The request's history, without the hosted calls and results that lack their other half.
pub(crate) fn paired_history<'a>(request: &Request<'a>, target: &Target) -> Cow<'a, History> {
    let history = request.history();
    let is_suspect = |item: &Item| target.owns(item) && may_be_split(item);
    if !history.iter().any(is_suspect) {
        return Cow::Borrowed(history);
    }
    let sent = Vec::from_iter(history.iter());
    let mut places = 0..;
    let mut paired = history.clone();
    paired.update(|item| {
        let (before, from_here) = sent.split_at(places.next()?);
        if !is_suspect(item) {
            return None;
        }
        let reply = Reply {
            item,
            before,
            after: &from_here[1..],
        };
        let is_paired = |part: &Part| reply.is_paired(part, request);
        if item.parts.iter().all(is_paired) {
            return None;
        }
        let mut item = item.clone();
        item.parts.retain(is_paired);
        for part in &mut item.parts {
            if let Part::Text { opaque, .. } = part {
                // Its citations may point to a result that is gone.
                *opaque = None;
            }
        }
        Some(item)
    });
    Cow::Owned(paired)
}

/// Spares most replies the parsing of their blocks.
fn may_be_split(item: &Item) -> bool {
    let may_defer = item.hosted_calls().next().is_some() && item.tool_calls().next().is_some();
    may_defer || item.parts.first().and_then(result_id).is_some()
}

/// A reply in its place in the history.
struct Reply<'a> {
    item: &'a Item,
    before: &'a [&'a Item],
    after: &'a [&'a Item],
}

impl Reply<'_> {
    fn is_paired(&self, part: &Part, request: &Request<'_>) -> bool {
        if let Some(id) = result_id(part) {
            return has_call(self.item, id) || self.follows_call(id);
        }
        let (
            Part::HostedCall { call, .. },
            Some(Block {
                r#type,
                id: Some(id),
                ..
            }),
        ) = (part, call_block(part))
        else {
            return true;
        };
        if has_result(self.item, id) {
            return true;
        }
        match self.after {
            // It runs with this request.
            [results] if results.role == Role::Tool => offers(request, r#type, &call.name),
            // A blank reply is not sent.
            [results, next, ..] if results.role == Role::Tool => {
                has_result(next, id) && !next.is_blank()
            }
            _ => false,
        }
    }

    fn follows_call(&self, id: &str) -> bool {
        let [.., reply, results] = self.before else {
            return false;
        };
        results.role == Role::Tool && has_call(reply, id)
    }
}

fn offers(request: &Request<'_>, block_type: &str, name: &str) -> bool {
    let extra = &request.settings().extra;
    if block_type == "mcp_tool_use" {
        return extra.contains_key("mcp_servers");
    }
    let declared = extra.get("tools").and_then(Value::as_array);
    let mut hosted = request.hosted_tools().iter();
    declared.is_some_and(|tools| tools.iter().any(|tool| tool["name"] == name))
        || hosted.any(|tool| tool.name() == name)
}

/// Whether the citations of `reply` can be sent back. Anthropic refuses one whose source it cannot
/// find, and a source in an earlier reply may have given way to a summary.
pub(crate) fn has_own_sources(reply: &Item) -> bool {
    reply.parts.iter().any(|part| result_id(part).is_some())
}

fn has_call(item: &Item, id: &str) -> bool {
    item.parts
        .iter()
        .any(|part| call_block(part).is_some_and(|call| call.id == Some(id)))
}

fn has_result(item: &Item, id: &str) -> bool {
    item.parts.iter().any(|part| result_id(part) == Some(id))
}

/// What tells the block of a call or a result apart.
#[derive(Deserialize)]
struct Block<'a> {
    r#type: &'a str,
    id: Option<&'a str>,
    tool_use_id: Option<&'a str>,
}

fn call_block(part: &Part) -> Option<Block<'_>> {
    match part {
        Part::HostedCall { opaque, .. } => opaque.as_ref()?.parse(),
        _ => None,
    }
}

/// A hosted tool's result is kept as reasoning with no text.
fn result_id(part: &Part) -> Option<&str> {
    match part {
        Part::Reasoning { text, opaque } if text.is_empty() => {
            opaque.as_ref()?.parse::<Block<'_>>()?.tool_use_id
        }
        _ => None,
    }
}
