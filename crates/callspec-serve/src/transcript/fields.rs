//! Putting a typed answer together from its fields.

use serde_json::Value;

use super::{Content, State, Transcript};

/// An answer is sent whole each time, so only once it has grown by this part of itself.
const GROWTH_BETWEEN_UPDATES: usize = 8;
/// A deeper one could not be read back from a thread.
const MAX_DEPTH: usize = 100;

/// A typed answer that a call is writing.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) part: usize,
    fields: usize,
    fields_at_last_update: usize,
}

impl Draft {
    pub(super) fn new(transcript: &mut Transcript, group: usize) -> Self {
        let part = transcript.add(Content::Fields(Value::Null), Some(group));
        Self {
            part,
            fields: 0,
            fields_at_last_update: 0,
        }
    }

    pub(super) fn set(&mut self, transcript: &mut Transcript, path: &str, value: &Value) {
        let part = &mut transcript.parts[self.part];
        if let (Content::Fields(answer), State::Running) = (&mut part.content, part.state)
            && path.matches('/').count() < MAX_DEPTH
        {
            insert(answer, path, value.clone());
        }
        self.fields += 1;
        if self.fields
            > self.fields_at_last_update + self.fields_at_last_update / GROWTH_BETWEEN_UPDATES
        {
            self.fields_at_last_update = self.fields;
            transcript.edit(self.part);
        }
    }
}

fn insert(answer: &mut Value, path: &str, value: Value) {
    let Some((parent, key)) = path.rsplit_once('/') else {
        *answer = value;
        return;
    };
    match answer.pointer_mut(parent) {
        Some(Value::Array(elements)) => elements.push(value),
        Some(Value::Object(fields)) => {
            drop(fields.insert(key.replace("~1", "/").replace("~0", "~"), value))
        }
        _ => {}
    }
}
