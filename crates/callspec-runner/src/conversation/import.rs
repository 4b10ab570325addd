//! From another system's list of items to turns that every provider takes.

use std::collections::BTreeSet;

use callspec_core::store::{Change, HISTORY, TurnRecord, Uuid};
use callspec_core::{Error, Item, Part, Result, Role};

/// The writes that add `items` to an empty history.
pub(super) fn as_turns(items: Vec<Item>) -> Result<Vec<Change>> {
    let mut turns: Vec<Vec<Item>> = Vec::new();
    for item in tidy(items)? {
        match turns.last_mut() {
            Some(turn) if item.role != Role::User => turn.push(item),
            _ => turns.push(vec![item]),
        }
    }
    let put = |items: Vec<Item>| {
        let record = TurnRecord::new(None, items.into()).encode()?;
        Ok(Change::put(HISTORY, Uuid::new_v4().to_string(), record))
    };
    turns.into_iter().map(put).collect()
}

/// Drops blank items, and joins the results of one reply, which many systems keep apart.
fn tidy(items: Vec<Item>) -> Result<Vec<Item>> {
    let mut tidied: Vec<Item> = Vec::new();
    let mut unanswered = BTreeSet::new();
    let count = items.len();
    for (index, item) in items.into_iter().enumerate() {
        if item.is_blank() {
            continue;
        }
        check(&item, &mut unanswered).map_err(|why| refusal(index, &why))?;
        match tidied.last_mut() {
            Some(last) if last.role == Role::Tool && item.role == Role::Tool => {
                last.parts.extend(item.parts)
            }
            _ => tidied.push(item),
        }
    }
    match unanswered.first() {
        Some(id) => Err(refusal(count - 1, &lacks_result(id))),
        None => Ok(tidied),
    }
}

/// `unanswered` are the ids of the calls whose results are due.
fn check(item: &Item, unanswered: &mut BTreeSet<String>) -> Result<(), String> {
    if item.role != Role::Tool
        && let Some(id) = unanswered.first()
    {
        return Err(lacks_result(id));
    }
    for part in &item.parts {
        match (item.role, part) {
            (Role::Assistant, Part::ToolCall(call)) => {
                if call.id.is_empty() || !unanswered.insert(call.id.clone()) {
                    return Err(format!("a call of {:?} has no id of its own", call.name));
                }
            }
            (Role::Tool, Part::ToolResult(result)) => {
                if !unanswered.remove(&result.call_id) {
                    return Err(format!(
                        "the result for {:?} follows no such call",
                        result.call_id
                    ));
                }
            }
            (Role::Tool, _) | (_, Part::ToolCall(_) | Part::ToolResult(_)) => {
                return Err(
                    "tool calls need the role `Assistant`, and only results have `Tool`".into(),
                );
            }
            _ => {}
        }
    }
    Ok(())
}

fn lacks_result(id: &str) -> String {
    format!("the tool call {id:?} has no result")
}

fn refusal(index: usize, why: &str) -> Error {
    Error::Input(format!("item {} cannot be imported: {why}", index + 1))
}
