//! The messages of a thread, as they are stored.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use callspec_core::store::{Change, Uuid};
use callspec_core::{Error, Item, Media, MediaSource, Result};
use callspec_runner::MessageNotKept;
use callspec_util::media::{self, MediaType};
use serde::{Deserialize, Serialize};

use super::{ThreadOptions, check_client_id};
use crate::stored::put;
use crate::transcript::Part;

/// The log.
pub(super) const MESSAGES: &str = "messages";
const TIME_TO_BEGIN: Duration = Duration::from_secs(5);
const MAX_ATTACHMENTS: usize = 10;
const MAX_NAME_CHARS: usize = 255;

/// A message and its answer.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Exchange {
    /// What the person has sent.
    pub user: UserMessage,
    /// What they see of its turn.
    pub answer: AnswerMessage,
}

/// What a person has sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UserMessage {
    /// The client's id for it.
    pub id: String,
    /// Its text.
    pub text: String,
    /// Its files.
    pub attachments: Vec<Attachment>,
}

/// A file in a [`UserMessage`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    /// Such as `image/png`.
    pub media_type: String,
    /// The file's name.
    pub name: Option<String>,
    /// A `data:` URL in base64, or a link.
    pub url: String,
}

/// What a person sees of one turn, through all its runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AnswerMessage {
    /// No other answer has it, not even one to the same message.
    pub id: String,
    /// Its public parts.
    pub parts: Vec<Part>,
    /// How its turn stands.
    pub status: Status,
    /// When that last changed.
    pub changed_at: SystemTime,
    /// The [id](callspec_core::Event::turn) of its turn's newest run that has ended.
    pub last_run: Option<Uuid>,
    /// How many runs have begun.
    pub(super) runs: u32,
    /// The id of its turn, once that has paused.
    pub(super) turn: Option<String>,
    /// How long the history was before its turn.
    pub(super) after_turn: u32,
}

/// How the turn of an [`AnswerMessage`] stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It runs, or its process has died.
    Running,
    /// It waits for the person.
    Paused,
    /// It is committed.
    Done,
    /// It was stopped, or a new message has ended its pause.
    Stopped,
    /// The model will not remember it.
    Failed(Failure),
}

/// What a person is told of a failure. The error's own text may tell of the application's insides.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The error's [code](Error::code), or `interrupted` if its process has died.
    pub code: String,
    /// A fixed sentence.
    pub message: String,
}

pub(super) fn user_key(id: &str) -> String {
    format!("user {id}")
}

impl UserMessage {
    pub(super) fn put(&self) -> Change {
        put(MESSAGES, &user_key(&self.id), self)
    }

    /// The message as the model gets it.
    pub(super) fn to_item(&self, options: &ThreadOptions) -> Result<Item> {
        check_client_id("id of the message", &self.id)?;
        if self.attachments.len() > MAX_ATTACHMENTS {
            return Err(Error::Input(format!(
                "a message has at most {MAX_ATTACHMENTS} attachments"
            )));
        }
        let mut item = Item::user(&self.text);
        for attachment in &self.attachments {
            item = item.with(attachment.to_media(options)?);
        }
        Ok(item)
    }

    /// The words that a new thread's title is taken from.
    pub(super) fn subject(&self) -> &str {
        let name = self.attachments.iter().find_map(|it| it.name.as_deref());
        name.filter(|_| self.text.trim().is_empty())
            .unwrap_or(&self.text)
    }
}

impl Attachment {
    /// Its content in base64, unless it is a link.
    pub fn base64(&self) -> Option<&str> {
        Some(self.url.strip_prefix("data:")?.split_once(";base64,")?.1)
    }

    fn to_media(&self, options: &ThreadOptions) -> Result<Media> {
        let Some(kind) = MediaType::portable(&Media::bytes(&self.media_type, []).mime_type) else {
            let allowed = media::PORTABLE.map(|kind| kind.name).join(", ");
            return Err(Error::Input(format!(
                "an attachment must be one of {allowed}"
            )));
        };
        let media = match self.base64() {
            Some(base64) => {
                check_content(base64, &kind, options.max_attachment_bytes)?;
                Media::new(kind.name, MediaSource::Base64(base64.into()))
            }
            None if options.allows_links && self.url.starts_with("http") => {
                Media::url(kind.name, &self.url)
            }
            None => {
                return Err(Error::Input(
                    "send an attachment's content, as a `data:` URL in base64".into(),
                ));
            }
        };
        Ok(match &self.name {
            Some(name) => media.named(String::from_iter(name.chars().take(MAX_NAME_CHARS))),
            None => media,
        })
    }
}

/// A provider would refuse such a file with every later message too.
fn check_content(base64: &str, kind: &MediaType, max_bytes: usize) -> Result<()> {
    let mistake = match BASE64_STANDARD.decode(base64) {
        Ok(bytes) if bytes.len() > max_bytes => format!("has more than {max_bytes} bytes"),
        Ok(bytes) if bytes.starts_with(kind.signature) => return Ok(()),
        Ok(_) => format!("is no {}", kind.name),
        Err(_) => "is not valid base64".into(),
    };
    Err(Error::Input(format!("an attachment {mistake}")))
}

impl AnswerMessage {
    pub(super) fn new(after_turn: u32) -> Self {
        Self {
            id: format!("msg_{}", Uuid::new_v4().simple()),
            parts: Vec::new(),
            status: Status::Running,
            changed_at: SystemTime::now(),
            last_run: None,
            runs: 1,
            turn: None,
            after_turn,
        }
    }

    /// Its turn may then not have said yet that it is running.
    pub(super) fn has_just_begun(&self) -> bool {
        self.changed_at.elapsed().unwrap_or_default() < TIME_TO_BEGIN
    }

    /// An id for one of its parts that nothing else in the thread has.
    pub fn id_of(&self, part: &Part) -> String {
        format!("{}_{}", self.id, part.id)
    }

    pub(super) fn put(&self) -> Change {
        put(MESSAGES, &self.id, self)
    }
}

/// Whether the turn was stopped, be its message kept or not.
pub(super) fn is_stop(error: &Error) -> bool {
    matches!(error, Error::Stopped) || error.downcast_ref::<MessageNotKept>().is_some()
}

impl Failure {
    pub(super) fn of(error: &Error) -> Self {
        if is_stop(error) {
            return Self {
                code: Error::Stopped.code().into(),
                message: "This message was stopped, and the assistant will not remember it.".into(),
            };
        }
        let message = match error {
            Error::Input(_) => {
                "This message is too large, or has something in it that cannot be read."
            }
            Error::Truncated(_) => "The answer was cut off.",
            Error::Refused(_) | Error::Guardrail(_) => "The assistant cannot help with that.",
            Error::Timeout(_) => "The answer took too long.",
            Error::Budget(_) | Error::MaxTurns(_) => {
                "The assistant has reached its limit for one message."
            }
            _ => "Something went wrong, and this message was not answered.",
        };
        Self {
            code: error.code().into(),
            message: message.into(),
        }
    }

    pub(super) fn interrupted() -> Self {
        Self {
            code: "interrupted".into(),
            message: "The server was interrupted before it had answered.".into(),
        }
    }
}
