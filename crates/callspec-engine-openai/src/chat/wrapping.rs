//! What a server wraps around each piece of text in a stream. It is most of the bytes, and the
//! same in every event, so it is compared and not parsed.

use std::borrow::Cow;
use std::ops::Range;

use callspec_dialect::Loose;

/// OpenAI ends each event with this field, whose value is random letters.
const PADDING: &str = r#","obfuscation":""#;

#[derive(Default)]
pub(super) struct Wrapping {
    /// What comes before the text, and then what comes after it. Empty until an event has been learned.
    known: String,
    before_len: usize,
}

impl Wrapping {
    /// Learns from an `event` that held nothing but the text at `place`.
    pub(super) fn learn(&mut self, event: &str, place: Range<usize>) {
        let before = &event[..place.start - 1];
        let after = without_padding(&event[place.end + 1..]);
        self.known.clear();
        self.known.reserve_exact(before.len() + after.len());
        self.known.extend([before, after]);
        self.before_len = before.len();
    }

    /// The text of `event`, if that is all in which it differs from the one that was learned.
    pub(super) fn text_of<'a>(&self, event: &'a str) -> Option<Cow<'a, str>> {
        let (before, known_after) = self.known.split_at(self.before_len);
        let rest = event.strip_prefix(before).filter(|_| !before.is_empty())?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let Loose::Text(text) = values.next()?.ok()? else {
            return None;
        };
        let after = &rest[values.byte_offset()..];
        (after == known_after || without_padding(after) == known_after).then_some(text)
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
