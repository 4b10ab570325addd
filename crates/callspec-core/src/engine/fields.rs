//! Finding the finished values in a typed answer whose JSON is still being written.

use serde_json::Value;

/// As deep as a JSON parser goes.
const MAX_DEPTH: usize = 128;

/// Reads one JSON object, a piece at a time. It skips what comes before, such as a code fence, and
/// ends at anything that is no JSON.
#[derive(Default)]
pub(super) struct FieldReader {
    /// The place in each object or list that is open.
    places: Vec<Place>,
    /// The text, number or keyword that is being written.
    token: String,
    is_in_text: bool,
    is_escaped: bool,
    has_ended: bool,
}

enum Place {
    /// `None` until the key has been read.
    Field(Option<String>),
    Element(usize),
}

impl FieldReader {
    /// Calls `found` with the JSON pointer and the value of all that `piece` finishes. An object or
    /// list is found when it opens, as an empty one.
    pub(super) fn read(&mut self, piece: &str, mut found: impl FnMut(String, Value)) {
        for character in piece.chars() {
            if self.has_ended {
                return;
            }
            if self.is_in_text {
                self.read_in_text(character, &mut found);
            } else if !self.places.is_empty() || character == '{' {
                self.read_outside_text(character, &mut found);
            }
        }
    }

    fn read_in_text(&mut self, character: char, found: &mut impl FnMut(String, Value)) {
        self.token.push(character);
        if character == '"' && !self.is_escaped {
            self.is_in_text = false;
            self.end_token(found);
        }
        self.is_escaped = character == '\\' && !self.is_escaped;
    }

    fn read_outside_text(&mut self, character: char, found: &mut impl FnMut(String, Value)) {
        match character {
            '"' => {
                self.is_in_text = true;
                self.token.push(character);
            }
            '{' => self.open(Place::Field(None), Value::Object(Default::default()), found),
            '[' => self.open(Place::Element(0), Value::Array(Vec::new()), found),
            '}' | ']' => {
                self.end_token(found);
                self.places.pop();
                self.has_ended |= self.places.is_empty();
            }
            ',' => {
                self.end_token(found);
                match self.places.last_mut() {
                    Some(Place::Element(index)) => *index += 1,
                    Some(Place::Field(key)) => *key = None,
                    None => {}
                }
            }
            ':' | ' ' | '\t' | '\r' | '\n' => {}
            _ => self.token.push(character),
        }
    }

    fn open(&mut self, place: Place, empty: Value, found: &mut impl FnMut(String, Value)) {
        match self.path().filter(|_| self.places.len() < MAX_DEPTH) {
            Some(path) => found(path, empty),
            None => self.has_ended = true,
        }
        self.places.push(place);
    }

    fn end_token(&mut self, found: &mut impl FnMut(String, Value)) {
        if self.token.is_empty() {
            return;
        }
        let value = serde_json::from_str(&std::mem::take(&mut self.token));
        match (value, self.path(), self.places.last_mut()) {
            (Ok(Value::String(name)), _, Some(Place::Field(key @ None))) => *key = Some(name),
            (Ok(value), Some(path), _) => found(path, value),
            _ => self.has_ended = true,
        }
    }

    /// `None` where a key is due.
    fn path(&self) -> Option<String> {
        let step = |place: &Place| match place {
            Place::Field(key) => Some(format!(
                "/{}",
                key.as_ref()?.replace('~', "~0").replace('/', "~1")
            )),
            Place::Element(index) => Some(format!("/{index}")),
        };
        self.places.iter().map(step).collect()
    }
}
