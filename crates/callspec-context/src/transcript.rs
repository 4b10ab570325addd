//! A conversation as plain text, for a model that is not its agent.

use callspec_core::tool::ToolDefinition;
use callspec_core::{History, Part, Role};
use serde_json::Value;

/// One line for each part. Texts are quoted, so that none can pass for another speaker's.
pub(crate) fn write(items: &History, tools: &[ToolDefinition]) -> String {
    let has_tool = |name: &str| tools.iter().any(|tool| tool.name == name);
    let mut transcript = String::new();
    for item in items.iter() {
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
                Part::ToolCall(call) => {
                    (format!("A call of {:?}", call.name), call.arguments.clone())
                }
                Part::ToolResult(result) => (
                    format!("The result of {:?}", result.name),
                    result.text.clone(),
                ),
                Part::Effects(note) => (speaker.to_owned(), note.render(has_tool)),
                Part::Summary(summary) => ("The earlier summary".to_owned(), summary.text.clone()),
                _ => continue,
            };
            transcript += &format!("{label}: {}\n", Value::from(text));
        }
    }
    transcript
}

/// At most `max_bytes` of the start of `text`, ending between two words if there are any.
pub(crate) fn first_piece(text: &str, max_bytes: usize) -> &str {
    if text.len() <= max_bytes {
        return text;
    }
    let piece = &text[..text.floor_char_boundary(max_bytes)];
    match piece.rfind([' ', '\n']) {
        Some(space) if space > piece.len() / 2 => &piece[..=space],
        _ => piece,
    }
}
