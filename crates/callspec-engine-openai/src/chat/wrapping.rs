//! What a server wraps around each piece of text in a stream. It is most of the bytes, and the
//! same in every event, so it is compared and not parsed.

use std::borrow::Cow;

use callspec_dialect::Loose;

/// OpenAI ends each event with this field, whose value is random letters.
const PADDING: &str = r#","obfuscation":""#;

#[derive(Default)]
pub(super) struct Wrapping {
    /// Empty until an event has been learned.
    before: String,
    after: String,
}

impl Wrapping {
    /// Learns from an `event` that held nothing but `text`.
    pub(super) fn learn(&mut self, event: &str, text: &str) {
        // A text with escapes is a copy, and has no place in the event.
        if let Some(place) = event.substr_range(text) {
            event[..place.start - 1].clone_into(&mut self.before);
            without_padding(&event[place.end + 1..]).clone_into(&mut self.after);
        }
    }

    /// The text of `event`, if that is all in which it differs from the one that was learned.
    pub(super) fn text_of<'a>(&self, event: &'a str) -> Option<Cow<'a, str>> {
        let rest = event
            .strip_prefix(&self.before)
            .filter(|_| !self.before.is_empty())?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let Loose::Text(text) = values.next()?.ok()? else {
            return None;
        };
        let after = &rest[values.byte_offset()..];
        (after == self.after || without_padding(after) == self.after).then_some(text)
    }
}

fn without_padding(end: &str) -> &str {
    let unpadded = || {
        let letters = end.strip_suffix("\"}")?;
        letters
            .trim_end_matches(|c: char| c.is_ascii_alphanumeric())
            .strip_suffix(PADDING)
    };
    unpadded().unwrap_or(end)
}
