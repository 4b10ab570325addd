use anyhow::{Result, ensure};
use callspec::{Item, Part, Role, ToolResult};
use serde_json::Value;

use super::{Exchange, Stage};

/// The fields in which a provider wants its own data back.
const CARRIED: [&str; 10] = [
    "call_id",
    "data",
    "encrypted_content",
    "id",
    "phase",
    "reasoning_content",
    "signature",
    "thoughtSignature",
    "tool_call_id",
    "tool_use_id",
];

/// Sends the reply of `exchange` back, and compares the request with the one recorded in `next`.
pub(super) async fn check(stage: &Stage, exchange: &Exchange, next: &Exchange) -> Result<()> {
    // A request that the provider refused is no example.
    let (Ok(completion), 200) = (
        stage.play(exchange, None, Default::default()).await?.result,
        next.status,
    ) else {
        return Ok(());
    };
    let call_ids = Vec::from_iter(completion.item.tool_calls().map(|call| plain(&call.id)));
    let results = completion
        .item
        .tool_calls()
        .map(|call| Part::ToolResult(ToolResult::new(call, "done")));
    let mut results = Item::new(Role::Tool, results.collect());
    results.origin.clone_from(&completion.item.origin);
    let sent = stage
        .play(
            next,
            None,
            [Item::user("Begin."), completion.item, results].into(),
        )
        .await?
        .request;

    let reply = plain(&format!(
        "{}{}",
        exchange.body,
        exchange.expect["reasoning"].as_str().unwrap_or_default()
    ));
    let earlier = carried(&exchange.request).len();
    let recorded = carried(&next.request)
        .into_iter()
        .skip(earlier)
        .filter(|(_, value)| reply.contains(value));
    // Some recorded clients paired calls by the item's id, which the server tolerates.
    let recorded = recorded.filter(|(name, value)| *name != "call_id" || call_ids.contains(value));
    let mut sent = carried(&sent).into_iter();
    for wanted in recorded {
        ensure!(
            sent.any(|ours| ours == wanted),
            "the follow-up lacks or misplaces {} {:.60}",
            wanted.0,
            wanted.1
        );
    }
    Ok(())
}

fn carried(value: &Value) -> Vec<(&'static str, String)> {
    match value {
        Value::Array(elements) => elements.iter().flat_map(carried).collect(),
        Value::Object(fields) => {
            let own = CARRIED
                .iter()
                .filter_map(|&name| Some((name, plain(fields.get(name)?.as_str()?))));
            own.filter(|(_, value)| !value.is_empty())
                .chain(fields.values().flat_map(carried))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// Recorders change punctuation, and the alphabet of base64.
fn plain(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).collect()
}
