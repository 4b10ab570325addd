//! The provider-neutral form of a conversation. Its serde form is the stored format: see
//! `store/record.rs`.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Citation, EffectNote, HostedCall, Media, Summary};

/// One message of a conversation.
///
/// ```
/// # use callspec::prelude::*;
/// let message = Item::user("What is this?").with(Media::url("image/png", "https://a.example/b"));
/// assert_eq!(message.text(), "What is this?");
/// assert_eq!(message.media().count(), 1);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item {
    /// Who it is from.
    pub role: Role,
    /// Its content, in order.
    pub parts: Vec<Part>,
    /// The reply that it is, or answers. [`Opaque`] data goes back only there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// Who an [`Item`] is from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The person, or the flow's prompt.
    User,
    /// The model.
    Assistant,
    /// The results of all the tool calls in the item before.
    Tool,
    /// The application. No engine gets this role: the item is turned into marked text first.
    Note,
}

/// A piece of an [`Item`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Plain text.
    Text {
        /// The text.
        text: String,
        /// Provider data that came with it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        opaque: Option<Opaque>,
    },
    /// The model's reasoning.
    Reasoning {
        /// What can be read of it; may be empty.
        text: String,
        /// Its signature or encrypted form.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        opaque: Option<Opaque>,
    },
    /// An image or a file.
    Media(Media),
    /// The model asks for a tool.
    ToolCall(ToolCall),
    /// A tool's answer.
    ToolResult(ToolResult),
    /// The tools that ran in turns which the conversation does not show.
    Effects(EffectNote),
    /// The provider ran one of its own tools.
    HostedCall {
        /// What it ran.
        call: HostedCall,
        /// The provider's own form of the call.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        opaque: Option<Opaque>,
    },
    /// A source of the item's text.
    Citation(Box<Citation>),
    /// What stands for the start of the conversation.
    Summary(Summary),
}

/// The model's request to run a tool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Pairs the call with its result. An engine leaves it empty if the provider sent none.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments as the model wrote them: JSON text, not always valid.
    pub arguments: String,
    /// Provider data that came with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Opaque>,
}

/// What a tool answered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The id of the call.
    pub call_id: String,
    /// The tool's name.
    pub name: String,
    /// The answer: text or JSON.
    pub text: String,
    /// Images and files that go with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub media: Vec<Media>,
    /// Whether the text describes a mistake.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

/// Which reply an item came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub(crate) engine: Arc<str>,
    /// Tells apart call ids that a provider uses again in every reply.
    pub(crate) reply: u32,
}

/// JSON that only its [`Origin`] understands: signatures, encrypted reasoning, item ids.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Opaque(Box<RawValue>);

impl Item {
    /// An item with no origin.
    pub fn new(role: Role, parts: Vec<Part>) -> Self {
        Self {
            role,
            parts,
            origin: None,
        }
    }

    /// A person's message.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, vec![Part::text(text)])
    }

    /// A model's answer.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, vec![Part::text(text)])
    }

    /// Adds an image or a file.
    #[must_use]
    pub fn with(mut self, media: Media) -> Self {
        self.parts.push(Part::Media(media));
        self
    }

    /// All its text, joined.
    pub fn text(&self) -> Cow<'_, str> {
        let mut texts = self.parts.iter().filter_map(|part| match part {
            Part::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        let first = Cow::Borrowed(texts.next().unwrap_or_default());
        texts.fold(first, |joined, next| joined + next)
    }

    /// Its readable reasoning, with a blank line between parts.
    pub fn reasoning(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Reasoning { text, .. } if !text.is_empty() => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n\n")
    }

    /// Its images and files.
    pub fn media(&self) -> impl Iterator<Item = &Media> + Clone {
        self.parts.iter().filter_map(|part| {
            if let Part::Media(media) = part {
                Some(media)
            } else {
                None
            }
        })
    }

    /// Its images and files, and those of its tool results.
    pub(crate) fn all_media(&self) -> impl Iterator<Item = &Media> {
        let of_results = self.tool_results().flat_map(|result| &result.media);
        self.media().chain(of_results)
    }

    /// The bytes that its images and files add to a request, those of its tool results included.
    pub fn attachment_bytes(&self) -> u64 {
        self.all_media()
            .map(|media| media.memory_size() as u64)
            .sum()
    }

    /// The same item with a note in place of each attachment that `goes` picks. `None` if it picks
    /// none.
    pub fn without_attachments(&self, goes: impl Fn(&Media) -> bool) -> Option<Item> {
        const NOTE: &str = "\n[An attachment was here, which can no longer be shown.]";
        if !self.all_media().any(&goes) {
            return None;
        }
        let mut item = self.clone();
        for part in &mut item.parts {
            match part {
                Part::Media(media) if goes(media) => *part = Part::text(NOTE),
                Part::ToolResult(result) => {
                    for _ in result.media.extract_if(.., |media| goes(media)) {
                        result.text.push_str(NOTE);
                    }
                }
                _ => {}
            }
        }
        Some(item)
    }

    /// Its tool calls.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> + Clone {
        self.parts.iter().filter_map(|part| {
            if let Part::ToolCall(call) = part {
                Some(call)
            } else {
                None
            }
        })
    }

    /// Its tool results.
    pub fn tool_results(&self) -> impl Iterator<Item = &ToolResult> + Clone {
        self.parts.iter().filter_map(|part| {
            if let Part::ToolResult(result) = part {
                Some(result)
            } else {
                None
            }
        })
    }

    /// The calls of tools that the provider has run.
    pub fn hosted_calls(&self) -> impl Iterator<Item = &HostedCall> + Clone {
        self.parts.iter().filter_map(|part| match part {
            Part::HostedCall { call, .. } => Some(call),
            _ => None,
        })
    }

    /// The sources of its text.
    pub fn citations(&self) -> impl Iterator<Item = &Citation> + Clone {
        self.parts.iter().filter_map(|part| match part {
            Part::Citation(citation) => Some(&**citation),
            _ => None,
        })
    }

    /// Whether there is nothing in it that a provider would accept as a message.
    pub fn is_blank(&self) -> bool {
        self.parts.iter().all(|part| match part {
            Part::Text { text, .. } => text.chars().all(char::is_whitespace),
            Part::Reasoning { .. } | Part::HostedCall { .. } | Part::Citation(_) => true,
            _ => false,
        })
    }

    /// Roughly the memory that it holds.
    pub(crate) fn memory_size(&self) -> usize {
        let opaque = |data: &Option<Opaque>| data.as_ref().map_or(0, |data| data.json().len());
        let parts = self.parts.iter().map(|part| match part {
            Part::Text { text, opaque: data } | Part::Reasoning { text, opaque: data } => {
                text.len() + opaque(data)
            }
            Part::Media(media) => media.memory_size(),
            Part::ToolCall(call) => {
                call.id.len() + call.name.len() + call.arguments.len() + opaque(&call.opaque)
            }
            Part::ToolResult(result) => {
                result.call_id.len() + result.name.len() + result.memory_size()
            }
            Part::Effects(note) => note.size(),
            Part::HostedCall { call, opaque: data } => {
                call.name.len() + call.arguments.len() + opaque(data)
            }
            Part::Citation(citation) => citation.memory_size(),
            Part::Summary(summary) => summary.text.len(),
        });
        size_of::<Self>() + self.parts.capacity() * size_of::<Part>() + parts.sum::<usize>()
    }
}

