use anyhow::{Result, bail, ensure};
use callspec::engine::{Completion, Finish};
use callspec::error::ProviderError;
use callspec::{Error, ToolCall};
use serde_json::{Value, json};

use super::{Exchange, Played};

pub(super) fn compare(exchange: &Exchange, played: &Played) -> Result<()> {
    let expect = &beyond_the_sdk(exchange);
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
    let fields = expect.as_object().into_iter().flatten();
    if let Some((field, _)) = fields.clone().find(|(field, _)| found.get(field).is_none()) {
        bail!("the recording expects {field}, which is not known here");
    }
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
    let streamed = &played.streamed_text;
    ensure!(
        !exchange.is_stream() || *streamed == completion.item.text(),
        "the deltas add up to {streamed:.300?}"
    );
    Ok(())
}

/// What the recording expects, with the reasoning that an SDK leaves in the text or in the total.
fn beyond_the_sdk(exchange: &Exchange) -> Value {
    let mut expect = exchange.expect.clone();
    let text = exchange.expect["text"].as_str().unwrap_or_default();
    if let Some(rest) = text.strip_prefix("<think>") {
        let (reasoning, answer) = rest.split_once("</think>").unwrap_or((rest, ""));
        expect["reasoning"] = reasoning.into();
        expect["text"] = answer.trim_start().into();
    }
    let body: Value = serde_json::from_str(&exchange.body).unwrap_or_default();
    let count = |name| body["usage"][name].as_u64();
    if let (Some(total), Some(input), Some(output)) = (
        count("total_tokens"),
        count("prompt_tokens"),
        count("completion_tokens"),
    ) && total > input + output
        && body["usage"]["completion_tokens_details"].is_null()
    {
        expect["usage"]["output"] = (total - input).into();
        expect["usage"]["reasoning"] = (total - input - output).into();
    }
    expect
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
