//! What a client may ask. Unknown fields are ignored.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const DEFAULT_PAGE: u32 = 20;
const MAX_PAGE: u32 = 200;

#[derive(Deserialize)]
#[serde(tag = "type", content = "params")]
pub(crate) enum Request {
    #[serde(rename = "threads.create")]
    Create { input: Input },
    #[serde(rename = "threads.add_user_message")]
    AddMessage { thread_id: String, input: Input },
    #[serde(rename = "threads.retry_after_item")]
    Retry { thread_id: String, item_id: String },
    #[serde(rename = "threads.add_client_tool_output")]
    AddToolOutput {
        thread_id: String,
        #[serde(deserialize_with = "Value::deserialize")]
        result: Value,
    },
    #[serde(rename = "threads.add_structured_input")]
    AddAnswers {
        thread_id: String,
        item_id: String,
        input: Submission,
    },
    #[serde(rename = "threads.custom_action")]
    Action(ActionParams),
    #[serde(rename = "threads.sync_custom_action")]
    SyncAction(ActionParams),
    #[serde(rename = "threads.get_by_id")]
    Get { thread_id: String },
    #[serde(rename = "threads.list")]
    ListThreads(Paging),
    #[serde(rename = "items.list")]
    ListItems {
        thread_id: String,
        #[serde(flatten)]
        paging: Paging,
    },
    #[serde(rename = "threads.update")]
    Rename { thread_id: String, title: String },
    #[serde(rename = "threads.delete")]
    Delete { thread_id: String },
    #[serde(rename = "items.feedback")]
    Feedback {
        thread_id: String,
        item_ids: Vec<String>,
        kind: FeedbackKind,
    },
    #[serde(rename = "attachments.create")]
    CreateAttachment {
        name: String,
        size: u64,
        mime_type: String,
    },
    #[serde(rename = "attachments.delete")]
    DeleteAttachment { attachment_id: String },
    #[serde(rename = "input.transcribe")]
    Transcribe {},
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) content: Vec<Piece>,
    #[serde(default, skip_serializing)]
    pub(crate) attachments: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) quoted_text: Option<String>,
    /// Kept for the page, and never obeyed: the browser does not choose the model.
    #[serde(default)]
    inference_options: InferenceOptions,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Piece {
    InputText {
        text: String,
    },
    InputTag {
        id: String,
        text: String,
        data: Map<String, Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        group: Option<String>,
        #[serde(default)]
        interactive: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
struct InferenceOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<ToolChoice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct ToolChoice {
    id: String,
}

#[derive(Deserialize)]
pub(crate) struct Submission {
    pub(crate) status: Option<String>,
    #[serde(default)]
    pub(crate) answers: HashMap<String, Given>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Given {
    pub(crate) values: Vec<String>,
    pub(crate) skipped: bool,
}

#[derive(Deserialize)]
pub(crate) struct ActionParams {
    pub(crate) thread_id: String,
    pub(crate) item_id: Option<String>,
    pub(crate) action: WireAction,
}

#[derive(Deserialize)]
pub(crate) struct WireAction {
    pub(crate) r#type: String,
    #[serde(default)]
    pub(crate) payload: Value,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FeedbackKind {
    Positive,
    Negative,
}

#[derive(Default, Deserialize)]
pub(crate) struct Paging {
    limit: Option<u32>,
    order: Option<Order>,
    pub(crate) after: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Asc,
    Desc,
}

impl Paging {
    pub(crate) fn oldest_first() -> Self {
        Self {
            order: Some(Order::Asc),
            ..Self::default()
        }
    }

    pub(crate) fn limit(&self) -> u32 {
        self.limit
            .filter(|&limit| limit > 0)
            .unwrap_or(DEFAULT_PAGE)
            .min(MAX_PAGE)
    }

    pub(crate) fn is_descending(&self) -> bool {
        self.order != Some(Order::Asc)
    }
}

impl Input {
    pub(crate) fn of_text(text: String) -> Self {
        let content = vec![Piece::InputText { text }];
        Self {
            content,
            attachments: Vec::new(),
            quoted_text: None,
            inference_options: InferenceOptions::default(),
        }
    }

    pub(crate) fn text(&self) -> String {
        self.content.iter().map(Piece::text).collect()
    }

    /// The message as the model gets it, with what it quotes.
    pub(crate) fn prompt(&self) -> String {
        let quote: String = self
            .quoted_text
            .iter()
            .flat_map(|quote| quote.lines())
            .map(|line| format!("> {line}\n"))
            .collect();
        if quote.is_empty() {
            self.text()
        } else {
            format!("{quote}\n{}", self.text())
        }
    }
}

impl Piece {
    fn text(&self) -> &str {
        match self {
            Self::InputText { text } | Self::InputTag { text, .. } => text,
        }
    }
}
