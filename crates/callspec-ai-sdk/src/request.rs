//! What a request's last message says.

use callspec_serve::thread::{Attachment, UserMessage, Verdict};
use callspec_serve::transcript::Request;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub(crate) struct Fields {
    /// That of the thread.
    pub(crate) id: String,
}

#[derive(Deserialize)]
pub(crate) struct Message {
    id: String,
    pub(crate) role: String,
    parts: Vec<Part>,
}

/// A part of any type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    r#type: String,
    text: Option<String>,
    media_type: Option<String>,
    filename: Option<String>,
    url: Option<String>,
    tool_call_id: Option<String>,
    state: Option<String>,
    approval: Option<Approval>,
    output: Value,
    error_text: Option<String>,
}

#[derive(Deserialize)]
struct Approval {
    id: String,
    approved: Option<bool>,
    reason: Option<String>,
}

impl Message {
    pub(crate) fn into_user_message(self) -> UserMessage {
        let mut texts = Vec::new();
        let mut attachments = Vec::new();
        for part in self.parts {
            match &*part.r#type {
                "text" => texts.extend(part.text),
                "file" => attachments.push(Attachment {
                    media_type: part.media_type.unwrap_or_default(),
                    name: part.filename,
                    url: part.url.unwrap_or_default(),
                }),
                _ => {}
            }
        }
        UserMessage {
            id: self.id,
            text: texts.join("\n"),
            attachments,
        }
    }

    /// What an assistant's message says of the request of the tool call with this id.
    pub(crate) fn verdict_on(&self, call_id: &str, request: &Request) -> Option<Verdict> {
        let part = self
            .parts
            .iter()
            .rfind(|part| part.tool_call_id.as_deref() == Some(call_id))?;
        match (part.state.as_deref()?, request.is_approval()) {
            ("approval-responded", true) => {
                let approval = part
                    .approval
                    .as_ref()
                    .filter(|approval| approval.id == request.id)?;
                let rejection = || Verdict::Reject(approval.reason.clone().unwrap_or_default());
                Some(if approval.approved? {
                    Verdict::Approve
                } else {
                    rejection()
                })
            }
            ("output-available", false) => Some(Verdict::Answer(part.output.clone())),
            ("output-error", false) => {
                Some(Verdict::Reject(part.error_text.clone().unwrap_or_default()))
            }
            _ => None,
        }
    }
}