impl From<EffectNote> for Item {
    fn from(note: EffectNote) -> Self {
        Item::new(Role::Note, vec![Part::Effects(note)])
    }
}

impl From<Summary> for Item {
    fn from(summary: Summary) -> Self {
        Item::new(Role::Note, vec![Part::Summary(summary)])
    }
}

impl From<String> for Item {
    fn from(text: String) -> Self {
        Item::user(text)
    }
}

impl From<&str> for Item {
    fn from(text: &str) -> Self {
        Item::user(text)
    }
}

impl From<&String> for Item {
    fn from(text: &String) -> Self {
        Item::user(text)
    }
}

impl Part {
    /// Plain text with no provider data.
    pub fn text(text: impl Into<String>) -> Self {
        Part::Text {
            text: text.into(),
            opaque: None,
        }
    }
}

impl ToolCall {
    /// A call with no provider data.
    pub fn new(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
            opaque: None,
        }
    }

    /// Sets the provider data that came with it.
    #[must_use]
    pub fn with_opaque(mut self, opaque: Option<Opaque>) -> Self {
        self.opaque = opaque;
        self
    }

    /// The arguments if they are a JSON object, else `{}`: providers refuse to be sent anything
    /// else.
    pub fn replayable_arguments(&self) -> &str {
        let text = self.arguments.trim_ascii();
        // Only a full parse finds half of a surrogate pair.
        let parses = if text.contains('\\') && (text.contains("\\ud") || text.contains("\\uD")) {
            serde_json::from_str::<serde_json::Value>(text).is_ok()
        } else {
            serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        };
        let valid = text.starts_with('{') && parses;
        if valid { text } else { "{}" }
    }
}

impl ToolResult {
    /// A plain answer to `call`.
    pub fn new(call: &ToolCall, text: impl Into<String>) -> Self {
        Self {
            call_id: call.id.clone(),
            name: call.name.clone(),
            text: text.into(),
            media: Vec::new(),
            is_error: false,
        }
    }

    /// An answer that tells the model what was wrong with `call`.
    pub fn mistake(call: &ToolCall, text: impl Into<String>) -> Self {
        Self {
            is_error: true,
            ..Self::new(call, text)
        }
    }

    /// Cuts a text that is longer than `max_bytes`, and says so at its end.
    pub fn cut(&mut self, max_bytes: usize) {
        let length = self.text.len();
        if length > max_bytes {
            let kept = &self.text[..self.text.floor_char_boundary(max_bytes)];
            self.text = format!(
                "{kept}\n[The result was cut: this is the first {} of its {length} bytes.]",
                kept.len()
            );
        }
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.text.len() + self.media.iter().map(Media::memory_size).sum::<usize>()
    }
}

impl Opaque {
    /// Keeps `value` as JSON. `None` if it has no JSON form.
    pub fn new(value: &impl Serialize) -> Option<Self> {
        serde_json::value::to_raw_value(value).ok().map(Self)
    }

    /// The JSON text.
    pub fn json(&self) -> &str {
        self.0.get()
    }

    /// Reads it back. `None` if it has another shape.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_str(self.json()).ok()
    }
}

impl PartialEq for Opaque {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}
