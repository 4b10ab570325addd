//! Stored messages as the SDK's `UIMessage`s, and the pieces that chunks share with those.

use callspec_core::Citation;
use callspec_serve::thread::{AnswerMessage, Exchange, Status};
use callspec_serve::transcript::{Content, Part, RequestKind, State, Tool};
use serde_json::{Value, json};

pub(crate) fn messages(Exchange { user, answer, .. }: &Exchange) -> [Value; 2] {
    let files = user.attachments.iter().map(|file| {
        without_nulls(json!({ "type": "file", "mediaType": file.media_type, "filename": file.name, "url": file.url }))
    });
    let text = (!user.text.is_empty()).then(|| json!({ "type": "text", "text": user.text }));
    let parts = answer.parts.iter().flat_map(|part| ui_parts(answer, part));
    [
        json!({ "id": user.id, "role": "user", "parts": Vec::from_iter(files.chain(text)) }),
        json!({ "id": answer.id, "role": "assistant", "metadata": metadata(answer), "parts": Vec::from_iter(parts) }),
    ]
}

pub(crate) fn metadata(answer: &AnswerMessage) -> Value {
    let mut metadata = match &answer.status {
        Status::Failed(failure) => json!({ "status": "failed", "error": failure }),
        status => json!({ "status": status }),
    };
    if let Some(run) = answer.last_run {
        metadata["turn"] = json!(run);
    }
    metadata
}

fn ui_parts(answer: &AnswerMessage, part: &Part) -> impl Iterator<Item = Value> {
    let id = answer.id_of(part);
    let own = match &part.content {
        Content::Run => Some(json!({ "type": "step-start" })),
        Content::Text(text) => Some(json!({ "type": "text", "text": text, "state": "done" })),
        Content::Reasoning(text) => {
            Some(json!({ "type": "reasoning", "text": text, "state": "done" }))
        }
        Content::Tool(tool) => Some(tool_part(&id, tool, part.state)),
        _ => None,
    };
    own.into_iter().chain(plain_part(&id, part))
}

/// The parts that look the same as a chunk and in a message.
pub(crate) fn plain_part(id: &str, part: &Part) -> Option<Value> {
    let data = |kind: &str, data: Value| Some(json!({ "type": kind, "id": id, "data": data }));
    match &part.content {
        Content::Phase(label) => data(
            "data-phase",
            json!({ "label": label, "status": part.state }),
        ),
        Content::Fields(value) => data("data-answer", value.clone()),
        Content::Steering(text) => data("data-steering", json!({ "text": text })),
        Content::Tool(tool) => data(
            "data-progress",
            json!({ "toolCallId": id, "progress": tool.progress.as_ref()? }),
        ),
        Content::Source(citation) => Some(source(id, citation)),
        _ => None,
    }
}

fn source(id: &str, Citation { url, title, .. }: &Citation) -> Value {
    without_nulls(match url {
        Some(url) => json!({ "type": "source-url", "sourceId": id, "url": url, "title": title }),
        None => json!({
            "type": "source-document",
            "sourceId": id,
            "mediaType": "text/plain",
            "title": title.as_deref().unwrap_or_default(),
        }),
    })
}

/// The SDK's name for how a tool call stands.
pub(crate) fn tool_state(tool: &Tool, state: State) -> &'static str {
    let request = tool
        .request
        .as_ref()
        .filter(|request| request.is_granted.is_none());
    match (state, request) {
        _ if tool.is_denied() => "output-denied",
        (State::Done, _) => "output-available",
        (State::Failed | State::Removed, _) => "output-error",
        (State::Waiting, Some(request)) if request.is_approval() => "approval-requested",
        _ if tool.has_started || tool.request.is_some() => "input-available",
        _ => "input-streaming",
    }
}

/// Whether the page has yet to give the result. The SDK calls `onToolCall` only for those.
pub(crate) fn waits_for_page(tool: &Tool, state: State) -> bool {
    let is_open = tool.result.is_none() && state == State::Waiting;
    is_open
        && tool
            .request
            .as_ref()
            .is_some_and(|request| !request.is_approval())
}

pub(crate) fn output(tool: &Tool) -> Value {
    let parse = |text: &String| match serde_json::from_str(text) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => json,
        _ => text.as_str().into(),
    };
    tool.result.as_ref().map_or(Value::Null, parse)
}

/// The id of its approval, and any warning that goes with that.
pub(crate) fn approval(tool: &Tool) -> Option<(&str, Option<&str>)> {
    let request = tool.request.as_ref()?;
    match &request.kind {
        RequestKind::Approval { warning } => Some((&request.id, warning.as_deref())),
        _ => None,
    }
}

fn tool_part(id: &str, tool: &Tool, state: State) -> Value {
    let name = tool_state(tool, state);
    let mut part = json!({
        "type": format!("tool-{}", tool.name),
        "toolCallId": id,
        "state": name,
        "input": tool.input(),
        "providerExecuted": !waits_for_page(tool, state),
    });
    match (name, approval(tool)) {
        ("output-available", _) => part["output"] = output(tool),
        ("output-error", _) => part["errorText"] = tool.error_text().into(),
        ("output-denied", Some((id, _))) => {
            part["approval"] = json!({ "id": id, "approved": false })
        }
        ("approval-requested", Some((id, warning))) => {
            part["approval"] = without_nulls(json!({ "id": id, "requestReason": warning }));
        }
        _ => {}
    }
    part
}

/// The SDK refuses `null` in an optional field.
pub(crate) fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
