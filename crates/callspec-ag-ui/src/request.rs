//! What a request's last messages and its `resume` say.

use callspec_http_server::Refusal;
use callspec_serve::thread::{Attachment, UserMessage, Verdict};
use callspec_serve::transcript::{Request, RequestKind};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fields {
    pub(crate) thread_id: String,
    pub(crate) run_id: String,
    resume: Option<Vec<Resume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    interrupt_id: String,
    status: String,
    #[serde(default)]
    payload: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Message {
    id: String,
    pub(crate) role: String,
    #[serde(default)]
    content: Value,
    tool_call_id: Option<String>,
    error: Option<String>,
}

impl Fields {
    pub(crate) fn has_resume(&self) -> bool {
        self.resume
            .as_ref()
            .is_some_and(|entries| !entries.is_empty())
    }

    pub(crate) fn resumes(&self, request: &Request) -> bool {
        self.resume
            .iter()
            .flatten()
            .any(|entry| entry.interrupt_id == request.id)
    }

    pub(crate) fn resolves_anything(&self) -> bool {
        self.resume
            .iter()
            .flatten()
            .any(|entry| entry.status != "cancelled")
    }

    /// What the request, whose last messages are `tail`, says of what the tool call with this id asks.
    pub(crate) fn verdict_on(
        &self,
        tail: &[Message],
        call_id: &str,
        request: &Request,
    ) -> Option<Verdict> {
        if request.kind == RequestKind::BrowserTool {
            let is_result =
                |it: &&Message| it.role == "tool" && it.tool_call_id.as_deref() == Some(call_id);
            let result = tail.iter().find(is_result)?;
            let failure = result.error.clone().map(Verdict::Reject);
            return Some(failure.unwrap_or_else(|| Verdict::Answer(result.content.clone())));
        }
        let entry = self
            .resume
            .iter()
            .flatten()
            .find(|entry| entry.interrupt_id == request.id)?;
        let reason = || {
            entry.payload["reason"]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        match (
            &*entry.status,
            request.is_approval(),
            &entry.payload["approved"],
        ) {
            ("resolved", false, _) => Some(Verdict::Answer(entry.payload.clone())),
            ("resolved", true, Value::Bool(true)) => Some(Verdict::Approve),
            ("resolved", true, Value::Bool(false)) | ("cancelled", ..) => {
                Some(Verdict::Reject(reason()))
            }
            _ => None,
        }
    }
}

impl Message {
    pub(crate) fn is_plain_text(&self) -> bool {
        self.content.is_string()
    }

    pub(crate) fn to_user_message(&self) -> Result<UserMessage, Refusal> {
        let mut texts = Vec::from_iter(self.content.as_str());
        let mut attachments = Vec::new();
        for part in self.content.as_array().into_iter().flatten() {
            match part["text"].as_str() {
                Some(text) => texts.push(text),
                None => attachments.push(attachment(part)?),
            }
        }
        Ok(UserMessage {
            id: self.id.clone(),
            text: texts.join("\n"),
            attachments,
        })
    }
}

fn attachment(part: &Value) -> Result<Attachment, Refusal> {
    let source = &part["source"];
    let media_type = source["mimeType"].as_str().unwrap_or_default().to_owned();
    let url = match (source["type"].as_str(), source["value"].as_str()) {
        (Some("data"), Some(base64)) => format!("data:{media_type};base64,{base64}"),
        (Some("url"), Some(url)) => url.to_owned(),
        _ => {
            return Err(Refusal::bad_request(
                "a part needs a `text`, or a `source` of the type `data` or `url`",
            ));
        }
    };
    let name = part["metadata"]["filename"].as_str().map(str::to_owned);
    Ok(Attachment {
        media_type,
        name,
        url,
    })
}
