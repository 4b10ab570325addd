//! A conversation as plain text, for a model that is not its agent.

use callspec_core::tool::ToolDefinition;
use callspec_core::{History, Item, Part, Role};
use serde_json::Value;

/// The text, and how far it has been read.
pub(crate) struct Transcript {
    text: String,
    /// The offsets that part no tool call from its result, each with the number of later items.
    cuts: Vec<(usize, usize)>,
    offset: usize,
}

impl Transcript {
    pub(crate) fn new(items: &History, tools: &[ToolDefinition]) -> Self {
        let mut text = String::new();
        let mut cuts = Vec::new();
        for (index, item) in items.iter().enumerate() {
            if item.role != Role::Tool {
                cuts.push((text.len(), items.len() - index));
            }
            write(&mut text, item, tools);
        }
        cuts.push((text.len(), 0));
        Self {
            text,
            cuts,
            offset: 0,
        }
    }

    /// At most `max_bytes` of what is unread. It ends between two items, or else two words, if that
    /// leaves it half as long.
    pub(crate) fn peek(&self, max_bytes: usize) -> &str {
        let unread = &self.text[self.offset..];
        if unread.len() <= max_bytes {
            return unread;
        }
        let piece = &unread[..unread.floor_char_boundary(max_bytes)];
        let (cut, _) = self.last_cut_up_to(self.offset + piece.len());
        let after_word = piece.rfind([' ', '\n']).map(|space| space + 1);
        let mut ends = cut.checked_sub(self.offset).into_iter().chain(after_word);
        let end = ends.find(|end| *end > piece.len() / 2);
        &piece[..end.unwrap_or(piece.len())]
    }

    /// Marks `bytes` as read. If they end between two items, returns how many are left.
    pub(crate) fn advance(&mut self, bytes: usize) -> Option<usize> {
        self.offset += bytes;
        let (cut, items_left) = self.last_cut_up_to(self.offset);
        (cut == self.offset).then_some(items_left)
    }

    fn last_cut_up_to(&self, offset: usize) -> (usize, usize) {
        let count = self.cuts.partition_point(|(cut, _)| *cut <= offset);
        self.cuts[..count].last().copied().unwrap_or_default()
    }
}

/// One line for each part. Texts are quoted, so that none can pass for another speaker's.
fn write(transcript: &mut String, item: &Item, tools: &[ToolDefinition]) {
    let has_tool = |name: &str| tools.iter().any(|tool| tool.name == name);
    let speaker = match item.role {
        Role::User => "The person",
        Role::Assistant => "The assistant",
        _ => "The application",
    };
    for part in &item.parts {
        let (label, text) = match part {
            Part::Text { text, .. } => (speaker.to_owned(), text.clone()),
            Part::Media(media) => {
                let name = media.name.as_ref().unwrap_or(&media.mime_type);
                ("An attachment".to_owned(), name.clone())
            }
            Part::ToolCall(call) => (format!("A call of {:?}", call.name), call.arguments.clone()),
            Part::ToolResult(result) => (
                format!("The result of {:?}", result.name),
                result.text.clone(),
            ),
            Part::Effects(note) => (speaker.to_owned(), note.render_for_summary(has_tool)),
            Part::Summary(summary) => ("The earlier summary".to_owned(), summary.text.clone()),
            _ => continue,
        };
        *transcript += &format!("{label}: {}\n", Value::from(text));
    }
}
