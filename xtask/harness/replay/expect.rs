use anyhow::{Result, bail, ensure};
use callspec::engine::{Completion, Finish};
use callspec::error::ProviderError;
use callspec::{Error, ToolCall};
use serde_json::{Value, json};

use super::{Exchange, Played};

pub(super) fn compare(exchange: &Exchange, played: &Played) -> Result<()> {
    let expect = &exchange.expect;
    let completion = match (&played.result, expect.get("error")) {
        (Ok(completion), None) => completion,
        (Err(Error::Provider(error)), Some(expected)) => return compare_error(error, expected),
        // An SDK hands over a finish reason that means failure, where callspec makes an error of
        // it.
        (Err(Error::Provider(error)), None)
            if error.code.is_some() && json!(error.code) == expect["finish_raw"] =>
        {
            return Ok(());
        }
        (Err(error), _) => bail!("unexpected error: {error}"),
        (Ok(_), Some(expected)) => bail!("no error, where {expected} is expected"),
    };
    let found = normalise(completion);
    let fields = expect
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(field, _)| found.get(field).is_some());
    ensure!(
        fields.clone().next().is_some(),
        "the recording expects nothing"
    );
    let wrong = fields.filter(|(field, expected)| found[field] != **expected);
    let wrong = Vec::from_iter(wrong.map(|(field, expected)| {
        format!(
            "{field} is {:.300}, not {:.300}",
            found[field].to_string(),
            expected.to_string()
        )
    }));
    ensure!(wrong.is_empty(), "{}", wrong.join("; "));
    // Text that came in no delta is shown by the run loop, which this does not reach.
    let streamed = &played.streamed_text;
    ensure!(
        streamed.is_empty() || *streamed == completion.item.text(),
        "the deltas add up to {streamed:.300}"
    );
    Ok(())
}

fn compare_error(error: &ProviderError, expected: &Value) -> Result<()> {
    ensure!(
        expected["in_stream"] == (error.status == Some(200)),
        "the error has status {:?}",
        error.status
    );
    ensure!(
        expected["code"].is_null() || expected["code"] == json!(error.code),
        "the code is {:?}, not {}",
        error.code,
        expected["code"]
    );
    // Ours may add the upstream's own words, and is cut when it is very long.
    let message = expected["message"].as_str().unwrap_or_default().trim();
    let agrees = error.message.contains(message)
        || error
            .message
            .strip_suffix('…')
            .is_some_and(|start| message.starts_with(start));
    ensure!(
        agrees,
        "the message is {:?}, not {message:?}",
        error.message
    );
    Ok(())
}

fn normalise(
    Completion {
        item,
        finish,
        finish_reason,
        usage,
        ..
    }: &Completion,
) -> Value {
    let call = |call: &ToolCall| {
        let text = if matches!(call.arguments.trim(), "" | "null") {
            "{}"
        } else {
            &call.arguments
        };
        let id = Some(&call.id).filter(|id| !id.is_empty() && !id.starts_with("local_"));
        json!({ "id": id, "name": call.name, "arguments": serde_json::from_str(text).unwrap_or_else(|_| json!(text)) })
    };
    let calls = Vec::from_iter(item.tool_calls().map(call));
    json!({
        "text": item.text(),
        "reasoning": item.reasoning(),
        "finish": match finish {
            Finish::Truncated => Some("length"),
            Finish::Refused => Some("refusal"),
            _ => finish_reason.as_ref().map(|_| if calls.is_empty() { "stop" } else { "tool_calls" }),
        },
        "finish_raw": finish_reason,
        "tool_calls": calls,
        "usage": {
            "input": usage.input_tokens,
            "output": usage.output_tokens,
            "cached_input": usage.cached_input_tokens,
            "reasoning": usage.reasoning_tokens,
        },
    })
}
