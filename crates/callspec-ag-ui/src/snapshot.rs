//! Stored messages as AG-UI's, and the pieces that events share with those.

use callspec_core::Result;
use callspec_serve::Answer;
use callspec_serve::thread::{AnswerMessage, Attachment, Status, Thread, UserMessage};
use callspec_serve::transcript::{Content, Part, RequestKind, State, Tool};
use serde_json::{Value, json};

use crate::Options;

/// The client refuses a frame of more than 10 MiB.
const MAX_BYTES: usize = 8 << 20;
/// Older files are left out, so that the text fits.
const MAX_FILE_BYTES: usize = 4 << 20;

/// The thread's messages, or the newest of them that fit in one event.
pub(crate) async fn messages<T: Answer>(thread: &Thread<T, Options>) -> Result<Vec<Value>> {
    let mut exchanges = Vec::new();
    let mut bytes = 0;
    let mut before = None;
    'reading: loop {
        let page = thread.history(before.as_deref()).await?;
        before = page.rows.first().map(|oldest| oldest.user.id.clone());
        for exchange in page.rows.iter().rev() {
            let parts = exchange
                .answer
                .parts
                .iter()
                .flat_map(|part| of_part(&exchange.answer, part));
            let user = user_message(&exchange.user, MAX_FILE_BYTES.saturating_sub(bytes));
            let messages = Vec::from_iter(
                [user]
                    .into_iter()
                    .chain(parts)
                    .chain(ending(&exchange.answer)),
            );
            bytes += messages
                .iter()
                .map(|message| message.to_string().len())
                .sum::<usize>();
            if bytes > MAX_BYTES {
                break 'reading;
            }
            exchanges.push(messages);
        }
        if !page.has_more {
            break;
        }
    }
    Ok(exchanges.into_iter().rev().flatten().collect())
}

/// Marks an answer that is not whole.
fn ending(answer: &AnswerMessage) -> Option<Value> {
    let content = match &answer.status {
        Status::Failed(failure) => json!({ "status": "failed", "error": failure }),
        Status::Stopped => json!({ "status": "stopped" }),
        _ => return None,
    };
    let id = format!("{}_ending", answer.id);
    Some(json!({ "id": id, "role": "activity", "activityType": "ending", "content": content }))
}

fn user_message(message: &UserMessage, room_for_files: usize) -> Value {
    let file_bytes: usize = message.attachments.iter().map(|file| file.url.len()).sum();
    // Plain text also tells a later edit to keep the files that are left out here.
    let content = if (1..=room_for_files).contains(&file_bytes) {
        let text = json!({ "type": "text", "text": message.text });
        [text]
            .into_iter()
            .chain(message.attachments.iter().map(file_part))
            .collect()
    } else {
        json!(message.text)
    };
    json!({ "id": message.id, "role": "user", "content": content })
}

fn file_part(file: &Attachment) -> Value {
    let kind = if file.media_type.starts_with("image/") {
        "image"
    } else {
        "document"
    };
    let (source, value) = file
        .base64()
        .map_or(("url", &*file.url), |base64| ("data", base64));
    let mut part = json!({ "type": kind, "source": { "type": source, "value": value, "mimeType": file.media_type } });
    if let Some(name) = &file.name {
        part["metadata"] = json!({ "filename": name });
    }
    part
}

pub(crate) fn of_part(answer: &AnswerMessage, part: &Part) -> Vec<Value> {
    let id = answer.id_of(part);
    let mut messages = Vec::new();
    match &part.content {
        Content::Text(text) => {
            messages.push(json!({ "id": id, "role": "assistant", "content": text }))
        }
        Content::Reasoning(text) => {
            messages.push(json!({ "id": id, "role": "reasoning", "content": text }))
        }
        Content::Tool(tool) if !is_question(tool) => {
            let function = json!({ "name": tool.name, "arguments": arguments(tool) });
            let call = json!({ "id": id, "type": "function", "function": function });
            messages.push(
                json!({ "id": format!("{id}_call"), "role": "assistant", "toolCalls": [call] }),
            );
            messages.extend(result(tool, part.state).map(|content| {
                json!({ "id": format!("{id}_result"), "role": "tool", "toolCallId": id, "content": content })
            }));
        }
        _ => {}
    }
    messages.extend(activity(&id, part).map(|(kind, content)| {
        json!({ "id": format!("{id}_{kind}"), "role": "activity", "activityType": kind, "content": content })
    }));
    messages
}

/// A question is an interrupt, and no tool call.
pub(crate) fn is_question(tool: &Tool) -> bool {
    tool.request
        .as_ref()
        .is_some_and(|request| request.kind == RequestKind::Question)
}

pub(crate) fn arguments(tool: &Tool) -> &str {
    tool.arguments
        .as_deref()
        .filter(|json| !json.is_empty())
        .unwrap_or("{}")
}

/// A call that has ended needs one, or it would look as if the page had to run it.
pub(crate) fn result(tool: &Tool, state: State) -> Option<&str> {
    let stand_in = match state {
        State::Done => "",
        State::Failed if tool.is_denied() => "This was not allowed.",
        State::Failed => tool.error_text(),
        _ => return None,
    };
    Some(tool.result.as_deref().unwrap_or(stand_in))
}

/// The type and content of the activity message that shows a part.
pub(crate) fn activity(id: &str, part: &Part) -> Option<(&'static str, Value)> {
    match &part.content {
        Content::Tool(tool) => Some((
            "progress",
            json!({ "toolCallId": id, "progress": tool.progress.as_ref()? }),
        )),
        Content::Fields(value) => Some(("answer", json!({ "value": value }))),
        Content::Source(citation) => Some(("source", json!(citation))),
        Content::Steering(text) => Some(("steering", json!({ "text": text }))),
        _ => None,
    }
}

/// How a run ends whose answer has paused.
pub(crate) fn outcome_of_pause(answer: &AnswerMessage) -> Value {
    let (mut interrupts, mut for_page) = (Vec::new(), Vec::new());
    for part in answer
        .parts
        .iter()
        .filter(|part| part.state == State::Waiting)
    {
        let Some((tool, request)) = part
            .tool()
            .and_then(|tool| Some((tool, tool.request.as_ref()?)))
        else {
            continue;
        };
        match &request.kind {
            _ if request.is_granted.is_some() => {}
            RequestKind::BrowserTool => for_page.push(answer.id_of(part)),
            RequestKind::Approval { warning } => interrupts.push(json!({
                "id": request.id,
                "reason": "tool_call",
                "toolCallId": answer.id_of(part),
                "message": warning.clone().unwrap_or_else(|| format!("Run {}?", tool.name)),
                "responseSchema": {
                    "type": "object",
                    "properties": { "approved": { "type": "boolean" }, "reason": { "type": "string" } },
                    "required": ["approved"],
                },
            })),
            RequestKind::Question => {
                let asked = tool.input();
                interrupts.push(json!({
                    "id": request.id,
                    "reason": "input_required",
                    "message": asked["question"],
                    // A schema that allows anything is `true`, which the client does not take.
                    "responseSchema": asked["schema"].as_object().cloned().unwrap_or_default(),
                    "metadata": { "data": asked["data"] },
                }));
            }
        }
    }
    if interrupts.is_empty() {
        return json!({ "type": "success", "pendingToolCallIds": for_page });
    }
    json!({ "type": "interrupt", "interrupts": interrupts })
}
