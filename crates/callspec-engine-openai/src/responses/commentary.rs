//! What a model says on its way to the answer, in a message whose `phase` is `commentary`.
//!
//! It is a paragraph of the reply's text, as on other providers. Where it would spoil the answer,
//! it becomes reasoning.

use callspec_core::{Item, Opaque, Part};

use super::Replay;
use super::encode::write_message;

pub(super) const PARAGRAPH_BREAK: &str = "\n\n";

impl Replay {
    pub(super) fn is_commentary(&self) -> bool {
        self.phase.as_deref() == Some("commentary")
    }
}

/// Takes commentary out of the text if the answer after it is typed, or only repeats it.
pub(super) fn set_apart(reply: &mut Item, is_typed: bool) {
    let is_text = |part: &Part| matches!(part, Part::Text { text, .. } if !text.is_empty());
    let last_text = reply.parts.iter().rposition(is_text).unwrap_or_default();
    let (earlier, [Part::Text { text: answer, .. }, later @ ..]) =
        reply.parts.split_at_mut(last_text)
    else {
        return;
    };
    let spoils_answer = |text: &str| is_typed || text.trim() == answer.trim();
    let mut is_changed = false;
    for part in earlier {
        if let Part::Text {
            text,
            opaque: Some(opaque),
        } = part
            && spoils_answer(text)
            && let Some(replay) = opaque.parse().filter(Replay::is_commentary)
        {
            *part = as_reasoning(text.trim_end(), replay);
            is_changed = true;
        }
    }
    for part in later {
        if is_changed && let Part::Citation(citation) = part {
            // It has counted the text that is gone.
            citation.span = None;
        }
    }
}

/// It still goes back to the server as the message that it was.
fn as_reasoning(text: &str, replay: Replay) -> Part {
    let mut message = Vec::new();
    write_message(text, &replay, &mut message);
    let item = serde_json::from_slice(&message).ok();
    Part::Reasoning {
        text: text.to_owned(),
        opaque: Opaque::new(&Replay { item, ..replay }),
    }
}
